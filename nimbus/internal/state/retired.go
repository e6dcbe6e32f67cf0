package state

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// A name is retired while it has releases and no topology. Its node says since when, which is what the releases expire by.

type retirement struct {
	Time time.Time `json:"time"`
	// Generation is the store's. An old snapshot's node knows nothing of the topologies that have had the name since.
	Generation int64 `json:"generation"`
}

// Retired returns when each name was retired, by the clock of whichever Nimbus led. The time is zero if the node does
// not hold in this generation of the store.
func (s *State) Retired(ctx context.Context, generation int64) (map[string]time.Time, error) {
	nodes, err := coord.ReadDir(ctx, s.zk, retiredDir)
	retired := make(map[string]time.Time, len(nodes))
	for name, node := range nodes {
		var r retirement
		if json.Unmarshal(node.Data, &r) != nil || r.Generation != generation {
			r.Time = time.Time{}
		}
		retired[name] = r.Time
	}
	return retired, err
}

// RetiredFor returns how long a name has been retired, by ZooKeeper's clock alone.
func (s *State) RetiredFor(ctx context.Context, name string) (time.Duration, error) {
	node, err := s.zk.Get(ctx, retiredDir+"/"+name)
	if err != nil {
		return 0, err
	}
	now, err := coord.Now(ctx, s.zk, nimboDir)
	return now.Sub(node.Modified), err
}

// Retire returns what records that a name has no topology as of now.
func (s *State) Retire(ctx context.Context, name string, generation int64) (coord.Op, error) {
	data, err := json.Marshal(retirement{Time: time.Now().UTC(), Generation: generation})
	if err != nil {
		return coord.Op{}, err
	}
	return s.put(ctx, retiredDir+"/"+name, data)
}

// Unretire returns what deletes a retired name's node.
func Unretire(name string) coord.Op { return coord.Delete(retiredDir+"/"+name, coord.AnyVersion) }
