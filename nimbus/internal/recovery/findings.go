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

// A Finding is a topology that is missing from ZooKeeper, out of date there, or lacks blobs.
type Finding struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Problem string `json:"problem"`
	// LacksBlobs is set for one that is live, and cannot be started as it is.
	LacksBlobs bool `json:"lacks_blobs"`
}

// Inspect returns the findings in the order of their ids. It changes nothing, and needs the store to be a pair.
func Inspect(ctx context.Context, store *blobstore.Store, nodes *state.State, manifests *stored.Manifests) ([]Finding, error) {
	w, err := readWorld(ctx, store, nodes, func() (*stored.Inventory, error) { return pairedInventory(ctx, store, manifests) })
	if err != nil {
		return nil, err
	}
	found := map[string]Finding{}
	for id := range w.live {
		if missing := w.Missing(slices.Concat(topology.BlobKeys(id), w.Manifests[id].Value.Needs)...); missing != nil {
			found[id] = Finding{Problem: lacks(missing), LacksBlobs: true}
		}
	}
	for _, s := range w.plan() {
		if problem := describe(s, w.live[s.id]); problem != "" {
			found[s.id] = Finding{Problem: problem, LacksBlobs: found[s.id].LacksBlobs}
		}
	}
	findings := []Finding{}
	for _, id := range slices.Sorted(maps.Keys(found)) {
		findings = append(findings, Finding{ID: id, Name: topology.NameOf(id), Problem: found[id].Problem, LacksBlobs: found[id].LacksBlobs})
	}
	return findings, nil
}

// describe says what is wrong until a step has been taken, or returns "" if nothing is.
func describe(s step, live bool) string {
	switch {
	case s.outcome == SetAside:
		return "it cannot be recovered: " + s.reason
	case s.outcome == Restored && live:
		return "it runs as ZooKeeper had it before the blobs were recovered; run `nimbo recover`"
	case s.outcome == Restored:
		return "it is in the bucket, and missing from ZooKeeper; run `nimbo recover`"
	case live:
		return "ZooKeeper still has it, though " + s.reason + "; run `nimbo recover`"
	}
	return ""
}
