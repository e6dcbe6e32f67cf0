package blobsync

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
)

const limitReadAll limits.Name = "blob_in_memory"

// Reader serves one content to its end, whatever happens to its key. It yields exactly the committed bytes or an error.
type Reader struct {
	mirror  *Mirror
	content blobstore.Content
	offset  int64
	crc     uint32

	// The source is a local copy, or else the bucket. A Reader keeps a copy that it lacks a descriptor to open.
	copy    *localCopy
	fetch   *fetch // that may still be filling the copy
	handles        // parked between calls
	hasTurn bool   // among the Mirror's streams
}

// NewReader reads from the local copy, and starts fetching one if there is none. The caller closes the Reader.
func (m *Mirror) NewReader(content blobstore.Content) *Reader {
	r := &Reader{mirror: m, content: content}
	for range 2 { // the second try replaces a bad copy
		if r.attach(); r.copy == nil || !isDamage(r.openCopy()) {
			break
		}
	}
	m.parking.park(&r.handles)
	return r
}

// attach leaves r.copy nil when the mirror cannot hold the content.
func (r *Reader) attach() {
	m := r.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.copy = m.copies[r.content.Object]; r.copy == nil {
		r.copy, _ = m.startFetch(r.content, m.dir.free(), true)
	}
	if r.copy != nil {
		r.fetch = r.copy.fetch
	}
}

// openCopy opens and checks the copy's file, unless it is open.
func (r *Reader) openCopy() (err error) {
	if r.file != nil {
		return nil
	}
	r.file, err = r.mirror.withDescriptor(r.openFile)
	if err == nil && r.fetch == nil {
		err = r.check()
	}
	if err != nil {
		r.copyFailed(err)
	}
	return err
}

// openFile holds the lock, so that the file is not renamed or removed meanwhile.
func (r *Reader) openFile() (*os.File, error) {
	m, c := r.mirror, r.copy
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.copies[c.object] != c {
		return nil, os.ErrNotExist
	}
	if c.fetch != nil {
		return os.Open(c.fetch.file.Name())
	}
	m.recency.MoveToFront(c.recent)
	return os.Open(m.dir.file(c.object))
}

// check verifies a file that has not been verified since it was last modified.
func (r *Reader) check() error {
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

// copyFailed closes the file. Only damage costs the mirror its copy, and after a shortage this Reader tries it again.
func (r *Reader) copyFailed(err error) {
	if isDamage(err) {
		r.mirror.discard(r.copy, err)
	}
	if r.closeFile(); !isShortage(err) {
		r.leaveCopy()
	}
}

// Left returns the number of bytes not yet read.
func (r *Reader) Left() int64 { return r.content.Size - r.offset }

// Next fills as much of p as there are bytes left, and returns that part. It is empty at the end. The last bytes are
// withheld if the checksum of all that was read is wrong. A call that fails consumes nothing.
func (r *Reader) Next(ctx context.Context, p []byte) ([]byte, error) {
	r.mirror.parking.take(&r.handles)
	defer r.mirror.parking.park(&r.handles)
	defer r.endTurn()
	return r.next(ctx, p)
}

func (r *Reader) next(ctx context.Context, p []byte) ([]byte, error) {
	p = p[:min(int64(len(p)), r.Left())]
	if len(p) == 0 {
		return p, nil
	}
	if err := r.fill(ctx, p); err != nil {
		return nil, err
	}
	crc := crc32.Update(r.crc, castagnoli, p)
	if int64(len(p)) == r.Left() && crc != r.content.CRC32C {
		if r.file == nil {
			r.closeRemote()
			return nil, mismatch(r.content)
		}
		r.copyFailed(mismatch(r.content))
		return r.next(ctx, p) // succeeds if the damage was all in this chunk
	}
	r.crc, r.offset = crc, r.offset+int64(len(p))
	if r.Left() == 0 {
		if r.remote != nil {
			r.setLost(false)
		}
		r.Close()
	}
	return p, nil
}

// Await waits for a fetch to bring the next n bytes. If it reports that they are local, Next will not wait for the bucket.
// Otherwise it has waited for a turn at the bucket, which lasts until Next returns. A caller that takes its buffer only
// after Await therefore holds none while it queues.
func (r *Reader) Await(ctx context.Context, n int64) (local bool, err error) {
	if r.fetch != nil {
		_ = r.fetch.await(ctx, r.offset+n) // with the file parked; findCopy deals with the outcome
	}
	r.mirror.parking.take(&r.handles)
	local, err = r.findCopy(ctx, n)
	r.mirror.parking.park(&r.handles)
	if err == nil && r.copy == nil && n > 0 {
		err = r.takeTurn(ctx)
	}
	return local, err
}

// findCopy reports whether r.file has the next n bytes.
func (r *Reader) findCopy(ctx context.Context, n int64) (found bool, err error) {
	if r.fetch != nil {
		if err := r.fetch.await(ctx, r.offset+n); err != nil {
			if ctx.Err() != nil {
				return false, err
			}
			// The disk may be at fault, or the fetch may have used up its patience before this reader came.
			r.leaveCopy()
		}
	}
	return r.copy != nil && r.openCopy() == nil, nil
}

func (r *Reader) fill(ctx context.Context, p []byte) error {
	for patience := time.Second; ; patience *= 2 {
		found, err := r.findCopy(ctx, int64(len(p)))
		if err != nil {
			return err
		}
		if found {
			if _, err = r.file.ReadAt(p, r.offset); err == nil {
				r.closeRemote()
				return nil
			}
			r.copyFailed(err)
		}
		if r.copy == nil || patience > time.Minute {
			return r.fillFromBucket(ctx, p)
		}
		// A shortage that keeps us from the copy may keep us from the bucket too, so they are tried in turn.
		attempt, cancel := context.WithTimeout(ctx, patience)
		err = r.fillFromBucket(attempt, p)
		timedOut := attempt.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !timedOut {
			return err
		}
	}
}

func (r *Reader) takeTurn(ctx context.Context) error {
	if r.hasTurn {
		return nil
	}
	select {
	case r.mirror.streams <- struct{}{}:
		r.hasTurn = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Reader) endTurn() {
	if r.hasTurn {
		<-r.mirror.streams
		r.hasTurn = false
	}
}

func (r *Reader) fillFromBucket(ctx context.Context, p []byte) error {
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	if r.remote == nil {
		var remoteCtx context.Context
		remoteCtx, r.stopRemote = context.WithCancel(r.mirror.ctx)
		r.remote = r.mirror.store.ReadRange(remoteCtx, r.content, r.offset, r.Left())
	}
	detach := context.AfterFunc(ctx, r.stopRemote)
	_, err := io.ReadFull(r.remote, p)
	if !detach() || err != nil {
		r.closeRemote() // the next call starts again at the offset
	}
	if errors.Is(err, io.EOF) { // which a caller could take for the end of the content
		err = mismatch(r.content)
	}
	if errors.Is(err, blobstore.ErrCorrupt) {
		r.setLost(true)
	}
	return err
}

func (r *Reader) leaveCopy() {
	r.closeFile()
	r.copy = nil
	r.fetch = nil
}

// Close may be called more than once.
func (r *Reader) Close() {
	r.mirror.parking.take(&r.handles)
	r.leaveCopy()
	r.closeRemote()
	r.endTurn()
}

// ReadAll returns the whole of a content, and refuses one that is too large for the process's memory.
func (m *Mirror) ReadAll(ctx context.Context, content blobstore.Content) ([]byte, error) {
	if content.Size > m.budget.readAll {
		return nil, limitReadAll.Errorf("it has %d bytes, and a Nimbus with this much memory loads at most %d (GOMEMLIMIT)",
			content.Size, m.budget.readAll)
	}
	r := m.NewReader(content)
	defer r.Close()
	if _, err := r.Await(ctx, content.Size); err != nil {
		return nil, err
	}
	return r.Next(ctx, make([]byte, content.Size))
}
