package stored

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Source is the topology.Source of a follower, which reads ZooKeeper and the blobs for each call.
type Source struct {
	State       *state.State
	Definitions *Definitions
}

// All implements topology.Source.
func (s Source) All(ctx context.Context) ([]*topology.Topology, error) {
	listed := time.Now()
	topologies, err := s.State.Topologies(ctx, nil)
	if err != nil {
		return nil, err
	}
	live := make(map[string]bool, len(topologies))
	for _, t := range topologies {
		live[t.ID] = true
	}
	s.Definitions.Retain(live, listed)
	s.Definitions.Fill(ctx, topologies...)
	return topologies, s.addVerdicts(ctx, topologies...)
}

// ByID implements topology.Source.
func (s Source) ByID(ctx context.Context, id string) (*topology.Topology, error) {
	t, err := s.State.Topology(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.fill(ctx, t)
}

// ByName implements topology.Source.
func (s Source) ByName(ctx context.Context, name string) (*topology.Topology, error) {
	standby := false
	isNamed := func(base *wire.StormBase) bool {
		standby = standby || strings.HasPrefix(base.Name, name+topology.StandbySuffix)
		return base.Name == name
	}
	named, err := s.State.Topologies(ctx, isNamed)
	if err == nil && len(named) != 1 && (standby || len(named) > 1) { // a deploy may have exchanged the names between two reads
		named, err = s.State.Topologies(ctx, isNamed)
	}
	if err != nil {
		return nil, err
	}
	if len(named) == 0 {
		return nil, &topology.NotAliveError{Name: name}
	}
	return s.fill(ctx, named[0])
}

func (s Source) fill(ctx context.Context, t *topology.Topology) (*topology.Topology, error) {
	if err := s.addVerdicts(ctx, t); err != nil {
		return nil, err
	}
	s.Definitions.Fill(ctx, t)
	if !tooLarge(t.Problem) {
		return t, nil
	}
	_, err := s.All(ctx) // which frees the room of topologies that have ended
	s.Definitions.Fill(ctx, t)
	return t, err
}

// addVerdicts gives the topologies what the leader says of them, and their deploys.
func (s Source) addVerdicts(ctx context.Context, topologies ...*topology.Topology) error {
	verdicts, current, err := s.State.Verdicts(ctx)
	for _, t := range topologies {
		switch verdict, judged := verdicts[t.ID]; {
		case !current:
			t.Health = topology.Health{State: topology.Unknown, Reason: "No Nimbus leads, or the leader is too old to judge health"}
		case !judged: // it has just been submitted
			t.Health = topology.Health{State: topology.Starting}
		default:
			t.Health = verdict.Health
			t.SchedStatus = verdict.SchedStatus
		}
	}
	return cmp.Or(err, s.State.AddDeploys(ctx, topologies...))
}

// Supervisors implements topology.Source.
func (s Source) Supervisors(ctx context.Context) (map[string]*wire.SupervisorInfo, error) {
	return s.State.Supervisors(ctx)
}
