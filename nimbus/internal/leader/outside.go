package leader

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// outsidePause lets somebody who deletes all of Storm's nodes reach the ones that end the Term, before it takes the
// loss of a StormBase at its word.
const outsidePause = time.Second

// outsideChanges follows what other programs, such as zkCli or `storm admin`, do to topologies' nodes.
type outsideChanges struct {
	fence    *fence
	table    *Table
	state    *state.State
	changes  *Changes
	interval time.Duration
}

func (o outsideChanges) step(ctx context.Context) error {
	changed, err := o.state.WatchTopologies(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(o.followBases(ctx), o.restoreAssignments(ctx)); err != nil {
		return o.fence.checked(err)
	}
	pause(ctx, changed, o.interval)
	loop.Sleep(ctx, outsidePause)
	return nil
}

// followBases lets go of the topologies whose StormBase is gone, and takes over those that have appeared.
func (o outsideChanges) followBases(ctx context.Context) error {
	before := o.table.entries()
	ids, err := o.state.IDs(ctx)
	if err != nil {
		return err
	}
	slices.Sort(ids)
	for _, e := range before {
		if _, found := slices.BinarySearch(ids, e.id); !found && e.now.Load().phase != lifecycle.Removed {
			if err := o.letGo(ctx, e.id); err != nil {
				return err
			}
		}
	}
	var appeared []*topology.Topology
	known := o.table.ids()
	for _, id := range slices.DeleteFunc(ids, func(id string) bool { return known[id] }) {
		// It is not alive if it cannot be decoded, or has been removed since it was listed.
		if t, err := o.state.Topology(ctx, id); err == nil && o.table.reserve(t.Base.Name, id) {
			defer o.table.release(t.Base.Name, id)
			appeared = append(appeared, t)
		} else if ignoreNotAlive(err) != nil {
			return err
		}
	}
	if appeared == nil {
		return nil
	}
	return o.changes.takeOver(appeared)
}

// letGo first makes sure that the rest of ZooKeeper's data is still there.
func (o outsideChanges) letGo(ctx context.Context, id string) error {
	if _, err := o.fence.store.Vouch(ctx); err != nil {
		return err
	}
	return o.changes.send(id, lifecycle.Vanished{})
}

// restoreAssignments writes those that have been deleted again. Workers of Storm 1.x, and the next leader, read them.
func (o outsideChanges) restoreAssignments(ctx context.Context) error {
	var assigned []string
	for _, e := range o.table.entries() {
		if e.now.Load().Assignment != nil {
			assigned = append(assigned, e.id)
		}
	}
	ids, err := o.state.Assigned(ctx)
	if err != nil {
		return err
	}
	slices.Sort(ids)
	var failures error
	for _, id := range assigned {
		if _, found := slices.BinarySearch(ids, id); found {
			continue
		}
		err := o.table.change(id, func(_ *entry, now *snapshot) error {
			op, err := o.state.SetAssignment(ctx, &now.Topology)
			if err != nil {
				return err
			}
			return o.fence.write(op)
		})
		failures = errors.Join(failures, ignoreNotAlive(err))
	}
	return failures
}
