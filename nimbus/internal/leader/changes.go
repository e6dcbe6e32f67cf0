package leader

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Changes feeds events to package lifecycle, and carries out their outcomes.
type Changes struct {
	fence     *fence
	table     *Table
	state     *state.State
	store     *blobstore.Store
	storm     conf.Map
	delivery  *Delivery
	manifests *manifests
	follower  *Follower
}

// SetStatus activates or deactivates a topology's spouts.
func (c *Changes) SetStatus(id string, status wire.TopologyStatus) error {
	return c.command(id, lifecycle.Switch{To: status})
}

// Kill stops a topology's spouts now and removes it after the wait, which is its message timeout when nil.
func (c *Changes) Kill(t *topology.Topology, waitSecs *int32) error {
	return c.command(t.ID, c.killEvent(t, waitSecs))
}

func (c *Changes) killEvent(t *topology.Topology, waitSecs *int32) lifecycle.Kill {
	return lifecycle.Kill{WaitSecs: *cmp.Or(waitSecs, new(c.defaultWait(t)))}
}

// Debug turns event logging on or off for a component, or for the whole topology if that is empty.
func (c *Changes) Debug(t *topology.Topology, component string, enable bool, percent float64) error {
	if _, known := t.Base.ComponentExecutors[component]; !known && component != "" {
		return fmt.Errorf("topology %s has no component %q", t.Base.Name, component)
	}
	return c.command(t.ID, lifecycle.Debug{Key: cmp.Or(component, t.ID), Enable: enable, Percent: percent})
}

func (c *Changes) defaultWait(t *topology.Topology) int32 {
	if t.Definition != nil {
		return int32(t.Definition.MessageTimeout() / time.Second)
	}
	return int32(seconds(c.storm, "topology.message.timeout.secs") / time.Second)
}

// command applies a client's event. ZooKeeper has it at once, and the manifest follows, so it works without the bucket.
func (c *Changes) command(id string, event lifecycle.Event) error {
	var changed *entry
	err := c.table.change(id, func(e *entry, next *snapshot) error {
		changed = e
		next.commanded = true
		return c.step(e, next, event)
	})
	if topology.IsNotAlive(err) { // its node may have been deleted from outside
		_ = c.send(id, lifecycle.Vanished{})
	}
	if err != nil {
		return err
	}
	crashpoint.At("manifest.behind")
	c.manifests.await(changed)
	return nil
}

// send applies one of the leader's own events. It does nothing for a topology that has been removed.
func (c *Changes) send(id string, event lifecycle.Event) error {
	err := c.table.change(id, func(e *entry, next *snapshot) error { return c.step(e, next, event) })
	c.manifests.behind.Raise()
	return ignoreNotAlive(err)
}

func ignoreNotAlive(err error) error {
	if topology.IsNotAlive(err) {
		return nil
	}
	return err
}

// step applies an event to next and writes its outcome. It needs the entry's lock.
func (c *Changes) step(e *entry, next *snapshot, event lifecycle.Event) error {
	outcome, ops, err := c.plan(next, event)
	if err != nil {
		return err
	}
	var killed []*snapshot
	if outcome.Writes&lifecycle.WriteHistory != 0 {
		killed = append(killed, next)
	}
	if err := c.write(ops, killed...); err != nil {
		return err
	}
	if !outcome.Timer.IsZero() {
		c.setTimer(e, outcome.Timer)
	}
	if next.phase == lifecycle.Removed {
		c.fence.log.Info("topology removed", "topology", e.id, "status", next.Base.Status)
	}
	return nil
}

// plan gives next the event's outcome, and returns the operations that store it.
func (c *Changes) plan(next *snapshot, event lifecycle.Event) (o lifecycle.Outcome, ops []coord.Op, err error) {
	if o, err = lifecycle.Step(next.lifecycle(), event, time.Now()); err != nil {
		return o, nil, err
	}
	ops, err = c.adopt(next, o)
	return o, ops, err
}

// adopt gives next an outcome's state, and returns the operations that store it.
func (c *Changes) adopt(next *snapshot, o lifecycle.Outcome) (ops []coord.Op, err error) {
	next.Base = o.State.Base
	next.Deadline = o.State.Deadline
	next.phase = o.State.Phase
	next.target = o.State.Target
	if next.phase != lifecycle.Overriding {
		next.stalled = nil
	}
	switch {
	case o.Writes&lifecycle.WriteRemoval != 0:
		ops, err = c.state.Remove(c.fence.ctx, next.ID)
	case o.Writes&lifecycle.WriteBase != 0:
		ops, err = c.state.SetBase(c.fence.ctx, &next.Topology)
	}
	return ops, c.fence.checked(err)
}

// write adds the history of the topologies that the operations kill. It does without if ZooKeeper refuses that, since a
// kill always has to work.
func (c *Changes) write(ops []coord.Op, killed ...*snapshot) error {
	if len(ops) == 0 {
		return nil
	}
	if len(killed) == 0 {
		return c.fence.write(ops...)
	}
	err := c.writeWithHistory(ops, killed)
	if err == nil || c.fence.ctx.Err() != nil {
		return err
	}
	c.fence.log.Warn("killing a topology without recording it in the history", "topology", killed[0].ID, "error", err)
	return c.fence.write(ops...)
}

func (c *Changes) writeWithHistory(ops []coord.Op, killed []*snapshot) error {
	for _, t := range killed {
		history, err := c.state.AddHistory(c.fence.ctx, &t.Topology, time.Now())
		if err != nil {
			return err
		}
		ops = append(ops, history)
	}
	return c.fence.write(ops...)
}

// setTimer needs the entry's lock.
func (c *Changes) setTimer(e *entry, due time.Time) {
	if e.stopTimer != nil {
		e.stopTimer()
	}
	ctx, stop := context.WithCancel(c.fence.ctx)
	e.stopTimer = stop
	c.fence.spawn(func() {
		defer stop()
		loop.Sleep(ctx, time.Until(due))
		loop.Until(ctx, c.fence.log, "ending the wait of topology "+e.id, func(ctx context.Context) error {
			if err := c.send(e.id, lifecycle.Due{Held: c.delivery.withdraw(e.id)}); err != nil {
				return err
			}
			return c.override(ctx, e)
		})
	})
}

// takeOver takes charge of topologies that others have written, and takes up their kills and rebalances.
func (c *Changes) takeOver(topologies []*topology.Topology) error {
	deadlines, err := c.state.Deadlines(c.fence.ctx)
	if err != nil {
		return err
	}
	verdicts, _, err := c.state.Verdicts(c.fence.ctx)
	if err != nil {
		return err
	}
	if err := c.readDeploys(topologies); err != nil {
		return err
	}
	snapshots, err := c.follower.read(topologies)
	if err != nil {
		return err
	}
	for _, s := range snapshots {
		s.Deadline = deadlines[s.ID]
		c.table.add(s, nil, verdicts[s.ID])
	}
	stored.InParallel(snapshots, func(s *snapshot) {
		resume := func(context.Context) error {
			return c.send(s.ID, lifecycle.Resume{DefaultWaitSecs: c.defaultWait(&s.Topology)})
		}
		if resume(c.fence.ctx) != nil {
			c.fence.spawn(func() { loop.Until(c.fence.ctx, c.fence.log, "taking over topology "+s.ID, resume) })
		}
	})
	return nil
}

// readDeploys gives topologies their stored deploys, and deletes those that a recovery has made void.
func (c *Changes) readDeploys(topologies []*topology.Topology) error {
	if err := c.state.AddDeploys(c.fence.ctx, topologies...); err != nil {
		return err
	}
	var void []coord.Op
	for _, t := range topologies {
		if t.Deploy != nil && t.Deploy.Generation != c.fence.generation {
			t.Deploy = nil
			void = append(void, state.DeleteDeploy(t.ID))
		}
	}
	return c.fence.checked(coord.Batches(c.fence.ctx, c.fence.zk, void, c.fence.check))
}
