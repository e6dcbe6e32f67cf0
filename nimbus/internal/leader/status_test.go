package leader

import (
	"math"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestOnlySettledTopologiesSwitchOrRebalance(t *testing.T) {
	for status, allowed := range map[wire.TopologyStatus]bool{active: true, inactive: true, rebalancing: false, killed: false} {
		base := wire.StormBase{Name: "t", Status: status}
		_, switchErr := switched(base, inactive)
		_, rebalanceErr := beginRebalance(base, wire.RebalanceOptions{}, 1)
		if (switchErr == nil) != allowed || (rebalanceErr == nil) != allowed {
			t.Errorf("%s: %v; %v", status, switchErr, rebalanceErr)
		}
	}
}

func TestRebalanceReturnsToTheStatusFromBefore(t *testing.T) {
	for _, status := range []wire.TopologyStatus{active, inactive} {
		base, _ := beginRebalance(wire.StormBase{Status: status, NumWorkers: 1}, wire.RebalanceOptions{}, 7)
		base = debugged(base, "c", true, 5)
		if secs, pending := pendingWait(&base); !pending || *secs != 7 {
			t.Errorf("the wait is %v, %v", secs, pending)
		}
		base = endRebalance(base, &wire.StormBase{NumWorkers: 3})
		if _, pending := pendingWait(&base); pending || base.Status != status || base.NumWorkers != 3 || len(base.ComponentDebug) != 1 {
			t.Errorf("ended as %v", &base)
		}
	}
}

func TestOptionsLeftByJavaNimbusAreNotPending(t *testing.T) {
	base := beginKill(wire.StormBase{}, 5)
	base.Status = active
	if _, pending := pendingWait(&base); pending {
		t.Error("an active topology has a pending kill")
	}
}

func TestDebugClampsAndKeepsThePercentage(t *testing.T) {
	var base wire.StormBase
	for _, step := range []struct {
		enable      bool
		given, want float64
	}{{true, 10, 10}, {true, 10, 10}, {false, 99, 10}, {true, 250, 100}, {true, -1, 0}, {true, math.NaN(), 0}} {
		base = debugged(base, "c", step.enable, step.given)
		if got := base.ComponentDebug["c"]; got.GetEnable() != step.enable || got.GetSamplingpct() != step.want {
			t.Errorf("%+v gave %v", step, got)
		}
	}
}

func TestLogLevelsMerge(t *testing.T) {
	update := func(secs int32) *wire.LogLevel {
		return &wire.LogLevel{Action: wire.LogLevelAction_UPDATE, ResetLogLevelTimeoutSecs: &secs}
	}
	levels, err := mergeLogLevels(
		map[string]*wire.LogLevel{"kept": update(0), "removed": update(0)},
		map[string]*wire.LogLevel{"removed": {Action: wire.LogLevelAction_REMOVE}, "timed": update(2), "lasting": update(0)},
		time.Unix(1, 0))
	if err != nil || len(levels) != 3 || levels["kept"].Action != wire.LogLevelAction_UNCHANGED ||
		levels["timed"].GetResetLogLevelTimeoutEpoch() != 3000 || levels["lasting"].ResetLogLevelTimeoutEpoch != nil {
		t.Errorf("got %v, %v", levels, err)
	}
}
