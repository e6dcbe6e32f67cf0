package stored

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// A Commit changes a topology's blobs, its manifest and its nodes in one ZooKeeper transaction.
type Commit struct {
	Edits []blobstore.Edit
	// Ops are the changes to nodes, and the conditions.
	Ops []coord.Op
	// AlwaysUpload writes a manifest to the bucket even if it is unchanged.
	AlwaysUpload bool

	data map[string][]byte // for Edits, by key
}

// Put adds an edit that gives a key the data.
func (c *Commit) Put(edit blobstore.Edit, data []byte) {
	if c.data == nil {
		c.data = map[string][]byte{}
	}
	c.data[edit.Key] = data
	c.Edits = append(c.Edits, edit)
}

// PutDefinition adds the conf and code blobs. They replace the old records, or are new and get meta if those are nil.
func (c *Commit) PutDefinition(d *topology.Definition, oldConf, oldCode *blobstore.Record, meta blobstore.Meta) error {
	code, err := wire.Marshal(d.Code)
	if err != nil {
		return err
	}
	c.Put(blobstore.Edit{Key: topology.CodeKey(d.ID), Old: oldCode, Meta: meta}, code)
	c.Put(blobstore.Edit{Key: topology.ConfKey(d.ID), Old: oldConf, Meta: meta}, wire.Compress(d.Conf.JSON()))
	return nil
}

// PutManifest adds a manifest in place of the old one, whose Record is nil if there is none. If the two say the same,
// only the record is committed again.
func (c *Commit) PutManifest(m topology.Manifest, old Manifest) error {
	edit := blobstore.Edit{Key: topology.ManifestKey(m.ID), Old: old.Record}
	if len(m.Needs) > 0 && !slices.Equal(m.Needs, old.Value.Needs) {
		c.Ops = append(c.Ops, state.NeedsChanged())
	}
	if old.Readable() && m.Equal(old.Value) && !c.AlwaysUpload {
		c.Edits = append(c.Edits, edit)
		return nil
	}
	data, err := m.Encode()
	c.Put(edit, data)
	return err
}

// Apply uploads the data and commits in ZooKeeper. The caller then passes the records to the store's MakeDurable.
// The mirror, if there is one, keeps local copies.
func (c *Commit) Apply(ctx context.Context, store *blobstore.Store, mirror *blobsync.Mirror) (Records, error) {
	edits := slices.Clone(c.Edits)
	for i, edit := range edits {
		data, put := c.data[edit.Key]
		if !put {
			continue
		}
		w := store.NewWriter(inMemory{Writer: io.Discard, ReaderAt: bytes.NewReader(data)})
		defer w.Close()
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
		edits[i].Writer = w
	}
	apply := func() (Records, error) {
		records, err := store.Apply(ctx, edits, c.Ops...)
		slices.SortFunc(records, func(a, b *blobstore.Record) int { return strings.Compare(a.Key, b.Key) })
		return records, err
	}
	if mirror != nil {
		for key, data := range c.data {
			apply = keepingCopy(mirror, key, data, apply)
		}
	}
	return apply()
}

// inMemory is the spool of an upload whose bytes are at hand.
type inMemory struct {
	io.Writer
	io.ReaderAt
}

// keepingCopy returns an apply that also makes data the key's local copy. A disk that cannot take it fails nothing.
func keepingCopy(mirror *blobsync.Mirror, key string, data []byte, apply func() (Records, error)) func() (Records, error) {
	return func() (records Records, err error) {
		spool, err := mirror.NewSpool()
		if err != nil {
			return apply()
		}
		defer spool.Close()
		if _, err := spool.Write(data); err != nil {
			return apply()
		}
		_, err = spool.Commit(func() (*blobstore.Record, error) {
			records, err = apply()
			return records.Find(key), err
		})
		return records, err
	}
}
