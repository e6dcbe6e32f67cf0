package blobstore

import (
	"context"
	"errors"
	"fmt"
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
