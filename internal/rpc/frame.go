package rpc

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const (
	// frameHeader is the size of the big-endian length in front of each message.
	frameHeader = 4
	// readAhead is the size of a connection's own buffer. A frame that fits costs one read and no other memory.
	readAhead = 4 << 10
	// minProgress is how many bytes must move within each stall timeout, so that a trickle counts as a stall.
	minProgress = 16 << 10
	// growth is how many bytes of buffer a peer gets for each byte that it has really sent.
	growth = 4
)

// A framer carries messages over a connection in Thrift's framed transport, or over TLS without frames.
type framer struct {
	conn     net.Conn
	in       *bufio.Reader
	maxFrame int
	unframed bool
	stall    time.Duration // with zero, the framer sets no deadlines
	frame    loan          // holds the last frame read, unless that fitted in
	received int64         // bytes of large frames so far
	unsent   net.Buffers   // a field only to keep it off the heap
}

// An oversizedError reports a frame above the limit. Nothing of the frame has been consumed.
type oversizedError struct{ size, limit int64 }

func (e oversizedError) Error() string {
	return fmt.Sprintf("a message of %d bytes exceeds the frame limit of %d bytes", e.size, e.limit)
}

// A foreignError reports a peer that does not speak framed Thrift, and names what it speaks.
type foreignError string

func (e foreignError) Error() string { return "the peer speaks " + string(e) }

// foreign recognises other protocols by their first four bytes, each of which reads as a huge frame length.
func foreign(start []byte) foreignError {
	switch string(start) {
	case "GET ", "HEAD", "POST", "PUT ", "DELE", "OPTI", "PATC", "CONN", "PRI ", "HTTP":
		return "HTTP, not Thrift; check the port"
	case "\x01\x00\x00\x00":
		return "SASL, not plain Thrift; check storm.thrift.transport on both sides"
	}
	switch string(start[:2]) {
	case "\x16\x03", "\x15\x03":
		return "TLS, not plain Thrift; check the port and nimbus.thrift.client.use.tls"
	case "\x80\x01":
		return "Thrift without frames; it needs the framed transport"
	}
	return ""
}

// await blocks until a frame begins.
func (f *framer) await() error {
	_, err := f.in.Peek(1)
	return err
}

// read returns the next message, which is valid until the next await, read or release.
func (f *framer) read() ([]byte, error) {
	f.release()
	if f.unframed {
		return f.readUnframed()
	}
	start, err := f.peek(frameHeader)
	if err != nil {
		return nil, err
	}
	claimed := int64(binary.BigEndian.Uint32(start))
	if claimed > int64(f.maxFrame) {
		if protocol := foreign(start); protocol != "" {
			return nil, protocol
		}
		return nil, oversizedError{claimed, int64(f.maxFrame)}
	}
	size := int(claimed)
	data, err := f.peek(min(frameHeader+size, readAhead))
	if err != nil {
		return nil, err
	}
	_, _ = f.in.Discard(len(data)) // cannot fail after Peek
	data = data[frameHeader:]
	if len(data) == size {
		return data, nil
	}
	return f.readRest(data, size)
}

// readRest completes a frame that begins with start. The buffer grows with what the connection has delivered, not
// with the size claimed, so after its first chunk an upload is read straight into place.
func (f *framer) readRest(start []byte, size int) ([]byte, error) {
	buf, have := start, len(start)
	f.received += int64(have)
	for have < size {
		var err error
		if have == len(buf) {
			if buf, err = f.frame.grow(buf, int(min(int64(size), growth*f.received)), size); err != nil {
				return nil, err
			}
			buf = buf[:min(len(buf), size)]
		}
		f.expectProgress(f.conn.SetReadDeadline)
		n, err := io.ReadAtLeast(f.in, buf[have:], min(minProgress, len(buf)-have))
		if err != nil {
			return nil, cutOff(err)
		}
		have += n
		f.received += int64(n)
	}
	return buf, nil
}

func (f *framer) peek(n int) ([]byte, error) {
	if f.in.Buffered() < n {
		f.expectProgress(f.conn.SetReadDeadline)
	}
	data, err := f.in.Peek(n)
	if len(data) > 0 {
		err = cutOff(err)
	}
	return data, err
}

func cutOff(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// release frees the memory of the last frame read.
func (f *framer) release() { f.frame.release() }

// glimpse returns the start of an oversized frame's message: up to n bytes, of those that arrive promptly.
func (f *framer) glimpse(n int) []byte {
	_ = f.conn.SetReadDeadline(time.Now().Add(min(f.stall, 250*time.Millisecond)))
	data, _ := f.in.Peek(frameHeader + n)
	return data[frameHeader:]
}

// write sends m with one system call, unless the socket's buffer is full.
func (f *framer) write(m *message) error {
	if f.unframed {
		return f.writeUnframed(m)
	}
	f.unsent = m.buffers()
	defer func() { f.unsent = nil }()
	binary.BigEndian.PutUint32(f.unsent[0], uint32(m.size()))
	for {
		f.expectProgress(f.conn.SetWriteDeadline)
		n, err := f.unsent.WriteTo(f.conn)
		if f.stall == 0 || n < minProgress || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

// linger lets the peer finish sending. Closing with bytes unread would reset the connection, and the peer would never
// see the last reply.
func (f *framer) linger() {
	if conn, ok := f.conn.(interface{ CloseWrite() error }); ok {
		_ = conn.CloseWrite()
	}
	f.expectProgress(f.conn.SetReadDeadline)
	_, _ = io.Copy(io.Discard, f.in)
}

func (f *framer) expectProgress(setDeadline func(time.Time) error) {
	if f.stall > 0 {
		_ = setDeadline(time.Now().Add(f.stall)) // a closed connection shows in the read or write that follows
	}
}
