package leader

import (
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

	mu     sync.Mutex
	heard  map[assignment.Executor]time.Time
	judged *assignment.Assignment
	dead   map[assignment.Slot]bool // of judged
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

// judge works out which workers are dead, and reports whether any is.
func (h *heartbeats) judge(t *topology.Topology, rules timeouts) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.judged != t.Assignment {
		maps.DeleteFunc(h.heard, func(e assignment.Executor, _ time.Time) bool {
			_, assigned := t.Assignment.Executors[e]
			return !assigned
		})
	}
	h.judged = t.Assignment
	h.dead = rules.dead(t, h.heard)
	return len(h.dead) > 0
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

func (r timeouts) dead(t *topology.Topology, heard map[assignment.Executor]time.Time) (dead map[assignment.Slot]bool) {
	timeout := max(r.timeout, seconds(t.Conf(), "topology.worker.timeout.secs"))
	for e, slot := range t.Assignment.Executors {
		if r.now.Sub(heard[e]) <= timeout {
			continue
		}
		started := time.Unix(t.Assignment.Started[e], 0)
		inherited := started.Unix() <= r.began.Unix() && heard[e].IsZero()
		if r.now.Sub(started) <= max(timeout, r.launch) || inherited && r.now.Sub(r.audibleSince(slot.Node)) <= timeout {
			continue
		}
		if dead == nil {
			dead = map[assignment.Slot]bool{}
		}
		dead[slot] = true
	}
	return dead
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
}

func newLiveness(storm conf.Map, s *state.State, table *Table) *Liveness {
	return &Liveness{storm: storm, state: s, table: table, began: time.Now()}
}

// Heartbeats takes a supervisor's report on its workers, or with no supervisor a worker's own. Topologies and executors
// that are not assigned are ignored.
func (l *Liveness) Heartbeats(supervisor string, beats ...*wire.SupervisorWorkerHeartbeat) {
	now := time.Now()
	for _, beat := range beats {
		if e := l.table.find(beat.StormID); e != nil {
			e.heartbeats.hear(e.now.Load().Assignment, beat.Executors, now)
		}
	}
	l.table.delivery.reports(supervisor, beats)
}

// judgeAll asks for a round when a worker has timed out.
func (l *Liveness) judgeAll(context.Context) error {
	rules := timeouts{
		now: time.Now(), began: l.began, supervisors: l.table.supervisors.all(), reported: l.table.delivery.firstReports(),
		timeout: seconds(l.storm, "nimbus.task.timeout.secs"), launch: seconds(l.storm, "nimbus.task.launch.secs"),
		recovery: seconds(l.storm, "supervisor.worker.heartbeats.max.timeout.secs"),
	}
	for _, e := range l.table.entries() {
		if now := e.now.Load(); now.Definition != nil && now.Assignment != nil && e.heartbeats.judge(&now.Topology, rules) {
			l.table.changed.Raise()
		}
	}
	return nil
}

// readBeats hears the workers of Storm 1.x, which beat only in ZooKeeper. A beat counts when its time has changed.
func (l *Liveness) readBeats(ctx context.Context) (failures error) {
	reports := l.state.Reports()
	defer reports.Close()
	for _, e := range l.table.entries() {
		now := e.now.Load()
		if now.Definition == nil || !beatsInZooKeeper(now.Definition.Code.GetStormVersion()) {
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
	}
	return failures
}

func beatsInZooKeeper(stormVersion string) bool {
	return strings.HasPrefix(stormVersion, "1.") || strings.HasPrefix(stormVersion, "0.")
}
