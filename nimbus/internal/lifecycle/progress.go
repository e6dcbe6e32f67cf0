package lifecycle

import (
	"cmp"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The events with which the leader carries a kill or rebalance to its end.

// holdPoll is how often a deadline that is held up is looked at again.
const holdPoll = 50 * time.Millisecond

// Resume is a new leader taking the topology over. A stored deadline is kept, but never lies more than the whole wait
// ahead, since another machine's clock set it. Without one, as after a Java Nimbus, the wait starts again.
type Resume struct{ DefaultWaitSecs int32 }

func (e Resume) step(s State, now time.Time) (Outcome, error) {
	wait, pending := pendingWait(s.Base)
	if !pending || s.Phase != Steady {
		return Outcome{State: s}, nil
	}
	latest := now.Add(seconds(*cmp.Or(wait, &e.DefaultWaitSecs)))
	if s.Deadline.IsZero() || s.Deadline.After(latest) {
		return s.withBase(func(*wire.StormBase) {}).waitUntil(latest), nil
	}
	return Outcome{State: s}.waitUntil(s.Deadline), nil
}

// pendingWait returns the stored wait, which may be nil. A Java Nimbus leaves old options in place, so the status decides.
func pendingWait(base *wire.StormBase) (secs *int32, pending bool) {
	switch options := cmp.Or(base.TopologyActionOptions, &wire.TopologyActionOptions{}); base.Status {
	case wire.TopologyStatus_KILLED:
		return cmp.Or(options.KillOptions, &wire.KillOptions{}).WaitSecs, true
	case wire.TopologyStatus_REBALANCING:
		return topology.PendingRebalance(base).WaitSecs, true
	}
	return nil, false
}

// Due is the timer going off.
type Due struct {
	// Held is set while a supervisor is fetching the topology, and would halt if it lost its assignment.
	Held bool
}

func (e Due) step(s State, now time.Time) (Outcome, error) {
	switch {
	case s.Phase != Waiting:
		return Outcome{State: s}, nil
	case now.Before(s.Deadline):
		return Outcome{State: s, Timer: s.Deadline}, nil
	case e.Held:
		return Outcome{State: s, Timer: now.Add(holdPoll)}, nil
	case s.Base.Status == wire.TopologyStatus_KILLED:
		return Vanished{}.step(s, now)
	}
	s.Phase = Overriding
	return Outcome{State: s}, nil
}

// Overridden says that a rebalance's overrides are stored, and gives the parallelism that it ends with.
type Overridden struct{ Target *wire.StormBase }

func (e Overridden) step(s State, _ time.Time) (Outcome, error) {
	if s.Phase == Overriding {
		s.Phase = Placing
		s.Target = e.Target
	}
	return Outcome{State: s}, nil
}

// Placed ends a rebalance. The leader writes the new assignment in the same transaction.
type Placed struct{}

func (Placed) step(s State, _ time.Time) (Outcome, error) {
	if s.Phase != Placing {
		return Outcome{State: s}, nil
	}
	return State{Base: s.Base}.withBase(func(base *wire.StormBase) {
		base.Status = wire.TopologyStatus_ACTIVE
		if base.GetPrevStatus() == wire.TopologyStatus_INACTIVE {
			base.Status = wire.TopologyStatus_INACTIVE
		}
		base.PrevStatus = nil
		base.TopologyActionOptions = nil
		base.NumWorkers = s.Target.NumWorkers
		base.ComponentExecutors = s.Target.ComponentExecutors
	}), nil
}

// Vanished says that somebody else has deleted the topology's StormBase.
type Vanished struct{}

func (Vanished) step(s State, _ time.Time) (Outcome, error) {
	s.Phase = Removed
	return Outcome{State: s, Writes: WriteRemoval}, nil
}
