package blobsync

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
)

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
	for len(r.queue) > 0 {
		record := r.queue[len(r.queue)-1]
		r.queue = r.queue[:len(r.queue)-1]
		if r.copies[record.Object] != nil || r.committing[record.Size] > 0 {
			continue
		}
		c, err := r.startFetch(record.Content, free, record.Revision.Compare(r.freshAfter) > 0)
		switch {
		case err == nil:
			c.revision = record.Revision
			return record, c.fetch
		case errors.Is(err, errNoRoom), errors.Is(err, errBackoff):
		case errors.Is(err, errProblem): // its end starts a pass
			r.queue = nil
		default: // the rest would fare no better
			r.queue = nil
			r.stalled.Raise()
		}
	}
	return nil, nil
}

// declined returns the needed objects in the queue that cannot be fetched for now. It needs the lock.
func (r *reconciler) declined() (claims []claim) {
	free := r.dir.free()
	for _, record := range slices.Backward(r.queue) {
		if _, needed := r.needed[record.Object]; !needed || len(claims) == maxDeclined {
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

// nextDue returns the time of the next scan, or of the first retry in the queue. It needs the lock.
func (r *reconciler) nextDue() time.Time {
	now, due := time.Now(), r.scanned.Add(r.interval)
	for _, record := range r.queue {
		if retry := r.setbacks[record.Object].retry; retry.After(now) && retry.Before(due) {
			due = retry
		}
	}
	return due
}
