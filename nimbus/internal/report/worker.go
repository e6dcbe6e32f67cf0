package report

import (
	"cmp"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A supervisor reports every second, with the time that each worker last wrote to its disk. It starts a dead worker again
// by itself and tells nobody, so a restart has to be inferred. A worker that drops out of the reports has died. One whose
// time stands still and then jumps may have died or merely paused, and its beat in ZooKeeper tells which.

const (
	// SteadyAfter is how long a worker has to report without a restart.
	SteadyAfter = 10 * time.Second
	// SilentAfter is how long a worker may go unheard.
	SilentAfter = 15 * time.Second

	// usualRestart is the gap that most restarts leave in a worker's reports. On a fast machine one can be as short as
	// quickestRestart, but so is the gap when a report comes just before the worker's next write.
	usualRestart    = 3 * time.Second
	quickestRestart = 1500 * time.Millisecond
	// missedAfter is how long a supervisor reports without a worker before that counts.
	missedAfter = 2 * time.Second
	// beatWait is how long a new process gets to write its first beat.
	beatWait = 5 * time.Second
	// handOver is how long a supervisor may go on reporting a process that it has been told to replace.
	handOver = 5 * time.Second
	// Two deaths within loopWindow make a loop. It ends when the worker has run for twice their distance, or leastCalm.
	loopWindow = 10 * time.Minute
	leastCalm  = 30 * time.Second
)

// Worker is what the leader has seen of one worker. Its times are by the leader's clock, and its stamps by the worker's.
type Worker struct {
	Slot      assignment.Slot
	Host      string
	Executors int
	topology.WorkerRecord

	// Launched is when it was given the slot, or when this leader took over.
	Launched time.Time
	// Heard is when it last showed that it runs, and zero if it has not on this slot.
	Heard time.Time
	// Inherited is set if an earlier leader gave it the slot, and Proven if that one found it healthy.
	Inherited, Proven bool
	// Audible is since when this leader could have heard of it. Unreached is set while its supervisor has yet to report.
	Audible   time.Time
	Unreached bool

	// Its present process is known to have run from since until confirmed. Both are zero while it has none.
	since, confirmed time.Time
	// existed is a stamp at which that process had started.
	existed int64
	stamp   int64     // the latest
	listed  time.Time // when a report last had it, with a new stamp or not
	died    time.Time
	deaf    time.Time // until when reports may be of the process that it replaces
	// doubted is when its reports resumed after a gap, until that is explained. Missed says that others' went on meanwhile.
	doubted time.Time
	missed  bool
	// skipped is when its reports resumed after a short gap. That counts as running, and is checked once, beatWait later.
	skipped time.Time
}

// Succeed makes a new worker carry on the record of one that had some of its executors, and was timed out if dead is set.
func (w *Worker) Succeed(old *Worker, sameSupervisor, dead bool) {
	if dead && old.stalled() { // it was timed out before its supervisor could start it again
		old = new(*old)
		old.die(old.Heard)
	}
	w.Restarts = max(w.Restarts, old.Restarts)
	w.Period = max(w.Period, old.Period)
	w.Fault = cmp.Or(w.Fault, old.Fault)
	if old.died.After(w.died) {
		w.died = old.died
	}
	switch silence := w.Launched.Sub(old.Heard); {
	case dead && old.neverRan():
		w.Fault = neverReported
	case dead, !old.Heard.IsZero() && silence > SilentAfter:
		w.Fault = wentSilent
	case sameSupervisor && silence < usualRestart:
		w.deaf = w.Launched.Add(handOver)
	}
	if sameSupervisor {
		w.stamp = old.stamp
	}
}

func (w *Worker) neverRan() bool { return w.Heard.IsZero() && !w.Proven }

// stalled reports whether its supervisor has gone on listing its process, with a time that stands still.
func (w *Worker) stalled() bool { return !w.since.IsZero() && w.listed.Sub(w.Heard) >= usualRestart }

// Hear takes a report that lists the worker. A stamp of 0 is unknown. Previous is when its supervisor last reported.
func (w *Worker) Hear(stamp int64, previous, now time.Time) {
	w.listed = now
	stale := stamp != 0 && stamp == w.stamp
	w.stamp = stamp
	if stale || now.Before(w.deaf) {
		return
	}
	switch gap := now.Sub(w.Heard); {
	case w.since.IsZero():
		w.begin(stamp, now)
	case gap >= usualRestart && w.doubted.IsZero():
		w.doubted = now
		w.missed = previous.Sub(w.Heard) >= missedAfter
	case gap >= quickestRestart && w.skipped.IsZero():
		w.skipped = now
	}
	w.Heard = now
	if w.doubted.IsZero() {
		w.confirm()
	}
}

func (w *Worker) begin(stamp int64, now time.Time) {
	w.existed = stamp
	w.since = now
	if w.Proven && w.Heard.IsZero() {
		w.since = now.Add(-SteadyAfter)
	}
}

// confirm notes that the process has run without a break until it was last heard.
func (w *Worker) confirm() {
	w.doubted = time.Time{}
	w.confirmed = w.Heard
	if w.Steady() {
		w.Fault = ""
	}
	if w.confirmed.Sub(w.since) >= max(2*w.Period, leastCalm) {
		w.Period = 0
	}
}

// Overlook takes when the worker's supervisor last reported. The worker has died if the reports have left it out.
func (w *Worker) Overlook(reported time.Time) {
	if !w.since.IsZero() && reported.Sub(w.listed) >= missedAfter {
		w.die(w.listed)
	}
}

func (w *Worker) die(when time.Time) {
	w.Restarts++
	if period := when.Sub(w.died); period < loopWindow {
		w.Period = max(period, time.Second)
	}
	w.died = when
	w.since = time.Time{}
	w.confirmed = time.Time{}
	w.doubted = time.Time{}
	w.skipped = time.Time{}
}

// Doubted reports whether the worker may have been restarted, which Examine will tell.
func (w *Worker) Doubted() bool {
	return !w.doubted.IsZero() || !w.skipped.IsZero() && w.Heard.Sub(w.skipped) >= beatWait
}

// Examine takes the stamp at which the process that wrote the worker's beat in ZooKeeper started, or 0 if it has no beat.
func (w *Worker) Examine(started int64, now time.Time) {
	const rounding = 1
	restarted := started > w.existed+rounding && w.existed != 0 || started == 0 && w.missed && !w.doubted.IsZero()
	switch resumed := cmp.Or(w.doubted, w.skipped); {
	case !w.Doubted():
	case restarted:
		w.die(resumed)
		w.begin(max(started, w.stamp), resumed)
		w.confirm()
	case w.doubted.IsZero():
		w.skipped = time.Time{}
	case started == 0, now.Sub(resumed) >= beatWait:
		w.confirm()
	}
}

// Steady reports whether the worker's present process has been seen running for long enough.
func (w *Worker) Steady() bool { return w.confirmed.Sub(w.since) >= SteadyAfter }
