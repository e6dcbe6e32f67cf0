package leader

import (
	"context"
	"errors"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A caller must not have supervisors read, or the clean-up delete, a blob that it could not itself. The contexts here
// act for the caller.

// checkMappedBlobs requires the right to read each of the keys, which are of topology.blobstore.map.
func checkMappedBlobs(ctx context.Context, store *blobstore.Store, keys []string) error {
	for _, key := range keys {
		if err := blobstore.CheckKey(key); err != nil {
			return &topology.InvalidError{Msg: "topology.blobstore.map: " + err.Error()}
		}
		if _, err := store.GetFor(ctx, key, blobstore.Read); errors.Is(err, blobstore.ErrNotFound) {
			return &topology.InvalidError{Msg: "Key not found: " + key + " (named in topology.blobstore.map)"}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkDependencies requires the right to read each artifact, and to read and write each jar.
func checkDependencies(ctx context.Context, store *blobstore.Store, code *wire.StormTopology) error {
	for i, key := range slices.Concat(code.DependencyArtifacts, code.DependencyJars) {
		if err := blobstore.CheckKey(key); err != nil {
			return &topology.InvalidError{Msg: "dependency: " + err.Error()}
		}
		record, err := store.GetFor(ctx, key, blobstore.Read)
		if errors.Is(err, blobstore.ErrNotFound) {
			return &topology.InvalidError{Msg: "Key not found: " + key + " (a dependency)"}
		} else if err == nil && i >= len(code.DependencyArtifacts) {
			err = record.ACL.Permit(ctx, key, blobstore.Write)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
