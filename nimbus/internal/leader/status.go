package leader

import (
	"fmt"
	"maps"
	"math"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Status changes are pure functions. Each takes a StormBase by value, and shares what it does not change.

const (
	active      = wire.TopologyStatus_ACTIVE
	inactive    = wire.TopologyStatus_INACTIVE
	rebalancing = wire.TopologyStatus_REBALANCING
	killed      = wire.TopologyStatus_KILLED
)

func checkSettled(base wire.StormBase, action string) error {
	if base.Status == active || base.Status == inactive {
		return nil
	}
	return fmt.Errorf("cannot %s topology %s while it is %s", action, base.Name, base.Status)
}

func switched(base wire.StormBase, status wire.TopologyStatus) (wire.StormBase, error) {
	action := "activate"
	if status == inactive {
		action = "deactivate"
	}
	err := checkSettled(base, action)
	base.Status = status
	return base, err
}

func beginKill(base wire.StormBase, waitSecs int32) wire.StormBase {
	base.Status, base.PrevStatus = killed, nil
	base.TopologyActionOptions = &wire.TopologyActionOptions{KillOptions: &wire.KillOptions{WaitSecs: &waitSecs}}
	return base
}

func beginRebalance(base wire.StormBase, options wire.RebalanceOptions, waitSecs int32) (wire.StormBase, error) {
	err := checkSettled(base, "rebalance")
	options.WaitSecs = &waitSecs
	base.Status, base.PrevStatus = rebalancing, new(base.Status)
	base.TopologyActionOptions = &wire.TopologyActionOptions{RebalanceOptions: &options}
	return base, err
}

// endRebalance takes the parallelism of target, and returns to the status from before.
func endRebalance(base wire.StormBase, target *wire.StormBase) wire.StormBase {
	base.Status = active
	if base.GetPrevStatus() == inactive {
		base.Status = inactive
	}
	base.PrevStatus, base.TopologyActionOptions = nil, nil
	base.NumWorkers, base.ComponentExecutors = target.NumWorkers, target.ComponentExecutors
	return base
}

// rebalanceOptions is never nil. A Java Nimbus leaves old options in place, so the caller checks the status first.
func rebalanceOptions(base *wire.StormBase) *wire.RebalanceOptions {
	if o := base.TopologyActionOptions; o != nil && o.RebalanceOptions != nil {
		return o.RebalanceOptions
	}
	return &wire.RebalanceOptions{}
}

// pendingWait returns the stored wait, which may be nil, of a kill or rebalance that is pending.
func pendingWait(base *wire.StormBase) (secs *int32, pending bool) {
	if o := base.TopologyActionOptions; base.Status == killed && o != nil && o.KillOptions != nil {
		secs = o.KillOptions.WaitSecs
	} else if base.Status == rebalancing {
		secs = rebalanceOptions(base).WaitSecs
	}
	return secs, base.Status == killed || base.Status == rebalancing
}

// debugged sets event logging for a component, or for the whole topology under its id. Disabling keeps the percentage.
func debugged(base wire.StormBase, key string, enable bool, percent float64) wire.StormBase {
	options := &wire.DebugOptions{Enable: &enable, Samplingpct: new(0.0)}
	if old := base.ComponentDebug[key]; !enable && old != nil {
		options.Samplingpct = old.Samplingpct
	} else if enable && !math.IsNaN(percent) {
		options.Samplingpct = new(min(max(percent, 0), 100))
	}
	all := map[string]*wire.DebugOptions{}
	maps.Copy(all, base.ComponentDebug)
	all[key], base.ComponentDebug = options, all
	return base
}
