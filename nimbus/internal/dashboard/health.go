package dashboard

import (
	"cmp"
	"slices"

	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The pages judge no topology. They only order, count and show the leader's verdicts.

// tally counts the topologies that keep all from being well.
type tally struct{ Trouble, Unknown, Starting int }

func tallyOf(topologies []*topology.Topology) (n tally) {
	for _, t := range topologies {
		switch stateOf(t) {
		case topology.Trouble:
			n.Trouble++
		case topology.Unknown:
			n.Unknown++
		case topology.Starting:
			n.Starting++
		}
	}
	return n
}

// Well reports whether every topology is healthy or stopped.
func (n tally) Well() bool { return n == tally{} }

// stateOf takes a verdict that only a later release knows as Unknown.
func stateOf(t *topology.Topology) topology.HealthState {
	if slices.Contains(topology.HealthStates, t.Health.State) {
		return t.Health.State
	}
	return topology.Unknown
}

// worstFirst returns a new slice, in which topologies that are equally urgent keep their order.
func worstFirst(topologies []*topology.Topology) []*topology.Topology {
	return slices.SortedStableFunc(slices.Values(topologies), func(a, b *topology.Topology) int {
		return cmp.Compare(urgency(b), urgency(a))
	})
}

func urgency(t *topology.Topology) int {
	switch state := stateOf(t); {
	case state == topology.Trouble:
		return 4
	case state == topology.Unknown:
		return 3
	case state == topology.Starting:
		return 2
	case t.Deploy.UnderWay():
		return 1
	}
	return 0
}
