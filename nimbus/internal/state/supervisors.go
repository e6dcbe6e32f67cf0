package state

import (
	"context"
	"slices"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Supervisors returns the live supervisors by node id.
func (s *State) Supervisors(ctx context.Context) (map[string]*wire.SupervisorInfo, error) {
	return s.SupervisorsSince(ctx, nil)
}

// SupervisorsSince is Supervisors, but reads only the nodes of those that are not known yet.
func (s *State) SupervisorsSince(ctx context.Context, known map[string]*wire.SupervisorInfo) (map[string]*wire.SupervisorInfo, error) {
	ids, err := coord.List(ctx, s.zk, supervisorsDir)
	if err != nil {
		return nil, err
	}
	newcomers := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return known[id] != nil })
	all, err := readNamed[wire.SupervisorInfo](ctx, s, supervisorsDir, newcomers...)
	for _, id := range ids {
		if known[id] != nil {
			all[id] = known[id]
		}
	}
	return all, err
}

// WatchSupervisors returns a channel that closes when a supervisor comes or goes, or earlier.
func (s *State) WatchSupervisors(ctx context.Context) (<-chan struct{}, error) {
	return s.zk.WatchChildren(ctx, supervisorsDir)
}
