package wire

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	inflatedSize limits.Name = "inflated_size"

	// firstTry is how much is inflated before the content's size is known. Nearly all state is smaller.
	firstTry = 32 << 10
	// maxWindow is the most that zstd's ordinary levels ask for. A frame only has to claim its window to get it.
	maxWindow = 8 << 20
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

	// A new writer allocates about a megabyte, and a new reader 40 KiB.
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

	// There is one zstd reader, so there is one window.
	zstdMu     sync.Mutex
	zstdReader = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	})
)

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

// MaxInflated returns the most that a topology's conf or code may decompress to. With memory to spare that is Storm's limit.
func MaxInflated() int64 { return min(100<<20, limits.Memory()/8) }

// Decompress returns what Inflate gives, up to MaxInflated.
func Decompress(data []byte) (plain []byte, err error) {
	err = Inflate(data, MaxInflated(), func(content []byte) error {
		plain = content
		return nil
	})
	return plain, err
}

// Inflate undoes gzip or zstd, chosen by the first bytes; other data is taken as it is. It calls decode with the content,
// in a limits.Turn. Content over the limit is refused without being held.
func Inflate(data []byte, limit int64, decode func(plain []byte) error) error {
	var plain bytes.Buffer
	size, err := inflate(&plain, data, min(firstTry, limit))
	if size > firstTry && err == nil {
		size, err = inflate(io.Discard, data, limit)
	}
	if err != nil {
		return fmt.Errorf("decompress: %w", err)
	}
	if size > limit {
		return inflatedSize.Errorf("decompress: the content is over the limit of %s", humanize.IBytes(uint64(limit)))
	}
	defer limits.Turn(size)()
	if size > firstTry {
		plain = *bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, _ = inflate(&plain, data, limit) // it has just worked
	}
	return decode(plain.Bytes())
}

// inflate writes the content to w, and stops one byte past the limit.
func inflate(w io.Writer, data []byte, limit int64) (int64, error) {
	var content io.Reader = bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, gzipMagic):
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		if err := r.Reset(content); err != nil {
			return 0, err
		}
		content = r
	case bytes.HasPrefix(data, zstdMagic):
		zstdMu.Lock()
		defer zstdMu.Unlock()
		r, err := zstdReader()
		if err == nil {
			err = r.Reset(content)
		}
		if err != nil {
			return 0, err
		}
		content = r
	}
	return io.Copy(w, io.LimitReader(content, limit+1))
}
