package wire

import (
	"bytes"
	"context"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"
)

// Decoder reads Thrift's binary protocol from one buffer. It checks each claimed length against the bytes that are
// left before it allocates, so memory follows the input's real size.
type Decoder struct {
	*thrift.TBinaryProtocol
	// Alias makes ReadBinary return slices of the buffer instead of copies.
	Alias bool

	input bytes.Buffer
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
