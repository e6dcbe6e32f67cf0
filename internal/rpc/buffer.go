package rpc

import (
	"math/bits"
	"sync"
)

// pools holds spare buffers by size: pools[i] has those of 1<<i bytes.
var pools [bits.UintSize]sync.Pool

// sizeClass returns the index of the pool whose buffers hold n bytes.
func sizeClass(n int) int { return bits.Len(uint(max(n, readAhead) - 1)) }

// capacity returns the size of the buffer that holds n bytes.
func capacity(n int) int { return 1 << sizeClass(n) }

// A buffer is borrowed from the pools. The zero value is empty.
type buffer struct{ bytes *[]byte }

// grow returns at least n bytes that begin with keep.
func (b *buffer) grow(keep []byte, n int) []byte {
	bytes, ok := pools[sizeClass(n)].Get().(*[]byte)
	if !ok {
		bytes = new(make([]byte, capacity(n)))
	}
	copy(*bytes, keep)
	b.release()
	b.bytes = bytes
	return *bytes
}

func (b *buffer) release() {
	if b.bytes != nil {
		pools[sizeClass(len(*b.bytes))].Put(b.bytes)
		b.bytes = nil
	}
}
