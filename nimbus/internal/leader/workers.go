package leader

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// workers keeps a report.Worker for each worker in one topology's assignment.
type workers struct {
	mu         sync.Mutex
	assignment *assignment.Assignment
	bySlot     map[assignment.Slot]*report.Worker
	ordered    []*report.Worker
}

// inherit takes an earlier leader's assignment, and what that one last said of the topology.
func (ws *workers) inherit(a *assignment.Assignment, verdict topology.Verdict) {
	ws.follow(a, nil)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	executors := a.Workers()
	for _, w := range ws.ordered {
		w.Inherited = true
		// The verdict can be older than a move, and then says nothing of the new worker.
		w.Proven = verdict.State == topology.Healthy && (verdict.Since.IsZero() || a.Started[executors[w.Slot][0]] < verdict.Since.Unix())
		w.WorkerRecord = verdict.Workers[slotName(w.Slot)]
	}
}

func slotName(slot assignment.Slot) string { return fmt.Sprintf("%s:%d", slot.Node, slot.Port) }

// follow takes the topology's next assignment, which may be nil. Dead is the workers of the last one that have timed out.
func (ws *workers) follow(next *assignment.Assignment, dead map[assignment.Slot]bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	now := time.Now()
	bySlot := map[assignment.Slot]*report.Worker{}
	before := ws.assignment.Workers()
	for slot, executors := range next.Workers() {
		first := executors[0]
		w := ws.bySlot[slot]
		if w == nil || !slices.Equal(executors, before[slot]) || next.Started[first] != ws.assignment.Started[first] {
			w = &report.Worker{Slot: slot, Executors: len(executors), Launched: now}
			ws.carryOver(w, executors, dead)
		}
		w.Host = next.Hosts[slot.Node]
		bySlot[slot] = w
	}
	ws.assignment = next
	ws.bySlot = bySlot
	ws.ordered = slices.SortedFunc(maps.Values(bySlot), func(a, b *report.Worker) int { return a.Slot.Compare(b.Slot) })
}

// carryOver gives a new worker the records of those that ran its executors. It needs the lock.
func (ws *workers) carryOver(w *report.Worker, executors []assignment.Executor, dead map[assignment.Slot]bool) {
	if ws.assignment == nil {
		return
	}
	for _, e := range executors {
		if old := ws.bySlot[ws.assignment.Executors[e]]; old != nil {
			w.Succeed(old, daemonOf(old.Slot.Node) == daemonOf(w.Slot.Node), dead[old.Slot])
		}
	}
}

// hear takes the beats of this topology in one report, from a supervisor or, if that is "", from a worker itself.
func (ws *workers) hear(supervisor string, beats []*wire.SupervisorWorkerHeartbeat, previous time.Time) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	stamps := map[*report.Worker]int64{} // a dead process can be listed beside its successor
	for _, beat := range beats {
		if w := ws.sender(beat.Executors); w != nil && (supervisor == "" || supervisor == daemonOf(w.Slot.Node)) {
			stamps[w] = max(stamps[w], int64(beat.GetTimeSecs()))
		}
	}
	now := time.Now()
	for w, stamp := range stamps {
		w.Hear(stamp, previous, now)
	}
}

// sender returns the worker that has exactly those of the executors that are assigned, or nil. It needs the lock.
func (ws *workers) sender(executors []*wire.ExecutorInfo) (sender *report.Worker) {
	if ws.assignment == nil {
		return nil
	}
	count := 0
	for _, info := range executors {
		w := ws.bySlot[ws.assignment.Executors[assignment.Executor{Start: int(info.TaskStart), End: int(info.TaskEnd)}]]
		switch {
		case w == nil: // each worker also lists an executor of its own
		case sender != nil && w != sender:
			return nil
		default:
			sender = w
			count++
		}
	}
	if sender == nil || count != sender.Executors {
		return nil
	}
	return sender
}

// hearBeats takes the beats in ZooKeeper of workers that report in no other way.
func (ws *workers) hearBeats(beats map[assignment.Slot]state.Beat) {
	ws.each(func(w *report.Worker) {
		if beat, ok := beats[w.Slot]; ok {
			w.Hear(beat.Time, time.Time{}, time.Now())
			w.Examine(beat.Started(), time.Now())
		}
	})
}

// examine takes a worker's beat in ZooKeeper, which is the zero value if it has none.
func (ws *workers) examine(slot assignment.Slot, beat state.Beat) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.bySlot[slot]; w != nil {
		w.Examine(beat.Started(), time.Now())
	}
}

// each calls f with every worker, in the order of their slots and under the lock.
func (ws *workers) each(f func(*report.Worker)) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.ordered {
		f(w)
	}
}

// all returns copies, in the order of their slots.
func (ws *workers) all() (all []report.Worker) {
	ws.each(func(w *report.Worker) { all = append(all, *w) })
	return all
}

// launching reports whether any worker is not known to be running steadily.
func (ws *workers) launching() (launching bool) {
	ws.each(func(w *report.Worker) { launching = launching || !w.Steady() })
	return launching
}

// records returns those that are not empty, as a topology.Verdict has them.
func (ws *workers) records() (records map[string]topology.WorkerRecord) {
	ws.each(func(w *report.Worker) {
		if w.WorkerRecord == (topology.WorkerRecord{}) {
			return
		}
		if records == nil {
			records = map[string]topology.WorkerRecord{}
		}
		records[slotName(w.Slot)] = w.WorkerRecord
	})
	return records
}
