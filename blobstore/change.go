package blobstore

import (
	"context"
	"fmt"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// The conditions of a change are checks that ZooKeeper makes in the same transaction, such as the caller's leadership.

// Link creates key with the content that source has. Nothing is copied.
func (s *Store) Link(ctx context.Context, key, source string, meta Meta, conditions ...coord.Op) (*Record, error) {
	return s.commit(ctx, &change{key: key, source: source, conditions: conditions, next: func(v view) (Record, error) {
		if v.source == nil {
			return Record{}, notFound(source)
		}
		return created(key, v, v.source.Content, meta)
	}})
}

// SetMeta changes a blob's ACL or replication factor. Edit may be called more than once.
func (s *Store) SetMeta(ctx context.Context, key string, edit func(Meta) (Meta, error)) (*Record, error) {
	return s.amend(ctx, key, Write|Admin, nil, func(r Record) (_ Record, err error) {
		r.Meta, err = edit(r.Meta)
		return r, err
	})
}

// Delete removes a blob. Its content stays restorable for the retention time.
func (s *Store) Delete(ctx context.Context, key string, conditions ...coord.Op) error {
	_, err := s.amend(ctx, key, Write, conditions, func(Record) (Record, error) { return Record{Deleted: true}, nil })
	return err
}

// amend commits a change to an existing key that brings no content.
func (s *Store) amend(ctx context.Context, key string, anyOf Rights, conditions []coord.Op, next func(Record) (Record, error)) (*Record, error) {
	// Without this, an outage of the bucket would show only after the change had taken effect.
	err := s.rideOut(ctx, func() error {
		_, err := s.readFormat(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.commit(ctx, &change{key: key, conditions: conditions, next: func(v view) (Record, error) {
		if v.current == nil {
			return Record{}, notFound(key)
		}
		if err := v.current.ACL.Permit(ctx, key, anyOf); err != nil {
			return Record{}, err
		}
		return next(*v.current)
	}})
}

func created(key string, v view, content Content, meta Meta) (Record, error) {
	if v.current != nil {
		return Record{}, fmt.Errorf("%w: %q", ErrExists, key)
	}
	return Record{Meta: meta}.withContent(content), nil
}
