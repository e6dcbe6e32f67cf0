package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxInflated is the most that stored state may decompress to, as in Storm.
const maxInflated = 100 << 20

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

	// A new writer allocates about a megabyte, and a new reader 40 KiB.
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	zstdReader  = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxInflated))
	})
)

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

// Unmarshal reads state that any version of Storm stored: gzipped, zstd-compressed or bare.
func Unmarshal(data []byte, value thrift.TStruct) error {
	data, err := Decompress(data)
	if err != nil {
		return err
	}
	return value.Read(context.Background(), NewDecoder(data))
}

// Compress gzips data.
func Compress(data []byte) []byte {
	var out bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(&out)
	_, _ = w.Write(data) // writes to memory cannot fail
	_ = w.Close()
	return out.Bytes()
}

// Decompress undoes gzip or zstd, chosen by the first bytes. Other data is returned as it is.
func Decompress(data []byte) (plain []byte, err error) {
	switch {
	case bytes.HasPrefix(data, gzipMagic):
		plain, err = gunzip(data)
	case bytes.HasPrefix(data, zstdMagic):
		plain, err = unzstd(data)
	default:
		return data, nil
	}
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	return plain, nil
}

func gunzip(data []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(r, maxInflated+1))
	if len(plain) > maxInflated {
		return nil, errors.New("the content is larger than 100 MiB")
	}
	return plain, err
}

func unzstd(data []byte) ([]byte, error) {
	r, err := zstdReader()
	if err != nil {
		return nil, err
	}
	return r.DecodeAll(data, nil)
}
