package bucket

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"sync"
)

// checkedBody reads a body from its start. If the checksum differs it withholds the last bytes, so that a server
// that ignores checksums still sees a broken request.
type checkedBody struct {
	ctx       context.Context
	body      *io.SectionReader
	offset    int64
	sum, want uint32
}

// bodyError is a fault in the caller's body, as opposed to the store. Trying again does not mend it.
type bodyError struct{ error }

func (e bodyError) Unwrap() error { return e.error }

func (c *checkedBody) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	left := c.body.Size() - c.offset
	p = p[:min(int64(len(p)), left)]
	if n, err := c.body.ReadAt(p, c.offset); n < len(p) {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%w: it ends after %d of %d bytes", ErrCorrupt, c.offset+int64(n), c.body.Size())
		}
		return 0, bodyError{fmt.Errorf("read the body: %w", err)}
	}
	c.offset += int64(len(p))
	c.sum = crc32.Update(c.sum, castagnoli, p)
	switch {
	case int64(len(p)) < left:
		return len(p), nil
	case c.sum != c.want:
		return 0, bodyError{fmt.Errorf("%w: the body has CRC32C %08x, want %08x", ErrCorrupt, c.sum, c.want)}
	}
	return len(p), io.EOF
}

// maxParts is S3's limit.
const maxParts = 10000

// errAborted is not ErrNotFound, which callers take to mean an absent object.
var errAborted = errors.New("the upload was aborted or has already ended")

// storedPart is a part that the store has accepted.
type storedPart struct {
	number       int
	offset, size int64
	crc32c       uint32
	etag         string
}

// partList remembers the stored parts of one upload.
type partList struct {
	mu    sync.Mutex
	parts map[int]storedPart
}

// put runs store, which returns the part's ETag. An earlier copy is forgotten first: a failed write may damage it.
func (l *partList) put(part Part, store func() (string, error)) error {
	if part.Number < 1 || part.Number > maxParts || part.Offset < 0 {
		return fmt.Errorf("invalid part %d at offset %d: numbers run from 1 to %d", part.Number, part.Offset, maxParts)
	}
	l.mu.Lock()
	delete(l.parts, part.Number)
	l.mu.Unlock()

	etag, err := store()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parts == nil {
		l.parts = map[int]storedPart{}
	}
	l.parts[part.Number] = storedPart{part.Number, part.Offset, part.Body.Size(), part.CRC32C, etag}
	return nil
}

// whole returns the parts in order and their total size, if they join without a gap or an overlap.
func (l *partList) whole() (parts []storedPart, size int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.parts) == 0 {
		return nil, 0, errors.New("the upload has no parts")
	}
	for _, number := range slices.Sorted(maps.Keys(l.parts)) {
		part := l.parts[number]
		if part.offset != size {
			return nil, 0, fmt.Errorf("part %d starts at byte %d, but the parts before it end at %d", number, part.offset, size)
		}
		parts = append(parts, part)
		size += part.size
	}
	return parts, size, nil
}
