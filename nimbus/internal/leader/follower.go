package leader

import (
	"context"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// refreshWait bounds one reading of a topology's blobs. Fetching goes on after that.
	refreshWait = 2 * time.Second
	// followPause is the least time between two passes. Under a stream of commits, each pass deals with many.
	followPause = 200 * time.Millisecond
)

// Follower keeps the topologies in step with their blobs, which clients can update through any Nimbus.
type Follower struct {
	fence       *fence
	table       *Table
	store       *blobstore.Store
	definitions *stored.Definitions
	interval    time.Duration
	// defined are raised when a topology gets a new definition.
	defined []loop.Signal
	again   loop.Signal

	// The rest is what one step leaves for the next.
	seen        *blobstore.Snapshot
	agreed      map[*entry]agreement // the topologies that were as seen says
	comparedAll time.Time
}

// An agreement holds until the topology has another definition, or one of the keys has a commit.
type agreement struct {
	definition *topology.Definition
	keys       []string
}

// Refresh brings a topology up to date with its blobs, so that a client finds its own update on the leader too.
func (f *Follower) Refresh(ctx context.Context, t *topology.Topology) {
	e := f.table.find(t.ID)
	if e == nil || t.Definition == nil && !stored.Damaged(t.Problem) { // the bucket would only be asked in vain again
		return
	}
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	if definition, _ := f.definitions.Get(ctx, t.ID); definition != t.Definition {
		_ = f.refresh(ctx, e) // what cannot be read stays as it was
	}
}

// read gives topologies that were found in ZooKeeper what their blobs say.
func (f *Follower) read(topologies []*topology.Topology) ([]*snapshot, error) {
	if len(topologies) == 0 {
		return nil, nil
	}
	records, err := f.store.Snapshot(f.fence.ctx)
	if err != nil {
		return nil, err
	}
	snapshots := make([]*snapshot, len(topologies))
	for i, t := range topologies {
		snapshots[i] = &snapshot{Topology: *t}
	}
	f.define(f.fence.ctx, snapshots, records)
	return snapshots, nil
}

// define fills in what the records say.
func (f *Follower) define(ctx context.Context, snapshots []*snapshot, records *blobstore.Snapshot) {
	ctx, cancel := context.WithTimeoutCause(ctx, refreshWait, stored.ErrNotFetched)
	defer cancel()
	stored.InParallel(snapshots, func(s *snapshot) {
		s.Definition, s.Problem = f.definitions.Among(ctx, s.ID, stored.Pick(records, topology.BlobKeys(s.ID)...))
		keys := s.Keys()
		s.missing = stored.Pick(records, keys...).Missing(keys...)
	})
}

// inDoubt returns the topologies that may differ from the records. Once in each interval that is all of them.
func (f *Follower) inDoubt(entries []*entry, records *blobstore.Snapshot) (doubted []*entry) {
	keys, known := records.ChangedSince(f.seen)
	f.seen = records
	if !known || time.Since(f.comparedAll) >= f.interval {
		f.agreed = map[*entry]agreement{}
		f.comparedAll = time.Now()
		return entries
	}
	changed := func(key string) bool {
		_, found := slices.BinarySearch(keys, key)
		return found
	}
	for _, e := range entries {
		now := e.now.Load()
		a, ok := f.agreed[e]
		if !ok || a.definition != now.Definition || now.lacksBlobs() || slices.ContainsFunc(a.keys, changed) {
			delete(f.agreed, e)
			doubted = append(doubted, e)
		}
	}
	return doubted
}

// step compares the topologies with the store, and waits for the next commit.
func (f *Follower) step(ctx context.Context) error {
	committed, err := f.store.Changed(ctx)
	if err != nil {
		return err
	}
	wait, err := f.compare(ctx)
	if err != nil {
		return err
	}
	loop.Sleep(ctx, followPause)
	select {
	case <-committed:
	case <-f.again:
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return nil
}

// compare refreshes the topologies that differ from the store. It returns how soon to do so again if there is no commit.
func (f *Follower) compare(ctx context.Context) (wait time.Duration, err error) {
	entries := f.table.entries() // before the records, which then include their blobs
	records, err := f.store.Snapshot(ctx)
	if err == nil {
		err = f.fence.checkGeneration(records.Revision.Generation)
	}
	if err != nil {
		return 0, err
	}
	entries = f.inDoubt(entries, records)
	found := make([]*snapshot, len(entries))
	for i, e := range entries {
		found[i] = &snapshot{Topology: topology.Topology{ID: e.id}}
	}
	f.define(ctx, found, records)

	wait = f.interval - time.Since(f.comparedAll)
	var differing []*entry
	for i, e := range entries {
		s, now := found[i], e.now.Load()
		if s.Problem != nil {
			wait = time.Second
		}
		outOfReach := s.Problem != nil && !stored.Damaged(s.Problem)
		if !outOfReach && (s.Definition != now.Definition || s.lacksBlobs() != now.lacksBlobs() || !slices.Equal(s.missing, now.missing)) {
			differing = append(differing, e)
		} else if s.Problem == nil && s.missing == nil {
			f.agreed[e] = agreement{definition: s.Definition, keys: s.Keys()}
		}
	}
	stored.InParallel(differing, func(e *entry) {
		if f.refresh(ctx, e) != nil {
			f.again.Raise()
		}
	})
	return wait, nil
}

// refresh reads a topology's blobs and what they name. It fails, and changes nothing, if they are out of reach.
func (f *Follower) refresh(ctx context.Context, e *entry) error {
	turn := e.refreshes.Add(1)
	ctx, cancel := context.WithTimeoutCause(ctx, refreshWait, stored.ErrNotFetched)
	defer cancel()
	found := snapshot{Topology: topology.Topology{ID: e.id}}
	found.Definition, found.Problem = f.definitions.Get(ctx, e.id)
	if found.Problem != nil && !stored.Damaged(found.Problem) {
		return found.Problem
	}
	for _, key := range found.Keys() {
		if _, err := f.store.Get(ctx, key); stored.Damaged(err) {
			found.missing = append(found.missing, key)
		} else if err != nil {
			return err
		}
	}
	err := f.table.change(e.id, func(e *entry, next *snapshot) error {
		if turn < e.refreshed { // another has overtaken this one, and may yet have read less
			f.again.Raise()
			return nil
		}
		e.refreshed = turn
		next.Definition = found.Definition
		next.Problem = found.Problem
		next.missing = found.missing
		return nil
	})
	for _, signal := range f.defined {
		signal.Raise()
	}
	return ignoreNotAlive(err)
}
