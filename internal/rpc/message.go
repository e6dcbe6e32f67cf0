package rpc

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
)

// closing is the type of an exception that answers no call: it says why the server has closed the connection.
const closing = thrift.UNKNOWN_APPLICATION_EXCEPTION

// A message is a thrift.TProtocol that collects one outgoing message. It refers to large binary values instead of
// copying them, so they must not change until the message has been sent.
type message struct {
	*thrift.TBinaryProtocol
	copied *thrift.TMemoryBuffer // room for the frame header, then everything but the large values
	large  []largeValue
	parts  net.Buffers

	// reserve, if set, is asked before the message grows to size bytes, beyond the unbudgeted ones.
	reserve func(size int) error
	refusal error // from reserve
	room    int   // how much may be written before it is asked again
}

// expect makes room for n more bytes.
func (m *message) expect(n int) error {
	m.room -= n
	if m.room >= 0 || m.reserve == nil {
		return nil
	}
	if m.refusal == nil {
		size := m.size() + n
		m.refusal = m.reserve(capacity(size))
		m.room = capacity(size) - size
	}
	if m.refusal != nil {
		return errNoRoom
	}
	return nil
}

var errNoRoom = errors.New("there is no memory for the reply")

// A meter is the transport under a message's protocol. Single bytes go uncounted, since each comes with others.
type meter struct {
	*thrift.TMemoryBuffer
	message *message
}

func (t *meter) Write(p []byte) (int, error) {
	if err := t.message.expect(len(p)); err != nil {
		return 0, err
	}
	return t.Buffer.Write(p)
}

func (t *meter) WriteString(s string) (int, error) {
	if err := t.message.expect(len(s)); err != nil {
		return 0, err
	}
	return t.Buffer.WriteString(s)
}

// A largeValue belongs at an offset of message.copied.
type largeValue struct {
	offset int
	data   []byte
}

var messages = sync.Pool{New: func() any {
	m := &message{copied: thrift.NewTMemoryBuffer()}
	m.TBinaryProtocol = thrift.NewTBinaryProtocolConf(&meter{m.copied, m}, nil)
	return m
}}

func newMessage() *message {
	m := messages.Get().(*message)
	m.reset()
	return m
}

func (m *message) reset() {
	var header [frameHeader]byte
	m.copied.Reset()
	m.copied.Write(header[:])
	clear(m.large)
	clear(m.parts)
	m.large, m.parts = m.large[:0], m.parts[:0]
	m.reserve = nil
	m.refusal = nil
	m.room = unbudgeted
}

func (m *message) release() {
	m.reset()
	if m.copied.Cap() <= 4*unbudgeted { // a small reply may get it next, and pay nothing
		messages.Put(m)
	}
}

func (m *message) WriteBinary(ctx context.Context, value []byte) error {
	if len(value) < readAhead {
		return m.TBinaryProtocol.WriteBinary(ctx, value)
	}
	err := cmp.Or(m.WriteI32(ctx, int32(len(value))), m.expect(len(value)))
	m.large = append(m.large, largeValue{m.copied.Len(), value})
	return err
}

// encode replaces the message with one that carries body.
func (m *message) encode(ctx context.Context, h header, kind thrift.TMessageType, body thrift.TStruct) error {
	m.reset()
	if err := m.WriteMessageBegin(ctx, h.method, kind, h.seq); err != nil {
		return err
	}
	return body.Write(ctx, m)
}

// fail replaces the message with an exception of the given type.
func (m *message) fail(ctx context.Context, h header, typ int32, text string) {
	_ = m.encode(ctx, h, thrift.EXCEPTION, thrift.NewTApplicationException(typ, text)) // only memory is written
}

// size does not count the frame header.
func (m *message) size() int {
	n := m.copied.Len() - frameHeader
	for _, v := range m.large {
		n += len(v.data)
	}
	return n
}

// buffers returns the message in order. The first buffer begins with the room for the frame header.
func (m *message) buffers() net.Buffers {
	copied, from := m.copied.Bytes(), 0
	for _, v := range m.large {
		m.parts = append(m.parts, copied[from:v.offset], v.data)
		from = v.offset
	}
	m.parts = append(m.parts, copied[from:])
	return m.parts
}

// A header identifies a call and its reply.
type header struct {
	method string
	seq    int32
}
