package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// Unsteady is a worker that is not known to run steadily. The zero value is one that is still launching.
type Unsteady struct {
	// Fault is what it does wrong, such as "keeps restarting".
	Fault string
	// Ran is set if it has reported from its slot. Its supervisor then has the topology's blobs, and survives losing it.
	Ran bool
}

// Wait is why a worker is still on a drained host.
type Wait struct {
	Reason string
	// Stuck is set if time alone is unlikely to change that.
	Stuck bool
}

// Drains reports whether an assignment, which may be nil, has a worker on a drained host.
func (s Snapshot) Drains(a *assignment.Assignment) bool {
	if a == nil || len(s.Drained) == 0 {
		return false
	}
	for node := range a.Hosts {
		if s.Drained[s.hostOf(a, node)] {
			return len(s.drainedSlots(a)) > 0 // a Java Nimbus can leave hosts in that it no longer uses
		}
	}
	return false
}

func (s Snapshot) hostOf(a *assignment.Assignment, node string) string {
	if supervisor := s.Supervisors[node]; supervisor != nil {
		return supervisor.Hostname
	}
	return a.Hosts[node]
}

// drainedSlots returns those of an assignment that are on drained hosts, in order.
func (s Snapshot) drainedSlots(a *assignment.Assignment) []assignment.Slot {
	if len(s.Drained) == 0 {
		return nil
	}
	slots := slices.SortedFunc(maps.Keys(a.Workers()), assignment.Slot.Compare)
	return slices.DeleteFunc(slots, func(slot assignment.Slot) bool { return !s.Drained[s.hostOf(a, slot.Node)] })
}

// dueToLeave returns the index of the survivor that is to move off a drained host now, or -1.
func (r *round) dueToLeave(pl *plan) int {
	if r.changed(pl.ID) || !r.Drains(pl.Assignment) || !pl.restful() {
		return -1
	}
	from, obstacle := pl.nextToLeave(r.Snapshot)
	if obstacle.Reason != "" {
		return -1
	}
	return slices.IndexFunc(pl.job.Survivors, func(w Worker) bool { return w.Slot == from })
}

// restful reports whether nothing else is being done to the topology, and all its workers survive.
func (pl *plan) restful() bool {
	return pl.Busy == "" && len(pl.job.Survivors) == len(pl.Assignment.Workers())
}

// nextToLeave returns the worker whose turn it is, or else the other worker's state that it waits for. A failing worker
// on a drained host goes first: its move stops nothing that works, and the host may be the cause.
func (pl *plan) nextToLeave(s Snapshot) (next assignment.Slot, obstacle Wait) {
	leaving := s.drainedSlots(pl.Assignment)
	var failing []assignment.Slot
	for _, slot := range slices.SortedFunc(maps.Keys(pl.Unsteady), assignment.Slot.Compare) {
		w := pl.Unsteady[slot]
		_, leaves := slices.BinarySearchFunc(leaving, slot, assignment.Slot.Compare)
		worker := "its topology's worker on " + address(pl.Assignment, slot)
		switch {
		case w.Fault != "" && w.Ran && leaves:
			failing = append(failing, slot)
		case w.Fault != "" && w.Ran:
			return next, Wait{Reason: worker + " " + w.Fault, Stuck: true}
		case w.Fault != "":
			obstacle.Reason = worker + " " + w.Fault
		default:
			obstacle.Reason = cmp.Or(obstacle.Reason, worker+" is not steady yet")
		}
	}
	return append(failing, leaving...)[0], obstacle
}

// explainWaits says why each worker that the round leaves on a drained host is there. It foresees which have nowhere to
// go by sharing out the spare places in the plans' order.
func (r *round) explainWaits(plans []*plan, spare int, nowhere string) {
	for _, pl := range plans {
		_, obstacle := pl.nextToLeave(r.Snapshot)
		if r.changed(pl.ID) || obstacle.Reason == "" {
			obstacle = Wait{Reason: "another worker of its topology is moving"}
		}
		for _, slot := range r.drainedSlots(cmp.Or(r.result.Assignments[pl.ID], pl.Assignment)) {
			switch {
			case pl.Busy != "":
				r.result.Waits[slot] = Wait{Reason: pl.Busy}
			case spare == 0:
				r.result.Waits[slot] = Wait{Reason: nowhere, Stuck: true}
			default:
				r.result.Waits[slot] = obstacle
				spare--
			}
		}
	}
}

// explainWaitsOf is explainWaits for a policy that has tried to move one topology's workers, and may have found nowhere.
func (r *round) explainWaitsOf(pl *plan, nowhere string) {
	spare := math.MaxInt
	if nowhere != "" {
		spare = 0
	}
	if r.Drains(pl.Assignment) {
		r.explainWaits([]*plan{pl}, spare, nowhere)
	}
}
