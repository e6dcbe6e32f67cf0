package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Beat is what a worker last wrote to ZooKeeper.
type Beat struct {
	*wire.ClusterWorkerHeartbeat
	Time int64 // by the worker's clock
}

// Beats returns the beats of the topology's assigned workers, for those that have written one.
func (s *State) Beats(ctx context.Context, t *topology.Topology) (map[assignment.Slot]Beat, error) {
	slots := map[string]assignment.Slot{}
	for slot := range t.Assignment.Workers() {
		if name := fmt.Sprintf("%s-%d", slot.Node, slot.Port); coord.ValidName(name) {
			slots[name] = slot
		}
	}
	dir, beats := workerBeatsDir+"/"+t.ID, map[assignment.Slot]Beat{}
	return beats, coord.Each(ctx, s.zk, dir, slices.Collect(maps.Keys(slots)), func(name string, node coord.Node) error {
		beat := Beat{ClusterWorkerHeartbeat: new(wire.ClusterWorkerHeartbeat)}
		if !s.decode(dir+"/"+name, node.Data, beat.ClusterWorkerHeartbeat) {
			return nil
		}
		var wide wire.WideHeartbeatTime
		if beat.Time = int64(beat.GetTimeSecs()); beat.TimeSecs == nil && s.decode(dir+"/"+name, node.Data, &wide) {
			beat.Time = wide.TimeSecs
		}
		beats[slots[name]] = beat
		return nil
	})
}

// Errors returns what the components have reported, newest first. Each of them gets a key.
func (s *State) Errors(ctx context.Context, id string, components []string, choice wire.NumErrorsChoice) (map[string][]*wire.ErrorInfo, error) {
	dir := errorsDir + "/" + id
	var reporters []string
	if choice != wire.NumErrorsChoice_NONE {
		var err error
		if reporters, err = coord.List(ctx, s.zk, dir); err != nil {
			return nil, err
		}
		slices.Sort(reporters)
	}
	errs := make(map[string][]*wire.ErrorInfo, len(components))
	for _, component := range components {
		name := formEncode(component)
		if choice == wire.NumErrorsChoice_ONE {
			name += "-last-error"
		}
		var found map[string]*wire.ErrorInfo
		var err error
		if _, reported := slices.BinarySearch(reporters, name); reported && choice == wire.NumErrorsChoice_ONE {
			found, err = readNamed[wire.ErrorInfo](ctx, s, dir, name)
		} else if reported {
			found, err = readDir[wire.ErrorInfo](ctx, s, dir+"/"+name)
		}
		if err != nil {
			return nil, err
		}
		errs[component] = newestFirst(found)
	}
	return errs, nil
}

func newestFirst(byName map[string]*wire.ErrorInfo) []*wire.ErrorInfo {
	names := slices.SortedFunc(maps.Keys(byName), func(a, b string) int {
		return cmp.Or(cmp.Compare(byName[b].ErrorTimeSecs, byName[a].ErrorTimeSecs), strings.Compare(b, a))
	})
	errs := make([]*wire.ErrorInfo, len(names))
	for i, name := range names {
		errs[i] = byName[name]
	}
	return errs
}

// Java's form encoding differs from Go's in two characters.
var javaForm = strings.NewReplacer("%2A", "*", "~", "%7E")

func formEncode(text string) string { return javaForm.Replace(url.QueryEscape(text)) }

// LogConfig returns the log levels that the topology's workers are to use.
func (s *State) LogConfig(ctx context.Context, id string) (*wire.LogConfig, error) {
	return readOrZero[wire.LogConfig](ctx, s, logConfigsDir, id)
}

// Credentials returns what the topology's workers have been given.
func (s *State) Credentials(ctx context.Context, id string) (*wire.Credentials, error) {
	return readOrZero[wire.Credentials](ctx, s, credentialsDir, id)
}

func readOrZero[T any, P encoded[T]](ctx context.Context, s *State, dir, name string) (*T, error) {
	values, err := readNamed[T, P](ctx, s, dir, name)
	return cmp.Or(values[name], new(T)), err
}

// profileName names the node of a profiler request, in the topology's directory.
func profileName(host string, port int64, action wire.ProfileAction) string {
	return fmt.Sprintf("%s_%d_%s", host, port, action)
}

// ProfileRequests returns the requests for an action that wait for the workers of a component.
func (s *State) ProfileRequests(ctx context.Context, t *topology.Topology, component string, action wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	pending, err := readDir[wire.ProfileRequest](ctx, s, profilerDir+"/"+t.ID)
	requests := []*wire.ProfileRequest{}
	workers := t.Assignment.Workers()
	for _, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) {
		runs := slices.ContainsFunc(workers[slot], func(e assignment.Executor) bool {
			c, _ := t.Definition.ComponentOf(e.Start)
			return c.ID == component
		})
		if request := pending[profileName(t.Assignment.Hosts[slot.Node], int64(slot.Port), action)]; runs && request != nil {
			requests = append(requests, request)
		}
	}
	return requests, err
}
