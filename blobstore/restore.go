package blobstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// Restore gives a key the content of an earlier revision again, and returns that revision's record. The zero Revision
// undoes the latest overwrite or delete. A key that exists keeps its ACL; a deleted one gets its old ACL back.
//
// The context's caller needs the right to write the key, and to read and write the revision.
func (s *Store) Restore(ctx context.Context, key string, revision Revision, dryRun bool) (*Record, error) {
	t, latest, err := s.trailFor(ctx, key, Write)
	if err != nil {
		return nil, err
	}
	old, replacedAt, err := t.toRestore(ctx, latest, revision)
	if err != nil || dryRun {
		return old, err
	}
	return old, t.restore(ctx, latest, old, replacedAt)
}

// RestoreOnce is a Restore that can be repeated after a lost reply. If the key has changed since the store's head was asOf, it
// writes nothing. It then succeeds if the key has the revision's content, and is ErrChanged otherwise.
func (s *Store) RestoreOnce(ctx context.Context, key string, revision, asOf Revision) error {
	t, latest, err := s.trailFor(ctx, key, Write)
	if err != nil {
		return err
	}
	old, replacedAt, err := t.toRestore(ctx, latest, revision)
	switch {
	case err != nil:
		return err
	case latest.Revision.Compare(asOf) <= 0:
		return t.restore(ctx, latest, old, replacedAt)
	case latest.SHA256 != old.SHA256:
		return t.changed()
	}
	_, err = s.readOrFlushLog(ctx, false) // the first attempt may have ended before its record was in the bucket
	return err
}

// toRestore returns the record that a restore brings back, and the revision that replaced it.
func (t *trail) toRestore(ctx context.Context, latest *Record, revision Revision) (old *Record, replacedAt Revision, err error) {
	switch {
	case revision == Revision{}:
		old, replacedAt, err = t.earlierContent(ctx, latest)
	case revision == latest.Revision && !latest.Deleted:
		err = fmt.Errorf("%s is the current revision of %q", revision, t.key)
	default:
		old, replacedAt, err = t.earlierRevision(ctx, revision)
	}
	if err == nil {
		err = old.ACL.Permit(ctx, t.key, Write)
	}
	if err == nil {
		err = t.checkStored(ctx, old)
	}
	if err != nil {
		return nil, replacedAt, err
	}
	return old, replacedAt, nil
}

// earlierContent returns the newest record with other content than the latest, and the revision that replaced it.
func (t *trail) earlierContent(ctx context.Context, latest *Record) (old *Record, replacedAt Revision, err error) {
	for next := latest; ; next = old {
		old, err = t.previous(ctx, next)
		switch {
		case err != nil:
			return nil, replacedAt, err
		case old != nil && (old.Deleted || old.SHA256 == latest.SHA256):
		case old == nil || old.ACL.Permit(ctx, t.key, Read) != nil:
			return nil, replacedAt, t.lacks("earlier content")
		default:
			return old, next.Revision, nil
		}
	}
}

// restore commits the old record's content, unless the key has changed since latest.
func (t *trail) restore(ctx context.Context, latest, old *Record, replacedAt Revision) error {
	_, err := t.commit(ctx, &change{key: t.key, next: func(v view) (Record, error) {
		switch {
		case replacedAt.Compare(v.head.Horizon) <= 0:
			return Record{}, collected(old)
		case v.current == nil:
			return *old, nil
		case v.current.Revision.Compare(latest.Revision) > 0:
			return Record{}, t.changed()
		}
		r := v.current.withContent(old.Content)
		if old.Version != v.current.Version && old.SHA256 != v.current.SHA256 {
			r.Version = old.Version
		}
		return r, nil
	}})
	return err
}

func (t *trail) changed() error {
	return fmt.Errorf("%q: %w; look at its history again", t.key, ErrChanged)
}

// checkStored fails if the collector has removed an old record's content.
func (s *Store) checkStored(ctx context.Context, old *Record) error {
	_, err := s.bucket.Stat(ctx, objectName(old.Object))
	if errors.Is(err, bucket.ErrNotFound) {
		return collected(old)
	}
	return err
}

func collected(old *Record) error {
	return fmt.Errorf("revision %s of %q has been collected", old.Revision, old.Key)
}
