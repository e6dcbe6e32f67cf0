package blobstore

import (
	"context"
	"errors"
	"maps"
	"slices"
)

const (
	// firstWindow is how many commits back a search for a record looks at first, which takes one request.
	firstWindow = 500
	// windowGrowth is large because a listing cannot be told where to end, so each window repeats the last.
	windowGrowth = 16
)

// A trail finds the records of one key as of a head, without listing the whole bucket. It follows their Previous where they
// have one, and otherwise lists backwards from the head in growing windows.
type trail struct {
	*Store
	key, hash string
	log       logState
	current   *Record              // nil if ZooKeeper has none that can be read
	known     map[Revision]*Record // that need no reading

	// revisions has, oldest first, those of all the key's records after listed, and perhaps some more.
	revisions []Revision
	listed    Revision
	window    int64
}

// newTrail is ErrMismatch unless the bucket and ZooKeeper are a pair.
func (s *Store) newTrail(ctx context.Context, key string) (t *trail, err error) {
	if _, err := s.writable(ctx); err != nil {
		return nil, err
	}
	t = &trail{Store: s, key: key, hash: keyHash(key), known: map[Revision]*Record{}, window: firstWindow}
	t.current, err = s.Get(ctx, key) // before the head, which is then no older
	damaged := errors.Is(err, ErrCorrupt)
	if err != nil && !damaged && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if t.log, err = s.inspectLog(ctx); err != nil {
		return nil, err
	}
	t.listed = t.log.head.Revision
	for _, r := range append([]*Record{t.current}, t.log.uncopied...) {
		if r != nil && r.Key == key {
			t.known[r.Revision] = r
			t.add(r.Revision)
		}
	}
	if damaged { // its newest record may be of any age
		err = t.listAfter(ctx, Revision{})
	}
	return t, err
}

func (t *trail) add(revisions ...Revision) {
	t.revisions = append(t.revisions, revisions...)
	t.revisions = slices.DeleteFunc(t.revisions, func(r Revision) bool { return r.Compare(t.log.head.Revision) > 0 })
	slices.SortFunc(t.revisions, Revision.Compare)
	t.revisions = slices.Compact(t.revisions)
}

func (t *trail) listAfter(ctx context.Context, after Revision) error {
	entries, err := t.listRecords(ctx, after)
	t.add(revisionsOf(entries, t.hash)...)
	t.listed = after
	return err
}

// read returns nil if the bucket has no such record.
func (t *trail) read(ctx context.Context, revision Revision) (*Record, error) {
	err := t.readEach(ctx, []Revision{revision})
	return t.known[revision], err
}

// readEach adds to the known records.
func (t *trail) readEach(ctx context.Context, revisions []Revision) error {
	names := map[string]Revision{}
	for _, revision := range revisions {
		if t.known[revision] == nil {
			names[revisionPrefix(revision)+t.hash] = revision
		}
	}
	return t.readRecords(ctx, slices.Collect(maps.Keys(names)), func(name string, r *Record, damage error) error {
		t.known[names[name]] = r
		return damage
	})
}

// latest returns the key's newest record, or nil if it was deleted behind the horizon or never existed.
func (t *trail) latest(ctx context.Context) (*Record, error) {
	if t.current != nil {
		return t.current, nil
	}
	beyond := t.log.head.Revision
	beyond.Sequence++
	return t.search(ctx, beyond, t.log.head.Horizon)
}

// previous returns the record that r has replaced, or nil if there is none or it is condemned.
func (t *trail) previous(ctx context.Context, r *Record) (*Record, error) {
	horizon := t.log.head.Horizon
	switch {
	case r.Revision.Compare(horizon) <= 0:
		return nil, nil
	case r.Previous != nil && *r.Previous == Revision{}: // at most a delete came before
		return t.search(ctx, r.Revision, horizon)
	// Across a recovery, a record that came too late to count can lie between the two. The collector goes by that one.
	case r.Previous != nil && r.Previous.Generation == r.Revision.Generation && r.Previous.Sequence < r.Revision.Sequence:
		if old, err := t.read(ctx, *r.Previous); old != nil || err != nil {
			return old, err
		}
	}
	return t.search(ctx, r.Revision, Revision{})
}

// search returns the key's newest record before a revision, or nil. It lists no further back than floor.
func (t *trail) search(ctx context.Context, before, floor Revision) (*Record, error) {
	for {
		i, _ := slices.BinarySearchFunc(t.revisions, before, Revision.Compare)
		if i > 0 && t.revisions[i-1].Compare(t.listed) > 0 {
			before = t.revisions[i-1]
			if r, err := t.read(ctx, before); r != nil || err != nil {
				return r, err
			}
			continue // it has been collected since it was listed
		}
		if t.listed.Compare(floor) <= 0 {
			return nil, nil
		}
		if err := t.listAfter(ctx, t.nextWindow(floor)); err != nil {
			return nil, err
		}
	}
}

// nextWindow returns a revision before listed, and not before floor.
func (t *trail) nextWindow(floor Revision) Revision {
	after := t.log.head.Revision
	for after.Compare(t.listed) >= 0 && after.Sequence > 0 {
		after.Sequence = t.log.head.Sequence - t.window
		t.window *= windowGrowth
	}
	if after.Sequence <= 0 || after.Compare(floor) < 0 {
		return floor
	}
	return after
}

// kept returns the revisions that are not condemned, oldest first: those after the horizon, and the one that the first of
// them has replaced. It reads at most two records.
func (t *trail) kept(ctx context.Context) ([]Revision, error) {
	horizon := t.log.head.Horizon
	if t.listed.Compare(horizon) > 0 {
		recent, err := t.listRecent(ctx, t.log, t.hash)
		if err != nil {
			return nil, err
		}
		t.add(recent...)
		t.listed = horizon
	}
	first := slices.IndexFunc(t.revisions, func(r Revision) bool { return r.Compare(horizon) > 0 })
	if first < 0 {
		return t.revisions[max(len(t.revisions)-1, 0):], nil
	}
	kept := slices.Clone(t.revisions[first:])
	if horizon == (Revision{}) {
		return kept, nil
	}
	r, err := t.read(ctx, kept[0])
	if r != nil {
		r, err = t.previous(ctx, r)
	}
	if r != nil {
		kept = slices.Insert(kept, 0, r.Revision)
	}
	return kept, err
}
