package state

import (
	"context"
	"encoding/json"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Each version of a deploy has a copy of it in a node of its own, which ends with that version.

// maxDeploy is far above the size of any that a leader writes.
const maxDeploy = 64 << 10

// SetDeploy returns what stores a deploy for the versions with the ids.
func (s *State) SetDeploy(ctx context.Context, d *topology.Deploy, ids ...string) (ops []coord.Op, err error) {
	data, err := json.Marshal(d)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		op, err := s.put(ctx, deploysDir+"/"+id, data)
		if err != nil {
			return nil, err
		}
		ops = append(ops, op)
	}
	return ops, nil
}

// DeleteDeploy returns what deletes the deploy that AddDeploys has found for a topology.
func DeleteDeploy(id string) coord.Op { return coord.Delete(deploysDir+"/"+id, coord.AnyVersion) }

// AddDeploys gives the topologies their deploys. A node that cannot be decoded counts as absent.
func (s *State) AddDeploys(ctx context.Context, topologies ...*topology.Topology) error {
	byID := make(map[string]*topology.Topology, len(topologies))
	for _, t := range topologies {
		byID[t.ID] = t
	}
	ids, err := coord.List(ctx, s.zk, deploysDir)
	if err != nil {
		return err
	}
	var wanted []string
	for _, id := range ids {
		if byID[id] != nil {
			wanted = append(wanted, id)
		}
	}
	return coord.Each(ctx, s.zk, deploysDir, wanted, func(id string, node coord.Node) error {
		d := new(topology.Deploy)
		if len(node.Data) <= maxDeploy && json.Unmarshal(node.Data, d) == nil && d.Concerns(id) {
			byID[id].Deploy = d
		}
		return nil
	})
}

// Unassign returns what takes a live topology's assignment away.
func (s *State) Unassign(ctx context.Context, id string) ([]coord.Op, error) {
	return s.deleteExisting(ctx, id, assignmentsDir)
}
