package blobsync

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
)

const (
	rangeSize      = 16 << 20
	parallelRanges = 4
	bufferSize     = 256 << 10
	// verifyBufferSize is small because no budget counts the copies that are checked at once.
	verifyBufferSize = 32 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	buffers    = sync.Pool{New: func() any { return new([bufferSize]byte) }}
)

// fetch fills a file from parallel ranges of the bucket, while any number of readers stream from it.
type fetch struct {
	dir    *directory
	file   *os.File
	cancel context.CancelCauseFunc
	done   chan struct{}

	mu       sync.Mutex
	filled   []int64       // bytes written of each range
	ready    int64         // bytes written from the start without a gap
	progress chan struct{} // closed when ready grows; nil while nobody waits
	err      error         // set before done closes
}

// startFetch evicts nothing unless it succeeds. It needs the lock.
func (m *Mirror) startFetch(content blobstore.Content, free int64, mayEvict bool) (*localCopy, error) {
	if err := m.ctx.Err(); err != nil {
		return nil, err
	}
	victims, err := m.admit(content, free, mayEvict)
	if err != nil {
		return nil, err
	}
	file, err := m.dir.createTemp()
	if err != nil {
		return nil, err
	}
	m.evict(victims...)
	ctx, cancel := context.WithCancelCause(m.ctx)
	f := &fetch{
		dir: m.dir, file: file, cancel: cancel, done: make(chan struct{}),
		filled: make([]int64, (content.Size+rangeSize-1)/rangeSize),
	}
	c := m.add(content.Object, content.Size)
	c.fetch = f
	m.fetches[f] = true
	m.fetching += c.size
	m.fetchers.Go(func() {
		defer cancel(nil)
		err := f.fill(ctx, m.store, content)
		if err == nil {
			err = verify(file, content)
		} else if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		m.endFetch(c, f, err)
	})
	return c, nil
}

func (m *Mirror) endFetch(c *localCopy, f *fetch, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer close(f.done)
	defer f.file.Close()
	delete(m.fetches, f)
	m.fetching -= c.size
	if err == nil {
		info, publishErr := m.dir.publish(f.file, c.object)
		if publishErr == nil {
			m.complete(c, info)
			return
		}
		err = fmt.Errorf("name the local copy: %w", publishErr)
	}
	f.err = err
	m.dir.removeTemp(f.file.Name())
	m.drop(c)
	m.setBack(c.object)
	if errors.Is(err, blobstore.ErrCorrupt) {
		m.setLost(c.object, true)
	}
	m.changed.Raise()
}

func (f *fetch) fill(ctx context.Context, store *blobstore.Store, content blobstore.Content) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRanges)
	for i := range f.filled {
		group.Go(func() error {
			offset := int64(i) * rangeSize
			body := store.ReadRange(ctx, content, offset, min(rangeSize, content.Size-offset))
			defer body.Close()
			return f.copyRange(offset, body)
		})
	}
	return group.Wait()
}

func (f *fetch) copyRange(offset int64, body io.Reader) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		n, err := body.Read(buffer[:])
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := f.dir.writeAt(f.file, buffer[:n], offset); err != nil {
			return fmt.Errorf("write the local copy: %w", err)
		}
		f.advance(int(offset/rangeSize), int64(n))
		offset += int64(n)
	}
}

func (f *fetch) advance(index int, n int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.filled[index] += n
	if index != int(f.ready/rangeSize) {
		return
	}
	for index+1 < len(f.filled) && f.filled[index] == rangeSize {
		index++
	}
	f.ready = int64(index)*rangeSize + f.filled[index]
	if f.progress != nil {
		close(f.progress)
		f.progress = nil
	}
}

// await returns when the file has its first n bytes.
func (f *fetch) await(ctx context.Context, n int64) error {
	for {
		f.mu.Lock()
		if f.ready >= n {
			f.mu.Unlock()
			return nil
		}
		if f.progress == nil {
			f.progress = make(chan struct{})
		}
		progress := f.progress
		f.mu.Unlock()
		select {
		case <-progress:
		case <-f.done:
			return f.err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// verify reads a whole file and compares it with the content's size and checksum.
func verify(file *os.File, content blobstore.Content) error {
	buffer := make([]byte, min(content.Size+1, verifyBufferSize))
	sum := crc32.New(castagnoli)
	size, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, content.Size+1), buffer)
	if err == nil && (size != content.Size || sum.Sum32() != content.CRC32C) {
		return mismatch(content)
	}
	return err
}

func mismatch(content blobstore.Content) error {
	return fmt.Errorf("%w: the bytes of object %s are not those that were committed", blobstore.ErrCorrupt, content.Object)
}
