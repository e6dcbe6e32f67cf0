package leader

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	livenessInterval = time.Second
	beatInterval     = 3 * time.Second // at which Storm 1.x's workers write
)

// pulse is when a topology's executors were last heard of, by this Nimbus's clock. It holds only assigned executors.
type pulse struct {
	stamps map[assignment.Slot]int64 // of the latest beats in ZooKeeper; for readBeats alone

	mu     sync.Mutex
	heard  map[assignment.Executor]time.Time
	judged *assignment.Assignment
	dead   map[assignment.Slot]bool // of judged
}

func (p *pulse) hear(a *assignment.Assignment, executors []*wire.ExecutorInfo, now time.Time) {
	if a == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heard == nil {
		p.heard = map[assignment.Executor]time.Time{}
	}
	for _, info := range executors {
		e := assignment.Executor{Start: int(info.TaskStart), End: int(info.TaskEnd)}
		if _, assigned := a.Executors[e]; assigned {
			p.heard[e] = now
		}
	}
}

// judge works out which workers are dead, and reports whether any is.
func (p *pulse) judge(t *topology.Topology, rules patience) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.judged != t.Assignment {
		maps.DeleteFunc(p.heard, func(e assignment.Executor, _ time.Time) bool {
			_, assigned := t.Assignment.Executors[e]
			return !assigned
		})
	}
	p.judged, p.dead = t.Assignment, rules.dead(t, p.heard)
	return len(p.dead) > 0
}

func (p *pulse) deadOf(a *assignment.Assignment) map[assignment.Slot]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.judged != a {
		return nil
	}
	return p.dead
}

// patience decides which workers are dead at one moment.
type patience struct {
	now, began                time.Time // of the Term
	timeout, launch, recovery time.Duration
	supervisors               fleet
	reported                  map[string]time.Time // when each supervisor first reported to this Term
}

func seconds(settings conf.Map, key string) time.Duration {
	secs, _ := settings.Int(key)
	return time.Duration(secs) * time.Second
}

func (p patience) dead(t *topology.Topology, heard map[assignment.Executor]time.Time) (dead map[assignment.Slot]bool) {
	timeout := max(p.timeout, seconds(t.Conf(), "topology.worker.timeout.secs"))
	for e, slot := range t.Assignment.Executors {
		if p.now.Sub(heard[e]) <= timeout {
			continue
		}
		started := time.Unix(t.Assignment.Started[e], 0)
		inherited := started.Unix() <= p.began.Unix() && heard[e].IsZero()
		if p.now.Sub(started) <= max(timeout, p.launch) || inherited && p.now.Sub(p.audibleSince(slot.Node)) <= timeout {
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
func (p patience) audibleSince(node string) time.Time {
	if first, ok := p.reported[daemonOf(node)]; ok {
		return first
	}
	if info := p.supervisors[node]; info != nil && info.ServerPort != nil && p.now.Sub(p.began) < p.recovery {
		return p.now
	}
	return p.began
}

// Heartbeats takes a supervisor's report on its workers, or with no supervisor a worker's own. Topologies and executors
// that are not assigned are ignored.
func (t *Term) Heartbeats(supervisor string, beats ...*wire.SupervisorWorkerHeartbeat) {
	now := time.Now()
	for _, beat := range beats {
		if l := t.find(beat.StormID); l != nil {
			l.pulse.hear(l.now.Load().Assignment, beat.Executors, now)
		}
	}
	t.mu.RLock()
	first := t.hosted[supervisor] != nil && t.reported[supervisor].IsZero()
	t.mu.RUnlock()
	if first {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.reported[supervisor] = now
	}
}

// watchWorkers asks for a round when a worker has timed out.
func (t *Term) watchWorkers(context.Context) error {
	storm := t.Settings.Storm
	t.mu.RLock()
	rules := patience{
		now: time.Now(), began: t.began, supervisors: *t.supervisors.Load(), reported: maps.Clone(t.reported),
		timeout: seconds(storm, "nimbus.task.timeout.secs"), launch: seconds(storm, "nimbus.task.launch.secs"),
		recovery: seconds(storm, "supervisor.worker.heartbeats.max.timeout.secs"),
	}
	t.mu.RUnlock()
	for _, l := range t.lives() {
		if now := l.now.Load(); now.Definition != nil && now.Assignment != nil && l.pulse.judge(now, rules) {
			t.reschedule.Raise()
		}
	}
	return nil
}

// readBeats hears the workers of Storm 1.x, which beat only in ZooKeeper. A beat counts when its time has changed.
func (t *Term) readBeats(ctx context.Context) (failures error) {
	for _, l := range t.lives() {
		now := l.now.Load()
		if now.Definition == nil || !beatsInZooKeeper(now.Definition.Code.GetStormVersion()) {
			continue
		}
		beats, err := t.State.Beats(ctx, now)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		stamps := map[assignment.Slot]int64{}
		for slot, beat := range beats {
			if stamps[slot] = beat.Time; l.pulse.stamps[slot] != beat.Time {
				var executors []*wire.ExecutorInfo
				for info := range beat.ExecutorStats {
					executors = append(executors, info)
				}
				l.pulse.hear(now.Assignment, executors, time.Now())
			}
		}
		l.pulse.stamps = stamps
	}
	return failures
}

func beatsInZooKeeper(stormVersion string) bool {
	return strings.HasPrefix(stormVersion, "1.") || strings.HasPrefix(stormVersion, "0.")
}
