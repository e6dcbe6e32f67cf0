package leader

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// fleet is the live supervisors by node id. It is never modified.
type fleet = map[string]*wire.SupervisorInfo

// Supervisors implements topology.Source. What they say of themselves is up to one monitor interval old.
func (t *Term) Supervisors(context.Context) (map[string]*wire.SupervisorInfo, error) {
	return *t.supervisors.Load(), nil
}

// watchSupervisors reads all supervisors once, and then only the newcomers for one monitor interval.
func (t *Term) watchSupervisors(ctx context.Context) error {
	var known fleet
	for refresh := time.After(t.Settings.MonitorInterval); ; {
		changed, err := t.ZK.WatchChildren(ctx, state.SupervisorsDir)
		if err != nil {
			return err
		}
		if known, err = t.readSupervisors(ctx, known); err != nil {
			return err
		}
		if before := t.supervisors.Swap(new(known)); !sameSlots(*before, known) {
			t.reschedule.Raise()
		}
		select {
		case <-changed:
		case <-refresh:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *Term) readSupervisors(ctx context.Context, known fleet) (fleet, error) {
	ids, err := coord.List(ctx, t.ZK, state.SupervisorsDir)
	if err != nil {
		return nil, err
	}
	all, err := t.State.SupervisorsNamed(ctx, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return known[id] != nil }))
	for _, id := range ids {
		if known[id] != nil {
			all[id] = known[id]
		}
	}
	return all, err
}

func sameSlots(a, b fleet) bool {
	for id, info := range a {
		if b[id] == nil || !slices.Equal(info.Meta, b[id].Meta) {
			return false
		}
	}
	return len(a) == len(b)
}

// daemonOf returns the id of the supervisor process behind a node. Each NUMA zone is a node of its own.
func daemonOf(node string) string {
	id, _, _ := strings.Cut(node, "-numa-")
	return id
}
