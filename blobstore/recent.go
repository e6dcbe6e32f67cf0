package blobstore

import (
	"context"
	"slices"
	"sync"
)

// recentRecords remembers which keys the bucket's records after the horizon belong to, so that a process lists each name
// once. It stops short of a record that is missing, which may yet arrive.
type recentRecords struct {
	mu         sync.Mutex
	generation int64
	// It has every record after the first revision and up to the second.
	after, upTo Revision
	hashes      []string              // of their keys, oldest first
	byHash      map[string][]Revision // oldest first
}

// listRecent returns the revisions of a key's records that are in the bucket, after the horizon and up to the head.
func (s *Store) listRecent(ctx context.Context, log logState, hash string) ([]Revision, error) {
	revisions, upTo := s.recent.find(log.head, hash)
	if upTo.Compare(log.head.Revision) < 0 {
		entries, err := s.listRecords(ctx, upTo)
		if err != nil {
			return nil, err
		}
		s.recent.extend(log, upTo, entries)
		revisions = append(revisions, revisionsOf(entries, hash)...)
	}
	return slices.DeleteFunc(revisions, func(r Revision) bool {
		return r.Compare(log.head.Horizon) <= 0 || r.Compare(log.head.Revision) > 0
	}), nil
}

func revisionsOf(entries []recordEntry, hash string) (revisions []Revision) {
	for _, entry := range entries {
		if entry.keyHash == hash {
			revisions = append(revisions, entry.revision)
		}
	}
	return revisions
}

// find returns a key's revisions from the horizon to upTo, and forgets what is behind the horizon.
func (x *recentRecords) find(h head, hash string) (revisions []Revision, upTo Revision) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if h.Generation != x.generation || h.Horizon.Compare(x.after) < 0 || h.Horizon.Compare(x.upTo) > 0 {
		x.generation = h.Generation
		x.upTo = h.Horizon
		x.hashes = nil
		x.byHash = map[string][]Revision{}
	}
	x.after = h.Horizon
	for len(x.hashes) > 0 && x.byHash[x.hashes[0]][0].Compare(h.Horizon) <= 0 {
		oldest := x.hashes[0]
		x.hashes = x.hashes[1:]
		x.byHash[oldest] = x.byHash[oldest][1:]
		if len(x.byHash[oldest]) == 0 {
			delete(x.byHash, oldest)
		}
	}
	return slices.Clone(x.byHash[hash]), x.upTo
}

// extend takes a listing of what follows a revision, made after the log was inspected.
func (x *recentRecords) extend(log logState, after Revision, entries []recordEntry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.generation != log.head.Generation || x.upTo != after { // another call has come between
		return
	}
	last := log.head.Revision
	if len(log.uncopied) > 0 {
		last.Sequence = log.uncopied[0].Revision.Sequence - 1
	}
	for _, entry := range entries {
		// Earlier generations have gaps that collections left, and nothing fills those.
		gap := x.upTo.Generation == x.generation && entry.revision.Sequence > x.upTo.Sequence+1
		if gap || entry.revision.Compare(last) > 0 {
			return
		}
		x.upTo = entry.revision
		x.hashes = append(x.hashes, entry.keyHash)
		x.byHash[entry.keyHash] = append(x.byHash[entry.keyHash], entry.revision)
	}
}
