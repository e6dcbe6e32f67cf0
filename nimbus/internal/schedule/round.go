// Package schedule decides where executors run. A round is a deterministic
// function of a snapshot and a time, and does no I/O.
package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Topology is a topology and what the leader knows of it besides.
type Topology struct {
	*topology.Topology
	Dead   map[assignment.Slot]bool // workers that have timed out
	Afresh bool                     // a rebalance: its own slots count as free
	// Hold, if set, is why the topology gets no new assignment. It keeps its slots.
	Hold error
	// Deploying is set for both versions in a deploy. They choose first, since each may need the slots that the other left.
	Deploying bool
	// Standby is set for a version that gets all its workers or none, as its first assignment.
	Standby bool
	// Busy, if set, is why no worker is to leave a drained host now, such as "its topology is being rebalanced".
	Busy string
	// Unsteady has the workers that are not known to run steadily. Only a drain needs them.
	Unsteady map[assignment.Slot]Unsteady
}

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Now          time.Time
	Supervisors  map[string]*wire.SupervisorInfo // the live ones, by node id
	Topologies   []Topology
	Drained      map[string]bool // hosts
	FailedPushes []string        // node ids, since the last round
	Blacklist    Blacklist       // from the last round
}

// Result is what a round decided.
type Result struct {
	// Assignments holds those that changed, by topology id. None takes a slot that another topology
	// held in the snapshot, so they can be written one by one. The next round hands out what they freed.
	Assignments map[string]*assignment.Assignment
	// Changes explains each of the Assignments.
	Changes map[string]Change
	// Status says why a topology is short of workers, or has no spout that can run, by topology id.
	Status map[string]string
	// Short has the standbys for which too few slots are free, by id.
	Short map[string]Shortage
	// Waits says why each worker that is left on a drained host is still there.
	Waits     map[assignment.Slot]Wait
	Blacklist Blacklist
	// Bars has the hosts whose bar began or ended, in order.
	Bars []Bar
}

// Shortage is how many slots a standby needs, and how many it could have had.
type Shortage struct{ Needs, Free int }

// Planner runs rounds. It keeps nothing between them.
type Planner struct {
	scheduler Scheduler
	policy    policy
	codeDir   string
	memory    int64 // for assignments
}

// New returns the Planner that the settings ask for.
func New(settings *conf.Settings) *Planner {
	even := strings.HasSuffix(settings.Storm.String("storm.scheduler"), ".EvenScheduler")
	return &Planner{
		scheduler: spread{resplit: !even}, policy: readPolicy(settings), codeDir: settings.LocalDir, memory: limits.AllMemory() / 8,
	}
}

// Round places what needs placing. It modifies nothing that it is given.
func (p *Planner) Round(s Snapshot) Result {
	result := Result{
		Assignments: map[string]*assignment.Assignment{}, Changes: map[string]Change{}, Status: map[string]string{},
		Short: map[string]Shortage{}, Waits: map[assignment.Slot]Wait{},
	}
	held := make(holdings, 4*len(s.Supervisors))
	room := newRoom(s, p.memory)
	var plans []*plan
	var dead, slots []assignment.Slot
	for _, t := range s.Topologies {
		slots = held.add(t.Assignment, slots[:0])
		if t.Definition == nil || t.Hold != nil {
			result.setAside(s, t, cmp.Or(t.Problem, t.Hold))
			continue
		}
		result.guard(s, t, func() {
			result.explain(t.ID, t.spoutStatus())
			if t.settled(slots, s.Supervisors) && !s.Drains(t.Assignment) {
				return
			}
			if err := room.take(t); err != nil {
				result.setAside(s, t, err)
				return
			}
			pl := survey(t, s)
			plans = append(plans, pl)
			dead = append(dead, pl.dead...)
		})
	}
	result.Blacklist = p.policy.advance(s, dead)
	if len(plans) > 0 {
		p.placeAll(s, plans, newPool(s, held, result.Blacklist), result)
	}
	result.Bars = result.Blacklist.since(s.Blacklist, s.Now)
	return result
}

// placeAll serves the topologies that lack workers, and gives the slots that they leave to workers on drained hosts.
func (p *Planner) placeAll(s Snapshot, plans []*plan, free *pool, result Result) {
	slices.SortFunc(plans, func(a, b *plan) int {
		return cmp.Or(cmp.Compare(a.turn(), b.turn()), cmp.Compare(a.ID, b.ID))
	})
	var draining []*plan
	for _, pl := range plans {
		result.guard(s, pl.Topology, func() {
			workers, full := free.place(p.scheduler, pl)
			if needs := min(pl.job.Workers, pl.executors); pl.Standby && pl.Assignment == nil && len(workers) < needs {
				result.Short[pl.ID] = Shortage{Needs: needs, Free: len(workers)}
				return
			}
			result.explain(pl.ID, pl.status(workers, full))
			if a := pl.assign(workers, s, p.codeDir); a != nil {
				result.add(pl, a, pl.reasons(a, s))
			}
			if s.Drains(pl.Assignment) {
				draining = append(draining, pl)
			}
		})
	}
	for _, pl := range draining {
		result.guard(s, pl.Topology, func() { p.moveOne(s, pl, free, result) })
	}
	result.explainWaits(s, draining, free.spare())
}

// turn orders the topologies that want slots: those in a deploy, and then the oldest.
func (t Topology) turn() int32 {
	if t.Deploying {
		return -1
	}
	return t.Base.GetLaunchTimeSecs()
}

// explain adds a sentence, unless it is empty, to a topology's status.
func (r Result) explain(id, sentence string) {
	if sentence == "" {
		return
	}
	if before := r.Status[id]; before != "" {
		sentence = before + ". " + sentence
	}
	r.Status[id] = sentence
}

// add gives a topology its next assignment.
func (r Result) add(pl *plan, a *assignment.Assignment, reasons []string) {
	r.Changes[pl.ID] = newChange(pl.Assignment, a, reasons)
	r.Assignments[pl.ID] = a
}

// setAside leaves a topology as it is.
func (r Result) setAside(s Snapshot, t Topology, cause error) {
	r.Status[t.ID] = fmt.Sprintf("Not being scheduled: %v", cause)
	for _, slot := range s.drainedSlots(t.Assignment) {
		r.Waits[slot] = Wait{Reason: fmt.Sprintf("its topology is not being scheduled: %v", cause), Stuck: true}
	}
}

// guard confines a panic to the topology that caused it.
func (r Result) guard(s Snapshot, t Topology, step func()) {
	defer func() {
		if cause := recover(); cause != nil {
			r.setAside(s, t, fmt.Errorf("internal error: %v", cause))
		}
	}()
	step()
}
