package leader

import (
	"errors"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// These calls change what a topology's running workers read from ZooKeeper.

// Debug turns event logging on or off for a component, or for the whole topology if that is empty.
func (t *Term) Debug(id, component string, enable bool, percent float64) error {
	return t.change(id, func(_ *live, next *topology.Topology) error {
		if _, known := next.Base.ComponentExecutors[component]; component == "" {
			component = next.ID
		} else if !known {
			return fmt.Errorf("topology %s has no component %q", next.Base.Name, component)
		}
		return t.writeBase(next, debugged(*next.Base, component, enable, percent))
	})
}

// SetLogLevels applies the updates and removals to the stored log levels.
func (t *Term) SetLogLevels(id string, changes map[string]*wire.LogLevel) error {
	return t.change(id, func(_ *live, next *topology.Topology) error {
		if err := next.Defined(); err != nil {
			return err
		}
		stored, err := t.State.LogConfig(t.ctx, id)
		if err != nil {
			return err
		}
		levels, err := mergeLogLevels(stored.NamedLoggerLevel, changes, time.Now())
		if err != nil {
			return err
		}
		op, err := t.encode(state.LogConfigsDir+"/"+id, &wire.LogConfig{NamedLoggerLevel: levels})
		if err != nil {
			return err
		}
		return t.write(op.Grant(coord.DigestIdentity(next.Definition.ZooKeeperPayload()), coord.ReadOnly))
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
func (t *Term) Profile(id string, request *wire.ProfileRequest) error {
	if request == nil || len(request.NodeInfo.Port) != 1 {
		return errors.New("a profiler request needs a host and exactly one port")
	}
	name := state.ProfileName(request.NodeInfo.Node, request.NodeInfo.Port[0], request.Action)
	if _, err := wire.ProfileActionFromString(request.Action.String()); err != nil || !coord.ValidName(name) {
		return fmt.Errorf("invalid profiler request: action %d on host %q", request.Action, request.NodeInfo.Node)
	}
	return t.change(id, func(*live, *topology.Topology) error {
		dir := state.ProfilerDir + "/" + id
		makeDir, err := t.put(dir, nil)
		if err != nil {
			return err
		}
		store, err := t.encode(dir+"/"+name, request)
		if err != nil {
			return err
		}
		return t.write(makeDir, store)
	})
}
