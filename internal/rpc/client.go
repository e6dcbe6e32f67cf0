package rpc

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/sasl"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// ErrBroken marks the error of a call that got no answer, because the connection failed or the context ended. The call
// may or may not have run, and the Conn is of no more use. An exception from the server never matches it.
var ErrBroken = errors.New("connection lost")

// Options adjust a Conn. The zero value is ready for use.
type Options struct {
	// MaxFrame is the size of the largest reply. The default is DefaultMaxFrame.
	MaxFrame int
	// Timeout bounds the dial and each call, beside their contexts. Zero sets no bound.
	Timeout time.Duration
	// AliasChunks saves a copy of each download chunk. The chunk is then valid only until the next call.
	AliasChunks bool
	// SASL or TLS selects that transport. TLS takes a missing ServerName from the address.
	SASL *sasl.Client
	TLS  *tls.Config
}

// A Conn is a connection to a Thrift server, and a thrift.TClient. It makes one call at a time; only Close may be
// used concurrently.
type Conn struct {
	opts    Options
	raw     net.Conn // beneath any TLS, so that closing it never blocks
	frames  framer
	decoder *wire.Decoder
	seq     int32
	err     error
}

// Dial connects to a host:port address, and completes the transport's handshake.
func Dial(ctx context.Context, address string, opts Options) (*Conn, error) {
	if opts.SASL != nil && opts.TLS != nil {
		return nil, errBothTransports
	}
	dialer := net.Dialer{Timeout: opts.Timeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		opts: opts, raw: conn, decoder: wire.NewDecoder(nil),
		frames: framer{conn: conn, in: bufio.NewReaderSize(conn, readAhead), maxFrame: cmp.Or(opts.MaxFrame, DefaultMaxFrame)},
	}
	host, _, _ := net.SplitHostPort(address) // the dialer has checked it
	if err := c.handshake(ctx, host); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connection and any call in progress.
func (c *Conn) Close() error { return c.raw.Close() }

// Err returns the error that broke the connection, or nil while it can be used.
func (c *Conn) Err() error { return c.err }

// Call implements thrift.TClient. A failure that the method does not declare is a thrift.TApplicationException.
func (c *Conn) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	return thrift.ResponseMeta{}, c.call(ctx, method, args, result)
}

func (c *Conn) call(ctx context.Context, method string, args, result thrift.TStruct) error {
	if err := cmp.Or(ctx.Err(), c.err); err != nil {
		return err
	}
	c.seq++
	h := header{method, c.seq}
	request := newMessage()
	defer request.release()
	if err := request.encode(ctx, h, thrift.CALL, args); err != nil {
		return fmt.Errorf("encode %s: %w", method, err)
	}
	reply, err := c.exchange(ctx, request)
	if err != nil {
		return err
	}
	c.decoder.Reset(reply)
	c.decoder.Alias = c.opts.AliasChunks && (method == "downloadBlobChunk" || method == "downloadChunk")
	if !c.decoder.Alias {
		defer c.frames.release()
	}
	defer c.decoder.Reset(nil)
	exception, err := c.decode(ctx, h, result)
	if err != nil {
		return c.fail(fmt.Errorf("bad reply to %s: %w", method, err))
	}
	return exception
}

func (c *Conn) exchange(ctx context.Context, request *message) (reply []byte, err error) {
	if c.opts.Timeout > 0 {
		_ = c.frames.conn.SetDeadline(time.Now().Add(c.opts.Timeout))
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	if err = c.frames.write(request); err == nil {
		reply, err = c.frames.read()
	}
	switch interrupted := !stop(); {
	case interrupted && err == nil:
		_ = c.fail(ctx.Err()) // too late to spoil this reply
		return reply, nil
	case interrupted:
		return nil, c.fail(ctx.Err())
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, c.fail(fmt.Errorf("no reply within %v: %w", c.opts.Timeout, os.ErrDeadlineExceeded))
	case errors.Is(err, io.EOF):
		return nil, c.fail(errors.New("closed by the server"))
	case err != nil:
		return nil, c.fail(err)
	}
	return reply, nil
}

// decode fills result, or returns the exception that the reply holds instead.
func (c *Conn) decode(ctx context.Context, h header, result thrift.TStruct) (thrown, err error) {
	method, kind, seq, err := c.decoder.ReadMessageBegin(ctx)
	switch {
	case err != nil:
		return nil, err
	case kind == thrift.EXCEPTION: // a server that could not read our header cannot echo it
		exception := thrift.NewTApplicationException(thrift.UNKNOWN_APPLICATION_EXCEPTION, "")
		err := exception.Read(ctx, c.decoder)
		if err == nil && method == "" && exception.TypeId() == closing {
			return c.fail(errors.New(exception.Error())), nil
		}
		return exception, err
	case kind != thrift.REPLY || h != header{method, seq}:
		return nil, fmt.Errorf("got message type %d for %q number %d, want a reply to number %d", kind, method, seq, h.seq)
	}
	return nil, result.Read(ctx, c.decoder)
}

func (c *Conn) fail(cause error) error {
	_ = c.Close()
	c.err = fmt.Errorf("%w: %w", ErrBroken, cause)
	return c.err
}
