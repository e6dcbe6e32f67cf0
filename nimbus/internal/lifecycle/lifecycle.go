// Package lifecycle says how a topology's status changes. It is a pure function of a state, an event and a time: the
// leader feeds it events, and carries out the writes and timers that it returns.
package lifecycle

import (
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Phase is how far a kill or rebalance has come. Which of the two it is stands in the StormBase.
type Phase int

// The phases. Only Steady and Waiting are stored, so a new leader takes a later one up from Waiting.
const (
	// Steady has nothing pending.
	Steady Phase = iota
	// Waiting lets tuples drain until the deadline.
	Waiting
	// Overriding lasts until the leader has stored a rebalance's overrides, and sends Overridden.
	Overriding
	// Placing lasts until a round has placed the target, and the leader sends Placed.
	Placing
	// Removed is the end.
	Removed
)

// State is one topology's. Step never modifies what it points at.
type State struct {
	Base     *wire.StormBase
	Phase    Phase
	Deadline time.Time       // of the pending kill or rebalance, if there is one
	Target   *wire.StormBase // the parallelism to place, while Placing
	// Deploy is the latest that it is a version of, or nil. Only StepDeploy changes a version's status during one.
	Deploy *topology.Deploy
}

// Writes is a set of changes to ZooKeeper, to be made in one transaction.
type Writes int

// The writes.
const (
	// WriteBase stores the StormBase and the deadline.
	WriteBase Writes = 1 << iota
	// WriteHistory records who may read a killed topology's logs.
	WriteHistory
	// WriteRemoval deletes the topology's nodes.
	WriteRemoval
)

// Outcome is what an event leads to. Its state holds only once its writes have succeeded.
type Outcome struct {
	State  State
	Writes Writes
	// Timer, unless it is zero, is when to send Due. It replaces any earlier timer.
	Timer time.Time
}

// An Event is something that happens to a topology.
type Event interface {
	step(s State, now time.Time) (Outcome, error)
}

// Step returns the outcome of an event, or why the event is refused.
func Step(s State, event Event, now time.Time) (Outcome, error) {
	if s.Phase == Removed {
		return Outcome{}, &topology.NotAliveError{Name: s.Base.Name}
	}
	return event.step(s, now)
}

// withBase returns the outcome of storing an edited copy of the StormBase.
func (s State) withBase(edit func(*wire.StormBase)) Outcome {
	base := *s.Base
	edit(&base)
	s.Base = &base
	return Outcome{State: s, Writes: WriteBase}
}

// waitUntil makes the outcome wait for a deadline.
func (o Outcome) waitUntil(deadline time.Time) Outcome {
	o.State.Phase = Waiting
	o.State.Deadline = deadline
	o.State.Target = nil
	o.Timer = deadline
	return o
}

func (s State) checkSteady(action string) error {
	switch {
	case s.Deploy.UnderWay():
		return refusal(action, s.Base, s.Deploy)
	case !s.resting():
		return fmt.Errorf("cannot %s topology %s while it is %s", action, s.Base.Name, s.Base.Status)
	}
	return nil
}

func (s State) resting() bool {
	return s.Base.Status == wire.TopologyStatus_ACTIVE || s.Base.Status == wire.TopologyStatus_INACTIVE
}

func seconds(secs int32) time.Duration { return time.Duration(secs) * time.Second }
