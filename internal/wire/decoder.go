package wire

import (
	"bytes"
	"context"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const decodedSize limits.Name = "decoded_size"

// What the generated code allocates for each entry that a container claims, and for each struct, roughly.
const (
	mapEntryCost  = 64
	listEntryCost = 16
	structCost    = 48
)

// The containers and structs of one input may cost maxGrowth times its size, and a little more, up to maxCost.
const (
	maxGrowth = 10
	freeCost  = 64 << 10
	maxCost   = 64 << 20
)

// Decoder reads Thrift's binary protocol from one buffer. It checks each claimed length and count against the input's
// real size before anything is allocated for it.
type Decoder struct {
	*thrift.TBinaryProtocol
	// Alias makes ReadBinary return slices of the buffer instead of copies.
	Alias bool

	input          bytes.Buffer
	spent, allowed int64
}

// NewDecoder returns a Decoder at the start of data.
func NewDecoder(data []byte) *Decoder {
	d := &Decoder{}
	d.TBinaryProtocol = thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: &d.input}, nil)
	d.Reset(data)
	return d
}

// Reset points the Decoder at the start of data.
func (d *Decoder) Reset(data []byte) {
	d.input = *bytes.NewBuffer(data)
	d.spent = 0
	d.allowed = min(maxGrowth*int64(len(data))+freeCost, maxCost)
}

// ReadStructBegin implements thrift.TProtocol.
func (d *Decoder) ReadStructBegin(context.Context) (string, error) { return "", d.spend(structCost) }

// ReadMapBegin implements thrift.TProtocol.
func (d *Decoder) ReadMapBegin(ctx context.Context) (keys, values thrift.TType, size int, err error) {
	if keys, values, size, err = d.TBinaryProtocol.ReadMapBegin(ctx); err == nil {
		err = d.spend(mapEntryCost * int64(size))
	}
	return keys, values, size, err
}

// ReadListBegin implements thrift.TProtocol.
func (d *Decoder) ReadListBegin(ctx context.Context) (entries thrift.TType, size int, err error) {
	if entries, size, err = d.TBinaryProtocol.ReadListBegin(ctx); err == nil {
		err = d.spend(listEntryCost * int64(size))
	}
	return entries, size, err
}

// ReadSetBegin implements thrift.TProtocol. A set is encoded as a list is.
func (d *Decoder) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return d.ReadListBegin(ctx)
}

func (d *Decoder) spend(cost int64) error {
	if d.spent += cost; d.spent <= d.allowed {
		return nil
	}
	// The generated code keeps the cause only of a TException.
	return thrift.WrapTException(decodedSize.Errorf(
		"the message claims too many entries: they would take more than the limit of %d times its size, or %d MiB", maxGrowth, maxCost>>20))
}

// ReadString implements thrift.TProtocol.
func (d *Decoder) ReadString(ctx context.Context) (string, error) {
	data, err := d.sized(ctx)
	return string(data), err
}

// ReadBinary implements thrift.TProtocol. An empty value is not nil.
func (d *Decoder) ReadBinary(ctx context.Context) ([]byte, error) {
	data, err := d.sized(ctx)
	if err != nil || d.Alias {
		return data, err
	}
	return append([]byte{}, data...), nil
}

// Skip implements thrift.TProtocol.
func (d *Decoder) Skip(ctx context.Context, kind thrift.TType) error {
	return thrift.SkipDefaultDepth(ctx, d, kind)
}

func (d *Decoder) sized(ctx context.Context) ([]byte, error) {
	size, err := d.ReadI32(ctx)
	if err != nil {
		return nil, err
	}
	if size < 0 || int(size) > d.input.Len() {
		return nil, thrift.NewTProtocolExceptionWithType(thrift.INVALID_DATA,
			fmt.Errorf("a value claims %d bytes, but %d are left", size, d.input.Len()))
	}
	if size == 0 {
		return []byte{}, nil
	}
	return d.input.Next(int(size))[:size:size], nil
}
