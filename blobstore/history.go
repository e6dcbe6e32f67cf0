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
	log, err := s.inspectLog(ctx)
	paired := err == nil
	if errors.Is(err, ErrMismatch) {
		log = logState{}
	} else if err != nil {
		return nil, err
	}
	entries, listErr := s.listWithUncopied(ctx, log.uncopied)
	if listErr != nil {
		return nil, listErr
	}
	if len(entries) == 0 && !paired { // most likely the wrong bucket
		return nil, err
	}
	hash := keyHash(key)
	entries = slices.DeleteFunc(entries, func(e recordEntry) bool {
		return e.keyHash != hash || paired && e.revision.Compare(log.head.Revision) > 0
	})
	var names []string
	var history []*Record
	for i, entry := range entries {
		switch {
		case i+1 < len(entries) && entries[i+1].revision.Compare(log.head.Horizon) <= 0:
		case entry.uncopied != nil:
			history = append(history, entry.uncopied)
		default:
			names = append(names, entry.Name)
		}
	}
	err = s.readRecords(ctx, names, func(_ string, r *Record, damage error) error {
		history = append(history, r)
		return damage
	})
	if err != nil {
		return nil, err
	}
	if len(history) == 0 {
		return nil, notFound(key)
	}
	slices.SortFunc(history, byRevision)
	return history, nil
}

func byRevision(a, b *Record) int { return a.Revision.Compare(b.Revision) }

// Restore gives a key the content of an earlier revision again, and returns that revision's record. The zero Revision
// undoes the latest overwrite or delete. A key that exists keeps its ACL; a deleted one gets its old ACL back.
func (s *Store) Restore(ctx context.Context, key string, revision Revision, dryRun bool) (*Record, error) {
	if _, err := s.writable(ctx); err != nil {
		return nil, err
	}
	history, err := s.History(ctx, key)
	if err != nil {
		return nil, err
	}
	i, err := s.chooseRevision(history, revision)
	if err != nil {
		return nil, err
	}
	old, replacedAt, latest := history[i], history[i+1].Revision, history[len(history)-1]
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

// chooseRevision returns the index of a record with content that is not the last.
func (s *Store) chooseRevision(history []*Record, revision Revision) (int, error) {
	latest := history[len(history)-1]
	for i, r := range slices.Backward(history) {
		switch {
		case r.Revision == revision && r == latest:
			return 0, fmt.Errorf("%s is the current revision of %q", revision, r.Key)
		case r.Revision == revision && r.Deleted:
			return 0, fmt.Errorf("revision %s of %q is a delete", revision, r.Key)
		case r.Revision == revision, revision == Revision{} && !r.Deleted && r.SHA256 != latest.SHA256:
			return i, nil
		}
	}
	what := "no earlier content"
	if revision != (Revision{}) {
		what = "no revision " + revision.String()
	}
	return 0, fmt.Errorf("%q has %s within the retention time of %s (nimbo.store.retention.secs)", latest.Key, what, s.retention)
}
