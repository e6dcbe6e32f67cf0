package blobsync

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/nimbo-project/nimbo/blobstore"
)

// queue is the order in which to fetch. The needed go first, and the newest: a submit may be waiting for them.
type queue struct {
	needed []*blobstore.Record // from the end; each pass makes it anew
	rest   *btree.BTreeG[*blobstore.Record]
	// smallest is the least size among those that have left the queue to wait for room.
	smallest int64
}

func newQueue() queue {
	less := func(a, b *blobstore.Record) bool { return byAge(a, b) < 0 }
	return queue{rest: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}), smallest: math.MaxInt64}
}

func byAge(a, b *blobstore.Record) int {
	return cmp.Or(a.Revision.Compare(b.Revision), strings.Compare(a.Object, b.Object))
}

// pop returns nil if the queue is empty.
func (q *queue) pop() *blobstore.Record {
	if len(q.needed) == 0 {
		record, _ := q.rest.PopMax()
		return record
	}
	record := q.needed[len(q.needed)-1]
	q.needed = q.needed[:len(q.needed)-1]
	q.rest.Delete(record)
	return record
}

// requeue puts the needed objects first, and takes back those that wait for room if one would fit. It needs the lock.
func (r *reconciler) requeue(free int64) {
	q := &r.queue
	if q.smallest <= min(r.maxBytes-r.bytes, free-r.fetching-minRoom) {
		q.smallest = math.MaxInt64
		for _, record := range r.missing {
			q.rest.Set(record)
		}
	}
	q.needed = nil
	for object := range r.needed {
		if record := r.missing[object]; record != nil {
			q.needed = append(q.needed, record)
		}
	}
	slices.SortFunc(q.needed, func(a, b *blobstore.Record) int {
		return cmp.Or(r.needed[a.Object].Compare(r.needed[b.Object]), byAge(a, b))
	})
}

func (r *reconciler) prefetch(ctx context.Context) {
	for {
		record, f := r.startNext()
		if f == nil {
			select {
			case <-r.queued:
				continue
			case <-ctx.Done():
				return
			}
		}
		r.queued.Raise() // for the next worker
		select {
		case <-f.done:
		case <-ctx.Done():
			return
		}
		if f.err != nil && !errors.Is(f.err, errMadeRoom) {
			r.log.Warn("cannot fetch a local copy", "key", record.Key, "error", f.err)
		}
	}
}

func (r *reconciler) startNext() (*blobstore.Record, *fetch) {
	free := r.dir.free()
	r.mu.Lock()
	defer r.mu.Unlock()
	for record := r.queue.pop(); record != nil; record = r.queue.pop() {
		if r.copies[record.Object] != nil {
			continue
		}
		if r.committing[record.Size] > 0 {
			r.touch(record.Object)
			continue
		}
		fresh := record.Revision.Compare(r.freshAfter) > 0
		_, setBack := r.setbacks[record.Object]
		c, err := r.startFetch(record.Content, free, fresh)
		switch {
		case err == nil:
			c.revision = record.Revision
			return record, c.fetch
		case errors.Is(err, errNoRoom) && !fresh && !setBack: // only more room helps, unless it is needed
			r.queue.smallest = min(r.queue.smallest, record.Size)
		case errors.Is(err, errNoRoom), errors.Is(err, errBackoff):
			r.touch(record.Object)
		default: // the rest would fare no better
			r.queue.rest.Set(record)
			if !errors.Is(err, errProblem) { // whose end starts a pass
				r.stalled.Raise()
			}
			return nil, nil
		}
	}
	return nil, nil
}

// declined returns the needed objects in the queue that cannot be fetched for now. It needs the lock.
func (r *reconciler) declined(free int64) (claims []claim) {
	for _, record := range slices.Backward(r.queue.needed) {
		if len(claims) == maxDeclined {
			break
		}
		if r.copies[record.Object] != nil {
			continue
		}
		// A fetch under way cannot be evicted, but its copy soon can.
		_, err := r.admit(record.Content, free, true)
		if errors.Is(err, errBackoff) || errors.Is(err, errNoRoom) && (len(r.fetches) == 0 || record.Size > r.maxBytes) {
			claims = append(claims, claimOf(record.Object))
		}
	}
	return claims
}

// nextDue returns the time of the next scan, or of the first retry of a missing object. It needs the lock.
func (r *reconciler) nextDue() time.Time {
	now, due := time.Now(), r.scanned.Add(r.interval)
	for object, s := range r.setbacks {
		if r.missing[object] != nil && s.retry.After(now) && s.retry.Before(due) {
			due = s.retry
		}
	}
	return due
}
