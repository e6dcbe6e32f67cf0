package blobstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/internal/hint"
)

// A caller needs a right on a key's past twice: under the ACL that the key has now, or had last, and under the ACL of the
// revision itself. So creating a key that somebody has deleted does not give access to what they stored under it.

// ParseRevision reads what Revision.String writes.
func ParseRevision(text string) (r Revision, err error) {
	if _, err := fmt.Sscanf(text, "%d.%d", &r.Generation, &r.Sequence); err != nil || r.String() != text {
		return r, fmt.Errorf("%q is not a revision such as 1.42; `nimbo blobstore history KEY` lists them", text)
	}
	return r, nil
}

// History returns the key's records that have not been condemned and that the context's caller may read, oldest first. It is
// ErrNotFound if the key has none. It only reads. While the bucket and ZooKeeper are not a pair, it returns what the bucket has.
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
	var acl ACL // which a delete keeps from the record before it
	for _, revision := range revisions {
		r := t.known[revision]
		if r != nil && !r.Deleted {
			acl = r.ACL
		}
		if r != nil && acl.Permit(ctx, key, Read) == nil {
			history = append(history, r)
		}
	}
	if denied := acl.Permit(ctx, key, Read); denied != nil && acl != nil {
		return nil, denied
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

// GetRevision returns one of the records in a key's History, if it has content.
func (s *Store) GetRevision(ctx context.Context, key string, revision Revision) (*Record, error) {
	t, latest, err := s.trailFor(ctx, key, Read)
	if err != nil {
		return nil, err
	}
	if revision == latest.Revision && !latest.Deleted {
		return latest, nil
	}
	old, _, err := t.earlierRevision(ctx, revision)
	if err == nil {
		err = s.checkStored(ctx, old)
	}
	return old, err
}

// trailFor returns a key's trail and its newest record, if the caller has the right under the key's ACL or its last one.
func (s *Store) trailFor(ctx context.Context, key string, right Rights) (t *trail, latest *Record, err error) {
	if t, err = s.newTrail(ctx, key); err != nil {
		return nil, nil, err
	}
	if latest, err = t.latest(ctx); err != nil {
		return nil, nil, err
	}
	last := latest
	if latest != nil && latest.Deleted && CallerOf(ctx).Always&right == 0 {
		if last, err = t.previous(ctx, latest); err != nil {
			return nil, nil, err
		}
	}
	if last == nil {
		return nil, nil, notFound(key)
	}
	return t, latest, last.ACL.Permit(ctx, key, right)
}

// earlierRevision returns a record with content that is not the latest, and the revision that replaced it.
func (t *trail) earlierRevision(ctx context.Context, revision Revision) (old *Record, replacedAt Revision, err error) {
	kept, err := t.kept(ctx)
	i := slices.Index(kept, revision)
	if err == nil && i >= 0 {
		old, err = t.read(ctx, revision)
	}
	switch {
	case err != nil:
		return nil, replacedAt, err
	case old != nil && old.Deleted:
		return nil, replacedAt, fmt.Errorf("revision %s of %q is a delete%s", revision, t.key, t.historyHint())
	case old == nil || i+1 == len(kept) || old.ACL.Permit(ctx, t.key, Read) != nil:
		return nil, replacedAt, t.lacks("revision " + revision.String())
	}
	return old, kept[i+1], nil
}

func (t *trail) lacks(what string) error {
	return fmt.Errorf("%q has no %s within the retention time of %s (nimbo.store.retention.secs)%s", t.key, what, t.retention, t.historyHint())
}

func (t *trail) historyHint() string {
	return "; `" + cmp.Or(hint.Command("blobstore history", t.key), "nimbo blobstore history KEY") + "` lists its revisions"
}
