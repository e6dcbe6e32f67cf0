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
}

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Now          time.Time
	Supervisors  map[string]*wire.SupervisorInfo // the live ones, by node id
	Topologies   []Topology
	FailedPushes []string  // node ids, since the last round
	Blacklist    Blacklist // from the last round
}

// Result is what a round decided.
type Result struct {
	// Assignments holds those that changed, by topology id. None takes a slot that another topology
	// held in the snapshot, so they can be written one by one. The next round hands out what they freed.
	Assignments map[string]*assignment.Assignment
	// Status says why a topology is short of workers, or has no spout that can run, by topology id.
	Status map[string]string
	// Short has the standbys for which too few slots are free, by id.
	Short     map[string]Shortage
	Blacklist Blacklist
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
	result := Result{Assignments: map[string]*assignment.Assignment{}, Status: map[string]string{}, Short: map[string]Shortage{}}
	held := make(holdings, 4*len(s.Supervisors))
	room := newRoom(s, p.memory)
	var plans []*plan
	var dead, slots []assignment.Slot
	for _, t := range s.Topologies {
		slots = held.add(t.Assignment, slots[:0])
		if t.Definition == nil || t.Hold != nil {
			result.Status[t.ID] = fmt.Sprintf("Not being scheduled: %v", cmp.Or(t.Problem, t.Hold))
			continue
		}
		result.guard(t.ID, func() {
			result.explain(t.ID, t.spoutStatus())
			if t.settled(slots, s.Supervisors) {
				return
			}
			if err := room.take(t); err != nil {
				result.Status[t.ID] = fmt.Sprintf("Not being scheduled: %v", err)
				return
			}
			pl := survey(t, s.Supervisors)
			plans = append(plans, pl)
			dead = append(dead, pl.dead...)
		})
	}
	result.Blacklist = p.policy.advance(s, dead)
	if len(plans) == 0 {
		return result
	}

	slices.SortFunc(plans, func(a, b *plan) int {
		return cmp.Or(cmp.Compare(a.turn(), b.turn()), cmp.Compare(a.ID, b.ID))
	})
	free := newPool(s.Supervisors, held, result.Blacklist)
	for _, pl := range plans {
		result.guard(pl.ID, func() {
			workers, exhausted := free.place(p.scheduler, pl)
			if needs := min(pl.job.Workers, pl.executors); pl.Standby && pl.Assignment == nil && len(workers) < needs {
				result.Short[pl.ID] = Shortage{Needs: needs, Free: len(workers)}
				return
			}
			result.explain(pl.ID, pl.status(workers, exhausted))
			if a := pl.assign(workers, s, p.codeDir); a != nil {
				result.Assignments[pl.ID] = a
			}
		})
	}
	return result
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

// guard confines a panic to the topology that caused it.
func (r Result) guard(id string, step func()) {
	defer func() {
		if cause := recover(); cause != nil {
			r.Status[id] = fmt.Sprintf("Not being scheduled: internal error: %v", cause)
		}
	}()
	step()
}
