package blobstore

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/tidwall/btree"
)

const (
	// maxTwins is how many objects an upload is compared with, and maxTwinRecords how many records are looked at to find them.
	maxTwins       = 3
	maxTwinRecords = 64
)

// twins finds the records whose content may be what is being uploaded. It is only a hint: it can be behind, and goes by
// checksums that anybody can forge. So an upload is compared with the object's own bytes, and its commit checks the record.
type twins struct {
	mu sync.Mutex
	// byWhole has every record, and byLead those of more than one part.
	byWhole, byLead *btree.BTreeG[*Record]
}

func newTwins() *twins {
	t := new(twins)
	t.reset(nil)
	return t
}

func compareWhole(a, b *Record) int {
	return cmp.Or(cmp.Compare(a.CRC32C, b.CRC32C), cmp.Compare(a.Size, b.Size))
}

func compareLead(a, b *Record) int { return cmp.Compare(a.LeadCRC32C, b.LeadCRC32C) }

func newIndex(compare func(a, b *Record) int) *btree.BTreeG[*Record] {
	less := func(a, b *Record) bool { return cmp.Or(compare(a, b), byRevision(a, b)) < 0 }
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

// reset makes it know exactly these records.
func (t *twins) reset(records []*Record) {
	fresh := &twins{byWhole: newIndex(compareWhole), byLead: newIndex(compareLead)}
	for _, r := range records {
		fresh.replace(nil, r)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byWhole = fresh.byWhole
	t.byLead = fresh.byLead
}

// replace forgets one record and learns another. Either may be nil.
func (t *twins) replace(old, next *Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old != nil {
		t.byWhole.Delete(old)
		t.byLead.Delete(old)
	}
	if next == nil || next.Deleted {
		return
	}
	t.byWhole.Set(next)
	if next.LeadCRC32C != 0 {
		t.byLead.Set(next)
	}
}

// likeWhole returns records with the content's size and CRC32C, newest first.
func (t *twins) likeWhole(content Content) []*Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	return newestLike(t.byWhole, compareWhole, content)
}

// likeLead returns records whose first part has the checksum, newest first.
func (t *twins) likeLead(crc uint32) []*Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	return newestLike(t.byLead, compareLead, Content{LeadCRC32C: crc})
}

func newestLike(index *btree.BTreeG[*Record], compare func(a, b *Record) int, content Content) (records []*Record) {
	pivot := &Record{Content: content, Revision: Revision{Generation: math.MaxInt64}}
	index.Descend(pivot, func(r *Record) bool {
		if compare(r, pivot) != 0 {
			return false
		}
		records = append(records, r)
		return len(records) < maxTwinRecords
	})
	return records
}

// distinctContents returns the first few among the records, one for each object.
func distinctContents(records []*Record) (contents []Content) {
	for _, r := range records {
		if len(contents) < maxTwins && !slices.ContainsFunc(contents, func(c Content) bool { return c.Object == r.Object }) {
			contents = append(contents, r.Content)
		}
	}
	return contents
}
