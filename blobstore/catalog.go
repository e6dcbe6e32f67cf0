package blobstore

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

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
	lock  *semaphore.Weighted // which a caller can stop waiting for
	looks atomic.Int64        // counts the readings of the head

	revision Revision
	records  []*Record     // by key
	exactAt  int64         // the look whose head the records are those of, or 0
	readTime time.Duration // that reading every record last took
}

// Records returns the record of every key, hidden ones too, in key order and as of the returned revision.
func (s *Store) Records(ctx context.Context) (records []*Record, at Revision, err error) {
	err = s.withCatalog(ctx, func(c *catalog) { records, at = slices.Clone(c.records), c.revision })
	return records, at, err
}

// List returns up to limit of the keys that clients can see, in order, starting after the given one.
func (s *Store) List(ctx context.Context, after string, limit int) (keys []string, err error) {
	err = s.withCatalog(ctx, func(c *catalog) {
		i, found := c.find(after)
		if found {
			i++
		}
		for ; i < len(c.records) && len(keys) < limit; i++ {
			if r := c.records[i]; !r.Hidden() {
				keys = append(keys, r.Key)
			}
		}
	})
	return keys, err
}

func (s *Store) withCatalog(ctx context.Context, use func(*catalog)) error {
	if err := s.checkComplete(ctx); err != nil {
		return err
	}
	c := &s.catalog
	looks := c.looks.Load()
	if err := c.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.lock.Release(1)
	// Callers that have waited together share one update.
	for c.exactAt <= looks {
		if err := s.updateCatalog(ctx); err != nil {
			return err
		}
	}
	use(c)
	return nil
}

// updateCatalog moves the catalog's revision to the head. The records are exact only if the log had every commit.
func (s *Store) updateCatalog(ctx context.Context) error {
	c := &s.catalog
	c.exactAt = 0
	look := c.looks.Add(1)
	h, err := s.readHead(ctx)
	if err != nil {
		return err
	}
	if h.Compare(c.revision) < 0 { // ZooKeeper has gone back in time, which no check may have noticed yet
		if err := s.check(ctx); err != nil {
			return err
		}
	}
	var unchanged map[string]*Record
	if behind := h.Sequence - c.revision.Sequence; h.Generation == c.revision.Generation && behind >= 0 {
		commits, err := s.readLog(ctx, h.Sequence-min(behind, maxReplay)+1, h.Sequence)
		if err != nil {
			return err
		}
		c.replay(commits, s.twins)
		if int64(len(commits)) == behind {
			c.revision = h.Revision
			c.exactAt = look
			return nil
		}
		unchanged = s.findUnchanged(ctx, commits, h.Revision)
	}
	began := time.Now()
	records, err := s.readAll(ctx, unchanged)
	if err == nil {
		err = s.checkComplete(ctx) // a recovery may have been rewriting them
	}
	if err != nil {
		return err
	}
	if unchanged == nil {
		c.readTime = time.Since(began)
	}
	c.records = records
	s.twins.reset(records)
	c.revision = h.Revision
	return nil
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
	entries, err := s.listRecords(listCtx, c.revision)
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
	for r := head; r.Compare(c.revision) > 0 && r.Compare(h.Horizon) > 0; r.Sequence-- {
		if !found[r.Sequence] { // the bucket has lost it
			return nil
		}
	}
	unchanged := map[string]*Record{}
	for _, r := range c.records {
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

func (c *catalog) find(key string) (int, bool) {
	return slices.BinarySearchFunc(c.records, key, func(r *Record, key string) int { return strings.Compare(r.Key, key) })
}

func (c *catalog) replay(commits []*Record, twins *twins) {
	for _, r := range commits {
		i, found := c.find(r.Key)
		if found {
			twins.replace(c.records[i], nil)
		}
		twins.replace(nil, r)
		switch {
		case found && r.Deleted:
			c.records = slices.Delete(c.records, i, i+1)
		case found:
			c.records[i] = r
		case !r.Deleted:
			c.records = slices.Insert(c.records, i, r)
		}
	}
}
