package leader

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
)

// These calls change what a topology's running workers read from ZooKeeper.

// ErrNotOwner refuses credentials that are meant for another user's topology.
var ErrNotOwner = errors.New("the topology has another owner")

// Debug turns event logging on or off for a component, or for the whole topology if that is empty.
func (t *Term) Debug(name, component string, enable bool, percent float64) error {
	return t.changeNamed(name, func(_ *live, next *cluster.Topology) error {
		if _, known := next.Base.ComponentExecutors[component]; component == "" {
			component = next.ID
		} else if !known {
			return fmt.Errorf("topology %s has no component %q", name, component)
		}
		return t.writeBase(next, debugged(*next.Base, component, enable, percent))
	})
}

// SetLogLevels applies the updates and removals to the stored log levels.
func (t *Term) SetLogLevels(id string, changes map[string]*wire.LogLevel) error {
	return t.change(id, func(*live, *cluster.Topology) error {
		stored, err := t.State.LogConfig(t.ctx, id)
		if err != nil {
			return err
		}
		levels, err := mergeLogLevels(stored.NamedLoggerLevel, changes, time.Now())
		if err != nil {
			return err
		}
		return t.store(cluster.LogConfigsDir+"/"+id, &wire.LogConfig{NamedLoggerLevel: levels})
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
	name := cluster.ProfileName(request.NodeInfo.Node, request.NodeInfo.Port[0], request.Action)
	if _, err := wire.ProfileActionFromString(request.Action.String()); err != nil || !coord.ValidName(name) {
		return fmt.Errorf("invalid profiler request: action %d on host %q", request.Action, request.NodeInfo.Node)
	}
	return t.change(id, func(*live, *cluster.Topology) error {
		dir := cluster.ProfilerDir + "/" + id
		if err := t.write(coord.Create(dir, nil)); err != nil && !errors.Is(err, coord.ErrExists) {
			return err
		}
		return t.store(dir+"/"+name, request)
	})
}

// AddCredentials merges credentials over those that a topology has.
func (t *Term) AddCredentials(name string, added *wire.Credentials) error {
	if added == nil {
		added = &wire.Credentials{}
	}
	return t.changeNamed(name, func(_ *live, next *cluster.Topology) error {
		if owner := added.GetTopoOwner(); owner != "" && owner != next.Base.GetOwner() && owner != next.Base.GetPrincipal() {
			return fmt.Errorf("%w: %s belongs to %s, not %s", ErrNotOwner, name, next.Base.GetOwner(), owner)
		}
		stored, err := t.State.Credentials(t.ctx, next.ID)
		if err != nil {
			return err
		}
		merged := map[string]string{}
		maps.Copy(merged, stored.Creds)
		maps.Copy(merged, added.Creds)
		return t.store(cluster.CredentialsDir+"/"+next.ID, &wire.Credentials{Creds: merged})
	})
}

// store writes a node in Storm's encoding.
func (t *Term) store(path string, value thrift.TStruct) error {
	data, err := wire.Marshal(value)
	if err != nil {
		return err
	}
	op, err := t.put(path, data)
	if err != nil {
		return err
	}
	return t.write(op)
}
