package blobstore

import (
	"context"
	"fmt"
	"io"
)

// Original is a blob as another store has it.
type Original struct {
	Key     string
	Content Content // with no Object
	Version int64
	Meta
}

// Import commits the original in place of the given record, which is nil for a new key. It reads body only if that
// record has other bytes. It is ErrChanged if the key has another record by now, or if body is not the original's.
func (s *Store) Import(ctx context.Context, o Original, body io.ReaderAt, replaces *Record) (*Record, error) {
	c := &change{key: o.Key, imported: true}
	next := func(v view, content Content) (Record, error) {
		if content.SHA256 != o.Content.SHA256 || (v.current == nil) != (replaces == nil) ||
			v.current != nil && v.current.Revision != replaces.Revision {
			return Record{}, fmt.Errorf("%w: %q", ErrChanged, o.Key)
		}
		r := Record{Content: content, Version: o.Version, Meta: o.Meta}
		if v.current != nil && v.current.Version == o.Version { // an equal version must not hide other bytes
			r.Version = v.current.withContent(content).Version
		}
		return r, o.ACL.check()
	}
	if replaces != nil && replaces.SHA256 == o.Content.SHA256 {
		c.next = func(v view) (Record, error) { return next(v, replaces.Content) }
		return s.commit(ctx, c)
	}
	return s.commitFile(ctx, body, c, next)
}
