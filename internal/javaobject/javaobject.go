// Package javaobject reads and writes the part of Java's object serialization that a Kerberos ticket uses: objects whose
// fields are objects, and arrays of bytes or booleans. It treats them as data, and never runs code that a stream names.
package javaobject

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
)

// A Class is a Java class and its serialVersionUID.
type Class struct {
	Name    string
	Version int64
}

// An Object's values are nil, *Object, []byte, []bool or string.
type Object struct {
	Class
	Fields map[string]any
	// Written is what its class's own writeObject method adds: values, and Blocks.
	Written []any
}

// A Block is primitive data of under 256 bytes.
type Block []byte

const header = "\xac\xed\x00\x05"

// The codes that begin each item of a stream.
const (
	codeNull      = 0x70
	codeReference = 0x71
	codeClass     = 0x72
	codeObject    = 0x73
	codeString    = 0x74
	codeArray     = 0x75
	codeBlock     = 0x77
	codeEnd       = 0x78
)

// A class's flags.
const (
	writesOwn    = 1
	serializable = 2
)

var (
	bytesClass    = Class{"[B", -5984413125824719648}
	booleansClass = Class{"[Z", 6309297032502205922}
)

// Write serializes an object none of whose fields is nil or a string. It describes a class anew wherever that comes up,
// which Java accepts.
func Write(o *Object) []byte { return appendValue([]byte(header), o) }

func appendValue(out []byte, value any) []byte {
	switch v := value.(type) {
	case Block:
		return append(append(out, codeBlock, byte(len(v))), v...)
	case []byte:
		return append(appendArray(out, bytesClass, len(v)), v...)
	case []bool:
		out, _ = binary.Append(appendArray(out, booleansClass, len(v)), binary.BigEndian, v) // a slice of booleans always can
		return out
	}
	o := value.(*Object)
	out = appendClass(append(out, codeObject), o)
	for _, name := range slices.Sorted(maps.Keys(o.Fields)) {
		out = appendValue(out, o.Fields[name])
	}
	for _, written := range o.Written {
		out = appendValue(out, written)
	}
	if o.Written != nil {
		out = append(out, codeEnd)
	}
	return out
}

func appendArray(out []byte, class Class, length int) []byte {
	return binary.BigEndian.AppendUint32(appendClass(append(out, codeArray), &Object{Class: class}), uint32(length))
}

func appendClass(out []byte, o *Object) []byte {
	flags := byte(serializable)
	if o.Written != nil {
		flags |= writesOwn
	}
	out = binary.BigEndian.AppendUint64(appendText(append(out, codeClass), o.Name), uint64(o.Version))
	out = binary.BigEndian.AppendUint16(append(out, flags), uint16(len(o.Fields)))
	for _, name := range slices.Sorted(maps.Keys(o.Fields)) {
		signature := bytesClass.Name
		switch v := o.Fields[name].(type) {
		case []bool:
			signature = booleansClass.Name
		case *Object:
			signature = "L" + strings.ReplaceAll(v.Name, ".", "/") + ";"
		}
		out = appendText(append(appendText(append(out, signature[0]), name), codeString), signature)
	}
	return append(out, codeEnd, codeNull) // no annotation, and no superclass
}

func appendText(out []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(out, uint16(len(text))), text...)
}
