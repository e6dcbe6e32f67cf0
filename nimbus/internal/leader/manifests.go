package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

const (
	// manifestWait is how long a client's change waits for the bucket before it is acknowledged without it.
	manifestWait  = 3 * time.Second
	parallelSaves = 8
)

var errAwaitsRecovery = errors.New("the bucket has a newer state of it; run `nimbo recover`")

// savedManifest is how far a topology's manifest has followed it.
type savedManifest struct {
	mu sync.Mutex // held while it is written
	of atomic.Pointer[snapshot]
}

func (m *savedManifest) describes(now *snapshot) bool {
	saved := m.of.Load()
	return saved != nil && saved.Base == now.Base && saved.Definition == now.Definition && saved.commanded == now.commanded &&
		saved.Deploy == now.Deploy && (saved.phase == lifecycle.Removed) == (now.phase == lifecycle.Removed)
}

// manifests makes each topology's manifest follow it: at the start of a Term, after a change, and after an outage.
type manifests struct {
	fence       *fence
	table       *Table
	store       *blobstore.Store
	mirror      *blobsync.Mirror
	definitions *stored.Definitions
	stored      *stored.Manifests
	policy      *auth.Policy
	// behind is raised when one may have fallen behind.
	behind loop.Signal
	// ended is raised when the clean-up has a topology to remove.
	ended loop.Signal
}

// step saves the manifests that are behind, and waits until more may be.
func (m *manifests) step(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(parallelSaves)
	for _, e := range append(m.table.awaitingManifests(), m.table.entries()...) {
		if !e.manifest.describes(e.now.Load()) {
			group.Go(func() error { return m.save(ctx, e) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	pause(ctx, m.behind, time.Minute)
	return nil
}

// await gives a manifest a moment to follow a client's change, so that what is acknowledged can be recovered.
func (m *manifests) await(e *entry) {
	defer m.behind.Raise()
	if m.store.LastCheck() == nil {
		_ = m.within(manifestWait, func(ctx context.Context) error { return m.save(ctx, e) }) // step tries again
	}
}

// probe fails unless the bucket takes a write soon. It uploads a topology's manifest again.
func (m *manifests) probe(e *entry, wait time.Duration) error {
	return m.within(wait, func(ctx context.Context) error {
		return m.withManifest(ctx, e, func(now *snapshot, old stored.Manifest) error {
			return m.commit(ctx, &stored.Commit{AlwaysUpload: true}, &now.Topology, old)
		})
	})
}

// within stops waiting for a write after a while. The write goes on.
func (m *manifests) within(wait time.Duration, write func(context.Context) error) error {
	done := make(chan error, 1)
	m.fence.spawn(func() { done <- write(m.fence.ctx) })
	select {
	case err := <-done:
		return err
	case <-time.After(wait):
		return fmt.Errorf("it has not answered within %s", wait)
	case <-m.fence.ctx.Done():
		return ErrNotLeader
	}
}

// saveDefinition replaces a topology's conf and code, whose records are given, together with its manifest.
func (m *manifests) saveDefinition(ctx context.Context, e *entry, d *topology.Definition, own stored.Records) error {
	return m.withManifest(ctx, e, func(now *snapshot, old stored.Manifest) error {
		if m.awaitsRecovery(now, old) {
			return errAwaitsRecovery // an old snapshot's rebalance would undo later ones
		}
		c := new(stored.Commit)
		if err := c.PutDefinition(d, own.Find(topology.ConfKey(e.id)), own.Find(topology.CodeKey(e.id)), blobstore.Meta{}); err != nil {
			return err
		}
		next := now.Topology
		next.Definition = d
		return m.commit(ctx, c, &next, old)
	})
}

// save makes a manifest say what its topology is now.
func (m *manifests) save(ctx context.Context, e *entry) error {
	return m.withManifest(ctx, e, func(now *snapshot, old stored.Manifest) error {
		stale, err := m.isStale(ctx, now, old)
		if stale && err == nil {
			err = m.commit(ctx, new(stored.Commit), &now.Topology, old)
		}
		if err != nil {
			return fmt.Errorf("topology %s: %w", e.id, err)
		}
		e.manifest.of.Store(now)
		if now.phase == lifecycle.Removed {
			m.table.forget(e.id)
			m.ended.Raise()
		}
		return nil
	})
}

// withManifest calls write, one call at a time, with a topology and its stored manifest. It does nothing once the
// topology has been left to the clean-up.
func (m *manifests) withManifest(ctx context.Context, e *entry, write func(*snapshot, stored.Manifest) error) error {
	e.manifest.mu.Lock()
	defer e.manifest.mu.Unlock()
	if saved := e.manifest.of.Load(); saved != nil && saved.phase == lifecycle.Removed {
		return nil
	}
	old, err := m.read(ctx, e.id)
	if err != nil {
		return err
	}
	return write(e.now.Load(), old)
}

// awaitsRecovery reports whether a manifest is from before a recovery, and so newer than what this leader was given.
// Only a kill or a client's command is newer still.
func (m *manifests) awaitsRecovery(now *snapshot, old stored.Manifest) bool {
	return old.Record != nil && old.Before(m.fence.generation) && !now.commanded && now.Base.Status != wire.TopologyStatus_KILLED
}

func (m *manifests) isStale(ctx context.Context, now *snapshot, old stored.Manifest) (bool, error) {
	switch {
	case m.awaitsRecovery(now, old):
		return false, nil
	case old.Record == nil: // without readable blobs there is nothing to bring back, but there may be something to clean up
		return now.Definition != nil || now.Base.Status == wire.TopologyStatus_KILLED, nil
	case !old.Readable(), old.Before(m.fence.generation), !topology.NewManifest(&now.Topology, old.Value).Equal(old.Value):
		return true, nil
	case now.phase != lifecycle.Removed:
		return false, nil
	}
	// The clean-up spares what was written after the manifest.
	own, err := stored.OwnRecords(ctx, m.store, now.ID)
	return slices.ContainsFunc(own, func(r *blobstore.Record) bool { return r.Revision.Compare(old.Record.Revision) > 0 }), err
}

// commit adds a topology's manifest to a commit, applies that and makes it durable.
func (m *manifests) commit(ctx context.Context, c *stored.Commit, t *topology.Topology, old stored.Manifest) (err error) {
	before := old.Value
	if !old.Readable() {
		if before, err = m.adopt(ctx, t); err != nil {
			return err
		}
	}
	c.Ops = append(c.Ops, m.fence.check)
	if err := c.PutManifest(topology.NewManifest(t, before), old); err != nil {
		return err
	}
	records, err := c.Apply(ctx, m.store, m.mirror)
	if err != nil {
		return m.fence.checked(err)
	}
	crashpoint.At("manifest.applied")
	return m.store.MakeDurable(ctx, records...)
}

// read returns a topology's manifest, whose Record is nil if it has none. Damage is its Problem, and no error.
func (m *manifests) read(ctx context.Context, id string) (stored.Manifest, error) {
	record, err := m.store.Get(ctx, topology.ManifestKey(id))
	if errors.Is(err, blobstore.ErrNotFound) {
		return stored.Manifest{}, nil
	} else if err != nil {
		return stored.Manifest{}, err
	}
	manifest := m.stored.Read(ctx, record)
	if manifest.Problem != nil && !stored.Damaged(manifest.Problem) {
		return manifest, manifest.Problem
	}
	return manifest, nil
}

// adopt works out what a topology with no manifest owns. Its code blob may have been updated since the submit was
// checked, so a jar counts only if its submitter could delete it.
func (m *manifests) adopt(ctx context.Context, t *topology.Topology) (manifest topology.Manifest, err error) {
	definition := t.Definition
	if definition == nil {
		if definition, err = m.definitions.Get(ctx, t.ID); stored.Damaged(err) {
			return manifest, nil
		} else if err != nil {
			return manifest, err
		}
	}
	asSubmitter := blobstore.As(ctx, m.policy.Submitter(ctx, t).OnBlobs())
	for _, key := range definition.UploadedJars() {
		if _, err := m.store.GetFor(asSubmitter, key, blobstore.Write); err == nil {
			manifest.OwnedJars = append(manifest.OwnedJars, key)
		} else if !stored.Damaged(err) && !errors.Is(err, blobstore.ErrDenied) {
			return manifest, err
		}
	}
	return manifest, nil
}
