package state

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// maxPastList bounds the bytes of each list in an entry, so that a kill always fits its transaction.
const maxPastList = 16 << 10

// Past is what is remembered of a killed topology: who may read its logs. Storm keeps this on one Nimbus's disk.
type Past struct {
	Time   time.Time `json:"time"`
	Users  []string  `json:"users,omitempty"`
	Groups []string  `json:"groups,omitempty"`
}

// PastOf returns the entry for a topology as of now.
func PastOf(t *topology.Topology, now time.Time) Past {
	past := Past{Time: now.UTC().Truncate(time.Second)}
	past.Users = slices.Concat(t.Conf().Strings("topology.users"), t.Conf().Strings("logs.users"))
	past.Groups = slices.Concat(t.Conf().Strings("topology.groups"), t.Conf().Strings("logs.groups"))
	return past
}

// History returns the killed topologies by id. An entry that cannot be read admits nobody and has expired.
func (s *State) History(ctx context.Context) (map[string]Past, error) {
	nodes, err := coord.ReadDir(ctx, s.zk, historyDir)
	history := make(map[string]Past, len(nodes))
	for id, node := range nodes {
		var past Past
		_ = json.Unmarshal(node.Data, &past)
		history[id] = past
	}
	return history, err
}

// AddHistory returns what records a topology's kill. Lists that are too long are cut, and the submitter is always kept.
func (s *State) AddHistory(ctx context.Context, t *topology.Topology, now time.Time) (coord.Op, error) {
	past := PastOf(t, now)
	past.Groups = shorten(past.Groups)
	if users := shorten(past.Users); len(users) < len(past.Users) {
		past.Users = append(users, t.Base.GetPrincipal())
	}
	data, err := json.Marshal(past)
	if err != nil {
		return coord.Op{}, err
	}
	return s.put(ctx, historyDir+"/"+t.ID, data)
}

func shorten(names []string) []string {
	size := 0
	for i, name := range names {
		if size += len(name) + 3; size > maxPastList {
			return names[:i]
		}
	}
	return names
}

// DeleteHistory returns what forgets a killed topology.
func DeleteHistory(id string) coord.Op { return coord.Delete(historyDir+"/"+id, coord.AnyVersion) }
