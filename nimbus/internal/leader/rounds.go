package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

const (
	parallelWrites = 32
	// A topology whose write has failed sits out the rounds for a time that doubles from firstRetry up to lastRetry.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
	// evictionRetry is the time between looks at a victim that a supervisor is still fetching.
	evictionRetry = 500 * time.Millisecond
)

// Scheduler runs the rounds. A round works on snapshots and holds no lock, so a long one delays no call.
type Scheduler struct {
	fence    *fence
	table    *Table
	changes  *Changes
	state    *state.State
	metrics  *metrics.Nimbus
	planner  *schedule.Planner
	pools    *Pools
	interval time.Duration
	// launchTime is how long a new worker gets to report.
	launchTime time.Duration

	blacklist atomic.Pointer[schedule.Blacklist]
	backlog   schedule.Backlog // for round alone
	drains    drains

	mu       sync.Mutex
	failures map[string]failure // by topology id
}

// failure is a topology's latest write having failed.
type failure struct {
	err   error
	pause time.Duration
	until time.Time
}

func newScheduler(p Parts, f *fence, table *Table, changes *Changes) *Scheduler {
	s := &Scheduler{
		fence: f, table: table, changes: changes, state: p.State, metrics: p.Metrics,
		planner: schedule.New(p.Settings), pools: p.Pools, interval: p.Settings.MonitorInterval, failures: map[string]failure{},
		launchTime: seconds(p.Settings.Storm, "nimbus.task.launch.secs"),
	}
	s.blacklist.Store(&schedule.Blacklist{})
	return s
}

// Blacklisted reports whether a host is barred from new workers.
func (s *Scheduler) Blacklisted(host string) bool { return s.blacklist.Load().Bars(host) }

// step runs a round and waits for a reason to run the next. The interval is only a safety net.
func (s *Scheduler) step(ctx context.Context) error {
	began := time.Now()
	s.metrics.Rounds.Ran(began, s.round())
	s.table.delivery.open()
	interval := s.interval
	if len(s.Waits()) > 0 {
		interval = min(interval, drainInterval)
	}
	pause(ctx, s.table.changed, interval)
	return nil
}

// round returns the failure of one topology, if any had one. The others are not affected.
func (s *Scheduler) round() error {
	drained := s.drains.now.Load()
	defer drained.heed()
	input := schedule.Snapshot{
		Now: time.Now(), Supervisors: s.table.supervisors.all(), Drained: drained.hosts,
		FailedPushes: s.table.delivery.pushes.takeFailures(), Blacklist: *s.blacklist.Load(),
		Pools: s.pools.Current(), Backlog: s.backlog,
	}
	var seen []*snapshot
	snapshots := s.table.snapshots()
	for e, now := range snapshots {
		t := schedule.Topology{Topology: &now.Topology, Dead: e.heartbeats.deadOf(now.Assignment), Hold: s.holdOf(now)}
		addDeploy(&t, snapshots)
		if now.phase == lifecycle.Placing {
			t.Topology = new(now.Topology)
			t.Base = now.target
			t.Afresh = true
		}
		if s.planner.MovesToIdle() || input.Drains(now.Assignment) {
			t.Busy = busy(now)
			t.Unsteady = s.unsteady(e)
		}
		seen = append(seen, now)
		input.Topologies = append(input.Topologies, t)
	}
	held := map[string]bool{}
	for _, t := range input.Topologies {
		if t.Hold != nil || t.Definition == nil {
			held[t.ID] = true
		}
	}
	slices.SortFunc(input.Topologies, func(a, b schedule.Topology) int { return strings.Compare(a.ID, b.ID) })
	result := s.planner.Round(input)
	s.blacklist.Store(&result.Blacklist)
	s.backlog = result.Backlog
	s.drains.waits.Store(&result.Waits)
	s.logBars(result.Bars)

	if result.Again {
		time.AfterFunc(firstRetry, s.table.changed.Raise)
	}

	decisions := map[string]decision{}
	for _, t := range seen {
		d := decision{seen: t, placed: result.Assignments[t.ID], change: result.Changes[t.ID], status: result.Status[t.ID]}
		d.endsRebalance = t.phase == lifecycle.Placing && !held[t.ID] && !result.PutOff[t.ID]
		if t.stalled != nil {
			d.status = fmt.Sprintf("Its rebalance cannot end: %v", t.stalled)
		}
		d.short = result.Short[t.ID]
		if d.writes() || d.status != t.SchedStatus || d.short != t.short {
			decisions[t.ID] = d
		}
	}
	err := s.carryOutAll(decisions, result.Evictions)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.failures, func(id string, _ failure) bool { return s.table.find(id) == nil })
	return err
}

// holdOf returns why a topology gets no new assignment in this round, or nil.
func (s *Scheduler) holdOf(t *snapshot) error {
	s.mu.Lock()
	failed := s.failures[t.ID]
	s.mu.Unlock()
	switch {
	case t.missing != nil:
		return fmt.Errorf("it needs blob %q, which does not exist", t.missing[0])
	case time.Now().Before(failed.until):
		return fmt.Errorf("its assignment cannot be written: %w", failed.err)
	case t.phase == lifecycle.Placing && errors.Is(t.hold, schedule.ErrTooLarge): // the rebalance may have shrunk it
		return nil
	}
	return t.hold
}

func (s *Scheduler) logBars(bars []schedule.Bar) {
	for _, bar := range bars {
		if bar.Ended {
			s.fence.log.Info("host no longer blacklisted", "host", bar.Host, "reason", bar.Reason)
		} else {
			s.fence.log.Warn("host blacklisted", "host", bar.Host, "reason", bar.Reason)
		}
	}
}
