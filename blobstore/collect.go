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

// Collection deletes the objects and records that are no longer needed. The order of its steps makes it safe beside
// writers and other collectors:
//
//  1. It moves the horizon, the revision up to which replaced content can no longer be restored. From then on, a new
//     record can only point at an object that is leased, is current, or was replaced after the horizon.
//  2. It lists the objects, then reads the leases, then the records. An object gets its lease before its first byte, and
//     exchanges it for a record in one transaction. So a listed object that has neither will never be used.
//  3. It deletes objects, and then each key's records, oldest first. If it crashes, each key's newest record is still right.

var errOvertaken = errors.New("another collection has moved the horizon further")

// Collected says what a collection removed, or would remove.
type Collected struct {
	Objects int   `json:"objects"`
	Bytes   int64 `json:"bytes"`
	Records int   `json:"records"`
	Uploads int   `json:"uploads"` // that were abandoned
}

func (c *Collected) add(other Collected) {
	c.Objects += other.Objects
	c.Bytes += other.Bytes
	c.Records += other.Records
	c.Uploads += other.Uploads
}

// collector is what one collection leaves for the next.
type collector struct {
	mu      sync.Mutex          // held during a collection
	objects map[string]string   // that each superseded record names, since records never change
	leases  map[string]sighting // by object
	probes  leftProbes
	copied  timeline // when commits were seen in the bucket
}

// garbage is what a collection has found.
type garbage struct {
	objects []bucket.Entry
	records [][]recordEntry // by key, oldest first
	uploads []string        // names in the bucket
}

func (g garbage) worth() Collected {
	c := Collected{Objects: len(g.objects), Uploads: len(g.uploads)}
	for _, object := range g.objects {
		c.Bytes += object.Size
	}
	for _, records := range g.records {
		c.Records += len(records)
	}
	return c
}

// Collect removes what was replaced or deleted more than the retention time ago, and abandoned uploads. What cannot be
// deleted does not stop the rest, so it can return both what it has removed and an error.
func (s *Store) Collect(ctx context.Context, dryRun bool) (Collected, error) {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	if err := s.check(ctx); err != nil {
		return Collected{}, err
	}
	horizon, err := s.condemn(ctx, dryRun)
	if err != nil {
		return Collected{}, err
	}
	crashpoint.At("collect.condemned")
	w := &sweep{Store: s, generation: horizon.generation, stuck: map[string]bool{}}
	if err := w.revokeExpired(ctx, dryRun); err != nil {
		return w.removed, err
	}
	switch g, err := s.findGarbage(ctx, horizon, dryRun); {
	case errors.Is(err, errOvertaken): // the rest is that one's work
	case err != nil:
		return w.removed, err
	case dryRun:
		w.removed.add(g.worth())
	default:
		if err := w.deleteGarbage(ctx, g); err != nil {
			return w.removed, err
		}
		if err := w.removeLeftProbes(ctx); err != nil {
			return w.removed, err
		}
	}
	return w.removed, w.failure()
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
	// Either this process has watched the time pass, or the bucket's clock and this machine's both say that it has.
	watched := s.collector.copied.advance(h.Revision, s.retention)
	for _, entry := range entries {
		age := min(s.bucket.Now().Sub(entry.Modified), time.Since(entry.Modified))
		if entry.revision.Compare(h.Revision) > 0 || entry.revision.Compare(watched) > 0 && age < s.retention {
			break
		}
		limit.Revision = entry.revision
	}
	if dryRun {
		return limit, nil
	}
	return s.moveHorizon(ctx, h, limit)
}

// moveHorizon returns the limit that holds. If commits keep winning the race for the head, that is the old one.
func (s *Store) moveHorizon(ctx context.Context, h head, limit horizon) (_ horizon, err error) {
	retries := raceForHead()
	for began := time.Now(); h.Horizon.Compare(limit.Revision) < 0; {
		if time.Since(began) > batchTimeout {
			s.log.Warn("other Nimbuses commit too often for this one to move the horizon; the next collection tries again")
			return horizon{Revision: h.Horizon, generation: limit.generation}, nil
		}
		h.Horizon = limit.Revision
		if err := s.zk.Multi(ctx, h.set()); !errors.Is(err, coord.ErrVersion) {
			return limit, err
		}
		retries.Wait(ctx)
		if h, err = s.readHead(ctx); err != nil {
			return limit, err
		} else if h.Generation != limit.generation {
			return limit, recovered(h.Generation)
		}
	}
	return limit, nil
}

// revokeExpired ends the uploads whose writers have stopped renewing them, and finishes earlier revocations.
func (w *sweep) revokeExpired(ctx context.Context, dryRun bool) error {
	revoked, err := w.zk.Children(ctx, revokedDir)
	if err != nil {
		return err
	}
	revoked = slices.DeleteFunc(revoked, func(name string) bool { return !IsObject(name) })
	leases, err := w.expiredLeases(ctx, dryRun)
	if err != nil {
		return err
	}
	if dryRun {
		w.removed.Uploads = len(revoked) + len(leases)
		return nil
	}
	if err := w.removeEach(ctx, revoked, Collected{Uploads: 1}, w.discard); err != nil {
		return err
	}
	return w.removeEach(ctx, slices.Collect(maps.Keys(leases)), Collected{Uploads: 1}, func(ctx context.Context, object string) error {
		return w.revoke(ctx, object, leases[object].Version)
	})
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
