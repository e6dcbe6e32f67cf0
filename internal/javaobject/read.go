package javaobject

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const (
	firstHandle = 0x7e0000
	maxDepth    = 16
)

var errMalformed = errors.New("it is not a serialized Java object of a kind that Nimbo reads")

// A description is a class as a stream describes it.
type description struct {
	Class
	flags  byte
	fields []string
}

// A reader sees the end of the data after an error.
type reader struct {
	data    []byte
	handles []any // what later items can refer to
	failed  bool
}

// Read parses one object. The result shares memory with the data.
func Read(data []byte) (*Object, error) {
	rest, ok := bytes.CutPrefix(data, []byte(header))
	r := &reader{data: rest, failed: !ok}
	if o, _ := r.value(0).(*Object); o != nil && !r.failed {
		return o, nil
	}
	return nil, errMalformed
}

func (r *reader) require(ok bool) {
	if !ok {
		r.failed = true
		r.data = nil
	}
}

func (r *reader) take(n uint64) (taken []byte) {
	if r.require(n <= uint64(len(r.data))); !r.failed {
		taken = r.data[:n:n]
		r.data = r.data[n:]
	}
	return taken
}

func (r *reader) number(size uint64) uint64 {
	taken := r.take(size)
	return binary.BigEndian.Uint64(append(make([]byte, 8-len(taken)), taken...))
}

func (r *reader) text() string { return string(r.take(r.number(2))) }

func (r *reader) remember(value any) any {
	r.handles = append(r.handles, value)
	return value
}

func (r *reader) value(depth int) any {
	r.require(depth < maxDepth)
	switch r.number(1) {
	case codeNull:
		return nil
	case codeString:
		return r.remember(r.text())
	case codeBlock:
		return Block(r.take(r.number(1)))
	case codeClass:
		return r.description(depth + 1)
	case codeArray:
		return r.array(r.class(depth + 1))
	case codeObject:
		return r.object(r.class(depth+1), depth+1)
	case codeReference:
		if handle := r.number(4) - firstHandle; handle < uint64(len(r.handles)) {
			return r.handles[handle]
		}
	}
	r.require(false)
	return nil
}

func (r *reader) class(depth int) *description {
	d, ok := r.value(depth).(*description)
	if r.require(ok); !ok {
		return &description{}
	}
	return d
}

func (r *reader) description(depth int) *description {
	d := &description{Class: Class{Name: r.text(), Version: int64(r.number(8))}}
	r.remember(d)
	d.flags = byte(r.number(1))
	for n := r.number(2); n > 0 && !r.failed; n-- {
		kind := r.number(1)
		r.require(kind == 'L' || kind == '[')
		d.fields = append(d.fields, r.text())
		r.value(depth) // its type
	}
	r.require(r.number(1) == codeEnd && r.number(1) == codeNull)
	return d
}

func (r *reader) array(d *description) any {
	data := r.take(r.number(4))
	if d.Name == bytesClass.Name {
		return r.remember(data)
	}
	r.require(d.Name == booleansClass.Name)
	booleans := make([]bool, len(data))
	for i, b := range data {
		booleans[i] = b != 0
	}
	return r.remember(booleans)
}

func (r *reader) object(d *description, depth int) *Object {
	o := &Object{Class: d.Class, Fields: map[string]any{}}
	r.remember(o)
	for i := 0; i < len(d.fields) && !r.failed; i++ {
		o.Fields[d.fields[i]] = r.value(depth)
	}
	if d.flags&writesOwn == 0 {
		return o
	}
	for !r.failed && !bytes.HasPrefix(r.data, []byte{codeEnd}) {
		o.Written = append(o.Written, r.value(depth))
	}
	r.take(1)
	return o
}
