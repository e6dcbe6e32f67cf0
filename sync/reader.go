package blobsync

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"github.com/nimbo-project/nimbo/blobstore"
)

// Reader serves one content to its end, whatever happens to its key. It yields exactly the committed bytes or an error.
type Reader struct {
	mirror  *Mirror
	content blobstore.Content
	offset  int64
	crc     uint32

	// The source is a local file, or else the bucket.
	copy  *localCopy
	file  *os.File
	fetch *fetch // that is still filling the file

	remote     io.ReadCloser
	stopRemote context.CancelFunc
}

// NewReader reads from the local copy, and starts fetching one if there is none. The caller closes the Reader.
func (m *Mirror) NewReader(content blobstore.Content) *Reader {
	r := &Reader{mirror: m, content: content}
	for range 2 { // the second try replaces a bad copy
		err := r.openCopy()
		if err == nil || r.copy == nil {
			break
		}
		m.discard(r.copy, err)
		r.leaveCopy()
	}
	return r
}

// openCopy leaves r.copy nil when the mirror cannot hold the content.
func (r *Reader) openCopy() error {
	if err := r.attach(); err != nil || r.copy == nil || r.fetch != nil {
		return err
	}
	m, c := r.mirror, r.copy
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	c.verifying.Lock()
	defer c.verifying.Unlock()
	m.mu.Lock()
	trusted := c.verified.Equal(info.ModTime()) && info.Size() == r.content.Size
	m.mu.Unlock()
	if trusted {
		return nil
	}
	if err := verify(r.file, r.content); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c.verified = info.ModTime()
	return nil
}

// attach opens the file under the lock, so that it is not renamed or removed meanwhile.
func (r *Reader) attach() (err error) {
	m := r.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.copy = m.copies[r.content.Object]; r.copy == nil && m.evict(m.maxBytes-r.content.Size) {
		r.copy, err = m.startFetch(r.content)
	}
	switch c := r.copy; {
	case c == nil:
	case c.fetch != nil:
		r.fetch = c.fetch
		r.file, err = os.Open(c.fetch.file.Name())
	default:
		m.recency.MoveToFront(c.recent)
		r.file, err = os.Open(m.dir.file(c.object))
	}
	return err
}

// Left returns the number of bytes not yet read.
func (r *Reader) Left() int64 { return r.content.Size - r.offset }

// Next fills as much of p as there are bytes left, and returns that part. It is empty at the end. The last bytes are
// withheld if the checksum of all that was read is wrong. A call that fails consumes nothing.
func (r *Reader) Next(ctx context.Context, p []byte) ([]byte, error) {
	p = p[:min(int64(len(p)), r.Left())]
	if len(p) == 0 {
		return p, nil
	}
	if err := r.fill(ctx, p); err != nil {
		return nil, err
	}
	crc := crc32.Update(r.crc, castagnoli, p)
	if int64(len(p)) == r.Left() && crc != r.content.CRC32C {
		if r.copy == nil {
			r.leaveBucket()
			return nil, mismatch(r.content)
		}
		r.mirror.discard(r.copy, mismatch(r.content))
		r.leaveCopy()
		return r.Next(ctx, p) // succeeds if the damage was all in this chunk
	}
	r.crc, r.offset = crc, r.offset+int64(len(p))
	if r.Left() == 0 {
		r.Close()
	}
	return p, nil
}

// Await waits for a fetch to bring the next n bytes. If it reports that they are local, Next will not wait for the bucket.
func (r *Reader) Await(ctx context.Context, n int64) (local bool, err error) {
	if r.fetch != nil {
		if err := r.fetch.await(ctx, r.offset+n); err != nil {
			if ctx.Err() != nil {
				return false, err
			}
			// The disk may be at fault, or the fetch may have used up its patience before this reader came.
			r.leaveCopy()
		}
	}
	return r.file != nil, nil
}

func (r *Reader) fill(ctx context.Context, p []byte) error {
	if _, err := r.Await(ctx, int64(len(p))); err != nil {
		return err
	}
	if r.file != nil {
		_, err := r.file.ReadAt(p, r.offset)
		if err == nil {
			return nil
		}
		r.mirror.discard(r.copy, err)
		r.leaveCopy()
	}
	return r.fillFromBucket(ctx, p)
}

func (r *Reader) fillFromBucket(ctx context.Context, p []byte) error {
	if r.remote == nil {
		var remoteCtx context.Context
		remoteCtx, r.stopRemote = context.WithCancel(r.mirror.ctx)
		r.remote = r.mirror.store.ReadRange(remoteCtx, r.content, r.offset, r.Left())
	}
	detach := context.AfterFunc(ctx, r.stopRemote)
	_, err := io.ReadFull(r.remote, p)
	if !detach() || err != nil {
		r.leaveBucket() // the next call starts again at the offset
	}
	if errors.Is(err, io.EOF) { // which a caller could take for the end of the content
		return mismatch(r.content)
	}
	return err
}

func (r *Reader) leaveCopy() {
	if r.file != nil {
		_ = r.file.Close()
	}
	r.copy, r.file, r.fetch = nil, nil, nil
}

// Close may be called more than once.
func (r *Reader) Close() {
	r.leaveCopy()
	r.leaveBucket()
}

func (r *Reader) leaveBucket() {
	if r.remote != nil {
		r.stopRemote()
		_ = r.remote.Close()
		r.remote = nil
	}
}

// ReadAll returns the whole of a content that is known to be small.
func (m *Mirror) ReadAll(ctx context.Context, content blobstore.Content) ([]byte, error) {
	r := m.NewReader(content)
	defer r.Close()
	return r.Next(ctx, make([]byte, content.Size))
}
