package blobsync

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/nimbo-project/nimbo/blobstore"
)

// maxSpooled bounds the bytes of all unfinished uploads together.
const maxSpooled = 128 << 30

// Spool is the file of an upload under way. When the upload is committed it becomes the local copy.
type Spool struct {
	mirror *Mirror
	file   *os.File
	size   int64
	kept   bool
	closed bool
}

// NewSpool returns an empty Spool. The caller closes it.
func (m *Mirror) NewSpool() (*Spool, error) {
	file, err := m.dir.createTemp()
	if err != nil {
		return nil, fmt.Errorf("spool the upload: %w", err)
	}
	return &Spool{mirror: m, file: file}, nil
}

// Write appends. On a full disk it gives up local copies to make room.
func (s *Spool) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	if s.mirror.spooled.Add(int64(len(p))) > maxSpooled {
		return 0, fmt.Errorf("the uploads under way are over the limit of %d GiB", maxSpooled>>30)
	}
	written, err := s.file.Write(p)
	for errors.Is(err, syscall.ENOSPC) && s.mirror.evictOne() {
		var n int
		n, err = s.file.Write(p[written:])
		written += n
	}
	if err != nil {
		return written, fmt.Errorf("spool the upload: %w", err)
	}
	return written, nil
}

// ReadAt implements io.ReaderAt.
func (s *Spool) ReadAt(p []byte, offset int64) (int, error) { return s.file.ReadAt(p, offset) }

// Commit runs commit, which stores what was written, and keeps the file as that content's local copy.
func (s *Spool) Commit(commit func() (*blobstore.Record, error)) (*blobstore.Record, error) {
	m := s.mirror
	m.mu.Lock()
	m.committing[s.size]++
	m.mu.Unlock()

	r, err := commit()

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.committing[s.size]--; m.committing[s.size] == 0 {
		delete(m.committing, s.size)
	}
	if err == nil && m.copies[r.Object] == nil && m.evict(m.maxBytes-r.Size) {
		if info, err := m.dir.publish(s.file, r.Object); err == nil {
			m.complete(m.add(r.Object, r.Size), info)
			s.kept = true
		}
	}
	m.changed.Raise()
	return r, err
}

// Close removes the file unless it has become a local copy. It may be called more than once.
func (s *Spool) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	s.mirror.spooled.Add(-s.size)
	if !s.kept {
		_ = os.Remove(s.file.Name())
	}
	return s.file.Close()
}

func (m *Mirror) evictOne() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	oldest := m.recency.Back()
	if oldest != nil {
		m.drop(oldest.Value.(*localCopy))
	}
	return oldest != nil
}
