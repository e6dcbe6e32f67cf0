package report

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// What a worker can do wrong.
const (
	neverReported = "never reported"
	wentSilent    = "went silent"
	keepsDying    = "keeps restarting"
)

// Evidence is all that the leader knows of how one topology is doing.
type Evidence struct {
	*topology.Topology
	// Missing has the dependencies and mapped blobs that the store lacks.
	Missing []string
	// Waiting is set while it is kept from slots on purpose, as for the copies of its blobs.
	Waiting bool
	// Parked is set while a new version has its slots.
	Parked bool
	// Stalled is set if its rebalance cannot end.
	Stalled bool
	// AnyWorkers is set if the scheduler chooses the number of workers, whatever the topology asks for.
	AnyWorkers bool
	// Workers has those that are assigned, in the order of their slots.
	Workers []Worker

	Now time.Time
	// LaunchTime is how long a new worker gets to report.
	LaunchTime time.Duration
}

// Health says whether a topology is starting, healthy or in trouble, and why. It leaves Since to the caller. A reason has
// no count or time that would make it change while its cause does not.
func Health(e Evidence) topology.Health {
	worst := e.worstWorker()
	switch {
	case e.Base.Status == wire.TopologyStatus_KILLED:
		return verdict(topology.Stopped, "It has been killed")
	case e.Parked:
		return verdict(topology.Stopped, "A new version has its slots")
	case e.lacksBlobs() != "":
		return verdict(topology.Trouble, e.lacksBlobs())
	case worst.State == topology.Trouble:
		return worst
	case (e.Stalled || e.short() && !e.Waiting) && e.SchedStatus != "":
		return verdict(topology.Trouble, e.SchedStatus)
	case e.short():
		return verdict(topology.Starting, "It is waiting to be given slots")
	}
	return worst
}

func verdict(state topology.HealthState, reason string) topology.Health {
	return topology.Health{State: state, Reason: reason}
}

func (e Evidence) lacksBlobs() string {
	switch {
	case e.Definition == nil:
		return fmt.Sprintf("It cannot run: %v", e.Problem)
	case e.Missing != nil:
		return fmt.Sprintf("It needs blob %q, which does not exist", e.Missing[0])
	}
	return ""
}

// short reports whether the topology has fewer workers than it asks for and could use, or executors that run nowhere.
func (e Evidence) short() bool {
	executors, _ := e.Definition.AssignmentSize(e.Base, 0)
	assigned := 0
	for _, w := range e.Workers {
		assigned += w.Executors
	}
	return assigned < executors || !e.AnyWorkers && len(e.Workers) < min(int(e.Base.NumWorkers), executors)
}

// worstWorker returns the verdict on the first of the workers that do worst, as a verdict on the topology.
func (e Evidence) worstWorker() topology.Health {
	worst := verdict(topology.Healthy, "")
	for i := range e.Workers {
		w := &e.Workers[i]
		switch h := e.WorkerHealth(w); {
		case h.State == topology.Trouble:
			return verdict(h.State, w.sentence(h.Reason))
		case h.State == topology.Unknown:
			worst = verdict(h.State, "Not all of its supervisors have reported to this leader yet")
		case h.State == topology.Starting && worst.State == topology.Healthy:
			worst = verdict(h.State, "Not all of its workers have been running steadily yet")
		}
	}
	return worst
}

func (w *Worker) sentence(predicate string) string {
	return fmt.Sprintf("Its worker on %s:%d %s", w.Host, w.Slot.Port, predicate)
}

// WorkerHealth is the verdict on one worker. Its reason is a predicate, such as "went silent".
func (e Evidence) WorkerHealth(w *Worker) topology.Health {
	silence := e.Now.Sub(latest(w.Heard, w.Launched, w.Audible))
	switch {
	case w.Period > 0:
		return verdict(topology.Trouble, keepsDying)
	case w.neverRan() && silence > e.LaunchTime:
		return verdict(topology.Trouble, neverReported)
	case !w.neverRan() && silence > SilentAfter:
		return verdict(topology.Trouble, wentSilent)
	case w.Fault != "":
		return verdict(topology.Trouble, "replaces one that "+w.Fault)
	case w.Heard.IsZero() && w.Inherited && (w.Unreached || w.Proven):
		return verdict(topology.Unknown, "has not reported to this leader yet")
	case w.Heard.IsZero():
		return verdict(topology.Starting, "has not reported yet")
	case !w.Steady():
		return verdict(topology.Starting, "has not been running for long")
	}
	return verdict(topology.Healthy, "")
}

func latest(first time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if t.After(first) {
			first = t
		}
	}
	return first
}

// Trial holds a deploy's new version to a stricter standard than Health: one restart fails it. It returns why the version
// has failed, or else until when all of its workers are known to have run steadily, which is zero if they have not yet.
func Trial(e Evidence) (failure string, steadyUntil time.Time) {
	if failure := e.lacksBlobs(); failure != "" || len(e.Workers) == 0 {
		return failure, time.Time{}
	}
	steadyUntil = e.Now
	for i := range e.Workers {
		w := &e.Workers[i]
		if h := e.WorkerHealth(w); w.Restarts > 0 {
			return w.sentence(cmp.Or(w.Fault, "crashed")), time.Time{}
		} else if h.State == topology.Trouble {
			return w.sentence(cmp.Or(w.Fault, h.Reason)), time.Time{}
		}
		if !w.Steady() {
			steadyUntil = time.Time{}
		} else if w.confirmed.Before(steadyUntil) {
			steadyUntil = w.confirmed
		}
	}
	return "", steadyUntil
}
