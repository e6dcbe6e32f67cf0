package state

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// deadline is when a pending kill or rebalance takes effect. Storm's StormBase has only the length of the wait.
type deadline struct {
	Time time.Time `json:"time"`
	// BaseVersion is that of the StormBase's node. A Nimbus that knows no deadlines may have written it since.
	BaseVersion int32 `json:"base_version"`
}

func (s *State) setDeadline(ctx context.Context, t *topology.Topology, baseVersion int32) ([]coord.Op, error) {
	if t.Deadline.IsZero() {
		return s.deleteExisting(ctx, t.ID, deadlinesDir)
	}
	data, err := json.Marshal(deadline{Time: t.Deadline.UTC(), BaseVersion: baseVersion})
	if err != nil {
		return nil, err
	}
	op, err := s.put(ctx, deadlinesDir+"/"+t.ID, data)
	return []coord.Op{op}, err
}

// Deadlines returns those that still hold, by topology id.
func (s *State) Deadlines(ctx context.Context) (map[string]time.Time, error) {
	nodes, err := coord.ReadDir(ctx, s.zk, deadlinesDir)
	if err != nil {
		return nil, err
	}
	deadlines := map[string]time.Time{}
	return deadlines, coord.Each(ctx, s.zk, stormsDir, slices.Collect(maps.Keys(nodes)), func(id string, base coord.Node) error {
		var d deadline
		if json.Unmarshal(nodes[id].Data, &d) == nil && d.BaseVersion == base.Version {
			deadlines[id] = d.Time
		}
		return nil
	})
}
