package state

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// supervisorNode is a SupervisorInfo that cannot be read if no host could have its ports. Each scheduling round
// searches that list for each of its entries.
type supervisorNode struct{ wire.SupervisorInfo }

// Read implements thrift.TStruct.
func (n *supervisorNode) Read(ctx context.Context, from thrift.TProtocol) error {
	if err := n.SupervisorInfo.Read(ctx, from); err != nil {
		return err
	}
	if len(n.Meta) > math.MaxUint16 {
		return fmt.Errorf("it offers %d ports, and a host has at most %d", len(n.Meta), math.MaxUint16)
	}
	for _, port := range n.Meta {
		if port < 1 || port > math.MaxUint16 {
			return fmt.Errorf("it offers port %d, which is not from 1 to %d", port, math.MaxUint16)
		}
	}
	return nil
}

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
	nodes, err := readNamed[supervisorNode](ctx, s, supervisorsDir, newcomers...)
	all := make(map[string]*wire.SupervisorInfo, len(ids))
	for id, node := range nodes {
		all[id] = &node.SupervisorInfo
	}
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
