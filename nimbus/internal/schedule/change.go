package schedule

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// The reasons for an assignment or a strike. docs/scheduling.md lists them.
const (
	newTopology      = "new topology"
	deploy           = "deploy"
	rebalance        = "rebalance"
	executorsChanged = "executors changed"
	workerTimedOut   = "worker timed out"
	supervisorGone   = "supervisor gone"
	portWithdrawn    = "port withdrawn"
	hostDrained      = "host drained"
	hostRenamed      = "host renamed"
	moreSlots        = "more slots free"
	resplit          = "re-split"
	pushFailed       = "push failed"
	idleSupervisor   = "idle supervisor"
	dedicated        = "dedicated nodes"
	roomFound        = "room found"
	evictedFor       = "evicted for " // and an id
)

// maxListed is how many workers a Change names in each list.
const maxListed = 8

// A Change describes a new assignment, in a length that does not depend on the topology's size.
type Change struct {
	Reason  string
	Workers int
	// Stopped and Started list workers as host:port. One that restarts on its slot is in both.
	Stopped, Started string
	// Optional is set for a healthy worker's move, which is not to be made if the topology has become Busy.
	Optional bool
}

// newChange compares two assignments, of which the old one may be nil.
func newChange(old, next *assignment.Assignment, reasons []string) Change {
	was := old.Workers()
	is := next.Workers()
	workers := len(is)
	for slot, executors := range is {
		first := executors[0]
		if slices.Equal(executors, was[slot]) && next.Started[first] == old.Started[first] {
			delete(was, slot)
			delete(is, slot)
		}
	}
	return Change{
		Reason: strings.Join(reasons, ", "), Workers: workers, Stopped: listWorkers(old, was), Started: listWorkers(next, is),
		Optional: slices.Contains(reasons, hostDrained) || slices.Contains(reasons, idleSupervisor),
	}
}

func listWorkers(a *assignment.Assignment, workers map[assignment.Slot][]assignment.Executor) string {
	var words []string
	for i, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) {
		if i == maxListed {
			words = append(words, fmt.Sprintf("and %d more", len(workers)-i))
			break
		}
		words = append(words, address(a, slot))
	}
	return strings.Join(words, " ")
}

// address cuts off a host's name where DNS would.
func address(a *assignment.Assignment, slot assignment.Slot) string {
	return fmt.Sprintf("%.253s:%d", a.Hosts[slot.Node], slot.Port)
}

// reasons says why placing the topology gave it the next assignment.
func (pl *plan) reasons(next *assignment.Assignment, s Snapshot) []string {
	switch {
	case pl.Assignment == nil && pl.Deploying:
		return []string{deploy}
	case pl.Assignment == nil:
		return []string{newTopology}
	case pl.assigned() == 0:
		return []string{roomFound}
	case pl.outdated:
		return []string{executorsChanged}
	case pl.Afresh:
		return []string{rebalance}
	}
	was := pl.Assignment.Workers()
	is := next.Workers()
	found := map[string]bool{moreSlots: len(is) > len(was)}
	for slot, executors := range was {
		switch supervisor := s.Supervisors[slot.Node]; {
		case pl.Dead[slot] && supervisor == nil:
			found[supervisorGone] = true
		case supervisor != nil && !offers(supervisor, slot):
			found[portWithdrawn] = true
		case pl.Dead[slot]:
			found[workerTimedOut] = true
		case !slices.Equal(executors, is[slot]):
			found[resplit] = true
		case next.Hosts[slot.Node] != pl.Assignment.Hosts[slot.Node]:
			found[hostRenamed] = true
		}
	}
	reasons := []string{supervisorGone, portWithdrawn, workerTimedOut, moreSlots, hostRenamed, resplit}
	return slices.DeleteFunc(reasons, func(reason string) bool { return !found[reason] })
}
