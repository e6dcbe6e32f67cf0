package blobstore

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/metrics"
)

var errUnchecked = errors.New("the store has not been checked yet")

// LastCheck returns why the store could not be written at its latest check, or nil. It makes no network call.
func (s *Store) LastCheck() error {
	p := &s.pairing
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.mismatch != nil:
		return p.mismatch
	case p.failure == nil && p.began.IsZero():
		return errUnchecked
	}
	return p.failure
}

// Metrics returns the measurements of this handle.
func (s *Store) Metrics() *metrics.Store { return s.metrics }

func (s *Store) addGauges() {
	s.metrics.Flag("store_writable", "Whether the latest check reached the bucket and ZooKeeper, and found them a pair.",
		func() bool { return s.LastCheck() == nil })
	s.metrics.Gauge("oldest_uncopied_record_age_seconds", "Age of the oldest commit known not to be in the bucket yet, or 0.",
		func() float64 { return s.backlog.age().Seconds() })
}

// backlog is the commits whose records this process has begun to copy to the bucket, and has not seen arrive. It is
// kept in memory because the bucket cannot be asked when it matters.
type backlog struct {
	mu        sync.Mutex
	committed map[Revision]time.Time
}

func (b *backlog) add(r *Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.committed == nil {
		b.committed = map[Revision]time.Time{}
	}
	if _, known := b.committed[r.Revision]; !known {
		b.committed[r.Revision] = time.Now() // r.Time may be by another machine's clock
	}
}

func (b *backlog) remove(r *Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.committed, r.Revision)
}

// removeUpTo also forgets what other processes have copied.
func (b *backlog) removeUpTo(head Revision) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.committed, func(r Revision, _ time.Time) bool { return r.Compare(head) <= 0 })
}

func (b *backlog) age() (oldest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, committed := range b.committed {
		oldest = max(oldest, time.Since(committed))
	}
	return oldest
}
