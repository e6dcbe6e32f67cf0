package blobsync

import (
	"context"
	"errors"
	"iter"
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

// reconciler brings the mirror in line with the store. A pass looks at the objects whose records or copies have changed
// since the last one. It learns of those from the store and the mirror, so a notification only makes it come sooner, and
// none can be missed. It looks at every object after a scan, when the members change, and when the store cannot tell.
type reconciler struct {
	*Mirror
	publisher publisher
	scanned   time.Time
	queued    loop.Signal
	stalled   loop.Signal // a worker could not start a fetch

	references references
	place      placement
	holdings   holdings
	reviewAll  bool // in the next pass
	// neededLast has the keys that topologies needed in the last pass, or is nil if it did not ask.
	neededLast []string

	// Guarded by the Mirror's lock.
	missing  map[string]*blobstore.Record // what this Nimbus should hold and does not, by object
	queue    queue                        // those of them that are to be tried
	compared bool                         // there has been a pass
}

func newReconciler(m *Mirror) *reconciler {
	return &reconciler{
		Mirror: m, publisher: publisher{zk: m.zk}, queued: loop.NewSignal(), stalled: loop.NewSignal(),
		references: references{factor: m.factor}, holdings: holdings{sizes: map[string]int64{}},
		missing: map[string]*blobstore.Record{}, queue: newQueue(),
	}
}

// Run reconciles the directory with the store until ctx ends: on every change, and at the sync interval regardless.
// It also probes the disk, for Member's Problem.
func (m *Mirror) Run(ctx context.Context) {
	r := newReconciler(m)
	var workers sync.WaitGroup
	workers.Go(func() { m.watchDisk(ctx) })
	for range min(parallelFetches, m.budget.fetches/2) { // the rest are for downloads
		workers.Go(func() { r.prefetch(ctx) })
	}
	loop.Run(ctx, m.log, "syncing local copies", r.step)
	workers.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.touched = nil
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

// scan makes the mirror's idea of its files true, and has the next pass review and claim all anew. It changes nothing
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
	r.reviewAll = true
	r.publisher.session = 0
	return nil
}

// pass returns when the next one is due, if nothing changes.
func (r *reconciler) pass(ctx context.Context) (due time.Time, err error) {
	began := time.Now()
	snapshot, err := r.store.Snapshot(ctx)
	if err != nil {
		return due, err
	}
	members, err := r.reports(ctx)
	if err != nil {
		return due, err
	}
	keys, objects, known := r.references.advance(snapshot)
	if !known {
		r.neededLast = nil
	}
	place := newPlacement(members, memberName(r.self))
	all := r.reviewAll || !known || !place.same(r.place)
	r.reviewAll = false
	r.place = place
	free := r.dir.free()
	needed := r.findNeeded(ctx, keys, free)

	r.mu.Lock()
	if !r.compared {
		r.compared = true
		r.freshAfter = snapshot.Revision
	}
	r.needed = needed
	for object := range r.toReview(objects, all) {
		r.review(object, began)
	}
	r.requeue(free)
	own := report{Declined: r.declined(free), Lost: r.lostObjects(), Member: Member{
		Address: r.self, Revision: snapshot.Revision, Scanned: r.scanned.UTC().Truncate(time.Second), Problem: r.currentProblem(),
		Copies: len(r.holdings.sizes), Bytes: r.holdings.bytes, Missing: len(r.missing),
	}}
	due = r.nextDue()
	r.mu.Unlock()

	r.report.Store(&own)
	r.queued.Raise()
	return due, r.publisher.publish(ctx, own, r.holdings.lists())
}

// findNeeded returns the objects that live topologies need. While all blobs fit with ease it makes no difference.
func (r *reconciler) findNeeded(ctx context.Context, changed []string, free int64) map[string]blobstore.Revision {
	r.mu.Lock()
	ample := r.references.bytes < min(r.maxBytes, r.bytes+free-minRoom)/2 && len(r.setbacks) == 0
	r.mu.Unlock()
	if ample || r.neededKeys == nil {
		r.neededLast = nil
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, neededWait)
	defer cancel()
	keys := r.neededKeys(ctx, r.mayBeNeeded(changed))
	needed := map[string]blobstore.Revision{}
	r.neededLast = []string{}
	for key, isNeeded := range keys {
		if record := r.references.snapshot.Find(key); isNeeded && record != nil {
			needed[record.Object] = later(needed[record.Object], record.Revision)
			r.neededLast = append(r.neededLast, key)
		}
	}
	return needed
}

// mayBeNeeded returns the records to ask about, in key order.
func (r *reconciler) mayBeNeeded(changed []string) (records []*blobstore.Record) {
	snapshot := r.references.snapshot
	if r.neededLast == nil {
		return snapshot.Under("")
	}
	keys := slices.Concat(r.neededLast, changed)
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if record := snapshot.Find(key); record != nil {
			records = append(records, record)
		}
	}
	return records
}

// toReview returns the touched objects and the given ones, or else every object that anything is known of. It needs the lock.
func (r *reconciler) toReview(changed []string, all bool) map[string]bool {
	objects := r.touched
	r.touched = map[string]bool{}
	add := func(more iter.Seq[string]) {
		for object := range more {
			objects[object] = true
		}
	}
	if all {
		objects = make(map[string]bool, len(r.references.byObject))
		add(maps.Keys(r.references.byObject))
		add(maps.Keys(r.copies))
		add(maps.Keys(r.holdings.sizes))
		add(maps.Keys(r.missing))
	}
	add(slices.Values(changed))
	return objects
}

// review drops an object's copy if no record points at it, queues the object if it is missing, and else claims it. Read is
// a time before the records were read. It needs the lock.
func (r *reconciler) review(object string, read time.Time) {
	record := r.references.strongest(object)
	c := r.copies[object]
	complete := c != nil && c.fetch == nil
	switch {
	case complete && record == nil && !c.completed.Before(read): // its commit may be later than the records
		r.touch(object)
	case complete && (record == nil || c.size != record.Size): // an earlier process may have left it short
		r.drop(c)
		complete = false
	case c != nil && record != nil:
		c.revision = later(c.revision, record.Revision)
	}

	if old := r.missing[object]; old != nil {
		delete(r.missing, object)
		r.queue.rest.Delete(old)
	}
	if complete {
		r.holdings.set(object, c.size)
		return
	}
	r.holdings.remove(object)
	if record != nil && r.place.chosen(object, r.references.factorOf(record)) {
		r.missing[object] = record
		r.queue.rest.Set(record)
	}
}

func later(a, b blobstore.Revision) blobstore.Revision {
	if a.Compare(b) > 0 {
		return a
	}
	return b
}
