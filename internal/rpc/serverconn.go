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

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// maxHeader is more than the message header of any real call takes.
	maxHeader = 256
	// Storm's clients follow the last call of an upload with one more, and fail if that does. A server that is stopping
	// waits followUpWait for it.
	lastOfUpload, followUp = "finishBlobUpload", "createStateInZookeeper"
	followUpWait           = time.Second
)

// A serverConn is one client's connection.
type serverConn struct {
	server *Server
	conn   net.Conn // beneath any TLS, so that closing it never blocks
	ctx    context.Context
	cancel context.CancelCauseFunc
	caller Identity
	peer   limits.Peer
	// busy is set from a complete request to the end of its reply. It is written before Server.stopping is read, and
	// Shutdown does the reverse, so one of the two always winds the connection down.
	busy    atomic.Bool
	refused atomic.Bool // it is open only so that the client can read why

	frames     framer
	decoder    *wire.Decoder
	scratch    buffer
	borrowedAt time.Time // zero unless this call has needed a budget

	mu      sync.Mutex // guards these and peer.Client, except from reads by the connection's own goroutine
	method  string     // of the last call
	usedAt  time.Time
	dropped bool
}

func (s *Server) newConn(conn net.Conn) *serverConn {
	c := &serverConn{server: s, conn: conn, usedAt: time.Now()}
	c.peer.Client = limits.Host(conn.RemoteAddr())
	c.ctx, c.cancel = context.WithCancelCause(limits.WithPeer(context.WithValue(s.calls, connKey{}, c), &c.peer))
	return c
}

type connKey struct{}

// Peer returns the address of the client that made the call, or nil outside a handler.
func Peer(ctx context.Context) net.Addr {
	if c, ok := ctx.Value(connKey{}).(*serverConn); ok {
		return c.conn.RemoteAddr()
	}
	return nil
}

// Unbuffer gives back the buffer of a call's request, so that others can have it while the call waits for something. The
// handler calls it on its own goroutine, once what it keeps of its arguments is accounted for elsewhere. It is not for a
// call that uploads a chunk, whose argument is that buffer.
func Unbuffer(ctx context.Context) {
	if c, ok := ctx.Value(connKey{}).(*serverConn); ok {
		c.release()
	}
}

// readers keeps connections cheap: supervisors open one for every heartbeat.
var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, readAhead) }}

func (c *serverConn) serve(t Transport) {
	s := c.server
	in := readers.Get().(*bufio.Reader)
	in.Reset(c.conn)
	c.frames = framer{
		conn: c.conn, in: in, maxFrame: s.MaxFrame, stall: s.StallTimeout,
		reserve: c.reserveUnread, ended: c.ctx.Done(),
	}
	c.decoder = wire.NewDecoder(nil)
	defer func() {
		c.peer.Gone.Store(true)
		c.release()
		in.Reset(nil)
		readers.Put(in)
		s.forget(c)
		c.cancel(nil)
		_ = c.conn.Close()
	}()

	if !c.identify(c.ctx, t) {
		return
	}
	if c.caller.Principal != "" {
		c.mu.Lock()
		c.peer.Client = c.caller.Principal + "@" + c.peer.Client
		c.mu.Unlock()
	}
	c.frames.loan.client = c.peer.Client
	c.frames.loan.drop = c.drop
	err := c.answerCalls(c.ctx)
	if cause := c.droppedFor(); cause != nil {
		c.farewell(c.ctx, cause)
	} else if err != nil {
		c.report(err)
	}
}

// answerCalls returns nil if the connection ends between calls.
func (c *serverConn) answerCalls(ctx context.Context) error {
	for ctx.Err() == nil {
		if c.server.stopped() {
			c.windDown()
		}
		if !c.frames.await(c.server.IdleTimeout) {
			break
		}
		if err := c.exchange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// windDown closes the connection of a server that is stopping, unless it is in a call or a transfer.
func (c *serverConn) windDown() {
	closeIfIdle := func() {
		if !c.busy.Load() && c.peer.Sessions.Load() == 0 {
			_ = c.conn.Close()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.method == lastOfUpload {
		time.AfterFunc(followUpWait, closeIfIdle)
	} else {
		closeIfIdle()
	}
}

// exchange reads one request and answers it. After an error the connection is of no more use.
func (c *serverConn) exchange(ctx context.Context) error {
	defer c.release()
	request, err := c.frames.read()
	if err != nil {
		return c.unreadable(ctx, request, err)
	}
	h, err := c.readHeader(ctx, request)
	if err != nil {
		return c.refuse(ctx, h, fmt.Errorf("the frame holds no call in Thrift's binary protocol: %w", err))
	}
	if err := c.reserveRead(h.method, len(request)); err != nil {
		return c.unreadable(ctx, request, err)
	}

	c.busy.Store(true)
	defer c.busy.Store(false)
	if c.server.stopped() && c.peer.Sessions.Load() == 0 && h.method != followUp {
		return net.ErrClosed
	}
	c.mu.Lock()
	c.method = h.method
	c.usedAt = time.Now()
	c.mu.Unlock()
	reply := newMessage()
	defer reply.release()
	c.process(ctx, h, request, reply)
	return c.send(reply)
}

// send writes a reply, holding no more than that needs.
func (c *serverConn) send(reply *message) error {
	f := &c.frames
	f.release()
	if reply.size() <= unbudgeted {
		f.loan.repay()
	}
	f.loan.awaitPeer()
	if err := f.write(reply); err != nil {
		if tcp, ok := c.conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // or the system would keep what is unsent
		}
		_ = c.conn.Close()
		return err
	}
	if !c.borrowedAt.IsZero() { // a client that has asked again already may not be reading
		f.loan.prompt = time.Since(c.borrowedAt) < c.server.patience() && f.in.Buffered() == 0
	}
	return nil
}

// release gives back all that a call has held.
func (c *serverConn) release() {
	c.frames.release()
	c.scratch.release()
	c.frames.loan.repay()
	c.borrowedAt = time.Time{}
}

// unreadable deals with a request that could not be read beyond start.
func (c *serverConn) unreadable(ctx context.Context, start []byte, err error) error {
	_, oversized := errors.AsType[oversizedError](err)
	_, malformed := errors.AsType[malformedError](err)
	_, limited := limits.Of(err)
	if ctx.Err() != nil || !oversized && !malformed && !limited {
		return err
	}
	if oversized {
		err = frameLimit.Errorf("%w", err)
	}
	if oversized && !c.frames.unframed {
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
	c.decoder.Alias = isUpload(h.method)
	reply.reserve = c.reserveReply
	// The processor has already turned most errors into replies. What remains is a result that cannot be encoded.
	_, err := c.server.Processor.Process(ctx, c.decoder, reply)
	if refusal := reply.refusal; refusal != nil {
		c.server.warn("refused a reply", "peer", c.conn.RemoteAddr(), "method", h.method, "error", refusal)
		c.server.Metrics.Refused(refusal)
		reply.fail(ctx, h, thrift.INTERNAL_ERROR, fmt.Sprintf("Internal error processing %s: %v", h.method, refusal))
	} else if _, unwritten := errors.AsType[*thrift.ProcessorError](err); unwritten || reply.size() == 0 {
		c.server.Log.Error("cannot encode a reply", "method", h.method, "error", err)
		reply.fail(ctx, h, thrift.INTERNAL_ERROR, fmt.Sprintf("Internal error processing %s: %v", h.method, err))
	}
}

// refuse tells the client why its connection is about to close.
func (c *serverConn) refuse(ctx context.Context, h header, cause error) error {
	c.server.warn("refused a request", "peer", c.conn.RemoteAddr(), "method", h.method, "error", cause)
	c.server.Metrics.Refused(cause)
	c.refused.Store(true)
	c.release()
	reply := newMessage()
	defer reply.release()
	reply.fail(ctx, h, thrift.PROTOCOL_ERROR, cause.Error())
	if c.frames.write(reply) == nil {
		c.frames.linger()
	}
	return net.ErrClosed
}

// farewell leaves the cause for the client to read as the answer to its next call, or to the one that it is sending.
func (c *serverConn) farewell(ctx context.Context, cause error) {
	c.server.warn("reclaimed a connection", "peer", c.conn.RemoteAddr(), "last_call", c.method, "cause", cause)
	m := newMessage()
	defer m.release()
	m.fail(ctx, header{}, closing, cause.Error())
	_ = c.frames.write(m)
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
