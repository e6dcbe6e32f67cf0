package blobstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
)

// takeOverWait outlasts the last write that another cluster can acknowledge on the word of a check from before.
var takeOverWait = checkValidity + time.Second

// RecoverOptions say what a recovery may do.
type RecoverOptions struct {
	// TakeOver allows it for a store that belongs to another ensemble or root. That cluster stops writing.
	TakeOver bool
	DryRun   bool
}

// Recovered is the result of a recovery.
type Recovered struct {
	// Needed is false if the bucket and ZooKeeper were a pair already, and nothing was done.
	Needed     bool     `json:"needed"`
	Generation int64    `json:"generation"`
	Blobs      int      `json:"blobs"`
	Lost       []Damage `json:"lost"`
}

// Recover rebuilds ZooKeeper's side of the store from the bucket, under a new generation. Running Nimbuses stop writing
// while it works, and carry on afterwards. If it is interrupted, run it again.
func (s *Store) Recover(ctx context.Context, options RecoverOptions) (result Recovered, err error) {
	if err := s.check(ctx); !errors.Is(err, ErrMismatch) {
		return Recovered{Generation: s.known().Generation}, err
	}
	f, old, err := s.mayRecover(ctx, options)
	if err != nil {
		return result, err
	}
	r := registration{identity: f.identity, State: stateRecovering}
	if old != nil {
		r.Generation = max(r.Generation, old.Generation)
	}
	r.Generation++
	result = Recovered{Needed: true, Generation: r.Generation}

	if !options.DryRun {
		if err := s.shutOut(ctx, f, old, &r); err != nil {
			return result, err
		}
	}
	records, last, lost, err := s.readNewest(ctx)
	if result.Blobs, result.Lost = len(records), lost; err != nil || options.DryRun {
		return result, err
	}
	if err := s.rebuild(ctx, r, records); err != nil {
		return result, err
	}
	crashpoint.At("recover.rebuilt")
	r.State = stateReady
	return result, s.zk.Multi(ctx,
		coord.Set(storePath, toJSON(r), r.version),
		coord.Set(headPath, toJSON(head{Revision: Revision{Generation: r.Generation, Sequence: last}}), coord.AnyVersion))
}

// NeedsRecovery reports whether Recover has work to do, or returns the error with which it would refuse. It only reads.
func (s *Store) NeedsRecovery(ctx context.Context, options RecoverOptions) (bool, error) {
	if err := s.check(ctx); !errors.Is(err, ErrMismatch) {
		return false, err
	}
	_, _, err := s.mayRecover(ctx, options)
	return err == nil, err
}

// Newest returns the bucket's newest record of each of the keys that has one, tombstones included, or with no keys of
// all. It leaves out records that cannot be read. It does not ask ZooKeeper, so it works while the two are not a pair.
func (s *Store) Newest(ctx context.Context, keys ...string) (map[string]*Record, error) {
	names, _, err := s.listNewest(ctx)
	if err != nil {
		return nil, err
	}
	if len(keys) > 0 {
		wanted := map[string]bool{}
		for _, key := range keys {
			wanted[keyHash(key)] = true
		}
		maps.DeleteFunc(names, func(hash, _ string) bool { return !wanted[hash] })
	}
	records := map[string]*Record{}
	return records, s.readRecords(ctx, slices.Collect(maps.Values(names)), func(_ string, r *Record, damage error) error {
		if damage == nil {
			records[r.Key] = r
		}
		return nil
	})
}

// listNewest returns the name of each key's newest record in the bucket, by key hash, and the highest sequence there.
func (s *Store) listNewest(ctx context.Context) (names map[string]string, last int64, err error) {
	entries, err := s.listRecords(ctx, Revision{})
	names = map[string]string{}
	for _, entry := range entries {
		names[entry.keyHash] = entry.Name
		last = max(last, entry.revision.Sequence)
	}
	return names, last, err
}

func (s *Store) mayRecover(ctx context.Context, options RecoverOptions) (*format, *registration, error) {
	f, err := s.readFormat(ctx)
	if err != nil {
		return nil, nil, err
	}
	r, err := s.readRegistration(ctx)
	switch {
	case err != nil:
		return nil, nil, err
	case f == nil, f.OldestWriter > formatVersion, r != nil && r.Store != f.Store && r.State != stateInitialising:
		return nil, nil, fmt.Errorf("cannot recover: %s", s.differences(f, r))
	case !options.TakeOver && !sameEnsemble(f.Owner, s.zk.Location()):
		return nil, nil, fmt.Errorf("%s belongs to %s, not to %s; if this cluster replaces that one, which will then stop "+
			"writing, add --take-over", s.bucket, f.Owner, s.zk.Location())
	}
	return f, r, nil
}

// shutOut stops every writer of earlier generations: this ensemble's through the head, and another's through the bucket.
func (s *Store) shutOut(ctx context.Context, f *format, old, r *registration) error {
	if err := coord.MakeDirs(ctx, s.zk, append([]string{headPath}, storeDirs...)...); err != nil {
		return err
	}
	register := coord.Create(storePath, toJSON(r))
	if old != nil {
		register, r.version = coord.Set(storePath, toJSON(r), old.version), old.version+1
	}
	blocked := head{Revision: Revision{Generation: r.Generation}, version: coord.AnyVersion}
	if err := s.zk.Multi(ctx, register, blocked.set()); err != nil {
		return err
	}
	if err := bucket.WriteAll(ctx, s.bucket, formatName, toJSON(s.newFormat(r.identity))); err != nil {
		return err
	}
	crashpoint.At("recover.begun")
	// An interrupted recovery may have been a take-over.
	if !sameEnsemble(f.Owner, s.zk.Location()) || old != nil && old.State == stateRecovering {
		s.log.Info("waiting for the previous owner's Nimbuses to notice", "wait", takeOverWait)
		loop.Sleep(ctx, takeOverWait)
	}
	return ctx.Err()
}

// readNewest returns the record of each key that exists according to the bucket, and the highest sequence there.
func (s *Store) readNewest(ctx context.Context) (records []*Record, last int64, lost []Damage, err error) {
	newest, last, err := s.listNewest(ctx)
	if err != nil {
		return nil, 0, nil, err
	}
	objects, err := s.listObjects(ctx)
	if err != nil {
		return nil, 0, nil, err
	}
	err = s.readRecords(ctx, slices.Collect(maps.Values(newest)), func(name string, r *Record, damage error) error {
		if damage != nil {
			lost = append(lost, Damage{Key: name, Problem: damage.Error()})
		} else if _, stored := objects[r.Object]; stored {
			records = append(records, r)
		} else if !r.Deleted {
			lost = append(lost, Damage{Key: r.Key, Problem: objectName(r.Object) + " is not in the bucket"})
		}
		return nil
	})
	slices.SortFunc(lost, func(a, b Damage) int { return strings.Compare(a.Key, b.Key) })
	return records, last, lost, err
}

// rebuild replaces ZooKeeper's keys with the records. It stops if another recovery begins.
func (s *Store) rebuild(ctx context.Context, r registration, records []*Record) error {
	var ops []coord.Op
	// The leases go too. In an old snapshot, one may stand for an object that has been committed since.
	for _, dir := range []string{blobsDir, logDir, leasesDir} {
		names, err := s.zk.Children(ctx, dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if dir == leasesDir && IsObject(name) {
				if err := s.bucket.Abort(ctx, objectName(name)); err != nil {
					return err
				}
			}
			ops = append(ops, coord.Delete(dir+"/"+name, coord.AnyVersion))
		}
	}
	for _, record := range records {
		ops = append(ops, coord.Create(blobPath(record.Key), toJSON(record)))
	}
	return coord.Batches(ctx, s.zk, ops, coord.Check(storePath, r.version))
}
