package leader

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// SetStatus activates or deactivates a topology's spouts.
func (t *Term) SetStatus(id string, status wire.TopologyStatus) error {
	return t.change(id, func(_ *live, next *topology.Topology) error {
		base, err := switched(*next.Base, status)
		if err != nil || next.Base.Status == status {
			return err
		}
		return t.writeBase(next, base)
	})
}

// Kill stops a topology's spouts now and removes it after the wait, which is its message timeout when nil.
func (t *Term) Kill(id string, waitSecs *int32) error {
	return t.change(id, func(l *live, next *topology.Topology) error {
		past, err := json.Marshal(state.PastOf(next, time.Now()))
		if err != nil {
			return err
		}
		remember, err := t.put(state.HistoryDir+"/"+next.ID, past)
		if err != nil {
			return err
		}
		again, wait := next.Base.Status == killed, t.waitOf(next, waitSecs)
		if err := t.writeBase(next, beginKill(*next.Base, wait), remember); err != nil {
			return err
		}
		l.rebalanced.Store(nil)
		if !again || time.Until(l.due) > time.Duration(wait)*time.Second { // of two kills, the earlier end wins
			t.armPending(l, next)
		}
		return nil
	})
}

// Rebalance stops a topology's spouts now, and after the wait places it afresh with the options applied.
func (t *Term) Rebalance(caller auth.Caller, id string, options *wire.RebalanceOptions) error {
	return t.change(id, func(l *live, next *topology.Topology) error {
		base, err := beginRebalance(*next.Base, *options, t.waitOf(next, options.WaitSecs))
		if err = errors.Join(err, next.Defined()); err != nil {
			return err
		}
		changed, _, err := next.Definition.Rebalance(t.Settings.Storm, next.Base, options)
		if err == nil && changed != next.Definition {
			err = t.checkMappedBlobs(blobstore.As(t.ctx, caller.OnBlobs()), changed, next.Definition.BlobKeys()...)
		}
		if err != nil {
			return err
		}
		if err := t.writeBase(next, base); err != nil {
			return err
		}
		t.armPending(l, next)
		return nil
	})
}

// writeBase stores a topology's new StormBase, in one transaction with any other operations.
func (t *Term) writeBase(next *topology.Topology, base wire.StormBase, ops ...coord.Op) error {
	data, err := wire.Marshal(&base)
	if err != nil {
		return err
	}
	next.Base = &base
	return t.write(append(ops, coord.Set(state.StormsDir+"/"+next.ID, data, coord.AnyVersion))...)
}

func (t *Term) waitOf(of *topology.Topology, given *int32) int32 {
	if given != nil {
		return *given
	}
	if of.Definition != nil {
		return int32(of.Definition.MessageTimeout() / time.Second)
	}
	secs, _ := t.Settings.Storm.Int("topology.message.timeout.secs")
	return int32(secs)
}

// armPending starts the whole wait of the topology's kill or rebalance, if it has one. It needs the topology's lock.
func (t *Term) armPending(l *live, now *topology.Topology) {
	secs, pending := pendingWait(now.Base)
	if !pending {
		return
	}
	if l.disarm != nil {
		l.disarm()
	}
	name, finish := "rebalancing topology ", t.finishRebalance
	if now.Base.Status == killed {
		name, finish = "removing topology ", t.remove
	}
	wait := time.Duration(t.waitOf(now, secs)) * time.Second
	ctx, disarm := context.WithCancel(t.ctx)
	l.due, l.disarm = time.Now().Add(wait), disarm
	t.spawn(func() {
		defer disarm()
		loop.Sleep(ctx, wait)
		loop.Until(ctx, t.Log, name+now.ID, func(context.Context) error {
			if err := finish(now.ID); !topology.IsNotAlive(err) {
				return err
			}
			return nil
		})
	})
}

// finishRebalance stores the overrides and hands over to the next round, which writes the new StormBase and the new
// assignment together. Until then, a new leader would start the rebalance again.
func (t *Term) finishRebalance(id string) error {
	var now topology.Topology
	err := t.change(id, func(_ *live, next *topology.Topology) error {
		now = *next
		return next.Defined()
	})
	if err != nil || now.Base.Status != rebalancing {
		return err
	}
	changed, target, err := now.Definition.Rebalance(t.Settings.Storm, now.Base, rebalanceOptions(now.Base))
	if errors.As(err, new(*topology.InvalidError)) { // a Java Nimbus checks less
		t.Log.Warn("rebalancing without the requested changes", "topology", id, "error", err)
		changed, target, err = now.Definition, now.Base, nil
	}
	if err == nil && changed != now.Definition {
		now.Definition = changed
		_, err = t.storeDefinition(changed, nil)
	}
	if err != nil {
		return t.checked(err)
	}
	defer t.reschedule.Raise()
	return t.change(id, func(l *live, next *topology.Topology) error {
		if next.Definition = now.Definition; next.Base.Status == rebalancing {
			l.rebalanced.Store(target)
		}
		return nil
	})
}

// remove ends a topology in one transaction. What it leaves is for the sweep.
func (t *Term) remove(id string) error {
	return t.change(id, func(l *live, next *topology.Topology) error {
		ops := []coord.Op{coord.Delete(state.StormsDir+"/"+id, coord.AnyVersion)}
		for _, dir := range []string{state.AssignmentsDir, state.CredentialsDir, state.LogConfigsDir} {
			if _, err := t.ZK.Get(t.ctx, dir+"/"+id); err == nil {
				ops = append(ops, coord.Delete(dir+"/"+id, coord.AnyVersion))
			} else if !errors.Is(err, coord.ErrNoNode) {
				return err
			}
		}
		if err := t.write(ops...); err != nil {
			return err
		}
		l.removed = true
		t.dismiss(next)
		t.Log.Info("topology removed", "topology", id)
		return nil
	})
}
