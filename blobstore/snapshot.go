package blobstore

import (
	"context"
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// maxChanges is how many commits back a Snapshot can tell what has changed.
const maxChanges = 20_000

// Snapshot is the record of every key, hidden ones too, at one revision. It never changes, and shares its memory with
// the snapshots before and after it.
type Snapshot struct {
	Revision Revision

	records *btree.Map[string, *Record]
	// changed has the key of each of the latest commits, oldest first.
	changed []string
	// series is the same for two snapshots if every commit between them was replayed.
	series int
}

// Find returns a key's record, or nil.
func (s *Snapshot) Find(key string) *Record {
	r, _ := s.records.Get(key)
	return r
}

// Under returns the records whose keys start with the prefix, in key order. The slice is the caller's.
func (s *Snapshot) Under(prefix string) (records []*Record) {
	if prefix == "" {
		records = slices.Grow(records, s.records.Len())
	}
	s.records.Ascend(prefix, func(key string, r *Record) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		records = append(records, r)
		return true
	})
	return records
}

// Readable returns up to limit of the records that the context's caller may read, in key order, starting at a key. It
// leaves out hidden ones.
func (s *Snapshot) Readable(ctx context.Context, from string, limit int) []*Record {
	records, caller := []*Record{}, CallerOf(ctx)
	s.records.Ascend(from, func(_ string, r *Record) bool {
		if len(records) < limit && !r.Hidden() && r.ACL.rightsOf(caller)&Read != 0 {
			records = append(records, r)
		}
		return len(records) < limit
	})
	return records
}

// ChangedSince returns, sorted, the keys that have had a commit since an earlier snapshot of the same Store. It is false
// if it cannot tell: when earlier is nil or long ago, or when the records had to be read anew in between.
func (s *Snapshot) ChangedSince(earlier *Snapshot) (keys []string, known bool) {
	if earlier == nil || earlier.series != s.series {
		return nil, false
	}
	first := int64(len(s.changed)) - (s.Revision.Sequence - earlier.Revision.Sequence)
	if first < 0 || first > int64(len(s.changed)) {
		return nil, false
	}
	return slices.Compact(slices.Sorted(slices.Values(s.changed[first:]))), true
}

// The methods below are for the catalog's draft, the one Snapshot that does change.

// clone takes constant time. The draft only appends to changed, beyond what any clone sees of it.
func (s *Snapshot) clone() *Snapshot {
	clone := *s
	clone.records = s.records.Copy()
	return &clone
}

// put applies a commit, and returns the record that it replaces, or nil.
func (s *Snapshot) put(r *Record) (old *Record) {
	if r.Deleted {
		old, _ = s.records.Delete(r.Key)
	} else {
		old, _ = s.records.Set(r.Key, r)
	}
	s.changed = append(s.changed[max(len(s.changed)+1-maxChanges, 0):], r.Key)
	return old
}

// reset takes records in key order.
func (s *Snapshot) reset(records []*Record, at Revision) {
	s.Revision = at
	s.records = new(btree.Map[string, *Record])
	for _, r := range records {
		s.records.Load(r.Key, r)
	}
	s.forgetChanges()
}

func (s *Snapshot) forgetChanges() {
	s.changed = nil
	s.series++
}
