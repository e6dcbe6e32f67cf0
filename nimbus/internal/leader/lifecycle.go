package leader

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Kill stops a topology's spouts now and removes it after the wait, which is its message timeout when nil.
func (t *Term) Kill(name string, waitSecs *int32) error {
	return t.changeNamed(name, func(l *live, next *cluster.Topology) error {
		if waitSecs == nil {
			waitSecs = t.defaultWait(next)
		}
		base := *next.Base
		base.Status = wire.TopologyStatus_KILLED
		base.TopologyActionOptions = &wire.TopologyActionOptions{KillOptions: &wire.KillOptions{WaitSecs: waitSecs}}
		data, err := wire.Marshal(&base)
		if err != nil {
			return err
		}
		if err := t.write(coord.Set(cluster.StormsDir+"/"+next.ID, data, coord.AnyVersion)); err != nil {
			return err
		}
		next.Base = &base
		l.now.Store(next)
		t.armPending(l)
		return nil
	})
}

func (t *Term) defaultWait(topology *cluster.Topology) *int32 {
	if topology.Definition != nil {
		return new(int32(topology.MessageTimeout() / time.Second))
	}
	secs, _ := t.Settings.Storm.Int("topology.message.timeout.secs")
	return new(int32(secs))
}

// armPending starts the wait of a killed topology, unless an earlier one ends sooner. It needs the topology's lock.
func (t *Term) armPending(l *live) {
	now := l.now.Load()
	if now.Base.Status != wire.TopologyStatus_KILLED {
		return
	}
	wait := t.defaultWait(now)
	if options := now.Base.TopologyActionOptions; options != nil && options.KillOptions != nil && options.KillOptions.WaitSecs != nil {
		wait = options.KillOptions.WaitSecs
	}
	due := time.Now().Add(time.Duration(*wait) * time.Second)
	if l.timer != nil {
		if l.due.Before(due) {
			return
		}
		l.timer.Stop()
	}
	l.due, l.timer = due, time.AfterFunc(time.Until(due), func() {
		t.spawn(func() { t.persist("removing topology "+now.ID, func() error { return t.remove(now.ID) }) })
	})
}

// persist repeats step until it succeeds or the Term ends.
func (t *Term) persist(name string, step func() error) {
	ctx, done := context.WithCancel(t.ctx)
	defer done()
	loop.Run(ctx, t.Log, name, func(context.Context) error {
		err := step()
		if err == nil || cluster.IsNotAlive(err) {
			done()
		}
		return err
	})
}

func (t *Term) remove(id string) error {
	var keys []string
	err := t.change(id, func(l *live, next *cluster.Topology) error {
		if err := t.write(coord.Delete(cluster.StormsDir+"/"+id, coord.AnyVersion)); err != nil {
			return err
		}
		l.removed = true
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.topologies, id)
		delete(t.names, next.Base.Name)
		keys = []string{topology.JarKey(id), topology.ConfKey(id), topology.CodeKey(id)}
		return nil
	})
	if err != nil {
		return err
	}
	t.State.Forget(id)
	t.Log.Info("topology removed", "topology", id)
	for _, dir := range []string{cluster.WorkerBeatsDir, cluster.ErrorsDir, cluster.BackpressureDir, cluster.CredentialsDir} {
		err = errors.Join(err, coord.DeleteTree(t.ctx, t.ZK, dir+"/"+id, t.fence))
	}
	return errors.Join(err, t.deleteBlobs(keys...))
}

func (t *Term) deleteBlobs(keys ...string) error {
	for _, key := range keys {
		_, err := t.Store.Get(t.ctx, key) // spares the bucket a request for a key that is absent
		if err == nil {
			err = t.Store.Delete(t.ctx, key, t.fence)
		}
		if err != nil && !errors.Is(err, blobstore.ErrNotFound) {
			return t.checked(err)
		}
	}
	return nil
}
