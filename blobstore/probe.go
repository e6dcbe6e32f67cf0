package blobstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/reset"
)

// Probe tries each kind of request that a store makes of S3, on an object that it then removes. It reports each with
// nil or its failure, which names the IAM action if one is missing. It does not use ZooKeeper.
func (s *Store) Probe(ctx context.Context, report func(request string, err error)) {
	bucket.Probe(ctx, s.bucket, partSize, report)
}

// trialWait bounds what start-up finds out about the bucket. What is left is found out when it is needed.
const trialWait = 5 * time.Second

// refuseUnfit fails only if a trial finds that the bucket cannot keep a guarantee. Any other failure shows when it
// matters, and a bucket that cannot be written just now can still be read.
func (s *Store) refuseUnfit(ctx context.Context, try func(context.Context, bucket.Bucket) error) error {
	ctx, cancel := context.WithTimeout(ctx, trialWait)
	defer cancel()
	if err := try(ctx, s.bucket); errors.Is(err, bucket.ErrUnfit) {
		return err
	}
	return nil
}

// Identify reports what Pair would decide, without writing. It returns the store's id, or "" if Pair would make the store.
func (s *Store) Identify(ctx context.Context) (id string, err error) {
	f, err := s.readFormat(ctx)
	if err == nil {
		err = s.zk.Sync(ctx)
	}
	if err != nil {
		return "", err
	}
	switch r, err := s.readRegistration(ctx); {
	case err != nil:
		return "", err
	case f == nil && r == nil:
		return "", s.checkUnused(ctx)
	case r != nil && r.State == stateInitialising && (f == nil || f.identity == r.identity):
		return "", nil
	}
	err = s.check(ctx)
	if f == nil && errors.Is(err, ErrMismatch) {
		if used := s.checkUnused(ctx); used != nil {
			return "", used
		}
		err = fmt.Errorf("%w (%w)", err, reset.ErrEmptyBucket)
	}
	return s.known().Store, err
}

// leftProbes is what the collector has seen under probes/, where a crash during a trial leaves an object or an upload.
type leftProbes struct {
	seen map[string]bool
	next time.Time // of the next look
}

// removeLeftProbes removes what was there at the last look too, which is at least an idle upload's life ago. After a look
// that finds nothing, the next waits for the retention time, so this costs an idle cluster two requests a day.
func (w *sweep) removeLeftProbes(ctx context.Context) error {
	const shortestLife = 30 * time.Second
	left := &w.collector.probes
	if time.Now().Before(left.next) {
		return nil
	}
	uploads, err := w.bucket.Unfinished(ctx, bucket.ProbesPrefix)
	if err != nil {
		return err
	}
	found := map[string]bool{}
	for _, name := range uploads {
		found[name] = true
	}
	for entry, err := range w.bucket.List(ctx, bucket.ProbesPrefix, "") {
		if err != nil {
			return err
		}
		found[entry.Name] = true
	}
	stale := slices.DeleteFunc(slices.Collect(maps.Keys(found)), func(name string) bool { return !left.seen[name] })
	pause := max(w.leaseTime, shortestLife)
	if len(found) == 0 {
		pause = max(pause, w.retention)
	}
	*left = leftProbes{seen: found, next: time.Now().Add(pause)}
	return w.removeEach(ctx, stale, Collected{}, func(ctx context.Context, name string) error {
		return errors.Join(w.bucket.Abort(ctx, name), w.bucket.Delete(ctx, name))
	})
}
