package recovery

import (
	"context"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// readWorld completes an inventory with what ZooKeeper has of topologies, and with what tells a deletion from a loss.
func readWorld(ctx context.Context, store *blobstore.Store, nodes *state.State, takeInventory func() (*stored.Inventory, error)) (*world, error) {
	// Only a topology that is live both before and after is sure to have had its blobs in the inventory.
	before, err := nodes.IDs(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(before)
	inventory, err := takeInventory()
	if err != nil {
		return nil, err
	}
	for _, m := range inventory.Manifests {
		if m.Problem != nil && !stored.Damaged(m.Problem) {
			return nil, m.Problem
		}
	}
	ids, err := nodes.IDs(ctx)
	if err != nil {
		return nil, err
	}
	w := &world{Inventory: inventory, live: map[string]bool{}, bases: map[string]*topology.Topology{}}
	for _, id := range ids {
		if _, found := slices.BinarySearch(before, id); found {
			w.live[id] = true
		}
	}
	if len(w.doubtful()) == 0 {
		return w, nil
	}
	topologies, err := nodes.Topologies(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, t := range topologies {
		w.bases[t.ID] = t
	}
	if w.history, err = nodes.History(ctx); err != nil {
		return nil, err
	}
	if keys := w.absentKeys(); keys != nil {
		w.newest, err = store.Newest(ctx, keys...)
	}
	return w, err
}

// pairedInventory reads a store whose ZooKeeper has its records.
func pairedInventory(ctx context.Context, store *blobstore.Store, manifests *stored.Manifests) (*stored.Inventory, error) {
	records, at, err := store.Records(ctx)
	if err != nil {
		return nil, err
	}
	return manifests.Inventory(ctx, records, at.Generation), nil
}

// foreseenInventory returns what pairedInventory would after a recovery of the blobs, given the result of its dry run.
func foreseenInventory(ctx context.Context, store *blobstore.Store, manifests *stored.Manifests, dry blobstore.Recovered) (*stored.Inventory, error) {
	newest, err := store.Newest(ctx)
	if err != nil {
		return nil, err
	}
	for _, lost := range dry.Lost {
		delete(newest, lost.Key)
	}
	var records stored.Records
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		if !newest[key].Deleted {
			records = append(records, newest[key])
		}
	}
	return manifests.Inventory(ctx, records, dry.Generation), nil
}
