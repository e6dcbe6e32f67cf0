package rpc

import (
	"context"
	"net"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
)

// A message is a thrift.TProtocol that collects one outgoing message. It refers to large binary values instead of
// copying them, so they must not change until the message has been sent.
type message struct {
	*thrift.TBinaryProtocol
	copied *thrift.TMemoryBuffer // room for the frame header, then everything but the large values
	large  []largeValue
	parts  net.Buffers
}

// A largeValue belongs at an offset of message.copied.
type largeValue struct {
	offset int
	data   []byte
}

var messages = sync.Pool{New: func() any {
	copied := thrift.NewTMemoryBuffer()
	return &message{TBinaryProtocol: thrift.NewTBinaryProtocolConf(copied, nil), copied: copied}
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
}

func (m *message) release() {
	m.reset()
	if m.copied.Cap() <= 1<<20 {
		messages.Put(m)
	}
}

func (m *message) WriteBinary(ctx context.Context, value []byte) error {
	if len(value) < readAhead {
		return m.TBinaryProtocol.WriteBinary(ctx, value)
	}
	err := m.WriteI32(ctx, int32(len(value)))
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
