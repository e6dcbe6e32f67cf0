package leader

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	livenessInterval = time.Second
	beatInterval     = 3 * time.Second // at which Storm 1.x's workers write
)

// heartbeats is when a topology's executors were last heard of, by this Nimbus's clock. It holds only assigned executors.
type heartbeats struct {
	stamps map[assignment.Slot]int64 // of the latest beats in ZooKeeper; for readBeats alone
	dated  bool                      // whether ZooKeeper has been asked how old the assignment is; for judgeAll alone

	mu     sync.Mutex
	heard  map[assignment.Executor]time.Time
	judged *assignment.Assignment
	dead   map[assignment.Slot]bool // of judged
	// launched has, for each launch in judged, a time by this Nimbus's clock at which it had begun.
	launched map[launch]time.Time
}

// A launch is the executors that were put on a slot together. Its stamp may be by another leader's clock.
type launch struct {
	slot  assignment.Slot
	stamp int64
}

func (h *heartbeats) hear(a *assignment.Assignment, executors []*wire.ExecutorInfo, now time.Time) {
	if a == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.heard == nil {
		h.heard = map[assignment.Executor]time.Time{}
	}
	for _, info := range executors {
		e := assignment.Executor{Start: int(info.TaskStart), End: int(info.TaskEnd)}
		if _, assigned := a.Executors[e]; assigned {
			h.heard[e] = now
		}
	}
}

// follow takes note of the launches that are new in an assignment, and forgets what is no longer in it.
func (h *heartbeats) follow(a *assignment.Assignment, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.judged == a {
		return
	}
	maps.DeleteFunc(h.heard, func(e assignment.Executor, _ time.Time) bool {
		_, assigned := a.Executors[e]
		return !assigned
	})
	launched := map[launch]time.Time{}
	for e, slot := range a.Executors {
		l := launch{slot: slot, stamp: a.Started[e]}
		launched[l] = cmp.Or(h.launched[l], now)
	}
	h.launched = launched
	h.judged = a
	h.dead = nil
}

// backdate moves each launch back to its stamp, but not to before the assignment was written.
func (h *heartbeats) backdate(written time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for l, seen := range h.launched {
		h.launched[l] = seen.Add(-max(min(seen.Sub(time.Unix(l.stamp, 0)), seen.Sub(written)), 0))
	}
}

// judge works out which workers of the followed assignment are dead, and reports whether any is. It is doubtful if it
// has spared one as still launching whose stamp says otherwise.
func (h *heartbeats) judge(t *topology.Topology, rules timeouts) (anyDead, doubtful bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dead, doubtful = rules.dead(t, h.heard, h.launched)
	return len(h.dead) > 0, doubtful
}

func (h *heartbeats) deadOf(a *assignment.Assignment) map[assignment.Slot]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.judged != a {
		return nil
	}
	return h.dead
}

// timeouts decides which workers are dead at one moment.
type timeouts struct {
	now, began                time.Time // of the Term
	timeout, launch, recovery time.Duration
	supervisors               map[string]*wire.SupervisorInfo
	reported                  map[string]time.Time // when each supervisor first reported to this Term
}

func (r timeouts) dead(
	t *topology.Topology, heard map[assignment.Executor]time.Time, launched map[launch]time.Time,
) (dead map[assignment.Slot]bool, doubtful bool) {
	timeout := max(r.timeout, seconds(t.Conf(), "topology.worker.timeout.secs"))
	grace := max(timeout, r.launch)
	for e, slot := range t.Assignment.Executors {
		if r.now.Sub(heard[e]) <= timeout {
			continue
		}
		stamp := t.Assignment.Started[e]
		started := launched[launch{slot: slot, stamp: stamp}]
		inherited := !started.After(r.began) && heard[e].IsZero()
		if inherited && r.now.Sub(r.audibleSince(slot.Node)) <= timeout {
			continue
		}
		if r.now.Sub(started) <= grace {
			doubtful = doubtful || r.now.Sub(time.Unix(stamp, 0)) > grace
			continue
		}
		if dead == nil {
			dead = map[assignment.Slot]bool{}
		}
		dead[slot] = true
	}
	return dead, doubtful
}

// audibleSince returns since when this Term could have heard of a node's workers. A live supervisor can take minutes to
// find a new leader, and until it does, its workers' silence means nothing.
func (r timeouts) audibleSince(node string) time.Time {
	if first, ok := r.reported[daemonOf(node)]; ok {
		return first
	}
	if info := r.supervisors[node]; info != nil && info.ServerPort != nil && r.now.Sub(r.began) < r.recovery {
		return r.now
	}
	return r.began
}

// Liveness finds the workers that have timed out.
type Liveness struct {
	storm conf.Map
	state *state.State
	table *Table
	began time.Time
	// judging is set by the first judgeAll, which finds the assignments that the Term has inherited.
	judging bool
}

func newLiveness(storm conf.Map, s *state.State, table *Table) *Liveness {
	return &Liveness{storm: storm, state: s, table: table, began: time.Now()}
}

// Heartbeats takes a supervisor's report on its workers, or with no supervisor a worker's own. Topologies and executors
// that are not assigned are ignored.
func (l *Liveness) Heartbeats(supervisor string, beats ...*wire.SupervisorWorkerHeartbeat) {
	now := time.Now()
	byTopology := map[*entry][]*wire.SupervisorWorkerHeartbeat{}
	for _, beat := range beats {
		if e := l.table.find(beat.StormID); e != nil {
			e.heartbeats.hear(e.now.Load().Assignment, beat.Executors, now)
			byTopology[e] = append(byTopology[e], beat)
		}
	}
	previous := l.table.delivery.lastReport(supervisor)
	for e, beats := range byTopology {
		if !beatsInZooKeeper(e.now.Load()) {
			e.workers.hear(supervisor, beats, previous)
		}
	}
	l.table.delivery.reports(supervisor, beats, now)
}

func (l *Liveness) timeouts() timeouts {
	return timeouts{
		now: time.Now(), began: l.began, supervisors: l.table.supervisors.all(), reported: l.table.delivery.firstReports(),
		timeout: seconds(l.storm, "nimbus.task.timeout.secs"), launch: seconds(l.storm, "nimbus.task.launch.secs"),
		recovery: seconds(l.storm, "supervisor.worker.heartbeats.max.timeout.secs"),
	}
}

// judgeAll asks for a round when a worker has timed out.
func (l *Liveness) judgeAll(ctx context.Context) error {
	rules := l.timeouts()
	seen := rules.now
	if !l.judging {
		seen = l.began
	}
	l.judging = true
	for _, e := range l.table.entries() {
		now := e.now.Load()
		if now.Assignment == nil {
			continue
		}
		e.heartbeats.follow(now.Assignment, seen)
		if now.Definition != nil && l.judge(ctx, &e.heartbeats, &now.Topology, rules) {
			l.table.changed.Raise()
		}
	}
	return nil
}

// judge reports whether a worker is dead. A stamp shortens a launch only as far as ZooKeeper's clock bears it out.
func (l *Liveness) judge(ctx context.Context, h *heartbeats, t *topology.Topology, rules timeouts) bool {
	anyDead, doubtful := h.judge(t, rules)
	if !doubtful || h.dated {
		return anyDead
	}
	h.dated = true
	if written, err := l.state.AssignedAt(ctx, t.ID); err == nil { // or else the launches get their whole time
		h.backdate(written)
		anyDead, _ = h.judge(t, rules)
	}
	return anyDead
}

// readBeats hears the workers of Storm 1.x, which beat only in ZooKeeper. A beat counts when its time has changed.
func (l *Liveness) readBeats(ctx context.Context) (failures error) {
	reports := l.state.Reports()
	defer reports.Close()
	for _, e := range l.table.entries() {
		now := e.now.Load()
		if !beatsInZooKeeper(now) {
			continue
		}
		reports.Close() // the last topology's
		beats, err := reports.Beats(ctx, &now.Topology, "")
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		stamps := map[assignment.Slot]int64{}
		for slot, beat := range beats {
			stamps[slot] = beat.Time
			if e.heartbeats.stamps[slot] != beat.Time {
				e.heartbeats.hear(now.Assignment, slices.Collect(maps.Keys(beat.ExecutorStats)), time.Now())
			}
		}
		e.heartbeats.stamps = stamps
		e.workers.hearBeats(beats)
	}
	return failures
}

func beatsInZooKeeper(s *snapshot) bool {
	if s.Definition == nil {
		return false
	}
	version := s.Definition.Code.GetStormVersion()
	return strings.HasPrefix(version, "1.") || strings.HasPrefix(version, "0.")
}
