package conf

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

const lookupTimeout = time.Second

// settleHost gives a daemon the name that it advertises.
func (l *loader) settleHost(s *Settings) error {
	if s.Host == "" {
		name, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("find this machine's name (set storm.local.hostname instead): %w", err)
		}
		s.Host = canonicalName(net.DefaultResolver, name)
	}
	if !slices.ContainsFunc(s.Seeds, func(seed string) bool { return strings.EqualFold(seed, s.Host) }) {
		l.warnf("this Nimbus advertises itself as %q, which is not among nimbus.seeds %s; "+
			"workers look for Nimbus at those seeds, so add it there or set storm.local.hostname", s.Host, show(s.Seeds))
	}
	return nil
}

type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupAddr(ctx context.Context, addr string) ([]string, error)
}

// canonicalName returns the name of the host's address, as Java does, or host
// itself when the look-up fails or is slow.
func canonicalName(r resolver, host string) string {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addrs, err := r.LookupHost(ctx, host)
	if err != nil || len(addrs) == 0 {
		return host
	}
	ipv4 := slices.IndexFunc(addrs, func(addr string) bool { return !strings.Contains(addr, ":") })
	names, err := r.LookupAddr(ctx, addrs[max(ipv4, 0)])
	if err != nil || len(names) == 0 {
		return host
	}
	return strings.TrimSuffix(names[0], ".")
}
