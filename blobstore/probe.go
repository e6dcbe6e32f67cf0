package blobstore

import (
	"context"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// probesPrefix is outside all that a store lists, so nothing trips over a probe, even one that is left behind.
const probesPrefix = "probes/"

// Probe tries each kind of request that a store makes of S3, on an object that it then removes. It reports each with
// nil or its failure, which names the IAM action if one is missing. It does not use ZooKeeper.
func (s *Store) Probe(ctx context.Context, report func(request string, err error)) {
	bucket.Probe(ctx, s.bucket, probesPrefix+newID(), report)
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
	return s.known().Store, err
}
