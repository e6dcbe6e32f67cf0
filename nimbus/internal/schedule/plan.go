package schedule

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A plan is what a round has found out about one topology.
type plan struct {
	Topology
	job       Job
	executors int
	outdated  bool // with no rebalance, its assignment has executors that it no longer has
	// Slots of its own on live supervisors: those of dead workers, and those that it gives up to start afresh.
	dead, vacated []assignment.Slot
	// drained has those of either kind that are on drained hosts, which the two lists leave out.
	drained []assignment.Slot
}

func offers(s *wire.SupervisorInfo, slot assignment.Slot) bool {
	return s != nil && slices.Contains(s.Meta, int64(slot.Port))
}

// settled reports whether the topology, whose workers are on the given slots, is healthy and has all
// its executors. Nearly all are in any round, so this is much cheaper than a survey.
func (t Topology) settled(slots []assignment.Slot, supervisors map[string]*wire.SupervisorInfo) bool {
	if t.Assignment == nil || t.Afresh {
		return false
	}
	for _, slot := range slots {
		s := supervisors[slot.Node]
		if t.Dead[slot] || s != nil && (!offers(s, slot) || s.Hostname != t.Assignment.Hosts[slot.Node]) {
			return false
		}
	}
	executors, _ := t.Definition.AssignmentSize(t.Base, 0)
	return executors == t.assigned() && !slices.ContainsFunc(t.Definition.Executors(t.Base.ComponentExecutors), t.unassigned)
}

func (t Topology) unassigned(e assignment.Executor) bool {
	_, ok := t.Assignment.Executors[e]
	return !ok
}

// spoutStatus says why the topology will never emit a tuple from a spout, or is empty.
func (t Topology) spoutStatus() string {
	switch {
	case t.Definition.RunsSpout(t.Base.ComponentExecutors):
		return ""
	case len(t.Definition.Code.Spouts) == 0:
		return "Has no input: no spout can run, because it has none"
	}
	return "Has no input: no spout can run, because each has a parallelism of 0"
}

// survey sorts a topology's workers into those that survive and those that do not.
func survey(t Topology, s Snapshot) *plan {
	executors := t.Definition.Executors(t.Base.ComponentExecutors)
	pl := &plan{Topology: t, executors: len(executors)}
	pl.job = Job{Topology: t.Definition, Workers: max(int(t.Base.NumWorkers), 0)}
	if t.Assignment == nil {
		pl.job.Unassigned = executors
		return pl
	}
	for _, e := range executors {
		if t.unassigned(e) {
			pl.job.Unassigned = append(pl.job.Unassigned, e)
		}
	}
	if len(executors)-len(pl.job.Unassigned) < len(t.Assignment.Executors) {
		pl.outdated = !t.Afresh
		pl.Afresh = true
	}

	for slot, running := range t.Assignment.Workers() {
		supervisor := s.Supervisors[slot.Node]
		offered := offers(supervisor, slot)
		switch {
		case !t.Dead[slot] && !pl.Afresh && (offered || supervisor == nil):
			pl.job.Survivors = append(pl.job.Survivors, Worker{Slot: slot, Executors: running, Pinned: !offered})
			continue
		case offered && s.Drained[supervisor.Hostname]:
			pl.drained = append(pl.drained, slot)
		case offered && t.Dead[slot]:
			pl.dead = append(pl.dead, slot)
		case offered:
			pl.vacated = append(pl.vacated, slot)
		}
		pl.job.Unassigned = append(pl.job.Unassigned, running...)
	}
	if pl.Afresh {
		pl.job.Unassigned = executors
	}
	slices.SortFunc(pl.job.Survivors, func(a, b Worker) int { return a.Slot.Compare(b.Slot) })
	slices.SortFunc(pl.job.Unassigned, assignment.Executor.Compare)
	slices.SortFunc(pl.dead, assignment.Slot.Compare)
	slices.SortFunc(pl.drained, assignment.Slot.Compare)
	return pl
}

// status says why the workers are fewer than requested, or is empty. Full is what the pool said.
func (pl *plan) status(workers []Worker, full string) string {
	waiting := pl.executors
	for _, w := range workers {
		waiting -= len(w.Executors)
	}
	var reason string
	switch {
	case waiting == 0 && len(workers) >= pl.job.Workers:
		return ""
	case pl.job.Workers == 0:
		reason = "it asks for none"
	case len(workers) == pl.executors:
		reason = "it has no more executors"
	case full != "":
		reason = full
	default:
		reason = "the scheduler leaves its running workers alone; rebalance it"
	}
	status := fmt.Sprintf("Has %d of %d workers", len(workers), pl.job.Workers)
	if waiting > 0 {
		status += fmt.Sprintf(", and %d of %d executors are not running", waiting, pl.executors)
	}
	return status + ": " + reason
}

// assign returns the Assignment of the workers, or nil if the stored one says the same.
func (pl *plan) assign(workers []Worker, s Snapshot, codeDir string) *assignment.Assignment {
	old := pl.Assignment
	if old == nil {
		old = &assignment.Assignment{}
	}
	a := &assignment.Assignment{
		CodeDir: codeDir, Owner: pl.Base.GetOwner(),
		Hosts:         map[string]string{},
		Executors:     make(map[assignment.Executor]assignment.Slot, pl.executors),
		Started:       make(map[assignment.Executor]int64, pl.executors),
		Resources:     make(map[assignment.Slot]assignment.Resources, len(workers)),
		SharedOffHeap: map[string]float64{},
	}
	before, changed := old.Workers(), false
	for _, w := range workers {
		node := w.Slot.Node
		a.Hosts[node] = old.Hosts[node]
		if supervisor := s.Supervisors[node]; supervisor != nil {
			a.Hosts[node] = supervisor.Hostname
		}

		// A supervisor restarts a worker whose figures change, so even their absence is kept.
		same := slices.Equal(w.Executors, before[w.Slot])
		carry(a.Resources, old.Resources, w.Slot)
		if !same || pl.Afresh {
			a.Resources[w.Slot] = pl.Definition.WorkerResources(w.Executors)
		}
		starts := !same || pl.Dead[w.Slot] || !a.Resources[w.Slot].Equal(old.Resources[w.Slot])
		for _, e := range w.Executors {
			a.Executors[e] = w.Slot
			if starts {
				a.Started[e] = s.Now.Unix()
			} else {
				carry(a.Started, old.Started, e)
			}
		}
		changed = changed || starts || a.Hosts[node] != old.Hosts[node]
	}
	if !changed && maps.Equal(a.Executors, old.Executors) {
		return nil
	}
	if len(pl.Definition.Code.SharedMemory) > 0 {
		a.SharedOffHeap = pl.NodeShared(a.Workers())
	}
	if a.Equals(old) {
		return nil
	}
	return a
}

// carry copies one entry, if there is one.
func carry[K comparable, V any](to, from map[K]V, key K) {
	if v, ok := from[key]; ok {
		to[key] = v
	}
}
