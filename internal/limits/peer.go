package limits

import (
	"context"
	"net"
	"sync/atomic"
)

// A Peer is one connection, as the server and the sessions that were last used on it both see it.
type Peer struct {
	// Client is its login and host.
	Client string
	// Gone is set once it has closed.
	Gone     atomic.Bool
	Sessions atomic.Int64
}

type peerKey struct{}

// WithPeer returns the context for a connection's calls.
func WithPeer(ctx context.Context, p *Peer) context.Context {
	return context.WithValue(ctx, peerKey{}, p)
}

// PeerOf returns the connection that a call came on. Outside a call it returns a new one.
func PeerOf(ctx context.Context) *Peer {
	if p, ok := ctx.Value(peerKey{}).(*Peer); ok {
		return p
	}
	return &Peer{}
}

// Host returns an address without its port.
func Host(address net.Addr) string {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP.String()
	}
	return address.String()
}
