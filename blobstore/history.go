package blobstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// ParseRevision reads what Revision.String writes.
func ParseRevision(text string) (r Revision, err error) {
	if _, err := fmt.Sscanf(text, "%d.%d", &r.Generation, &r.Sequence); err != nil || r.String() != text {
		return r, fmt.Errorf("%q is not a revision such as 1.42", text)
	}
	return r, nil
}

// History returns the key's records that have not been condemned, oldest first. It is ErrNotFound if there are none.
// It only reads. While the bucket and ZooKeeper are not a pair, it returns what the bucket has.
func (s *Store) History(ctx context.Context, key string) ([]*Record, error) {
	t, err := s.newTrail(ctx, key)
	if errors.Is(err, ErrMismatch) {
		t, err = s.unpairedTrail(ctx, key, err)
	}
	if err != nil {
		return nil, err
	}
	revisions, err := t.kept(ctx)
	if err == nil {
		err = t.readEach(ctx, revisions)
	}
	if err != nil {
		return nil, err
	}
	var history []*Record
	for _, revision := range revisions {
		if r := t.known[revision]; r != nil {
			history = append(history, r)
		}
	}
	if len(history) == 0 {
		return nil, notFound(key)
	}
	return history, nil
}

// unpairedTrail has all of a key's records in the bucket, and no horizon.
func (s *Store) unpairedTrail(ctx context.Context, key string, mismatch error) (*trail, error) {
	entries, err := s.listRecords(ctx, Revision{})
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 { // most likely the wrong bucket
		return nil, mismatch
	}
	hash := keyHash(key)
	return &trail{Store: s, key: key, hash: hash, known: map[Revision]*Record{}, revisions: revisionsOf(entries, hash)}, nil
}

func byRevision(a, b *Record) int { return a.Revision.Compare(b.Revision) }

// Restore gives a key the content of an earlier revision again, and returns that revision's record. The zero Revision
// undoes the latest overwrite or delete. A key that exists keeps its ACL; a deleted one gets its old ACL back.
func (s *Store) Restore(ctx context.Context, key string, revision Revision, dryRun bool) (*Record, error) {
	t, err := s.newTrail(ctx, key)
	if err != nil {
		return nil, err
	}
	latest, err := t.latest(ctx)
	if err != nil {
		return nil, err
	} else if latest == nil {
		return nil, notFound(key)
	}
	var old *Record
	var replacedAt Revision
	if revision == (Revision{}) {
		old, replacedAt, err = t.earlierContent(ctx, latest)
	} else {
		old, replacedAt, err = t.earlierRevision(ctx, latest, revision)
	}
	if err != nil {
		return nil, err
	}
	expired := fmt.Errorf("revision %s of %q has been collected", old.Revision, key)
	if _, err := s.bucket.Stat(ctx, objectName(old.Object)); errors.Is(err, bucket.ErrNotFound) {
		return nil, expired
	} else if err != nil || dryRun {
		return old, err
	}
	_, err = s.commit(ctx, &change{key: key, next: func(v view) (Record, error) {
		switch {
		case replacedAt.Compare(v.head.Horizon) <= 0:
			return Record{}, expired
		case v.current == nil:
			return *old, nil
		case v.current.Revision.Compare(latest.Revision) > 0:
			return Record{}, fmt.Errorf("%q has just been changed; look at its history again", key)
		}
		r := v.current.withContent(old.Content)
		if old.Version != v.current.Version && old.SHA256 != v.current.SHA256 {
			r.Version = old.Version
		}
		return r, nil
	}})
	return old, err
}

// earlierContent returns the newest record with other content than the latest, and the revision that replaced it.
func (t *trail) earlierContent(ctx context.Context, latest *Record) (old *Record, replacedAt Revision, err error) {
	for next := latest; ; next = old {
		old, err = t.previous(ctx, next)
		switch {
		case err != nil:
			return nil, replacedAt, err
		case old == nil:
			return nil, replacedAt, t.lacks("earlier content")
		case !old.Deleted && old.SHA256 != latest.SHA256:
			return old, next.Revision, nil
		}
	}
}

// earlierRevision returns a record with content that is not the latest, and the revision that replaced it.
func (t *trail) earlierRevision(ctx context.Context, latest *Record, revision Revision) (old *Record, replacedAt Revision, err error) {
	if revision == latest.Revision {
		return nil, replacedAt, fmt.Errorf("%s is the current revision of %q", revision, t.key)
	}
	kept, err := t.kept(ctx)
	i := slices.Index(kept, revision)
	if err == nil && i >= 0 && i+1 < len(kept) {
		old, err = t.read(ctx, revision)
	}
	switch {
	case err != nil:
		return nil, replacedAt, err
	case old == nil:
		return nil, replacedAt, t.lacks("revision " + revision.String())
	case old.Deleted:
		return nil, replacedAt, fmt.Errorf("revision %s of %q is a delete", revision, t.key)
	}
	return old, kept[i+1], nil
}

func (t *trail) lacks(what string) error {
	return fmt.Errorf("%q has no %s within the retention time of %s (nimbo.store.retention.secs)", t.key, what, t.retention)
}
