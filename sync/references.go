package blobsync

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
)

// references is the store's records by object, as of one snapshot. Any number of keys can share an object.
type references struct {
	factor   int // of a record that has none of its own
	snapshot *blobstore.Snapshot
	byObject map[string][]*blobstore.Record // in the order of compare
	bytes    int64                          // of the objects
}

// advance moves on to a later snapshot. It returns the keys that have changed and the objects that they had or have,
// or false if it had to start anew.
func (x *references) advance(snapshot *blobstore.Snapshot) (keys, objects []string, known bool) {
	earlier := x.snapshot
	x.snapshot = snapshot
	keys, known = snapshot.ChangedSince(earlier)
	if !known {
		x.rebuild()
	}
	for _, key := range keys {
		if old := earlier.Find(key); old != nil {
			x.remove(old)
			objects = append(objects, old.Object)
		}
		if r := snapshot.Find(key); r != nil {
			x.add(r)
			objects = append(objects, r.Object)
		}
	}
	return keys, objects, known
}

func (x *references) rebuild() {
	all := x.snapshot.Under("")
	x.byObject = make(map[string][]*blobstore.Record, len(all))
	for _, r := range all {
		x.byObject[r.Object] = append(x.byObject[r.Object], r)
	}
	x.bytes = 0
	for _, records := range x.byObject {
		slices.SortFunc(records, x.compare)
		x.bytes += records[0].Size
	}
}

func (x *references) add(r *blobstore.Record) {
	records := x.byObject[r.Object]
	if len(records) == 0 {
		x.bytes += r.Size
	}
	i, _ := slices.BinarySearchFunc(records, r, x.compare)
	x.byObject[r.Object] = slices.Insert(records, i, r)
}

func (x *references) remove(r *blobstore.Record) {
	records := x.byObject[r.Object]
	if len(records) == 1 {
		x.bytes -= r.Size
		delete(x.byObject, r.Object)
		return
	}
	i, _ := slices.BinarySearchFunc(records, r, x.compare)
	x.byObject[r.Object] = slices.Delete(records, i, i+1)
}

// strongest returns the object's record that asks for the most copies, and of those the newest. It is nil if there is none.
func (x *references) strongest(object string) *blobstore.Record {
	records := x.byObject[object]
	if len(records) == 0 {
		return nil
	}
	return records[len(records)-1]
}

func (x *references) compare(a, b *blobstore.Record) int {
	return cmp.Or(cmp.Compare(x.factorOf(a), x.factorOf(b)), a.Revision.Compare(b.Revision), strings.Compare(a.Key, b.Key))
}

func (x *references) factorOf(r *blobstore.Record) int {
	if r.Replication > 0 {
		return int(r.Replication)
	}
	return x.factor
}
