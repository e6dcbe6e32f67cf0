package rpc

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"
)

// maxDepth is how deeply values may nest, as in the decoder.
const maxDepth = thrift.DEFAULT_RECURSION_DEPTH

// secure switches to Storm's TLS transport, in which nothing marks the end of a message.
func (f *framer) secure(conn *tls.Conn) {
	f.conn, f.unframed = conn, true
	f.in.Reset(conn)
}

// writeUnframed goes piece by piece, because a TLS connection cannot resume a write that timed out.
func (f *framer) writeUnframed(m *message) error {
	parts := m.buffers()
	parts[0] = parts[0][frameHeader:]
	for _, part := range parts {
		for piece := range slices.Chunk(part, minProgress) {
			f.writeWithin(f.stall)
			if _, err := f.conn.Write(piece); err != nil {
				return err
			}
			f.loan.moved(len(piece))
		}
	}
	return nil
}

// readUnframed is read for a message without a frame. With an error it returns what has arrived.
func (f *framer) readUnframed() ([]byte, error) {
	s := scanner{framer: f}
	s.message()
	if s.err != nil {
		return s.data, s.err
	}
	_, _ = f.in.Discard(s.peeked - (len(s.data) - s.end)) // what lies beyond the end is the next message's
	return s.data[:s.end], nil
}

// A malformedError reports bytes that are not Thrift's binary protocol.
type malformedError string

func (e malformedError) Error() string {
	return "the message is not in Thrift's unframed binary protocol: " + string(e)
}

// A scanner reads one message, and finds its end by walking over its values. After an error it does nothing.
type scanner struct {
	*framer
	data    []byte // what has arrived: in the connection's own buffer, or else at the start of buf
	buf     []byte // the framer's buffer
	peeked  int    // how much of the end of data the connection's buffer still holds
	end     int    // how much of data has been walked over
	renewAt int    // the length of data that earns a new stall deadline
	err     error
}

// fixedSizes is by type, and 0 for those whose size varies.
var fixedSizes = [256]int64{
	thrift.BOOL: 1, thrift.BYTE: 1, thrift.I16: 2, thrift.I32: 4, thrift.I64: 8, thrift.DOUBLE: 8, thrift.UUID: 16,
}

func (s *scanner) message() {
	const version1, rest = 0x8001, 4 // the sequence number ends either style of header
	switch first := s.number(4); {
	case first>>16 == version1:
		s.skip(s.number(4) + rest)
	case first <= maxHeader && first > 0: // the old style: the name, and then the type
		if s.skip(1); s.err == nil && s.data[s.end-1] == version1>>8 {
			s.fail("it has a frame")
		}
		s.skip(first + rest)
	default:
		s.fail("it has no header")
	}
	s.value(thrift.STRUCT, maxDepth)
}

func (s *scanner) value(kind int64, depth int) {
	switch {
	case fixedSizes[kind] > 0:
		s.skip(fixedSizes[kind])
	case kind == thrift.STRING:
		s.skip(s.number(4))
	case depth == 0:
		s.fail("its values nest too deeply")
	case kind == thrift.STRUCT:
		for field := s.number(1); field != thrift.STOP; field = s.number(1) {
			s.skip(2)
			s.value(field, depth-1)
		}
	case kind == thrift.LIST || kind == thrift.SET:
		s.elements(depth-1, s.number(1))
	case kind == thrift.MAP:
		s.elements(depth-1, s.number(1), s.number(1))
	default:
		s.fail(fmt.Sprintf("it has a value of type %d", kind))
	}
}

func (s *scanner) elements(depth int, kinds ...int64) {
	count := s.number(4)
	for s.fits(count); count > 0 && s.err == nil; count-- { // each takes at least a byte
		for _, kind := range kinds {
			s.value(kind, depth)
		}
	}
}

// number reads an unsigned integer of 1 or 4 bytes, so a negative size is merely too large. After an error it is 0.
func (s *scanner) number(size int64) int64 {
	switch s.skip(size); {
	case s.err != nil:
		return 0
	case size == 1:
		return int64(s.data[s.end-1])
	}
	return int64(binary.BigEndian.Uint32(s.data[s.end-4:]))
}

func (s *scanner) fail(reason string) {
	if s.err == nil {
		s.err = malformedError(reason)
	}
}

func (s *scanner) fits(n int64) bool {
	if size := int64(s.end) + n; s.err == nil && size > int64(s.maxFrame) {
		s.err = oversizedError{size, int64(s.maxFrame)}
	}
	return s.err == nil
}

func (s *scanner) skip(n int64) {
	if !s.fits(n) {
		return
	}
	s.end += int(n)
	for s.err == nil && len(s.data) < s.end {
		if s.err = s.fetch(); len(s.data) > 0 && errors.Is(s.err, io.EOF) {
			s.err = io.ErrUnexpectedEOF
		}
	}
}

// fetch extends data towards end. As in readRest, the buffer grows with what has been delivered, and a long value is
// read straight into place.
func (s *scanner) fetch() error {
	have := len(s.data)
	if have >= s.renewAt {
		s.renewAt = have + minProgress
		s.readWithin(s.stall)
	}
	if have < readAhead {
		_, err := s.in.Peek(have + 1)
		s.data, _ = s.in.Peek(s.in.Buffered())
		s.peeked = len(s.data)
		return err
	}

	_, _ = s.in.Discard(s.peeked) // all of it is this message's, since the end lies further on
	s.received += int64(s.peeked)
	s.loan.moved(s.peeked)
	s.peeked = 0
	if have >= len(s.buf) {
		buf, err := s.grow(s.data, s.end)
		if err != nil {
			return err
		}
		s.buf, s.data = buf, buf[:have]
		s.readWithin(s.stall) // waiting for the budget is not the peer's stall
	}
	if s.end-have >= readAhead {
		n, err := s.in.Read(s.buf[have:min(s.end, len(s.buf))])
		s.data = s.buf[:have+n]
		s.received += int64(n)
		s.loan.moved(n)
		return err
	}
	_, err := s.in.Peek(1)
	ahead, _ := s.in.Peek(s.in.Buffered())
	s.peeked = copy(s.buf[have:], ahead)
	s.data = s.buf[:have+s.peeked]
	return err
}
