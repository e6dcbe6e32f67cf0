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

var longAgo = time.Unix(1, 0)

// A framer carries messages over a connection in Thrift's framed transport, or over TLS without frames.
type framer struct {
	conn     net.Conn
	in       *bufio.Reader
	maxFrame int
	unframed bool
	stall    time.Duration // with zero, the framer sets no deadlines
	frame    buffer        // holds the last frame read, unless that fitted in
	received int64         // bytes of large frames so far
	unsent   net.Buffers   // a field only to keep it off the heap

	// The rest is for a server's side only.
	loan loan
	// reserve is asked before a message that begins with start may take up to size bytes.
	reserve func(start []byte, size int) error
	// ended is closed before another goroutine interrupts a read with a deadline of longAgo.
	ended <-chan struct{}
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

// await reports whether a frame begins in time.
func (f *framer) await(timeout time.Duration) bool {
	f.readWithin(timeout)
	_, err := f.in.Peek(1)
	return err == nil
}

// read returns the next message, which is valid until the next await, read or release. With a refusal, it returns
// the start of the message.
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
		if have == len(buf) {
			grown, err := f.grow(buf, size)
			if err != nil {
				return buf, err
			}
			buf = grown[:min(len(grown), size)]
		}
		f.readWithin(f.stall)
		n, err := io.ReadAtLeast(f.in, buf[have:], min(minProgress, len(buf)-have))
		if err != nil {
			return nil, cutOff(err)
		}
		have += n
		f.received += int64(n)
		f.loan.moved(n)
	}
	return buf, nil
}

// grow returns a larger buffer that begins with start, for a message of at least size bytes.
func (f *framer) grow(start []byte, size int) ([]byte, error) {
	n := int(min(int64(size), growth*f.received))
	if f.unframed { // the message may go on to fill the buffer
		size = capacity(size)
	}
	if n > unbudgeted && f.reserve != nil {
		if err := f.reserve(start, size); err != nil {
			return nil, err
		}
	}
	return f.frame.grow(start, n), nil
}

func (f *framer) peek(n int) ([]byte, error) {
	if f.in.Buffered() < n {
		f.readWithin(f.stall)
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
	f.readWithin(min(f.stall, 250*time.Millisecond))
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
	// A write that blocks returns now and then, to show how far it has come.
	const checks = 120
	var moved int64
	for missed := 1; ; missed++ {
		f.writeWithin(f.stall / checks)
		n, err := f.unsent.WriteTo(f.conn)
		if f.stall == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		f.loan.moved(int(n))
		moved += n
		if moved >= minProgress {
			moved = 0
			missed = 0
		}
		if missed == checks || f.hasEnded() {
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
	f.readWithin(f.stall)
	_, _ = io.Copy(io.Discard, f.in)
}

// readWithin and writeWithin set a deadline, unless the timeout is zero. A closed connection shows in what follows.
func (f *framer) readWithin(timeout time.Duration) {
	if timeout > 0 {
		_ = f.conn.SetReadDeadline(time.Now().Add(timeout))
	}
	if f.hasEnded() {
		_ = f.conn.SetReadDeadline(longAgo)
	}
}

func (f *framer) writeWithin(timeout time.Duration) {
	if timeout > 0 {
		_ = f.conn.SetWriteDeadline(time.Now().Add(timeout))
	}
}

func (f *framer) hasEnded() bool {
	select {
	case <-f.ended:
		return true
	default:
		return false
	}
}
