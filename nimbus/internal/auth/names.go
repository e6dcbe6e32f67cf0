package auth

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/nimbo-project/nimbo/conf"
)

// maxCachedUsers bounds the memory of users' groups.
const maxCachedUsers = 10_000

func newLocalNames(storm conf.Map) (func(string) (string, error), error) {
	const key, regexKey = "storm.principal.tolocal", "x509.cert.principal.to.local.regex"
	switch plugin(storm, key) {
	case "", "DefaultPrincipalToLocal":
		return func(principal string) (string, error) { return principal, nil }, nil
	case "KerberosPrincipalToLocal":
		return func(principal string) (string, error) {
			return principal[:strings.IndexAny(principal+"@", "/@")], nil
		}, nil
	case "X509CertPrincipalToLocal":
		pattern, err := regexp.Compile(storm.String(regexKey))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", regexKey, err)
		} else if pattern.NumSubexp() == 0 {
			return nil, fmt.Errorf("%s needs a group that captures the user's name", regexKey)
		}
		return func(subject string) (string, error) { return firstGroup(pattern, commonName(subject)) }, nil
	}
	return nil, unknownPlugin(storm, key)
}

func firstGroup(pattern *regexp.Regexp, text string) (string, error) {
	spans := pattern.FindStringSubmatchIndex(text)
	for i := 2; i < len(spans); i += 2 {
		if spans[i] >= 0 {
			return text[spans[i]:spans[i+1]], nil
		}
	}
	return "", errors.New("its CN does not match x509.cert.principal.to.local.regex")
}

var (
	// An attribute of an RFC 2253 name ends at a comma or plus sign that is not escaped.
	attribute = regexp.MustCompile(`(?s)(?:\\.|[^\\,+])+`)
	escape    = regexp.MustCompile(`(?s)\\(?:[0-9a-fA-F]{2}|.)`)
)

// commonName returns the first CN of a certificate's subject.
func commonName(subject string) string {
	for _, pair := range attribute.FindAllString(subject, -1) {
		if value, ok := strings.CutPrefix(pair, "CN="); ok {
			return escape.ReplaceAllStringFunc(value, func(escaped string) string {
				if b, err := hex.DecodeString(escaped[1:]); err == nil {
					return string(b)
				}
				return escaped[1:]
			})
		}
	}
	return ""
}

func newGroups(storm conf.Map) (func(context.Context, string) []string, error) {
	const key = "storm.group.mapping.service"
	switch plugin(storm, key) {
	case "", "ShellBasedGroupsMapping":
		secs, _ := storm.Int(key + ".cache.duration.secs")
		return (&systemGroups{life: time.Duration(secs) * time.Second}).of, nil
	case "FixedGroupsMapping":
		fixed := storm.Map(key + ".params").Map("storm.fixed.group.mapping")
		return func(_ context.Context, user string) []string { return fixed.Strings(user) }, nil
	}
	return nil, unknownPlugin(storm, key)
}

// systemGroups asks the id command, which knows of directory services that a static binary cannot reach.
type systemGroups struct {
	life   time.Duration
	flight singleflight.Group

	mu      sync.Mutex
	cache   map[string][]string
	emptied time.Time
}

func (g *systemGroups) of(ctx context.Context, user string) []string {
	g.mu.Lock()
	if time.Since(g.emptied) >= g.life || len(g.cache) >= maxCachedUsers {
		g.cache, g.emptied = map[string][]string{}, time.Now()
	}
	groups, known := g.cache[user]
	g.mu.Unlock()
	// The command would take a number for a user id, and so give the caller "0" the groups of root.
	if known || strings.Trim(user, "0123456789+ \t\n\v\f\r") == "" {
		return groups
	}
	found, _, _ := g.flight.Do(user, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		out, _ := exec.CommandContext(ctx, "id", "-Gn", "--", user).Output() // an unknown user has no groups
		groups := strings.Fields(string(out))
		if ctx.Err() == nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.cache[user] = groups
		}
		return groups, nil
	})
	return found.([]string)
}
