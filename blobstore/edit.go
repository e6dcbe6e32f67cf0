package blobstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
)

// An Edit is one key's part in a commit of several. With none of Writer, Source, Delete and MustExist, it commits the
// key's record again as it is, which moves it into the current generation.
type Edit struct {
	Key string
	// Old is the record that the key must still have, or nil if it must be absent. Otherwise the commit is ErrChanged.
	Old *Record
	// Meta is for a new key.
	Meta Meta

	Writer *Writer // gives the key what was written
	Source string  // gives the key the content that this other key has
	Delete bool
	// MustExist changes nothing, and ignores Old. It makes the commit ErrNotFound unless the key has a blob.
	MustExist bool
}

// Apply makes edits to different keys in one ZooKeeper transaction with the conditions, which may be writes. It checks
// no ACL. It returns the new records in the order of the edits, and the caller passes them to MakeDurable before it
// acknowledges anything. They reach the bucket one at a time, so a recovery may find only some.
func (s *Store) Apply(ctx context.Context, edits []Edit, conditions ...coord.Op) ([]*Record, error) {
	t := &transaction{conditions: conditions}
	var uploads errgroup.Group
	for _, e := range edits {
		if e.MustExist {
			t.required = append(t.required, e.Key)
			continue
		}
		c := &change{key: e.Key, source: e.Source, next: func(v view) (Record, error) { return e.next(v, Content{}) }}
		t.changes = append(t.changes, c)
		if e.Writer != nil {
			uploads.Go(func() error { return e.Writer.finish(ctx, c, e.next) })
		}
	}
	if len(t.changes) == 0 {
		return nil, errors.New("a commit has to change a key")
	}
	if err := uploads.Wait(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(edits, func(e Edit) bool { return e.Writer != nil }) {
		crashpoint.At("manifest.uploaded") // a manifest is part of each such commit
	}
	records, err := s.apply(ctx, t)
	for _, e := range edits {
		if e.Writer != nil {
			err = e.Writer.concluded(e.Key, err)
		}
	}
	return records, err
}

func (e Edit) next(v view, written Content) (Record, error) {
	if (v.current == nil) != (e.Old == nil) || e.Old != nil && e.Old.Revision != v.current.Revision {
		return Record{}, fmt.Errorf("%w: %q", ErrChanged, e.Key)
	}
	r := Record{Meta: e.Meta}
	if v.current != nil {
		r = *v.current
	}
	switch {
	case e.Writer != nil:
		return r.withContent(written), nil
	case e.Source != "" && v.source == nil:
		return Record{}, notFound(e.Source)
	case e.Source != "":
		return r.withContent(v.source.Content), nil
	case v.current == nil:
		return Record{}, notFound(e.Key)
	case e.Delete:
		return Record{Deleted: true}, nil
	}
	return r, nil
}
