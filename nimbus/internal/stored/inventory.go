package stored

import (
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Records is the store's records at one revision, in key order.
type Records []*blobstore.Record

// Pick returns the records of those of the keys that have a blob. It says nothing of any other key.
func Pick(snapshot *blobstore.Snapshot, keys ...string) (records Records) {
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		if r := snapshot.Find(key); r != nil {
			records = append(records, r)
		}
	}
	return records
}

func (rs Records) search(key string) (int, bool) {
	return slices.BinarySearchFunc(rs, key, func(r *blobstore.Record, key string) int { return strings.Compare(r.Key, key) })
}

// Find returns a key's record, or nil.
func (rs Records) Find(key string) *blobstore.Record {
	if i, found := rs.search(key); found {
		return rs[i]
	}
	return nil
}

// Missing returns those of the keys that have no blob.
func (rs Records) Missing(keys ...string) (missing []string) {
	for _, key := range keys {
		if rs.Find(key) == nil {
			missing = append(missing, key)
		}
	}
	return missing
}

func (rs Records) under(prefix string) Records {
	first, _ := rs.search(prefix)
	end := first
	for end < len(rs) && strings.HasPrefix(rs[end].Key, prefix) {
		end++
	}
	return rs[first:end]
}

// Submitted returns the oldest revision among a topology's own blobs, or false if it has none. It orders the versions of
// a name without a clock, whichever Nimbus took them in.
func (rs Records) Submitted(id string) (oldest blobstore.Revision, ok bool) {
	for _, key := range topology.BlobKeys(id) {
		if r := rs.Find(key); r != nil && (!ok || r.Revision.Compare(oldest) < 0) {
			oldest = r.Revision
			ok = true
		}
	}
	return oldest, ok
}

// Inventory is what the store holds of topologies at one revision.
type Inventory struct {
	Records
	Generation int64
	Manifests  map[string]Manifest // by id
}

// AwaitsRecovery reports whether `nimbo recover` may still want a manifest and what it names.
func (inv *Inventory) AwaitsRecovery(m Manifest) bool {
	if !m.Readable() || !m.Before(inv.Generation) || m.Value.Killed() {
		return false
	}
	_, hasBlobs := inv.Submitted(m.Value.ID)
	return hasBlobs
}
