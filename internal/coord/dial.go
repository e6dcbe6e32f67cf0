package coord

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

// dial connects to the first of a server's addresses that accepts.
func (z *zooKeeper) dial(network, server string) (*handshake, error) {
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	addresses, err := z.resolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	var failures error
	for _, address := range z.turns.order(server, addresses) {
		z.turns.take(server, address)
		var conn net.Conn
		login, err := z.beginSASL(host, address)
		if err == nil {
			conn, err = z.dialAddress(network, host, net.JoinHostPort(address, port))
		}
		if err == nil {
			conn = boundReplies(conn, z.refusedReply)
			return &handshake{Conn: conn, secure: z.TLS != nil, login: login, deadline: time.Now().Add(handshakeTimeout)}, nil
		}
		if failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		failures = err
	}
	return nil, failures
}

// refusedReply logs why a connection that was up is being dropped. One that is not up fails as any handshake does.
func (z *zooKeeper) refusedReply(err error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.live != nil {
		z.Log.Error("dropping the connection to ZooKeeper", "error", err)
	}
}

// dialAddress connects to one address of host, which is the name that its certificate must have.
func (c *Config) dialAddress(network, host, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil || c.TLS == nil {
		return conn, err
	}
	config := c.TLS()
	config.ServerName = host
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s (storm.zookeeper.ssl.*): %w", address, err)
	}
	return secure, nil
}

// turns has each address of a server tried before any is tried again, in whatever order DNS gives them. A member of an
// ensemble that is outside the quorum accepts a connection and closes it, so connecting proves nothing.
type turns struct {
	mu    sync.Mutex
	tried map[string][]string // by server, the longest ago first
}

// order returns the addresses that have not been tried, and then the others. It forgets those that are gone.
func (t *turns) order(server string, addresses []string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.tried == nil {
		t.tried = map[string][]string{}
	}
	tried := slices.DeleteFunc(t.tried[server], func(a string) bool { return !slices.Contains(addresses, a) })
	t.tried[server] = tried
	fresh := slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { return slices.Contains(tried, a) })
	return append(fresh, tried...)
}

// take sends an address to the back of the order.
func (t *turns) take(server, address string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	others := slices.DeleteFunc(t.tried[server], func(a string) bool { return a == address })
	t.tried[server] = append(others, address)
}
