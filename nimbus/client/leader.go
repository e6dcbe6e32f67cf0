package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// quickTimeout bounds exchanges that a working Nimbus answers at once.
	quickTimeout = 5 * time.Second
	// maxReply is far above the summary of a large cluster.
	maxReply = 128 << 20
)

// A conn is a connection to one Nimbus.
type conn struct {
	*wire.NimboClient
	rpc     *rpc.Conn
	address string
	tls     bool
}

func (c *Client) connect(ctx context.Context, address string) (*conn, error) {
	transport, err := rpc.Dial(ctx, address, c.options)
	if err != nil {
		return nil, err
	}
	return &conn{wire.NewNimboClient(transport), transport, address, c.options.TLS != nil}, nil
}

func (n *conn) close() { _ = n.rpc.Close() }

// leaderSummary describes the leader, as this Nimbus sees it.
func (n *conn) leaderSummary(ctx context.Context) (*wire.NimbusSummary, error) {
	leader, err := n.GetLeader(ctx)
	if unknownMethod(err) { // Storm 1.0
		var cluster *wire.ClusterSummary
		if cluster, err = n.GetClusterInfo(ctx); cluster != nil {
			for _, nimbus := range cluster.Nimbuses {
				if nimbus.IsLeader {
					leader = nimbus
				}
			}
		}
	}
	if err == nil && leader == nil {
		err = errors.New("knows of no leader")
	}
	return leader, err
}

// leader returns the address of the leader, as this Nimbus sees it.
func (n *conn) leader(ctx context.Context) (string, error) {
	leader, err := n.leaderSummary(ctx)
	if err != nil {
		return "", err
	}
	port := leader.Port
	if n.tls {
		if port = leader.GetTlsPort(); port <= 0 {
			return "", fmt.Errorf("its leader %s %w", leader.Host, errNoTLSPort)
		}
	}
	return net.JoinHostPort(strings.Trim(leader.Host, "[]"), strconv.Itoa(int(port))), nil
}

// needStorm2 fails if the leader is a Storm 1.x, which would accept a request and skip the fields that it does not know.
func (c *Client) needStorm2(ctx context.Context, feature string) error {
	return c.call(ctx, func(nimbus *conn) error {
		leader, err := nimbus.leaderSummary(ctx)
		if err == nil && strings.HasPrefix(leader.Version, "1.") {
			return fmt.Errorf("the Nimbus of Storm %s cannot %s", leader.Version, feature)
		}
		return err
	})
}

// ping checks that this Nimbus answers and still leads.
func (n *conn) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	leader, err := n.leader(ctx)
	if err == nil && leader != n.address {
		err = errors.New("no longer leads")
	}
	if err != nil {
		return &searchError{causes: []string{n.address + ": " + describe(err)}}
	}
	return nil
}

// A searchError says why each Nimbus that was asked did not lead to the leader.
type searchError struct {
	causes   []string
	electing bool // some Nimbus is up, so waiting may help
}

func (e *searchError) Error() string { return strings.Join(e.causes, "; ") }

// findLeader asks all seeds at once, so that a dead one costs no time, and connects to the first leader it hears of.
func (c *Client) findLeader(ctx context.Context) (*conn, error) {
	quick, cancel := context.WithTimeout(ctx, min(c.options.Timeout, quickTimeout))
	defer cancel()
	type answer struct {
		seed     int
		leader   *conn
		electing bool
		err      error
	}
	answers := make(chan answer)
	for i, seed := range c.seeds {
		go func() {
			leader, electing, err := c.askSeed(quick, seed)
			answers <- answer{i, leader, electing, err}
		}()
	}

	var leader *conn
	var denied error
	failure := &searchError{causes: make([]string, len(c.seeds))}
	for range c.seeds {
		switch a := <-answers; {
		case errors.Is(translate(a.err), ErrDenied):
			denied = a.err
		case a.err != nil:
			failure.causes[a.seed] = c.seeds[a.seed] + ": " + describe(a.err)
			failure.electing = failure.electing || a.electing
		case leader == nil:
			leader = a.leader
			cancel()
		default:
			a.leader.close()
		}
	}
	if leader == nil {
		return nil, cmp.Or(ctx.Err(), denied, error(failure))
	}
	return leader, nil
}

// askSeed connects to the Nimbus that seed takes for the leader.
func (c *Client) askSeed(ctx context.Context, seed string) (leader *conn, electing bool, err error) {
	nimbus, err := c.connect(ctx, seed)
	if err != nil {
		return nil, false, err
	}
	address, err := nimbus.leader(ctx)
	if err == nil && address == seed {
		return nimbus, false, nil
	}
	nimbus.close()
	if err != nil {
		return nil, nimbus.rpc.Err() == nil && !mismatched(err), err
	}
	if leader, err = c.connect(ctx, address); errors.Is(err, rpc.ErrLogin) {
		return nil, false, err
	} else if err != nil {
		return nil, !mismatched(err), fmt.Errorf("its leader %s: %s", address, describe(err))
	}
	return leader, false, nil
}

// addresses returns the seeds as host:port.
func addresses(config Config) ([]string, error) {
	seeds := config.Seeds
	if len(seeds) == 0 {
		seeds = []string{"localhost"}
	}
	result := make([]string, len(seeds))
	for i, seed := range seeds {
		seed = strings.TrimSpace(seed)
		host, port, err := net.SplitHostPort(seed)
		if err != nil {
			host, port = strings.Trim(seed, "[]"), strconv.Itoa(cmp.Or(config.Port, defaultPort))
		}
		if _, notIP := netip.ParseAddr(host); host == "" || notIP != nil && strings.ContainsAny(host, ":/, ") {
			return nil, fmt.Errorf("seed %q is neither a host nor host:port", seed)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("seed %q: the port %q is not a number from 1 to 65535", seed, port)
		}
		result[i] = net.JoinHostPort(host, port)
	}
	return result, nil
}
