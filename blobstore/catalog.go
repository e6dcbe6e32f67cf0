package blobstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// maxReplay is the number of commits beyond which reading every record again is cheaper than replaying the log.
const maxReplay = 20_000

// catalog is a copy of ZooKeeper's records. It is brought up to date from the log each time that it is used, so it
// relies on no notification.
type catalog struct {
	mu       sync.Mutex
	revision Revision
	records  []*Record // by key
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
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		h, err := s.readHead(ctx)
		if err != nil {
			return err
		}
		behind := h.Sequence - c.revision.Sequence
		if h.Compare(c.revision) < 0 { // ZooKeeper has gone back in time, which no check may have noticed yet
			if err := s.check(ctx); err != nil {
				return err
			}
		}
		if h.Generation == c.revision.Generation && behind >= 0 && behind <= maxReplay {
			commits, err := s.readLog(ctx, c.revision.Sequence+1, h.Sequence)
			if err == nil {
				c.replay(commits)
				use(c)
				return nil
			} else if !errors.Is(err, errTrimmed) {
				return err
			}
		}
		// The keys are read over time. Replaying what was committed meanwhile makes them those of one revision.
		records, err := s.readAll(ctx)
		if err == nil {
			err = s.checkComplete(ctx) // a recovery may have been rewriting them
		}
		if err != nil {
			return err
		}
		c.records, c.revision = records, h.Revision
	}
}

// readAll returns ZooKeeper's records in key order. It skips those that cannot be decoded.
func (s *Store) readAll(ctx context.Context) (records []*Record, err error) {
	names, err := s.zk.Children(ctx, blobsDir)
	if err != nil {
		return nil, err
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

func (c *catalog) replay(commits []*Record) {
	for _, r := range commits {
		switch i, found := c.find(r.Key); {
		case found && r.Deleted:
			c.records = slices.Delete(c.records, i, i+1)
		case found:
			c.records[i] = r
		case !r.Deleted:
			c.records = slices.Insert(c.records, i, r)
		}
		c.revision = r.Revision
	}
}
