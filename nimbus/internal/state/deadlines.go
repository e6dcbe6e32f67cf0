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

// clockSlack is how far ZooKeeper's account of a deadline may differ from the stored time, merely because writes take time.
const clockSlack = 2 * time.Second

// deadline is when a pending kill or rebalance takes effect. Storm's StormBase has only the length of the wait.
type deadline struct {
	Time time.Time `json:"time"`
	// Written is by the same clock as Time, so the two say how much of the wait was left.
	Written time.Time `json:"written,omitzero"`
	// BaseVersion is that of the StormBase's node. A Nimbus that knows no deadlines may have written it since.
	BaseVersion int32 `json:"base_version"`
}

// byOurClock takes when the deadline was written, by this machine's clock. It never brings the deadline forward.
func (d deadline) byOurClock(written time.Time) time.Time {
	if ahead := written.Sub(d.Written); !d.Written.IsZero() && ahead > clockSlack {
		return d.Time.Add(ahead)
	}
	return d.Time
}

func (s *State) setDeadline(ctx context.Context, t *topology.Topology, baseVersion int32) ([]coord.Op, error) {
	if t.Deadline.IsZero() {
		return s.deleteExisting(ctx, t.ID, deadlinesDir)
	}
	data, err := json.Marshal(deadline{Time: t.Deadline.UTC(), Written: time.Now().UTC(), BaseVersion: baseVersion})
	if err != nil {
		return nil, err
	}
	op, err := s.put(ctx, deadlinesDir+"/"+t.ID, data)
	return []coord.Op{op}, err
}

// Deadlines returns those that still hold, by topology id. If this machine's clock is ahead of the writer's, they are
// later by as much.
func (s *State) Deadlines(ctx context.Context) (map[string]time.Time, error) {
	nodes, err := coord.ReadDir(ctx, s.zk, deadlinesDir)
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	written, err := s.zooKeeperClock(ctx)
	if err != nil {
		return nil, err
	}
	deadlines := map[string]time.Time{}
	return deadlines, coord.Each(ctx, s.zk, stormsDir, slices.Collect(maps.Keys(nodes)), func(id string, base coord.Node) error {
		var d deadline
		if json.Unmarshal(nodes[id].Data, &d) == nil && d.BaseVersion == base.Version {
			deadlines[id] = d.byOurClock(written(nodes[id]))
		}
		return nil
	})
}
