package state

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Past is what is remembered of a killed topology: who may read its logs. Storm keeps this on one Nimbus's disk.
type Past struct {
	Time   time.Time `json:"time"`
	Users  []string  `json:"users,omitempty"`
	Groups []string  `json:"groups,omitempty"`
}

// PastOf returns the entry for a topology as of now.
func PastOf(t *topology.Topology, now time.Time) Past {
	past := Past{Time: now.UTC().Truncate(time.Second)}
	past.Users = slices.Concat(t.Conf().Strings("logs.users"), t.Conf().Strings("topology.users"))
	past.Groups = slices.Concat(t.Conf().Strings("logs.groups"), t.Conf().Strings("topology.groups"))
	return past
}

// History returns the killed topologies by id. An entry that cannot be read admits nobody and has expired.
func (s *State) History(ctx context.Context) (map[string]Past, error) {
	nodes, err := coord.ReadDir(ctx, s.zk, HistoryDir)
	history := make(map[string]Past, len(nodes))
	for id, node := range nodes {
		var past Past
		_ = json.Unmarshal(node.Data, &past)
		history[id] = past
	}
	return history, err
}
