package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/nimbo-project/nimbo/internal/sasl"
)

const (
	// handshakeTimeout bounds a whole handshake, unless Server.StallTimeout is less.
	handshakeTimeout = 10 * time.Second
	// maxHandshakes is how many may be unfinished. The oldest makes way, so that stalled ones keep nobody out.
	maxHandshakes = 2048
	// maxTLSHandshake is how many bytes a client may send in a TLS handshake.
	maxTLSHandshake = 64 << 10
)

// A Transport says how a listener's clients identify themselves. The zero value is Storm's simple transport: frames,
// and anonymous callers. At most one field may be set.
type Transport struct {
	// SASL is a login, followed by frames.
	SASL *sasl.Server
	// TLS carries messages without frames. The caller is the subject of the client's verified certificate.
	TLS *tls.Config
}

// An Identity says who makes a call.
type Identity struct {
	Principal string // whom the call is made as; "" if anonymous
	Real      string // who authenticated, if that differs
}

// Caller returns the identity of the client that made the call. Outside a handler it is anonymous.
func Caller(ctx context.Context) Identity {
	if c, ok := ctx.Value(connKey{}).(*serverConn); ok {
		return c.caller
	}
	return Identity{}
}

var errBothTransports = errors.New("a transport has either SASL or TLS, not both")

// A plainClientError reports a client that sent a frame in place of a handshake, and names what the port speaks.
type plainClientError string

func (e plainClientError) Error() string {
	return "the client speaks plain Thrift, but this port needs " + string(e)
}

// identify runs the transport's handshake, and reports whether calls may follow.
func (c *serverConn) identify(ctx context.Context, t Transport) bool {
	if t == (Transport{}) {
		return true
	}
	s := c.server
	defer s.beginHandshake(c)()
	timeout := min(s.StallTimeout, handshakeTimeout)
	c.frames.readWithin(timeout)
	c.frames.writeWithin(timeout)
	var err error
	if t.TLS != nil {
		err = c.acceptTLS(t.TLS)
	} else {
		login, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err = c.acceptSASL(login, t.SASL)
	}

	c.frames.stall = min(timeout, time.Second) // all the time that a refused client gets to read why
	switch _, plain := errors.AsType[plainClientError](err); {
	case err == nil:
		c.frames.stall = s.StallTimeout
	case c.droppedFor() != nil:
		s.warn("reclaimed a connection in its handshake", "peer", c.conn.RemoteAddr(), "cause", c.droppedFor())
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed): // a port probe, or our own doing
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.warn("dropped a client that stalled in its handshake", "peer", c.conn.RemoteAddr(), "timeout", timeout)
	case plain:
		_ = c.refuse(ctx, header{}, err)
	default:
		s.warn("refused a handshake", "peer", c.conn.RemoteAddr(), "error", err)
		c.refused.Store(true)
		c.frames.linger()
	}
	return err == nil
}

// beginHandshake counts c among the unfinished handshakes until end is called.
func (s *Server) beginHandshake(c *serverConn) (end func()) {
	var oldest *serverConn
	s.mu.Lock()
	place := s.handshakes.PushBack(c)
	if s.handshakes.Len() > maxHandshakes {
		oldest = s.handshakes.Remove(s.handshakes.Front()).(*serverConn)
	}
	s.mu.Unlock()
	if oldest != nil {
		s.warn("dropped the oldest of too many handshakes", "peer", oldest.conn.RemoteAddr(), "limit", maxHandshakes)
		s.Metrics.Reclaimed(handshakeLimit)
		_ = oldest.conn.Close()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handshakes.Remove(place)
	}
}

func (c *serverConn) acceptTLS(config *tls.Config) error {
	raw := &rationedConn{Conn: c.conn, ration: maxTLSHandshake}
	conn := tls.Server(raw, config)
	err := conn.Handshake()
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok && record.Conn != nil {
		const advice = "TLS; check the port and nimbus.thrift.client.use.tls"
		if record.RecordHeader[0] == 0 {
			return plainClientError(advice)
		}
		return errors.New("the client does not speak " + advice)
	}
	if err != nil {
		return err
	}
	raw.lifted = true
	c.caller.Principal = anonymousSubject
	if chains := conn.ConnectionState().VerifiedChains; len(chains) > 0 {
		if c.caller.Principal, err = subjectName(chains[0][0].RawSubject); err != nil {
			return err
		}
	}
	c.frames.secure(conn)
	return nil
}

// A rationedConn reads only so many bytes, until the ration is lifted.
type rationedConn struct {
	net.Conn
	ration int
	lifted bool
}

func (c *rationedConn) Read(p []byte) (int, error) {
	if c.lifted {
		return c.Conn.Read(p)
	}
	if c.ration == 0 {
		return 0, fmt.Errorf("the handshake exceeds %d bytes", maxTLSHandshake)
	}
	n, err := c.Conn.Read(p[:min(len(p), c.ration)])
	c.ration -= n
	return n, err
}

// handshake is the client's side of serverConn.identify.
func (c *Conn) handshake(ctx context.Context, host string) (err error) {
	if c.opts.SASL == nil && c.opts.TLS == nil {
		return nil
	}
	if c.opts.Timeout > 0 {
		_ = c.raw.SetDeadline(time.Now().Add(c.opts.Timeout))
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	if c.opts.TLS != nil {
		err = c.startTLS(host)
	} else {
		err = c.login(ctx, host)
	}
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (c *Conn) startTLS(host string) error {
	config := c.opts.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	conn := tls.Client(c.raw, config)
	if err := conn.Handshake(); err != nil {
		return fmt.Errorf("TLS handshake: %w", hungUp(err))
	}
	c.frames.secure(conn)
	return nil
}

// hungUp explains a connection that the server closed without a word.
func hungUp(err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New("closed by the server, which may speak another transport on this port")
	}
	return err
}
