package blobsync

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
)

// Who gives way to whom:
//
//   - An upload that finds the disk full ends fetches, and then evicts cold copies, and then needed ones.
//   - A needed copy evicts cold ones, and then needed ones that were committed before it.
//   - A download, a finished upload or a fresh commit evicts cold copies, to stay under the cap but not for the disk.
//   - Any other prefetch evicts nothing.
//
// The reconciler cannot go round in circles: a needed copy never evicts the one that evicted it, and a commit is no
// longer fresh once it or a later one has been evicted.

const (
	limitMirror limits.Name = "mirror"

	// maxBackoff is the longest pause between two fetches of one object.
	maxBackoff = 10 * time.Minute
	// squeezeMemory is how long room is kept for uploads after one has found the disk full.
	squeezeMemory = 10 * time.Minute
)

var (
	errNoRoom   = errors.New("there is no room for it on the disk, or under nimbo.mirror.max.size.mb")
	errProblem  = errors.New("the disk cannot be written")
	errBusy     = errors.New("too many fetches are under way")
	errBackoff  = errors.New("its last fetch or copy was lost a short while ago")
	errMadeRoom = errors.New("an upload needed the room")
)

// A setback is the history of an object whose fetch failed, or whose copy was damaged or gave way to an upload.
type setback struct {
	pause time.Duration // after the next one
	retry time.Time
	lost  bool // the bucket lacks its content
}

// setBack delays the next fetch of an object: not at all the first time, and then for twice as long each time. It
// needs the lock.
func (m *Mirror) setBack(object string) {
	s := m.setbacks[object]
	s.retry = time.Now().Add(s.pause)
	s.pause = min(max(2*s.pause, time.Second), maxBackoff)
	m.setbacks[object] = s
}

// admit returns the copies to evict for a fetch, or why it cannot start now. Free is the disk's space. It needs the lock.
func (m *Mirror) admit(content blobstore.Content, free int64, mayEvict bool) ([]*localCopy, error) {
	if m.problem.Load() != nil {
		return nil, errProblem
	}
	room := free - m.fetching - minRoom
	if last, again := m.setbacks[content.Object]; again {
		if time.Now().Before(last.retry) {
			return nil, errBackoff
		}
		room -= m.keptForUploads()
	}
	_, needed := m.needed[content.Object]
	excess := max(m.bytes+content.Size-m.maxBytes, content.Size-room)
	if excess > 0 && !needed && (!mayEvict || content.Size > room) {
		return nil, errNoRoom
	}
	victims, enough := m.victims(content.Object, excess)
	if !enough {
		return nil, errNoRoom
	}
	if len(m.fetches) >= m.budget.fetches {
		return nil, errBusy
	}
	return victims, nil
}

// keptForUploads is the free space that refetching leaves alone, or the next upload would evict the same copies again.
// It needs the lock.
func (m *Mirror) keptForUploads() int64 {
	if time.Since(m.squeezed) > squeezeMemory {
		return 0
	}
	spooled := m.spooled.Load()
	return max(m.peakSpooled, spooled) + spooled
}

// victims chooses copies of at least excess bytes that would give way to the object. It needs the lock.
func (m *Mirror) victims(object string, excess int64) (victims []*localCopy, enough bool) {
	if excess > m.bytes-m.fetching {
		return nil, false
	}
	own := m.needed[object] // the zero Revision of a cold one is before all
	for _, ofNeeded := range []bool{false, true} {
		for e := m.recency.Back(); e != nil && excess > 0; e = e.Prev() {
			c := e.Value.(*localCopy)
			if revision, needed := m.needed[c.object]; needed == ofNeeded && (!needed || revision.Compare(own) < 0) {
				victims = append(victims, c)
				excess -= c.size
			}
		}
	}
	return victims, excess <= 0
}

// evict needs the lock.
func (m *Mirror) evict(victims ...*localCopy) {
	for _, c := range victims {
		m.freshAfter = later(m.freshAfter, c.revision)
		m.drop(c)
		m.store.Metrics().Limits.Reclaimed(limitMirror)
	}
}

// trim evicts the least recently used copies that are over the cap. It needs the lock.
func (m *Mirror) trim() {
	for m.bytes > m.maxBytes && m.recency.Len() > 0 {
		m.evict(m.recency.Back().Value.(*localCopy))
	}
}

// makeRoom frees some of a full disk for an upload that lacks that many bytes. It reports whether to try again.
func (m *Mirror) makeRoom(lacking int64) bool {
	if m.parking.closeRemoved() {
		return true
	}
	m.mu.Lock()
	if time.Since(m.squeezed) > squeezeMemory {
		m.peakSpooled = 0
	}
	m.squeezed = time.Now()
	for f := range m.fetches { // any one
		m.mu.Unlock()
		f.cancel(errMadeRoom)
		<-f.done
		return true
	}
	defer m.mu.Unlock()
	inVain := m.problem.Load() != nil || m.bytes+blockSize*int64(len(m.copies)) < lacking
	if inVain || m.recency.Len() == 0 {
		return false
	}
	victim := m.recency.Back().Value.(*localCopy)
	if cold, found := m.victims("", 1); found {
		victim = cold[0]
	}
	m.evict(victim)
	m.setBack(victim.object)
	return true
}

// SetNeeded tells the Mirror how to learn which keys live topologies need. Their copies are the last to be evicted.
// It is asked only while room is short, and answers with what it knows when its context ends. Call it before Run.
//
// It is given the records in key order: either all, or those that it last named and those that have changed since. It may
// name keys whose records it was not given.
func (m *Mirror) SetNeeded(keys func(context.Context, []*blobstore.Record) map[string]bool) {
	m.neededKeys = keys
}
