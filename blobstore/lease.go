package blobstore

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
)

// A lease protects an object from the collector between its first byte and its commit. The commit deletes the lease,
// and so does a revocation, so only one of the two can happen.
type lease struct {
	Expires time.Time `json:"expires"` // by the writer's clock
	// Millis is its length. A writer that leaves it out is taken to have the collector's settings.
	Millis int64 `json:"millis,omitempty"`
}

func (s *Store) newLease() []byte {
	return toJSON(lease{Expires: time.Now().Add(s.leaseTime).UTC(), Millis: s.leaseTime.Milliseconds()})
}

// takeLease returns the name of a new object, leased to the caller.
func (s *Store) takeLease(ctx context.Context) (object string, err error) {
	generation, err := s.writable(ctx)
	if err != nil {
		return "", err
	}
	object = newObject(generation)
	for range 3 {
		if err = s.zk.Multi(ctx, coord.Create(leasePath(object), s.newLease())); !errors.Is(err, coord.ErrUncertain) {
			break
		}
	}
	if errors.Is(err, coord.ErrExists) { // ours, from an attempt whose reply was lost
		err = nil
	}
	return object, err
}

// renewLease runs until ctx ends. A renewal that fails shows at the commit, if it matters.
func (s *Store) renewLease(ctx context.Context, object string) {
	for loop.Sleep(ctx, s.leaseTime/4) {
		_ = s.zk.Multi(ctx, coord.Set(leasePath(object), s.newLease(), coord.AnyVersion))
	}
}

// revoke ends a lease of the given version and removes what was uploaded under it. A lease that is gone or was renewed
// is left alone: its object may be committed.
func (s *Store) revoke(ctx context.Context, object string, version int32) error {
	if _, err := s.writable(ctx); err != nil {
		return err
	}
	err := s.zk.Multi(ctx, coord.Delete(leasePath(object), version), coord.Create(revokedPath(object), nil))
	if errors.Is(err, coord.ErrNoNode) || errors.Is(err, coord.ErrVersion) {
		return nil
	} else if err != nil {
		return err
	}
	crashpoint.At("collect.revoked")
	return s.discard(ctx, object)
}

// discard removes a revoked object. Its marker goes last, because MinIO finds unfinished uploads only by exact name.
func (s *Store) discard(ctx context.Context, object string) error {
	if err := s.bucket.Abort(ctx, objectName(object)); err != nil {
		return err
	}
	if err := s.bucket.Delete(ctx, objectName(object)); err != nil {
		return err
	}
	return coord.DeleteTree(ctx, s.zk, revokedPath(object))
}
