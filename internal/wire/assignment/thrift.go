package assignment

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

// Read implements thrift.TStruct.
func (a *Assignment) Read(ctx context.Context, p thrift.TProtocol) error {
	*a = Assignment{}
	return assignmentCodec.read(ctx, p, a)
}

// Write implements thrift.TStruct.
func (a *Assignment) Write(ctx context.Context, p thrift.TProtocol) error {
	if a.sealed != nil {
		_, err := p.Transport().Write(a.sealed)
		return err
	}
	return assignmentCodec.write(ctx, p, a)
}

// Seal encodes the assignment once for all the supervisors that are sent it. It must not be changed or copied afterwards.
func (a *Assignment) Seal() {
	out := thrift.NewTMemoryBuffer()
	_ = assignmentCodec.write(context.Background(), thrift.NewTBinaryProtocolConf(out, nil), a) // only memory is written
	a.sealed = slices.Clone(out.Bytes())
}

var (
	text    = scalar(thrift.STRING, thrift.TProtocol.ReadString, thrift.TProtocol.WriteString)
	integer = scalar(thrift.I64, thrift.TProtocol.ReadI64, thrift.TProtocol.WriteI64)
	double  = scalar(thrift.DOUBLE, thrift.TProtocol.ReadDouble, thrift.TProtocol.WriteDouble)
	amounts = mapOf(text, double, strings.Compare)

	// An executor is a list of its first and last task, and a slot's port is a set of one.
	executorCodec = integers(thrift.LIST, func(e *Executor) []*int { return []*int{&e.Start, &e.End} })
	portCodec     = integers(thrift.SET, func(port *int) []*int { return []*int{port} })

	slotCodec = structOf(
		fieldOf(text, func(s *Slot) *string { return &s.Node }),
		fieldOf(portCodec, func(s *Slot) *int { return &s.Port }),
	)
	resourcesCodec = structOf(
		fieldOf(double, func(r *Resources) *float64 { return &r.OnHeap }),
		fieldOf(double, func(r *Resources) *float64 { return &r.OffHeap }),
		fieldOf(double, func(r *Resources) *float64 { return &r.CPU }),
		fieldOf(double, func(r *Resources) *float64 { return &r.SharedOnHeap }),
		fieldOf(double, func(r *Resources) *float64 { return &r.SharedOffHeap }),
		fieldOf(amounts, func(r *Resources) *map[string]float64 { return &r.Resources }),
		fieldOf(amounts, func(r *Resources) *map[string]float64 { return &r.Shared }),
	)
	assignmentCodec = structOf(
		fieldOf(text, func(a *Assignment) *string { return &a.CodeDir }),
		fieldOf(mapOf(text, text, strings.Compare), func(a *Assignment) *map[string]string { return &a.Hosts }),
		fieldOf(mapOf(executorCodec, slotCodec, Executor.Compare), func(a *Assignment) *map[Executor]Slot { return &a.Executors }),
		fieldOf(mapOf(executorCodec, integer, Executor.Compare), func(a *Assignment) *map[Executor]int64 { return &a.Started }),
		fieldOf(mapOf(slotCodec, resourcesCodec, Slot.Compare), func(a *Assignment) *map[Slot]Resources { return &a.Resources }),
		fieldOf(amounts, func(a *Assignment) *map[string]float64 { return &a.SharedOffHeap }),
		fieldOf(text, func(a *Assignment) *string { return &a.Owner }),
	)
)

// A codec reads and writes one type. Only the binary protocol is spoken, where ends of containers, fields and structs
// take no bytes and sets look like lists.
type codec[T any] struct {
	kind        thrift.TType
	read, write func(context.Context, thrift.TProtocol, *T) error
}

func scalar[T any](
	kind thrift.TType,
	read func(thrift.TProtocol, context.Context) (T, error),
	write func(thrift.TProtocol, context.Context, T) error,
) codec[T] {
	return codec[T]{
		kind: kind,
		read: func(ctx context.Context, p thrift.TProtocol, v *T) (err error) {
			*v, err = read(p, ctx)
			return err
		},
		write: func(ctx context.Context, p thrift.TProtocol, v *T) error { return write(p, ctx, *v) },
	}
}

// integers is the codec of a list or set of fixed length.
func integers[T any](kind thrift.TType, parts func(*T) []*int) codec[T] {
	return codec[T]{
		kind: kind,
		read: func(ctx context.Context, p thrift.TProtocol, v *T) error {
			parts := parts(v)
			elem, size, err := p.ReadListBegin(ctx)
			if err == nil && (elem != thrift.I64 || size != len(parts)) {
				return fmt.Errorf("found %d values of type %s in place of %d integers", size, elem, len(parts))
			}
			for i := 0; err == nil && i < size; i++ {
				var n int64
				n, err = p.ReadI64(ctx)
				*parts[i] = int(n)
			}
			return err
		},
		write: func(ctx context.Context, p thrift.TProtocol, v *T) error {
			parts := parts(v)
			err := p.WriteListBegin(ctx, thrift.I64, len(parts))
			for i := 0; err == nil && i < len(parts); i++ {
				err = p.WriteI64(ctx, int64(*parts[i]))
			}
			return err
		},
	}
}

// mapOf writes in the order of the keys. A supervisor takes another order for a change, and logs and saves it.
func mapOf[K comparable, V any](key codec[K], value codec[V], order func(K, K) int) codec[map[K]V] {
	return codec[map[K]V]{
		kind: thrift.MAP,
		read: func(ctx context.Context, p thrift.TProtocol, m *map[K]V) error {
			keys, values, size, err := p.ReadMapBegin(ctx)
			if err == nil && size > 0 && (keys != key.kind || values != value.kind) {
				return fmt.Errorf("found a map of %s to %s in place of %s to %s", keys, values, key.kind, value.kind)
			}
			*m = map[K]V{}
			for i := 0; err == nil && i < size; i++ {
				var k K
				var v V
				if err = key.read(ctx, p, &k); err == nil {
					err = value.read(ctx, p, &v)
				}
				(*m)[k] = v
			}
			return err
		},
		write: func(ctx context.Context, p thrift.TProtocol, m *map[K]V) error {
			if err := p.WriteMapBegin(ctx, key.kind, value.kind, len(*m)); err != nil {
				return err
			}
			var k K
			var v V
			for _, k = range slices.SortedFunc(maps.Keys(*m), order) {
				v = (*m)[k]
				if err := key.write(ctx, p, &k); err != nil {
					return err
				}
				if err := value.write(ctx, p, &v); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func fieldOf[S, T any](c codec[T], field func(*S) *T) codec[S] {
	return codec[S]{
		kind:  c.kind,
		read:  func(ctx context.Context, p thrift.TProtocol, s *S) error { return c.read(ctx, p, field(s)) },
		write: func(ctx context.Context, p thrift.TProtocol, s *S) error { return c.write(ctx, p, field(s)) },
	}
}

// structOf is the codec of a struct whose field ids count from 1. Every field is written, and unknown ones are skipped.
func structOf[S any](fields ...codec[S]) codec[S] {
	return codec[S]{
		kind: thrift.STRUCT,
		read: func(ctx context.Context, p thrift.TProtocol, s *S) error {
			for {
				_, kind, id, err := p.ReadFieldBegin(ctx)
				switch {
				case err != nil || kind == thrift.STOP:
					return err
				case id >= 1 && int(id) <= len(fields) && fields[id-1].kind == kind:
					err = fields[id-1].read(ctx, p, s)
				default:
					err = p.Skip(ctx, kind)
				}
				if err != nil {
					return fmt.Errorf("field %d: %w", id, err)
				}
			}
		},
		write: func(ctx context.Context, p thrift.TProtocol, s *S) error {
			for i, field := range fields {
				if err := p.WriteFieldBegin(ctx, "", field.kind, int16(i+1)); err != nil {
					return err
				}
				if err := field.write(ctx, p, s); err != nil {
					return err
				}
			}
			return p.WriteFieldStop(ctx)
		},
	}
}
