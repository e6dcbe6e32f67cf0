package blobstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// parallelRequests bounds the bucket requests of one piece of maintenance.
const parallelRequests = 16

// recordEntry is what a listing tells about a record in the bucket.
type recordEntry struct {
	bucket.Entry
	revision Revision
	keyHash  string
	// uncopied is set for a commit that so far only ZooKeeper's log has.
	uncopied *Record
}

// listRecords returns the bucket's records after a revision, oldest first.
func (s *Store) listRecords(ctx context.Context, after Revision) ([]recordEntry, error) {
	var entries []recordEntry
	for entry, err := range s.bucket.List(ctx, recordsPrefix, afterRevision(after)) {
		if err != nil {
			return nil, err
		}
		if revision, hash, ok := parseRecordName(entry.Name); ok {
			entries = append(entries, recordEntry{Entry: entry, revision: revision, keyHash: hash})
		}
	}
	slices.SortFunc(entries, func(a, b recordEntry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b recordEntry) bool { return a.Name == b.Name }), nil
}

// listHistories returns all records up to a committed revision, by key hash and oldest first. Unless readOnly is set, it
// first copies those that the bucket lacks.
func (s *Store) listHistories(ctx context.Context, upTo Revision, readOnly bool) (map[string][]recordEntry, error) {
	log, err := s.readOrFlushLog(ctx, readOnly)
	if err != nil {
		return nil, err
	}
	entries, err := s.listWithUncopied(ctx, Revision{}, log.uncopied)
	histories := map[string][]recordEntry{}
	for _, entry := range entries {
		if entry.revision.Compare(upTo) <= 0 {
			histories[entry.keyHash] = append(histories[entry.keyHash], entry)
		}
	}
	return histories, err
}

// listWithUncopied returns the bucket's records after a revision and the given ones, oldest first.
func (s *Store) listWithUncopied(ctx context.Context, after Revision, uncopied []*Record) ([]recordEntry, error) {
	entries, err := s.listRecords(ctx, after)
	for _, r := range uncopied {
		i, copied := slices.BinarySearchFunc(entries, r.Revision, func(e recordEntry, r Revision) int { return e.revision.Compare(r) })
		if !copied {
			entry := recordEntry{Entry: bucket.Entry{Name: recordName(r)}, revision: r.Revision, keyHash: keyHash(r.Key), uncopied: r}
			entries = slices.Insert(entries, i, entry)
		}
	}
	return entries, err
}

// listObjects returns the objects that Nimbo wrote, by Content.Object.
func (s *Store) listObjects(ctx context.Context) (map[string]bucket.Entry, error) {
	objects := map[string]bucket.Entry{}
	for entry, err := range s.bucket.List(ctx, objectsPrefix, "") {
		if err != nil {
			return nil, err
		}
		if object := strings.TrimPrefix(entry.Name, objectsPrefix); IsObject(object) {
			objects[object] = entry
		}
	}
	return objects, nil
}

// readRecords passes each named record to visit, one at a time, or the ErrCorrupt that it gave. It skips those that
// have been collected since they were listed.
func (s *Store) readRecords(ctx context.Context, names []string, visit func(name string, r *Record, damage error) error) error {
	var mu sync.Mutex
	return inParallel(ctx, names, func(ctx context.Context, name string) error {
		var r *Record
		data, err := bucket.ReadAll(ctx, s.bucket, name)
		if err == nil {
			r, err = decodeRecord(name, data)
		}
		if errors.Is(err, bucket.ErrNotFound) {
			return nil
		} else if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return visit(name, r, err)
	})
}

// inParallel calls f for each item, a few at a time, and stops at the first error.
func inParallel[T any](ctx context.Context, items []T, f func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i := 0; i < len(items) && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, items[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
