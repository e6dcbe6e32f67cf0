package rpc

import (
	"context"
	"net"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	connectionLimit limits.Name = "connections"
	handshakeLimit  limits.Name = "handshakes"
	frameLimit      limits.Name = "frame"
)

var defaultMaxConns = limits.Count{Most: 16_384, PerMemory: 256 << 10, PerDescriptors: 3}

func (s *Server) maxConns() int {
	if s.MaxConns > 0 {
		return s.MaxConns
	}
	return defaultMaxConns.Now()
}

// admit serves a new connection. At the limit, older ones make way.
func (s *Server) admit(conn net.Conn, t Transport) {
	limit := s.maxConns()
	if n := limits.Surplus(s.countConns(), limit); n > 0 {
		s.reclaim(n, 0, connectionLimit.Errorf("Nimbus closed this connection to make room at its limit of %d connections", limit))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped() {
		_ = conn.Close()
		return
	}
	c := s.newConn(conn)
	s.conns[c] = struct{}{}
	s.running.Go(func() { c.serve(t) })
}

// freeDescriptors makes room for a connection that cannot be accepted. It spares those that are hard at work, since
// the descriptors may have gone elsewhere.
func (s *Server) freeDescriptors() {
	n := max(limits.Surplus(s.countConns(), s.maxConns()), 1)
	s.reclaim(n, s.patience(), connectionLimit.Errorf("Nimbus closed this connection because it is at its limit of file descriptors"))
}

// countConns leaves out those that are being dropped.
func (s *Server) countConns() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns) - int(s.dropping.Load())
}

// reclaim drops up to n connections whose last call began at least so long ago. A program that leaks connections, or
// whose calls pile up, does the same thing on each, so they are grouped by their last call.
func (s *Server) reclaim(n int, age time.Duration, cause error) {
	s.mu.Lock()
	all := make([]limits.Holding[*serverConn], 0, len(s.conns))
	for c := range s.conns {
		c.mu.Lock()
		if !c.dropped && time.Since(c.usedAt) >= age {
			all = append(all, limits.Holding[*serverConn]{
				Thing: c, Client: c.peer.Client, Group: c.method, Size: 1, Used: c.usedAt, Abandoned: c.refused.Load(),
			})
		}
		c.mu.Unlock()
	}
	s.mu.Unlock()
	limits.Rank(all)
	for _, h := range all[:min(n, len(all))] {
		s.Metrics.Reclaimed(connectionLimit)
		h.Thing.drop(cause)
	}
}

// drop ends the connection and cancels its call. Its own goroutine has a moment to tell the client why.
func (c *serverConn) drop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dropped {
		return
	}
	c.dropped = true
	c.server.dropping.Add(1)
	c.cancel(cause)
	_ = c.conn.SetReadDeadline(longAgo)
	time.AfterFunc(c.server.patience(), func() { _ = c.conn.Close() })
}

// droppedFor returns the cause if the connection has been dropped at a limit.
func (c *serverConn) droppedFor() error {
	cause := context.Cause(c.ctx)
	if _, ok := limits.Of(cause); ok {
		return cause
	}
	return nil
}

func (s *Server) forget(c *serverConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dropped {
		s.dropping.Add(-1)
	}
	c.dropped = true // too late to be counted again
}
