package state

import (
	"context"
	"encoding/json"

	"github.com/nimbo-project/nimbo/internal/coord"
)

const (
	drainsNode = nimboDir + "/drains"
	// maxDrains is the most that the node holds, which is enough for 8,000 names of 60 characters.
	maxDrains = 512 << 10
)

// drains is the node that lists the drained hosts.
type drains struct {
	Hosts []string `json:"hosts"`
}

// Drained returns the drained hosts. A node that cannot be decoded is logged, and has none.
func (s *State) Drained(ctx context.Context) ([]string, error) {
	node, err := s.zk.Get(ctx, drainsNode)
	if err != nil {
		return nil, unlessGone(err)
	}
	var d drains
	if err := json.Unmarshal(node.Data, &d); err != nil {
		s.log.Warn("skipping a ZooKeeper node that cannot be read", "path", drainsNode, "error", err)
		return nil, nil
	}
	return d.Hosts, nil
}

// SetDrained returns what stores the drained hosts.
func (s *State) SetDrained(ctx context.Context, hosts []string) (coord.Op, error) {
	data, err := json.Marshal(drains{Hosts: append([]string{}, hosts...)})
	if err != nil {
		return coord.Op{}, err
	}
	if len(data) > maxDrains {
		return coord.Op{}, nodeSize.Errorf("the drained hosts' names would take over %d KiB; undrain those that are gone for good", maxDrains>>10)
	}
	return s.put(ctx, drainsNode, data)
}
