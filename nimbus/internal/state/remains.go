package state

import (
	"context"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// Remains returns the nodes that belong to topologies, other than their StormBases, by id. It includes live ones'.
func (s *State) Remains(ctx context.Context) (map[string][]string, error) {
	paths := map[string][]string{}
	for _, dir := range topologyDirs {
		ids, err := coord.List(ctx, s.zk, dir)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			paths[id] = append(paths[id], dir+"/"+id)
		}
	}
	return paths, nil
}

// Assigned returns the ids of the topologies that have a stored assignment.
func (s *State) Assigned(ctx context.Context) ([]string, error) {
	return coord.List(ctx, s.zk, assignmentsDir)
}

// WatchTopologies returns a channel that closes when a StormBase is created or deleted, or earlier.
func (s *State) WatchTopologies(ctx context.Context) (<-chan struct{}, error) {
	return s.zk.WatchChildren(ctx, stormsDir)
}
