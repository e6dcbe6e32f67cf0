package blobstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Deletion is a key that has been deleted, and that Restore can still bring back.
type Deletion struct {
	// Last is the key's record from before the delete.
	Last *Record   `json:"last"`
	Time time.Time `json:"time"`
	// Until is the end of the retention time. The collector comes some time after it.
	Until time.Time `json:"until"`
}

// deletions remembers what each absent key's newest record stands for, by that record's name. Records never change.
type deletions struct {
	mu     sync.Mutex
	byName map[string]*Deletion // nil for one that is hidden, or cannot be restored
}

// Deleted returns the deleted keys that the context's caller could read, in key order. It lists the commits of the
// retention time, and reads two records for each delete that it has not seen before.
func (s *Store) Deleted(ctx context.Context) ([]Deletion, error) {
	if _, err := s.writable(ctx); err != nil {
		return nil, err
	}
	log, histories, err := s.absentKeys(ctx)
	if err != nil {
		return nil, err
	}
	s.deletions.mu.Lock()
	before := s.deletions.byName
	s.deletions.mu.Unlock()

	var mu sync.Mutex
	found := map[string]*Deletion{}
	err = inParallel(ctx, slices.Collect(maps.Keys(histories)), func(ctx context.Context, hash string) (err error) {
		revisions := histories[hash]
		name := revisionPrefix(revisions[len(revisions)-1]) + hash
		d, known := before[name]
		if !known {
			d, err = s.readDeletion(ctx, log, hash, revisions)
		}
		mu.Lock()
		defer mu.Unlock()
		found[name] = d
		return err
	})
	if err != nil {
		return nil, err
	}
	s.deletions.mu.Lock()
	s.deletions.byName = found
	s.deletions.mu.Unlock()

	deleted, caller := []Deletion{}, CallerOf(ctx)
	for _, d := range found {
		if d != nil && d.Last.ACL.rightsOf(caller)&Read != 0 {
			deleted = append(deleted, *d)
		}
	}
	slices.SortFunc(deleted, func(a, b Deletion) int { return strings.Compare(a.Last.Key, b.Last.Key) })
	return deleted, nil
}

// absentKeys returns the revisions after the horizon, oldest first, of each key that does not exist now, by its hash.
func (s *Store) absentKeys(ctx context.Context) (logState, map[string][]Revision, error) {
	log, err := s.inspectLog(ctx)
	if err != nil {
		return log, nil, err
	}
	entries, err := s.listWithUncopied(ctx, log.head.Horizon, log.uncopied)
	if err != nil {
		return log, nil, err
	}
	histories := map[string][]Revision{}
	for _, entry := range entries {
		if entry.revision.Compare(log.head.Revision) <= 0 {
			histories[entry.keyHash] = append(histories[entry.keyHash], entry.revision)
		}
	}
	records, _, err := s.Records(ctx)
	for _, r := range records {
		delete(histories, keyHash(r.Key))
	}
	return log, histories, err
}

// readDeletion returns nil unless the last of the revisions deletes a visible key whose content is kept.
func (s *Store) readDeletion(ctx context.Context, log logState, hash string, revisions []Revision) (*Deletion, error) {
	t := &trail{Store: s, hash: hash, log: log, known: map[Revision]*Record{}, revisions: revisions, listed: log.head.Horizon, window: firstWindow}
	for _, r := range log.uncopied {
		t.known[r.Revision] = r
	}
	tombstone, err := t.read(ctx, revisions[len(revisions)-1])
	if tombstone == nil || !tombstone.Deleted || tombstone.Hidden() {
		return nil, unlessCorrupt(err)
	}
	last, err := t.previous(ctx, tombstone)
	if last == nil || last.Deleted {
		return nil, unlessCorrupt(err)
	}
	return &Deletion{Last: last, Time: tombstone.Time, Until: tombstone.Time.Add(s.retention)}, nil
}

// unlessCorrupt lets a listing pass over a damaged record, which Check reports.
func unlessCorrupt(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return nil
	}
	return err
}
