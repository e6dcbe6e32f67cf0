package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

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
