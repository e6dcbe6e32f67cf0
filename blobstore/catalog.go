package blobstore

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

const (
	// maxReplay is the most commits that are looked for in the log at once.
	maxReplay = 20_000
	// quickRead is the time within which reading every record again is cheaper than asking the bucket what has changed.
	quickRead = 100 * time.Millisecond
)

// catalog is a copy of ZooKeeper's records. It is brought up to date from the log each time that it is used, so it
// relies on no notification.
//
// It is right about every key that has no commit after its revision. Replaying all of those commits therefore makes its
// records those of one revision, however long they took to read.
type catalog struct {
	mu       sync.Mutex
	next     *refresh // that callers can still join, since it has not begun
	updating bool

	// The rest belongs to the one goroutine that is updating.
	draft    Snapshot
	readTime time.Duration // that reading every record last took
}

// A refresh is one update of the catalog, shared by the callers that were waiting when it began.
type refresh struct {
	ctx     context.Context // ends when the last of them gives up
	cancel  context.CancelFunc
	waiting int // guarded by the catalog's lock

	done     chan struct{}
	snapshot *Snapshot
	err      error
}

// Snapshot returns the records as of a moment during the call. It costs as much as has changed since the last one.
func (s *Store) Snapshot(ctx context.Context) (*Snapshot, error) {
	if err := s.checkComplete(ctx); err != nil {
		return nil, err
	}
	r := s.joinRefresh(ctx)
	defer s.catalog.leave(r)
	select {
	case <-r.done:
		return r.snapshot, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Records returns the record of every key, hidden ones too, in key order and as of the returned revision.
func (s *Store) Records(ctx context.Context) (records []*Record, at Revision, err error) {
	snapshot, err := s.Snapshot(ctx)
	if err != nil {
		return nil, at, err
	}
	return snapshot.Under(""), snapshot.Revision, nil
}

// List returns up to limit of the keys that the context's caller may read, in order, starting after the given one.
func (s *Store) List(ctx context.Context, after string, limit int) (keys []string, err error) {
	snapshot, err := s.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range snapshot.Readable(ctx, after+"\x00", limit) {
		keys = append(keys, r.Key)
	}
	return keys, nil
}

func (s *Store) joinRefresh(ctx context.Context) *refresh {
	c := &s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = &refresh{done: make(chan struct{})}
		c.next.ctx, c.next.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	c.next.waiting++
	if !c.updating {
		c.updating = true
		go s.runRefreshes()
	}
	return c.next
}

func (c *catalog) leave(r *refresh) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.waiting--
	if r.waiting > 0 {
		return
	}
	r.cancel()
	if c.next == r {
		c.next = nil
	}
}

// take returns the next refresh, or nil to end the run.
func (c *catalog) take() *refresh {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.next
	c.next = nil
	c.updating = r != nil
	return r
}

func (s *Store) runRefreshes() {
	c := &s.catalog
	for r := c.take(); r != nil; r = c.take() {
		exact := false
		for !exact && r.err == nil {
			exact, r.err = s.updateCatalog(r.ctx)
		}
		if exact {
			r.snapshot = c.draft.clone()
		}
		close(r.done)
	}
}

// updateCatalog moves the catalog's revision to the head. The records are exact only if the log had every commit.
func (s *Store) updateCatalog(ctx context.Context) (exact bool, err error) {
	c := &s.catalog
	h, err := s.readHead(ctx)
	if err != nil {
		return false, err
	}
	from := c.draft.Revision
	if h.Compare(from) < 0 { // ZooKeeper has gone back in time, which no check may have noticed yet
		if err := s.check(ctx); err != nil {
			return false, err
		}
	}
	var unchanged map[string]*Record
	if behind := h.Sequence - from.Sequence; h.Generation == from.Generation && behind >= 0 {
		commits, err := s.readLog(ctx, h.Sequence-min(behind, maxReplay)+1, h.Sequence)
		if err != nil {
			return false, err
		}
		for _, r := range commits {
			s.twins.replace(c.draft.put(r), r)
		}
		if int64(len(commits)) == behind {
			c.draft.Revision = h.Revision
			return true, nil
		}
		c.draft.forgetChanges()
		unchanged = s.findUnchanged(ctx, commits, h.Revision)
	}
	began := time.Now()
	records, err := s.readAll(ctx, unchanged)
	if err == nil {
		err = s.checkComplete(ctx) // a recovery may have been rewriting them
	}
	if err != nil {
		return false, err
	}
	if unchanged == nil {
		c.readTime = time.Since(began)
	}
	c.draft.reset(records, h.Revision)
	s.twins.reset(records)
	return false, nil
}

// findUnchanged returns, by node name, the catalog's records that no commit up to head has rewritten.
// It returns nil if it cannot tell in less time than reading them all would take.
//
// Without it, a read that outlasts the log would start again for ever. A commit leaves the log only once it is in the
// bucket, and leaves the bucket only behind the horizon, when it is a delete or has been replaced.
func (s *Store) findUnchanged(ctx context.Context, logged []*Record, head Revision) map[string]*Record {
	c := &s.catalog
	if c.readTime < quickRead {
		return nil
	}
	listCtx, cancel := context.WithTimeout(ctx, c.readTime)
	defer cancel()
	entries, err := s.listRecords(listCtx, c.draft.Revision)
	if err != nil || len(entries) == 0 {
		return nil
	}
	found := map[int64]bool{}
	newest := map[string]Revision{}
	for _, r := range logged {
		found[r.Revision.Sequence] = true
	}
	for _, entry := range entries {
		found[entry.revision.Sequence] = true
		newest[entry.keyHash] = entry.revision
	}
	h, err := s.readHead(ctx)
	if err != nil {
		return nil
	}
	for r := head; r.Compare(c.draft.Revision) > 0 && r.Compare(h.Horizon) > 0; r.Sequence-- {
		if !found[r.Sequence] { // the bucket has lost it
			return nil
		}
	}
	unchanged := map[string]*Record{}
	for _, r := range c.draft.Under("") {
		if newest[keyHash(r.Key)].Compare(r.Revision) <= 0 {
			unchanged[escapeKey(r.Key)] = r
		}
	}
	return unchanged
}

// readAll returns ZooKeeper's records in key order. It skips those that cannot be decoded, and does not read again those
// that are known, by node name.
func (s *Store) readAll(ctx context.Context, known map[string]*Record) (records []*Record, err error) {
	all, err := s.zk.Children(ctx, blobsDir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, name := range all {
		if r := known[name]; r != nil {
			records = append(records, r)
		} else {
			names = append(names, name)
		}
	}
	err = coord.Each(ctx, s.zk, blobsDir, names, func(name string, node coord.Node) error {
		if r, err := decodeRecord(blobsDir+"/"+name, node.Data); err == nil {
			records = append(records, r)
		} else {
			s.log.Warn("skipping a record; `nimbo blobstore check --repair` restores it", "error", err)
		}
		return nil
	})
	slices.SortFunc(records, func(a, b *Record) int { return strings.Compare(a.Key, b.Key) })
	return records, err
}
