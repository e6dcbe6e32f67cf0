// Package schedule decides where executors run. A round is a deterministic function of a snapshot and a time, and does no I/O.
//
// Under every scheduler, a round examines the topologies, updates the blacklist, turns workers into assignments, and
// handles evictions and drains. A [policy] decides only the order of the topologies, and which nodes each may use. It fills
// those nodes in one of two ways: [spread] distributes executors over a number of slots, and package pack fits them by
// their resources.
package schedule

import (
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/options"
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
	// Busy, if set, is why no healthy worker is to move now, such as "its topology is being rebalanced".
	Busy string
	// Unsteady has the workers that are not known to run steadily. Only a drain or a move to an idle supervisor needs them.
	Unsteady map[assignment.Slot]Unsteady
}

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Now          time.Time
	Supervisors  map[string]*wire.SupervisorInfo // the live ones, by node id
	Topologies   []Topology
	Drained      map[string]bool // hosts
	Pools        options.Pools
	FailedPushes []string // node ids, since the last round
	// Blacklist and Backlog are from the last round.
	Blacklist Blacklist
	Backlog   Backlog
}

// Result is what a round decided.
type Result struct {
	// Assignments holds those that changed, by topology id. But for the Evictions, none takes a slot or resource that
	// another topology held in the snapshot, so they can be written one by one. The next round hands out what they freed.
	Assignments map[string]*assignment.Assignment
	// Evictions lists, for a topology that takes others' room, those whose Assignments have to be written before its own.
	Evictions map[string][]string
	// Changes explains each of the Assignments.
	Changes map[string]Change
	// Status is each topology's sched_status, by id, unless that is empty.
	Status map[string]string
	// Short has the standbys that fit only in place of their old versions, and the rebalances that wait for room, by id.
	Short map[string]Shortage
	// Waits says why each worker that is left on a drained host is still there.
	Waits     map[assignment.Slot]Wait
	Blacklist Blacklist
	// Bars has the hosts whose bar began or ended, in order.
	Bars    []Bar
	Backlog Backlog
	// PutOff has the topologies that have not had their turn, by id. Again asks for the next round to follow soon.
	PutOff map[string]bool
	Again  bool
}

// Shortage is how many slots a standby needs and how many it could have had, or else what it lacks.
type Shortage struct {
	Needs, Free int
	Reason      string
}

// A policy is one of Storm's schedulers.
type policy interface {
	// serve gives workers to the round's topologies that lack them, and then moves those that are due to.
	serve(r *round)
}

// Planner runs rounds. It keeps nothing between them.
type Planner struct {
	policy  policy
	strikes strikeRules
	idle    idleRules
	// anyWorkers is set if the policy ignores topology.workers.
	anyWorkers bool
	// noZooKeeper is set for plain nimbo dev, which no supervisor can join.
	noZooKeeper bool
	codeDir     string
	memory      int64 // for assignments
}

// New returns the Planner that the settings ask for.
func New(settings *conf.Settings) *Planner {
	p := &Planner{strikes: readStrikeRules(settings), codeDir: settings.LocalDir, memory: limits.AllMemory() / 8}
	p.noZooKeeper = len(settings.ZooKeeper.Servers) == 0
	switch s := settings.Options.Scheduling; s.Scheduler {
	case options.ResourceAware:
		p.policy = newResourceAware(settings)
		p.anyWorkers = true
	case options.Multitenant:
		p.policy = multitenant{}
	case options.Isolation:
		p.policy = isolation{machines: s.Machines}
		p.idle = readIdleRules(settings)
	default:
		p.policy = sharing{spread{resplit: s.Scheduler != options.Even}}
		p.idle = readIdleRules(settings)
	}
	return p
}

// MovesToIdle reports whether any topology's Busy and Unsteady may be wanted, and not only those of one that is draining.
func (p *Planner) MovesToIdle() bool { return p.idle.enabled }

// Round places what needs placing. It modifies nothing that it is given.
func (p *Planner) Round(s Snapshot) Result {
	r := newRound(p, s)
	p.policy.serve(r)
	r.result.Bars = r.result.Blacklist.since(s.Blacklist, s.Now)
	return r.result
}
