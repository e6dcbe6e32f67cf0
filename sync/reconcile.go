package blobsync

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	parallelFetches = 8
	// minPause is the least time between two passes. Under a stream of commits, each pass deals with many.
	minPause = 50 * time.Millisecond
	// neededWait is how long a pass waits to learn what topologies need.
	neededWait = time.Second
	// stalledPause is the time until the next pass when a fetch could not start for a passing reason.
	stalledPause = time.Second
)

// reconciler brings the mirror in line with the store. Every pass compares all of both, so a notification only makes
// the next pass come sooner, and none can be missed.
type reconciler struct {
	*Mirror
	publisher publisher
	scanned   time.Time
	queued    loop.Signal
	stalled   loop.Signal // a worker could not start a fetch

	// Guarded by the Mirror's lock.
	queue    []*blobstore.Record // to fetch, from the end
	compared bool                // there has been a pass
}

// Run reconciles the directory with the store until ctx ends: on every change, and at the sync interval regardless.
// It also probes the disk, for Member's Problem.
func (m *Mirror) Run(ctx context.Context) {
	r := &reconciler{Mirror: m, publisher: publisher{zk: m.zk}, queued: loop.NewSignal(), stalled: loop.NewSignal()}
	var workers sync.WaitGroup
	workers.Go(func() { m.watchDisk(ctx) })
	for range min(parallelFetches, m.budget.fetches/2) { // the rest are for downloads
		workers.Go(func() { r.prefetch(ctx) })
	}
	loop.Run(ctx, m.log, "syncing local copies", r.step)
	workers.Wait()
}

func (r *reconciler) step(ctx context.Context) error {
	began := time.Now()
	committed, err := r.store.Changed(ctx)
	if err != nil {
		return err
	}
	if err := coord.MakeDirs(ctx, r.zk, membersDir); err != nil {
		return err
	}
	joined, err := r.zk.WatchChildren(ctx, membersDir)
	if err != nil {
		return err
	}
	if r.rescan.Swap(false) || time.Since(r.scanned) >= r.interval {
		if err = r.scan(); err != nil {
			r.rescan.Store(true)
		}
	}
	// The others have to hear from a Nimbus that cannot read its directory, too.
	retry, passErr := r.pass(ctx)
	if err := errors.Join(err, passErr); err != nil {
		return err
	}
	loop.Sleep(ctx, max(minPause, min(4*time.Since(began), time.Second)))
	select {
	case <-committed:
	case <-joined:
	case <-r.changed:
	case <-r.stalled:
		loop.Sleep(ctx, stalledPause)
	case <-time.After(time.Until(retry)):
	case <-ctx.Done():
	}
	return nil
}

// scan makes the mirror's idea of its files true, and has the next pass repeat all that it claims. It changes nothing
// unless it has seen the whole directory.
func (r *reconciler) scan() error {
	began := time.Now()
	if err := r.dir.claim(); err != nil {
		return err
	}
	entries, err := r.dir.entries()
	if err != nil {
		return err
	}
	files, err := copiesAmong(entries)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	whole := make(map[string]bool, len(files))
	for _, file := range files {
		c := r.copies[file.Name()]
		if c == nil {
			// It may be a good copy that was out of sight for a while. The pass drops it if no record points at it.
			if _, err := os.Stat(r.dir.file(file.Name())); err != nil { // dropped since the listing
				continue
			}
			c = r.add(file.Name(), file.Size())
			c.recent = r.recency.PushBack(c)
		}
		whole[c.object] = file.Size() == c.size
	}
	for object, c := range r.copies {
		if !whole[object] && c.fetch == nil && c.completed.Before(began) {
			r.drop(c)
		}
	}
	r.trim()
	maps.DeleteFunc(r.setbacks, func(_ string, s setback) bool { return began.Sub(s.retry) > 2*maxBackoff })
	r.scanned = began
	r.publisher.session = 0
	return nil
}

// pass returns when the next one is due, if nothing changes.
func (r *reconciler) pass(ctx context.Context) (due time.Time, err error) {
	began := time.Now()
	records, revision, err := r.store.Records(ctx)
	if err != nil {
		return due, err
	}
	members, err := r.reports(ctx)
	if err != nil {
		return due, err
	}
	needed := r.findNeeded(ctx, records)
	own := report{Member: Member{
		Address: r.self, Revision: revision, Scanned: r.scanned.UTC().Truncate(time.Second), Problem: r.currentProblem(),
	}}

	r.mu.Lock()
	if !r.compared {
		r.compared = true
		r.freshAfter = revision
	}
	r.needed = needed
	claims := r.compare(records, newPlacement(members, memberName(r.self)), began, &own.Member)
	own.Declined = r.declined()
	due = r.nextDue()
	r.mu.Unlock()

	r.report.Store(&own)
	r.queued.Raise()
	return due, r.publisher.publish(ctx, own, claims)
}

// findNeeded returns the objects that live topologies need. While all blobs fit with ease it makes no difference.
func (r *reconciler) findNeeded(ctx context.Context, records []*blobstore.Record) map[string]blobstore.Revision {
	var total int64
	for _, record := range records {
		total += record.Size
	}
	free := r.dir.free()
	r.mu.Lock()
	ample := total < min(r.maxBytes, r.bytes+free-minRoom)/2 && len(r.setbacks) == 0
	r.mu.Unlock()
	if ample || r.neededKeys == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, neededWait)
	defer cancel()
	keys, needed := r.neededKeys(ctx, records), map[string]blobstore.Revision{}
	for _, record := range records {
		if keys[record.Key] && record.Revision.Compare(needed[record.Object]) > 0 {
			needed[record.Object] = record.Revision
		}
	}
	return needed
}

// compare queues what is missing, drops what no record points at, and counts the rest. It needs the lock.
func (r *reconciler) compare(records []*blobstore.Record, place placement, read time.Time, member *Member) (claims []claim) {
	r.queue = nil
	missing := map[string]bool{} // keys can share an object
	for _, record := range records {
		c := r.copies[record.Object]
		if c != nil && c.fetch == nil && c.size != record.Size { // left so by an earlier process
			r.drop(c)
			c = nil
		} else if c != nil {
			c.wanted = read
			c.revision = later(c.revision, record.Revision)
		}
		factor := int(record.Replication)
		if factor <= 0 {
			factor = r.factor
		}
		if (c == nil || c.fetch != nil) && !missing[record.Object] && place.chosen(record.Object, factor) {
			missing[record.Object] = true
			member.Missing++
			r.queue = append(r.queue, record)
		}
	}
	// The needed go first, and the newest: a submit may be waiting for them.
	slices.SortFunc(r.queue, func(a, b *blobstore.Record) int {
		return cmp.Or(r.needed[a.Object].Compare(r.needed[b.Object]), a.Revision.Compare(b.Revision))
	})
	for _, c := range r.copies {
		switch {
		case c.fetch != nil:
		case c.wanted.Before(read) && c.completed.Before(read):
			r.drop(c)
		default:
			member.Copies, member.Bytes = member.Copies+1, member.Bytes+c.size
			claims = append(claims, claimOf(c.object))
		}
	}
	return claims
}

func later(a, b blobstore.Revision) blobstore.Revision {
	if a.Compare(b) > 0 {
		return a
	}
	return b
}
