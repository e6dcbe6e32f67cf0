package blobstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
)

// Collection is safe beside writers, and beside other collectors, because of its order:
//
//  1. It moves the horizon. From then on a new record can only point at an object that is leased, current, or was
//     replaced after the horizon.
//  2. It lists the objects, then reads the leases, then the records. An object has its lease before its first byte and
//     trades it for a record in one transaction, so one that is listed and has neither will never have either.
//  3. It deletes objects, then each key's records from the oldest. What a crash leaves is still a true history.

var errOvertaken = errors.New("another collection has moved the horizon further")

// Collected says what a collection removed, or would remove.
type Collected struct {
	Objects int   `json:"objects"`
	Bytes   int64 `json:"bytes"`
	Records int   `json:"records"`
	Uploads int   `json:"uploads"` // that were abandoned
}

// collector remembers which object each superseded record names, since records never change.
type collector struct {
	mu      sync.Mutex // held during a collection
	objects map[string]string
}

// garbage is what a collection has found.
type garbage struct {
	objects []bucket.Entry
	records [][]recordEntry // by key, oldest first
	uploads []string        // names in the bucket
}

// Collect removes what was replaced or deleted more than the retention time ago, and abandoned uploads.
func (s *Store) Collect(ctx context.Context, dryRun bool) (c Collected, err error) {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	if err := s.check(ctx); err != nil {
		return c, err
	}
	horizon, err := s.condemn(ctx, dryRun)
	if err != nil {
		return c, err
	}
	crashpoint.At("collect.condemned")
	if c.Uploads, err = s.revokeExpired(ctx, dryRun); err != nil {
		return c, err
	}
	g, err := s.findGarbage(ctx, horizon, dryRun)
	if errors.Is(err, errOvertaken) { // the rest is that one's work
		return c, nil
	} else if err != nil {
		return c, err
	}
	c.Objects, c.Uploads = len(g.objects), c.Uploads+len(g.uploads)
	for _, object := range g.objects {
		c.Bytes += object.Size
	}
	for _, records := range g.records {
		c.Records += len(records)
	}
	if dryRun {
		return c, nil
	}
	return c, s.deleteGarbage(ctx, g, horizon.generation)
}

// horizon is the limit of one collection, and the generation in which it was set.
type horizon struct {
	Revision
	generation int64
}

// condemn moves the horizon to the last commit that has been in the bucket for the retention time.
func (s *Store) condemn(ctx context.Context, dryRun bool) (horizon, error) {
	log, err := s.readOrFlushLog(ctx, dryRun)
	if err != nil {
		return horizon{}, err
	}
	h := log.head
	entries, err := s.listRecords(ctx, h.Horizon)
	if err != nil {
		return horizon{}, err
	}
	limit := horizon{Revision: h.Horizon, generation: h.Generation}
	for _, entry := range entries {
		if entry.revision.Compare(h.Revision) > 0 || time.Since(entry.Modified) < s.retention {
			break
		}
		limit.Revision = entry.revision
	}
	for !dryRun && h.Horizon.Compare(limit.Revision) < 0 {
		h.Horizon = limit.Revision
		if err := s.zk.Multi(ctx, h.set()); !errors.Is(err, coord.ErrVersion) {
			return limit, err
		}
		if h, err = s.readHead(ctx); err != nil {
			return limit, err
		} else if h.Generation != limit.generation {
			return limit, recovered(h.Generation)
		}
	}
	return limit, nil
}

// revokeExpired ends the uploads whose writers have stopped renewing them, and finishes earlier revocations.
func (s *Store) revokeExpired(ctx context.Context, dryRun bool) (uploads int, err error) {
	revoked, err := s.zk.Children(ctx, revokedDir)
	if err != nil {
		return 0, err
	}
	revoked = slices.DeleteFunc(revoked, func(name string) bool { return !IsObject(name) })
	leases, err := coord.ReadDir(ctx, s.zk, leasesDir)
	if err != nil {
		return 0, err
	}
	maps.DeleteFunc(leases, func(object string, node coord.Node) bool {
		var l lease
		return !IsObject(object) || decodeJSON(object, node.Data, &l) == nil && time.Now().Before(l.Expires)
	})
	if uploads = len(revoked) + len(leases); dryRun {
		return uploads, nil
	}
	return uploads, errors.Join(
		inParallel(ctx, revoked, s.discard),
		inParallel(ctx, slices.Collect(maps.Keys(leases)), func(ctx context.Context, object string) error {
			return s.revoke(ctx, object, leases[object].Version)
		}))
}

func (s *Store) findGarbage(ctx context.Context, limit horizon, dryRun bool) (g garbage, err error) {
	objects, err := s.listObjects(ctx)
	if err != nil {
		return g, err
	}
	if !dryRun {
		if err := s.refuseUnfit(ctx, bucket.Learn); err != nil { // which tells how to list the uploads
			return g, err
		}
	}
	unfinished, err := s.bucket.Unfinished(ctx, objectsPrefix)
	if err != nil {
		return g, err
	}
	if err := s.zk.Sync(ctx); err != nil {
		return g, err
	}
	leased, err := s.zk.Children(ctx, leasesDir)
	if err != nil {
		return g, err
	}
	live, dead, err := s.sortRecords(ctx, limit, objects, dryRun)
	if err != nil {
		return g, err
	}
	for _, object := range leased {
		live[object] = true
	}
	g.records = dead
	for object, entry := range objects {
		if !live[object] {
			g.objects = append(g.objects, entry)
		}
	}
	for _, name := range unfinished {
		if object := strings.TrimPrefix(name, objectsPrefix); IsObject(object) && !live[object] {
			g.uploads = append(g.uploads, name)
		}
	}
	return g, nil
}

// sortRecords returns the objects that current and restorable records point at, and the records that are neither.
func (s *Store) sortRecords(ctx context.Context, limit horizon, objects map[string]bucket.Entry, dryRun bool) (live map[string]bool, dead [][]recordEntry, err error) {
	records, at, err := s.Records(ctx)
	if err != nil {
		return nil, nil, err
	}
	live, current := map[string]bool{}, map[string]Revision{}
	for _, r := range records {
		live[r.Object], current[keyHash(r.Key)] = true, r.Revision
	}
	histories, err := s.listHistories(ctx, at, dryRun)
	if err != nil {
		return nil, nil, err
	}
	if err := s.learnObjects(ctx, histories, current); err != nil {
		return nil, nil, err
	}
	// A collector with a later horizon may have deleted the only record, of those up to at, that names a live object.
	if h, err := s.readHead(ctx); err != nil {
		return nil, nil, err
	} else if h.Horizon.Compare(limit.Revision) > 0 {
		return nil, nil, errOvertaken
	}
	for hash, history := range histories {
		var condemned []recordEntry
		for i, entry := range history {
			object := s.collector.objects[entry.Name]
			_, stored := objects[object]
			revision, exists := current[hash]
			var over bool
			switch {
			case entry.revision == revision:
			case exists && entry.revision.Compare(revision) > 0: // written, too late to count, before a recovery
				over = true
			case i+1 < len(history):
				over = history[i+1].revision.Compare(limit.Revision) <= 0
			default:
				// The key's newest record. If that is content, ZooKeeper has lost the key, and a repair will want it. The
				// newest record of all stays too: it is how Nimbo detects an old ZooKeeper snapshot.
				over = !stored && entry.revision.Compare(limit.Revision) <= 0 && entry.revision.Sequence != at.Sequence
			}
			if over {
				condemned = append(condemned, entry)
			} else {
				live[object] = true
			}
		}
		if condemned != nil {
			dead = append(dead, condemned)
		}
	}
	return live, dead, nil
}

// learnObjects reads the records that are not current and that no earlier collection has read.
func (s *Store) learnObjects(ctx context.Context, histories map[string][]recordEntry, current map[string]Revision) error {
	known := map[string]string{}
	var unknown []string
	for hash, history := range histories {
		for _, entry := range history {
			if object, ok := s.collector.objects[entry.Name]; ok {
				known[entry.Name] = object
			} else if entry.uncopied != nil {
				known[entry.Name] = entry.uncopied.Object
			} else if entry.revision != current[hash] {
				unknown = append(unknown, entry.Name)
			}
		}
	}
	s.collector.objects = known
	return s.readRecords(ctx, unknown, func(name string, r *Record, err error) error {
		if err != nil {
			return fmt.Errorf("cannot tell what is still in use; delete the record if it is beyond repair: %w", err)
		}
		known[name] = r.Object
		return nil
	})
}

func (s *Store) deleteGarbage(ctx context.Context, g garbage, generation int64) error {
	// Each deletion needs a recent check, since a collection can be long and its process can be paused.
	paired := func(ctx context.Context, remove func(context.Context, string) error, name string) error {
		now, err := s.writable(ctx)
		if err == nil && now != generation {
			err = recovered(now)
		}
		if err != nil {
			return err
		}
		return remove(ctx, name)
	}
	err := inParallel(ctx, g.uploads, func(ctx context.Context, name string) error { return paired(ctx, s.bucket.Abort, name) })
	if err != nil {
		return err
	}
	err = inParallel(ctx, g.objects, func(ctx context.Context, e bucket.Entry) error { return paired(ctx, s.bucket.Delete, e.Name) })
	if err != nil {
		return err
	}
	return inParallel(ctx, g.records, func(ctx context.Context, history []recordEntry) error {
		crashpoint.At("collect.objects-deleted")
		for _, entry := range history {
			if err := paired(ctx, s.bucket.Delete, entry.Name); err != nil {
				return err
			}
			crashpoint.At("collect.record-deleted")
		}
		return nil
	})
}
