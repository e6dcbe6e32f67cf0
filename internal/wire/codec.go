package wire

import (
	"context"

	"github.com/apache/thrift/lib/go/thrift"
)

// MaxNode is the most that the state in a ZooKeeper node may decompress to.
const MaxNode = 32 << 20

// Encode returns value in Thrift's binary protocol, with no envelope.
func Encode(value thrift.TStruct) ([]byte, error) {
	out := thrift.NewTMemoryBuffer()
	if err := value.Write(context.Background(), thrift.NewTBinaryProtocolConf(out, nil)); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// Marshal returns value as Storm stores state: encoded and gzipped, which every version of Storm reads.
func Marshal(value thrift.TStruct) ([]byte, error) {
	data, err := Encode(value)
	if err != nil {
		return nil, err
	}
	return Compress(data), nil
}

// Decode undoes Encode.
func Decode(plain []byte, value thrift.TStruct) error {
	return value.Read(context.Background(), NewDecoder(plain))
}

// Unmarshal reads a node's state as any version of Storm stores it: gzipped, zstd-compressed or bare.
func Unmarshal(data []byte, value thrift.TStruct) error {
	_, err := UnmarshalWithin(data, MaxNode, value)
	return err
}

// UnmarshalWithin is Unmarshal for state that decompresses to at most limit bytes. It estimates the memory that value takes.
func UnmarshalWithin(data []byte, limit int64, value thrift.TStruct) (weight int64, err error) {
	err = Inflate(data, limit, func(plain []byte) error {
		d := NewDecoder(plain)
		err := value.Read(context.Background(), d)
		weight = int64(len(plain)) + d.spent
		return err
	})
	return weight, err
}
