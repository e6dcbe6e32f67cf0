package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// bucketWait is how long a rebalance with overrides waits to learn whether the bucket can be written.
const bucketWait = 10 * time.Second

// Rebalance stops a topology's spouts now, and after the wait places it afresh with the options applied.
func (c *Changes) Rebalance(caller auth.Caller, t *topology.Topology, options *wire.RebalanceOptions) error {
	event := lifecycle.Rebalance{Options: *options, WaitSecs: *cmp.Or(options.WaitSecs, new(c.defaultWait(t)))}
	_, err := lifecycle.Step(lifecycle.State{Base: t.Base, Deploy: t.Deploy}, event, time.Now())
	if err = errors.Join(err, t.Defined()); err != nil {
		return err
	}
	changed, _, err := t.Definition.Rebalance(c.storm, t.Base, options)
	if err == nil && changed != t.Definition {
		err = c.checkOverrides(caller, t, changed)
	}
	if err != nil {
		return c.fence.checked(err)
	}
	return c.command(t.ID, event)
}

// checkOverrides refuses what could not be stored when the wait is over, by which time the spouts would have stopped.
func (c *Changes) checkOverrides(caller auth.Caller, t *topology.Topology, changed *topology.Definition) error {
	before := topology.MappedKeys(t.Conf())
	added := slices.DeleteFunc(topology.MappedKeys(changed.Conf), func(key string) bool {
		_, found := slices.BinarySearch(before, key)
		return found
	})
	rights := blobRights{store: c.store, storm: c.storm, owner: t.Base.GetOwner()}
	if err := rights.checkMapped(blobstore.As(c.fence.ctx, caller.OnBlobs()), added); err != nil {
		return err
	}
	room, err := c.follower.definitions.Admit(changed)
	if err != nil {
		return err
	}
	room.Return()
	e := c.table.find(t.ID)
	if e == nil {
		return &topology.NotAliveError{Name: t.ID}
	}
	if err := c.manifests.probe(e, bucketWait); err != nil {
		return fmt.Errorf("cannot rebalance topology %s with overrides, because the bucket cannot be written: %w", t.Base.Name, err)
	}
	return nil
}

// override stores the overrides of a rebalance whose wait is over, and hands it over to the next round. That writes the
// new StormBase and the new assignment together. Until then, a new leader would do this again.
func (c *Changes) override(ctx context.Context, e *entry) error {
	if e.now.Load().phase != lifecycle.Overriding {
		return nil
	}
	slow := time.AfterFunc(manifestWait, func() { c.stall(e, errors.New("the bucket has not answered yet")) })
	target, err := c.storeOverrides(ctx, e)
	slow.Stop()
	if err != nil {
		c.stall(e, err)
		return c.fence.checked(err)
	}
	return c.send(e.id, lifecycle.Overridden{Target: target})
}

// stall gives the reason why a rebalance does not end, for sched_status.
func (c *Changes) stall(e *entry, reason error) {
	_ = c.table.change(e.id, func(_ *entry, next *snapshot) error { // it may have been removed
		if next.phase == lifecycle.Overriding {
			next.stalled = reason
		}
		return nil
	})
	c.table.changed.Raise()
}

// storeOverrides returns the parallelism that the rebalance ends with.
func (c *Changes) storeOverrides(ctx context.Context, e *entry) (*wire.StormBase, error) {
	// The overrides go over the very blobs that they replace, so that a client's update in between is not lost.
	records, err := stored.OwnRecords(ctx, c.store, e.id)
	if err != nil {
		return nil, err
	}
	definition, err := c.follower.definitions.Among(ctx, e.id, records)
	if err != nil {
		return nil, err
	}
	base := e.now.Load().Base
	changed, target, err := definition.Rebalance(c.storm, base, topology.PendingRebalance(base))
	if err != nil { // a Java Nimbus checks less
		c.fence.log.Warn("rebalancing without the requested changes", "topology", e.id, "error", err)
		return base, nil
	}
	if changed != definition {
		if err := c.manifests.saveDefinition(ctx, e, changed, records); err != nil {
			return nil, err
		}
	}
	return target, c.follower.refresh(ctx, e)
}
