package blobsync

import (
	"fmt"
	"os"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
)

const limitSpool limits.Name = "spool"

// Spool is the file of an upload under way. When the upload is committed it becomes the local copy.
type Spool struct {
	mirror *Mirror
	file   *os.File
	size   int64
	kept   bool
	closed bool
}

// NewSpool returns an empty Spool. The caller closes it. It makes room, and is refused, as Write is.
func (m *Mirror) NewSpool() (*Spool, error) {
	file, err := m.withDescriptor(m.dir.createTemp)
	for isFull(err) && m.makeRoom(0) {
		file, err = m.dir.createTemp()
	}
	if err != nil {
		return nil, spoolError(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spools++
	return &Spool{mirror: m, file: file}, nil
}

// Write appends all of p or nothing, so a write that fails can be tried again. On a full disk it gives up fetches and
// local copies. If there is still no room, the error is a refusal at the limit "spool".
func (s *Spool) Write(p []byte) (int, error) {
	m, size := s.mirror, int64(len(p))
	if m.spooled.Add(size) > m.budget.spooled {
		m.spooled.Add(-size)
		return 0, limitSpool.Errorf("the uploads under way are over the limit of %d GiB; try again later", m.budget.spooled>>30)
	}
	_, err := m.dir.writeAt(s.file, p, s.size)
	for isFull(err) && m.makeRoom(s.lacks(size)) {
		_, err = m.dir.writeAt(s.file, p, s.size)
	}
	if err != nil {
		_ = s.file.Truncate(s.size) // or else the next write covers what was left
		m.spooled.Add(-size)
		return 0, spoolError(err)
	}
	s.size += size
	return len(p), nil
}

// lacks returns how much of a failed write is not in the file.
func (s *Spool) lacks(size int64) int64 {
	info, err := s.file.Stat()
	if err != nil {
		return size
	}
	return s.size + size - info.Size()
}

func spoolError(err error) error {
	if isFull(err) {
		return limitSpool.Errorf("spool the upload: this Nimbus's disk (storm.local.dir) has no room for it: %w", err)
	}
	return fmt.Errorf("spool the upload: %w", err)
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
	if err == nil && m.copies[r.Object] == nil {
		s.keep(r)
	}
	m.changed.Raise()
	return r, err
}

// keep makes the file the record's local copy, if there is room under the cap. It needs the lock.
func (s *Spool) keep(r *blobstore.Record) {
	m := s.mirror
	victims, enough := m.victims(r.Object, m.bytes+r.Size-m.maxBytes)
	if !enough {
		return
	}
	info, err := m.dir.publish(s.file, r.Object)
	if err != nil {
		return
	}
	m.evict(victims...)
	c := m.add(r.Object, r.Size)
	c.revision = r.Revision
	m.complete(c, info)
	s.kept = true
}

// Close removes the file unless it has become a local copy. It may be called more than once.
func (s *Spool) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	m := s.mirror
	if !s.kept {
		m.dir.removeTemp(s.file.Name())
	}
	err := s.file.Close()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spools--
	m.peakSpooled = max(m.peakSpooled, m.spooled.Add(-s.size)+s.size)
	return err
}
