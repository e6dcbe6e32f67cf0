package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A round is one call of [Planner.Round].
type round struct {
	*Planner
	Snapshot
	result Result
	held   holdings
	// movable has the topologies that can be given a new assignment, and plans those of them that may need one. Both are
	// in the order of their turns.
	movable []Topology
	plans   []*plan
	planned map[string]*plan // by id
	slots   *pool            // see free
	// freeing is set once an assignment gives up room, which the next round can hand out. Nobody else is evicted meanwhile.
	freeing bool
}

func newRound(p *Planner, s Snapshot) *round {
	r := &round{Planner: p, Snapshot: s, held: make(holdings, 4*len(s.Supervisors)), planned: map[string]*plan{}}
	r.result = Result{
		Assignments: map[string]*assignment.Assignment{}, Evictions: map[string][]string{}, Changes: map[string]Change{},
		Status: map[string]string{}, Short: map[string]Shortage{}, Waits: map[assignment.Slot]Wait{}, PutOff: map[string]bool{},
	}
	room := newRoom(s, p.memory, p.anyWorkers)
	var dead, slots []assignment.Slot
	for _, t := range s.Topologies {
		slots = r.held.add(t.Assignment, slots[:0])
		if t.Definition == nil || t.Hold != nil {
			r.setAside(t, cmp.Or(t.Problem, t.Hold))
			continue
		}
		r.guard(t, func() {
			r.explain(t.ID, t.spoutStatus())
			t.Afresh = t.Afresh || s.Backlog.rebalances[t.ID]
			enough := p.anyWorkers || len(slots) >= int(t.Base.NumWorkers)
			if !enough || !t.settled(slots, s.Supervisors) || s.Drains(t.Assignment) {
				if err := room.take(t); err != nil {
					r.setAside(t, err)
					return
				}
				pl := r.planOf(t)
				r.plans = append(r.plans, pl)
				dead = append(dead, pl.dead...)
			}
			r.movable = append(r.movable, t)
		})
	}
	slices.SortFunc(r.movable, compareTurns)
	slices.SortFunc(r.plans, func(a, b *plan) int { return compareTurns(a.Topology, b.Topology) })
	r.result.Blacklist = p.strikes.advance(s, dead)
	return r
}

// compareTurns orders the topologies that want slots: those in a deploy, and then the oldest.
func compareTurns(a, b Topology) int {
	turn := func(t Topology) int32 {
		if t.Deploying {
			return -1
		}
		return t.Base.GetLaunchTimeSecs()
	}
	return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(a.ID, b.ID))
}

// planOf surveys a movable topology, once.
func (r *round) planOf(t Topology) *plan {
	if r.planned[t.ID] == nil {
		r.planned[t.ID] = survey(t, r.Snapshot)
	}
	return r.planned[t.ID]
}

// free returns the free slots. Most rounds need none.
func (r *round) free() *pool {
	if r.slots == nil {
		r.slots = newPool(r.Snapshot, r.held, r.result.Blacklist)
	}
	return r.slots
}

// changed reports whether the round has given a topology a new assignment.
func (r *round) changed(id string) bool { return r.result.Assignments[id] != nil }

// assign gives a topology the workers, unless it has them. With no reason, it works out why they differ.
func (r *round) assign(pl *plan, workers []Worker, reasons ...string) {
	a := pl.assign(workers, r.Snapshot, r.codeDir)
	if a == nil {
		return
	}
	if reasons == nil {
		reasons = pl.reasons(a, r.Snapshot)
	}
	r.add(pl.Topology, a, reasons)
}

func (r *round) add(t Topology, a *assignment.Assignment, reasons []string) {
	change := newChange(t.Assignment, a, reasons)
	r.result.Changes[t.ID] = change
	r.result.Assignments[t.ID] = a
	r.freeing = r.freeing || change.Stopped != ""
}

// evict takes a topology's workers off the slots that are lost, for the sake of another. It has its turn in the next round.
func (r *round) evict(victim Topology, lost func(assignment.Slot) bool, other Topology) {
	a := *victim.Assignment
	left := &assignment.Assignment{
		CodeDir: a.CodeDir, Owner: a.Owner, Hosts: map[string]string{}, Executors: maps.Clone(a.Executors),
		Started: map[assignment.Executor]int64{}, Resources: map[assignment.Slot]assignment.Resources{},
	}
	maps.DeleteFunc(left.Executors, func(_ assignment.Executor, slot assignment.Slot) bool { return lost(slot) })
	for e, slot := range left.Executors {
		carry(left.Hosts, a.Hosts, slot.Node)
		carry(left.Started, a.Started, e)
		carry(left.Resources, a.Resources, slot)
	}
	left.SharedOffHeap = victim.NodeShared(left.Workers())
	r.add(victim, left, []string{evictedFor + other.ID})
	r.putOff(victim)
	r.result.Status[victim.ID] = "Evicted for " + other.ID
	r.result.Evictions[other.ID] = append(r.result.Evictions[other.ID], victim.ID)
}

// understudy reports whether the topology is the version in a deploy that does not have the name.
func (t Topology) understudy() bool {
	return t.Standby || t.Deploy.UnderWay() && t.Base.Name == t.Deploy.Standby
}

// mayEvict reports whether the topology may take the room of others.
func (t Topology) mayEvict() bool {
	return !t.understudy() && t.Base.Status != wire.TopologyStatus_KILLED
}

// partnerOf reports whether the two are the versions of one deploy.
func (t Topology) partnerOf(other Topology) bool {
	d := t.Deploy
	return d.UnderWay() && t.ID != other.ID && (d.Old == other.ID || d.New == other.ID)
}

// awaitsFirstWorkers reports whether the topology is a standby that gets all its workers or none.
func (t Topology) awaitsFirstWorkers() bool { return t.Standby && t.assigned() == 0 }

// explain adds a sentence, unless it is empty, to a topology's status.
func (r *round) explain(id, sentence string) { r.setStatus(id, r.result.Status[id], sentence) }

// announce puts a sentence at the start of a topology's status, where scripts look for Storm's words.
func (r *round) announce(id, sentence string) { r.setStatus(id, sentence, r.result.Status[id]) }

func (r *round) setStatus(id, first, second string) {
	if first != "" && second != "" {
		first += ". "
	}
	if status := first + second; status != "" {
		r.result.Status[id] = status
	}
}

// putOff leaves a topology's turn, and its status, to the next round.
func (r *round) putOff(t Topology) {
	r.result.PutOff[t.ID] = true
	delete(r.result.Status, t.ID)
	r.explain(t.ID, t.SchedStatus)
}

// setAside leaves a topology as it is.
func (r *round) setAside(t Topology, cause error) {
	r.result.Status[t.ID] = fmt.Sprintf("Not being scheduled: %v", cause)
	for _, slot := range r.drainedSlots(t.Assignment) {
		r.result.Waits[slot] = Wait{Reason: fmt.Sprintf("its topology is not being scheduled: %v", cause), Stuck: true}
	}
}

// guard confines a panic to the topology that caused it.
func (r *round) guard(t Topology, step func()) {
	defer func() {
		if cause := recover(); cause != nil {
			r.setAside(t, fmt.Errorf("internal error: %v", cause))
		}
	}()
	step()
}
