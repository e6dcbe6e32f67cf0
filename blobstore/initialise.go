package blobstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
)

// initialise makes a new store, or finishes making one. ZooKeeper picks the id, so several Nimbuses can do it at once,
// and any of them can take up where another stopped.
func (s *Store) initialise(ctx context.Context, f *format, r *registration) (_ *format, _ *registration, err error) {
	if r == nil {
		if r, err = s.register(ctx); err != nil || r.State != stateInitialising {
			return f, r, err
		}
	}
	crashpoint.At("init.registered")
	if f == nil {
		err := s.bucket.Create(ctx, formatName, toJSON(s.newFormat(r.identity)))
		if err != nil && !errors.Is(err, bucket.ErrExists) {
			return nil, nil, err
		}
		if f, err = s.readFormat(ctx); err != nil {
			return nil, nil, err
		}
	}
	crashpoint.At("init.formatted")
	if f == nil || f.identity != r.identity {
		return f, r, nil
	}
	r.State = stateReady
	if err := s.zk.Multi(ctx, coord.Set(storePath, toJSON(r), r.version)); err != nil && !errors.Is(err, coord.ErrVersion) {
		return nil, nil, err
	}
	r, err = s.readRegistration(ctx)
	return f, r, err
}

// register returns the registration that won.
func (s *Store) register(ctx context.Context) (*registration, error) {
	if err := s.checkUnused(ctx); err != nil {
		return nil, err
	}
	if err := s.refuseUnfit(ctx, bucket.Vet); err != nil {
		return nil, err
	}
	if err := coord.MakeDirs(ctx, s.zk, storeDirs...); err != nil {
		return nil, err
	}
	r := registration{identity: identity{Store: newID(), Generation: 1}, State: stateInitialising}
	err := s.zk.Multi(ctx,
		coord.Create(storePath, toJSON(r)),
		coord.Create(headPath, toJSON(head{Revision: Revision{Generation: 1}})))
	if err != nil && !errors.Is(err, coord.ErrExists) {
		return nil, err
	}
	won, err := s.readRegistration(ctx)
	if err == nil && won == nil {
		err = &mismatch{detail: fmt.Sprintf("%s has the remains of a store; run `nimbo blobstore reset` to remove them", s.zk.Location())}
	}
	return won, err
}

// checkUnused refuses objects without a format.json, which would look like rubbish to the collector.
func (s *Store) checkUnused(ctx context.Context) error {
	for _, prefix := range []string{recordsPrefix, objectsPrefix} {
		for entry, err := range s.bucket.List(ctx, prefix, "") {
			if err != nil {
				return err
			}
			return &mismatch{detail: fmt.Sprintf("%s has %s but no %s, so it cannot be paired with %s; "+
				"put %[3]s back, or give the store an empty prefix", s.bucket, entry.Name, formatName, s.zk.Location())}
		}
	}
	return nil
}

func (s *Store) newFormat(id identity) format {
	return format{Format: formatVersion, OldestWriter: formatVersion, identity: id, Owner: s.zk.Location()}
}

// sameEnsemble allows for servers having been added or replaced, as long as one remains.
func sameEnsemble(a, b coord.Location) bool {
	shared := slices.ContainsFunc(a.Servers, func(server string) bool { return slices.Contains(b.Servers, server) })
	return a.Root == b.Root && (shared || len(a.Servers)+len(b.Servers) == 0)
}
