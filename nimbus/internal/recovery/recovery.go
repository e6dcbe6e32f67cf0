// Package recovery brings topologies back from their manifests, after ZooKeeper has been lost or restored from a snapshot.
//
// Recovering the blobs begins a new generation of the store. A manifest from an earlier generation may know more than
// ZooKeeper does, so leaders leave it alone. Recovering a topology commits its manifest again, in one transaction with
// its ZooKeeper nodes. So each topology is either recovered or untouched, and an interrupted recovery can be run again.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
)

// Options say what a recovery may do.
type Options struct {
	// Inactive brings topologies back with their spouts stopped.
	Inactive bool
	// TakeOver allows it for a store that belongs to another ensemble or root. That cluster stops writing.
	TakeOver bool
	DryRun   bool
}

// Result is what a recovery did, or would do.
type Result struct {
	blobstore.Recovered
	Topologies []Report `json:"topologies"`
}

// Report is what became of one topology.
type Report struct {
	ID      string  `json:"id"`
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Status  string  `json:"status,omitempty"` // of a restored one
	Reason  string  `json:"reason,omitempty"` // for any other
}

// job is one recovery.
type job struct {
	Options
	store     *blobstore.Store
	zk        coord.Client
	nodes     *state.State
	manifests *stored.Manifests
	// held fails once the job has lost the lead. It is part of every write.
	held coord.Op
}

// Run recovers the blobs if need be, and then the topologies. It changes nothing if there is nothing to do.
func Run(ctx context.Context, store *blobstore.Store, zk coord.Client, options Options) (Result, error) {
	j := &job{
		Options: options, store: store, zk: zk,
		nodes: state.New(zk, slog.New(slog.DiscardHandler)), manifests: stored.NewManifests(stored.FromBucket(store)),
	}
	mismatched, err := store.NeedsRecovery(ctx, blobstore.RecoverOptions{TakeOver: options.TakeOver})
	if err != nil {
		return Result{}, err
	}
	if options.DryRun || !mismatched {
		result, err := j.run(ctx, true)
		if err != nil || options.DryRun || !slices.ContainsFunc(result.Topologies, func(r Report) bool { return r.Outcome != SetAside }) {
			return result, err
		}
	}
	if err := handover.Check(ctx, store, zk); errors.Is(err, handover.ErrJava) {
		return Result{}, fmt.Errorf("%w; stop it first", err)
	}
	// No Nimbus leads meanwhile, so supervisors hear nothing of a cluster that is half recovered.
	held, release, err := election.Seize(ctx, zk)
	if err != nil {
		return Result{}, err
	}
	defer release()
	j.held = held
	return j.run(ctx, false)
}

func (j *job) run(ctx context.Context, dryRun bool) (result Result, err error) {
	result.Topologies = []Report{}
	if result.Recovered, err = j.store.Recover(ctx, blobstore.RecoverOptions{TakeOver: j.TakeOver, DryRun: dryRun}); err != nil {
		return result, err
	}
	result.Lost = append([]blobstore.Damage{}, result.Lost...) // a list in JSON, even when empty
	w, err := j.look(ctx, result.Recovered, dryRun)
	if err != nil {
		return result, err
	}
	// The killed go first, so that a name never has two versions.
	steps := w.plan()
	reports := make([]Report, len(steps))
	for _, killed := range []bool{true, false} {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelSteps)
		for i, s := range steps {
			if (s.outcome == Killed) == killed {
				group.Go(func() (err error) {
					reports[i], err = j.take(ctx, w, s, !result.Needed, dryRun)
					return err
				})
			}
		}
		if err := group.Wait(); err != nil {
			return result, fmt.Errorf("%w; run the recovery again to finish it", err)
		}
	}
	result.Topologies = reports
	return result, nil
}

// look returns the world as it is once the blobs are recovered.
func (j *job) look(ctx context.Context, blobs blobstore.Recovered, dryRun bool) (*world, error) {
	if !dryRun {
		crashpoint.At("recover.blobs")
		if _, err := j.store.Identify(ctx); err != nil { // the mismatch stands until a check has passed
			return nil, err
		}
		if err := coord.MakeDirs(ctx, j.zk, state.Dirs...); err != nil {
			return nil, err
		}
	}
	return readWorld(ctx, j.store, j.nodes, func() (*stored.Inventory, error) {
		if dryRun && blobs.Needed {
			return foreseenInventory(ctx, j.store, j.manifests, blobs)
		}
		return pairedInventory(ctx, j.store, j.manifests)
	})
}
