package lifecycle

import (
	"maps"
	"math"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// The events that clients cause.

// Switch activates or deactivates the spouts.
type Switch struct{ To wire.TopologyStatus }

func (e Switch) step(s State, _ time.Time) (Outcome, error) {
	action := "activate"
	if e.To == wire.TopologyStatus_INACTIVE {
		action = "deactivate"
	}
	if s.Base.Status == e.To {
		return Outcome{State: s}, nil
	}
	if err := s.checkSteady(action); err != nil {
		return Outcome{}, err
	}
	return s.withBase(func(base *wire.StormBase) { base.Status = e.To }), nil
}

// Kill stops the spouts now, and removes the topology after the wait. It is never refused.
type Kill struct{ WaitSecs int32 }

func (e Kill) step(s State, now time.Time) (Outcome, error) {
	deadline := now.Add(seconds(e.WaitSecs))
	if s.Base.Status == wire.TopologyStatus_KILLED && s.Phase == Waiting && !s.Deadline.After(deadline) {
		return Outcome{State: s}, nil // of two kills, the earlier end wins
	}
	o := s.withBase(func(base *wire.StormBase) {
		base.Status = wire.TopologyStatus_KILLED
		base.PrevStatus = nil
		base.TopologyActionOptions = &wire.TopologyActionOptions{KillOptions: &wire.KillOptions{WaitSecs: &e.WaitSecs}}
	})
	o.Writes |= WriteHistory
	return o.waitUntil(deadline), nil
}

// Rebalance stops the spouts now, and after the wait places the topology afresh with the options applied.
type Rebalance struct {
	Options  wire.RebalanceOptions
	WaitSecs int32
}

func (e Rebalance) step(s State, now time.Time) (Outcome, error) {
	if err := s.checkSteady("rebalance"); err != nil {
		return Outcome{}, err
	}
	e.Options.WaitSecs = &e.WaitSecs
	o := s.withBase(func(base *wire.StormBase) {
		base.PrevStatus = new(base.Status)
		base.Status = wire.TopologyStatus_REBALANCING
		base.TopologyActionOptions = &wire.TopologyActionOptions{RebalanceOptions: &e.Options}
	})
	return o.waitUntil(now.Add(seconds(e.WaitSecs))), nil
}

// Debug sets event logging for a component, or for the whole topology under its id. Disabling keeps the percentage.
type Debug struct {
	Key     string
	Enable  bool
	Percent float64
}

func (e Debug) step(s State, _ time.Time) (Outcome, error) {
	options := &wire.DebugOptions{Enable: &e.Enable, Samplingpct: new(0.0)}
	if old := s.Base.ComponentDebug[e.Key]; !e.Enable && old != nil {
		options.Samplingpct = old.Samplingpct
	} else if e.Enable && !math.IsNaN(e.Percent) {
		options.Samplingpct = new(min(max(e.Percent, 0), 100))
	}
	all := map[string]*wire.DebugOptions{}
	maps.Copy(all, s.Base.ComponentDebug)
	all[e.Key] = options
	return s.withBase(func(base *wire.StormBase) { base.ComponentDebug = all }), nil
}
