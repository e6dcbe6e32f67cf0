package leader

import (
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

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
