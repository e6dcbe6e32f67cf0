package leader

import (
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// Tuning changes what a topology's running workers read from ZooKeeper. None of it is in the bucket.
type Tuning struct {
	fence *fence
	table *Table
	state *state.State
}

// SetLogLevels applies the updates and removals to the stored log levels.
func (t *Tuning) SetLogLevels(id string, changes map[string]*wire.LogLevel) error {
	return t.table.change(id, func(_ *entry, now *snapshot) error {
		if err := now.Defined(); err != nil {
			return err
		}
		config, err := t.state.LogConfig(t.fence.ctx, id)
		if err != nil {
			return t.fence.checked(err)
		}
		levels, err := mergeLogLevels(config.NamedLoggerLevel, changes, time.Now())
		if err != nil {
			return err
		}
		op, err := t.state.SetLogConfig(t.fence.ctx, &now.Topology, &wire.LogConfig{NamedLoggerLevel: levels})
		if err != nil {
			return t.fence.checked(err)
		}
		return t.fence.write(op)
	})
}

func mergeLogLevels(stored, changes map[string]*wire.LogLevel, now time.Time) (map[string]*wire.LogLevel, error) {
	levels := map[string]*wire.LogLevel{}
	for logger, level := range stored {
		levels[logger] = new(*level)
		levels[logger].Action = wire.LogLevelAction_UNCHANGED
	}
	for logger, change := range changes {
		switch {
		case logger == "":
			return nil, errors.New("a logger's name is empty; the root logger is called ROOT")
		case change.Action == wire.LogLevelAction_REMOVE:
			delete(levels, logger)
		case change.Action == wire.LogLevelAction_UPDATE:
			level := *change
			level.ResetLogLevelTimeoutEpoch = nil
			if secs := level.GetResetLogLevelTimeoutSecs(); secs > 0 {
				level.ResetLogLevelTimeoutEpoch = new(now.Add(time.Duration(secs) * time.Second).UnixMilli())
			}
			levels[logger] = &level
		}
	}
	return levels, nil
}

// Profile leaves a request for the supervisor of one worker, which deletes it when it is done.
func (t *Tuning) Profile(id string, request *wire.ProfileRequest) error {
	return t.table.change(id, func(*entry, *snapshot) error {
		ops, err := t.state.AddProfileRequest(t.fence.ctx, id, request)
		if err != nil {
			return t.fence.checked(err)
		}
		return t.fence.write(ops...)
	})
}
