package leader

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	healthInterval = time.Second
	// healthPause is the least time between two passes, or two writes of the verdicts.
	healthPause = 100 * time.Millisecond
)

// Health keeps each topology's verdict up to date, logs its changes, and tells the other Nimbuses.
type Health struct {
	fence      *fence
	table      *Table
	state      *state.State
	liveness   *Liveness
	anyWorkers bool // see report.Evidence
	// judged is raised after each pass.
	judged    loop.Signal
	published map[string]topology.Verdict // for publish alone; nil before the first time
}

// Evidence returns what the verdict on a live topology rests on.
func (h *Health) Evidence(id string) (report.Evidence, error) {
	e := h.table.find(id)
	if e == nil {
		return report.Evidence{}, &topology.NotAliveError{Name: id}
	}
	return h.evidence(e, e.now.Load()), nil
}

func (h *Health) evidence(e *entry, s *snapshot) report.Evidence {
	return report.Evidence{
		Topology: &s.Topology, Missing: s.missing, Waiting: errors.Is(s.hold, errAwaitsCopies), Parked: s.Deploy.Parks(s.ID),
		Stalled: s.stalled != nil || s.short.Reason != "", AnyWorkers: h.anyWorkers, Workers: e.workers.all(),
		Now: time.Now(), LaunchTime: seconds(h.liveness.storm, "nimbus.task.launch.secs"),
	}
}

// step judges every topology, and waits for a change or for time to pass.
func (h *Health) step(ctx context.Context) error {
	rules := h.liveness.timeouts()
	for _, e := range h.table.entries() {
		h.observe(e, rules)
		h.judge(e)
		launching := e.workers.launching()
		if e.launching && !launching {
			h.table.changed.Raise() // a drain may have waited for that
		}
		e.launching = launching
	}
	h.judged.Raise()
	loop.Sleep(ctx, healthPause)
	pause(ctx, h.table.touched, healthInterval-healthPause)
	return nil
}

// observe tells a topology's workers what their supervisors have been doing.
func (h *Health) observe(e *entry, rules timeouts) {
	reported := !beatsInZooKeeper(e.now.Load())
	e.workers.each(func(w *report.Worker) {
		if reported {
			w.Overlook(h.table.delivery.lastReport(daemonOf(w.Slot.Node)))
		}
		if w.Inherited && w.Heard.IsZero() {
			w.Audible = rules.audibleSince(w.Slot.Node)
			w.Unreached = w.Audible.Equal(rules.now)
		}
	})
}

func (h *Health) judge(e *entry) {
	now := e.now.Load()
	if verdict := report.Health(h.evidence(e, now)); verdict.State == now.Health.State && verdict.Reason == now.Health.Reason {
		return
	}
	_ = h.table.change(e.id, func(e *entry, next *snapshot) error { // it may have been removed
		next.Health = report.Health(h.evidence(e, next))
		next.Health.Since = time.Now().UTC()
		if next.Health.State != topology.Unknown {
			h.note(e, &next.Health)
		}
		return nil
	})
}

// note logs a verdict that is news, and dates one that is not. It needs the entry's lock.
func (h *Health) note(e *entry, verdict *topology.Health) {
	last := e.lastVerdict
	if last.State == verdict.State && !last.Since.IsZero() {
		verdict.Since = last.Since
	}
	e.lastVerdict = *verdict
	level := slog.LevelInfo
	switch {
	case last.State == verdict.State && (last.State != topology.Trouble || last.Reason == verdict.Reason):
		return
	case verdict.State == topology.Trouble:
		level = slog.LevelWarn
	}
	h.fence.log.Log(h.fence.ctx, level, "health changed", "topology", e.id, "health", verdict.State, "reason", verdict.Reason)
}

// examine reads the beats of the workers that may have been restarted.
func (h *Health) examine(ctx context.Context) (failures error) {
	reports := h.state.Reports()
	defer reports.Close()
	for _, e := range h.table.entries() {
		var doubted []assignment.Slot
		e.workers.each(func(w *report.Worker) {
			if w.Doubted() {
				doubted = append(doubted, w.Slot)
			}
		})
		for _, slot := range doubted {
			reports.Close() // the last worker's
			beat, err := reports.Beat(ctx, e.id, slot)
			if err != nil {
				failures = errors.Join(failures, err)
				continue
			}
			e.workers.examine(slot, beat)
		}
	}
	return failures
}

// publish stores the verdicts if they have changed, and waits for the next pass.
func (h *Health) publish(ctx context.Context) error {
	verdicts := map[string]topology.Verdict{}
	for _, e := range h.table.entries() {
		now := e.now.Load()
		verdicts[e.id] = topology.Verdict{Health: now.Health, SchedStatus: now.SchedStatus, Workers: e.workers.records()}
	}
	if !reflect.DeepEqual(verdicts, h.published) {
		op, err := h.state.SetVerdicts(ctx, h.fence.latch, verdicts)
		if err == nil {
			err = h.fence.write(op)
		}
		if err != nil {
			return h.fence.checked(err)
		}
		h.published = verdicts
	}
	pause(ctx, h.judged, time.Minute)
	return nil
}
