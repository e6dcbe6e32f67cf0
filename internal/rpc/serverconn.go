package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// maxHeader is more than the message header of any real call takes.
const maxHeader = 256

// A serverConn is one client's connection.
type serverConn struct {
	server *Server
	conn   net.Conn // beneath any TLS, so that closing it never blocks
	caller Identity
	// busy is set from a complete request to the end of its reply. It is written before Server.stopping is read, and
	// Shutdown does the reverse, so one of the two always closes the connection.
	busy    atomic.Bool
	frames  framer
	decoder *wire.Decoder
	scratch loan
}

type connKey struct{}

// Peer returns the address of the client that made the call, or nil outside a handler.
func Peer(ctx context.Context) net.Addr {
	if c, ok := ctx.Value(connKey{}).(*serverConn); ok {
		return c.conn.RemoteAddr()
	}
	return nil
}

// Scratch returns n bytes, not zeroed, that a handler may fill and return as its binary result. They are sent without
// a copy and reused once the reply has been written. Call it from the handler's own goroutine; it may wait for
// Server.MaxBuffered. A second use in one call, or one outside a handler, allocates.
func Scratch(ctx context.Context, n int) []byte {
	if c, ok := ctx.Value(connKey{}).(*serverConn); ok && c.scratch.buf == nil {
		if buf, err := c.scratch.grow(nil, n, n); err == nil {
			return buf[:n:n]
		}
	}
	return make([]byte, n)
}

// readers keeps connections cheap: supervisors open one for every heartbeat.
var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, readAhead) }}

func (c *serverConn) serve(t Transport) {
	s := c.server
	in := readers.Get().(*bufio.Reader)
	in.Reset(c.conn)
	c.frames = framer{conn: c.conn, in: in, maxFrame: s.MaxFrame, stall: s.StallTimeout, frame: loan{budget: s.requests}}
	c.decoder = wire.NewDecoder(nil)
	c.scratch = loan{budget: s.scratch}
	ctx := context.WithValue(s.calls, connKey{}, c)
	defer func() {
		c.frames.release()
		in.Reset(nil)
		readers.Put(in)
		s.forget(c)
		_ = c.conn.Close()
	}()

	if !c.identify(ctx, t) {
		return
	}
	for !s.stopped() {
		_ = c.conn.SetReadDeadline(time.Now().Add(s.IdleTimeout))
		if c.frames.await() != nil {
			return
		}
		if err := c.exchange(ctx); err != nil {
			c.report(err)
			return
		}
	}
}

// exchange reads one request and answers it. After an error the connection is of no more use.
func (c *serverConn) exchange(ctx context.Context) error {
	request, err := c.frames.read()
	if err != nil {
		return c.unreadable(ctx, request, err)
	}
	h, err := c.readHeader(ctx, request)
	if err != nil {
		return c.refuse(ctx, h, fmt.Errorf("the frame holds no call in Thrift's binary protocol: %w", err))
	}

	c.busy.Store(true)
	defer c.busy.Store(false)
	if c.server.stopped() {
		return net.ErrClosed
	}
	reply := newMessage()
	defer reply.release()
	defer c.scratch.release()
	c.process(ctx, h, request, reply)
	c.frames.release()
	return c.frames.write(reply)
}

// unreadable deals with a request that could not be read beyond start.
func (c *serverConn) unreadable(ctx context.Context, start []byte, err error) error {
	_, oversized := errors.AsType[oversizedError](err)
	if _, malformed := errors.AsType[malformedError](err); !oversized && !malformed {
		return err
	}
	if !c.frames.unframed {
		start = c.frames.glimpse(maxHeader)
	}
	h, _ := c.readHeader(ctx, start)
	return c.refuse(ctx, h, err)
}

func (c *serverConn) readHeader(ctx context.Context, request []byte) (header, error) {
	c.decoder.Reset(request[:min(len(request), maxHeader)])
	defer c.decoder.Reset(nil)
	method, _, seq, err := c.decoder.ReadMessageBegin(ctx)
	return header{method, seq}, err
}

// process runs the call and always leaves a whole message in reply.
func (c *serverConn) process(ctx context.Context, h header, request []byte, reply *message) {
	defer func() {
		c.decoder.Reset(nil)
		if p := recover(); p != nil {
			c.server.Log.Error("a call panicked",
				"method", h.method, "peer", c.conn.RemoteAddr(), "panic", p, "stack", string(debug.Stack()))
			reply.fail(ctx, h, thrift.INTERNAL_ERROR, "Internal error processing "+h.method+": see the server's log")
		}
	}()
	c.decoder.Reset(request)
	c.decoder.Alias = h.method == "uploadChunk" || h.method == "uploadBlobChunk"
	// The processor has already turned most errors into replies. What remains is a result that cannot be encoded.
	_, err := c.server.Processor.Process(ctx, c.decoder, reply)
	if _, unwritten := errors.AsType[*thrift.ProcessorError](err); unwritten || reply.size() == 0 {
		c.server.Log.Error("cannot encode a reply", "method", h.method, "error", err)
		reply.fail(ctx, h, thrift.INTERNAL_ERROR, fmt.Sprintf("Internal error processing %s: %v", h.method, err))
	}
}

// refuse tells the client why its connection is about to close.
func (c *serverConn) refuse(ctx context.Context, h header, cause error) error {
	c.server.warn("refused a request", "peer", c.conn.RemoteAddr(), "method", h.method, "error", cause)
	c.frames.release()
	reply := newMessage()
	defer reply.release()
	reply.fail(ctx, h, thrift.PROTOCOL_ERROR, cause.Error())
	if c.frames.write(reply) == nil {
		c.frames.linger()
	}
	return net.ErrClosed
}

// report logs why a connection ended in the middle of a call.
func (c *serverConn) report(err error) {
	s, peer := c.server, c.conn.RemoteAddr()
	switch {
	case errors.Is(err, net.ErrClosed):
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.warn("dropped a stalled client", "peer", peer, "timeout", s.StallTimeout, "error", err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		s.warn("a client closed its connection in the middle of a frame", "peer", peer)
	default:
		s.warn("dropped a connection", "peer", peer, "error", err)
	}
}
