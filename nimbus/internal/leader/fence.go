package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
)

// A fence is a Term's right to act. Every write goes through it, and every background task ends with it.
type fence struct {
	// ctx lasts as long as the Term, and acts for Nimbus.
	ctx context.Context
	end context.CancelCauseFunc
	// check fails once the Term is over. It is part of every write.
	check coord.Op
	// generation is the store's. A recovery ends the Term.
	generation int64

	zk    coord.Client
	store *blobstore.Store
	log   *slog.Logger
	latch string
	// cutOff closes when the connection to ZooKeeper is lost.
	cutOff <-chan struct{}

	spawning sync.Mutex
	tasks    sync.WaitGroup
}

// newFence fails while ZooKeeper's state is in doubt, so that supervisors never hear of it.
func newFence(ctx context.Context, p Parts, latch string) (*fence, error) {
	// The node has no children, so this hears only of its deletion or of a lost connection. After either, ZooKeeper may
	// come back with other data. And supervisors cannot find a leader that is cut off, so their silence means nothing.
	cutOff, err := p.ZK.WatchChildren(ctx, latch)
	if err != nil {
		return nil, err
	}
	generation, err := p.Store.Vouch(ctx)
	if err != nil {
		return nil, err
	}
	// Raising the node's version shuts out the stragglers of this Nimbus's own earlier terms.
	node, err := p.ZK.Get(ctx, latch)
	if err != nil {
		return nil, err
	}
	if err := p.ZK.Multi(ctx, coord.Set(latch, node.Data, node.Version)); err != nil {
		return nil, err
	}
	f := &fence{
		check: coord.Check(latch, node.Version+1), generation: generation,
		zk: p.ZK, store: p.Store, log: p.Log, latch: latch, cutOff: cutOff,
	}
	f.ctx, f.end = context.WithCancelCause(blobstore.As(ctx, auth.Nimbus.OnBlobs()))
	return f, nil
}

// wait returns when the Term and its tasks have ended, with the cause unless that was its context.
func (f *fence) wait() error {
	select {
	case <-f.cutOff:
	case <-f.ctx.Done():
	}
	f.stop(nil)
	if err := context.Cause(f.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (f *fence) stop(cause error) {
	f.spawning.Lock()
	f.end(cause)
	f.spawning.Unlock()
	f.tasks.Wait()
}

// checkPaired ends the Term if the store's latest check found a mismatch. It makes no network call.
func (f *fence) checkPaired() error {
	if err := f.store.LastCheck(); errors.Is(err, blobstore.ErrMismatch) {
		f.end(err)
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	select {
	case <-f.cutOff:
		f.end(nil)
	default:
	}
	if f.ctx.Err() != nil {
		return ErrNotLeader
	}
	return nil
}

// checkGeneration ends the Term if the store has been recovered during it.
func (f *fence) checkGeneration(generation int64) error {
	if generation != f.generation {
		f.end(fmt.Errorf("a recovery has moved the store to generation %d", generation))
		return ErrNotLeader
	}
	return nil
}

// confirm asks ZooKeeper whether this Term still leads.
func (f *fence) confirm(ctx context.Context) error {
	if err := f.zk.Sync(ctx); err != nil {
		return err
	}
	_, err := f.zk.Get(ctx, f.latch)
	if errors.Is(err, coord.ErrNoNode) {
		f.end(ErrNotLeader)
	}
	return cmp.Or(f.checkPaired(), err)
}

// write applies the operations only if this Term still leads.
func (f *fence) write(ops ...coord.Op) error {
	if err := f.checkPaired(); err != nil {
		return err
	}
	err := f.zk.Multi(f.ctx, append([]coord.Op{f.check}, ops...)...)
	if errors.Is(err, coord.ErrUncertain) {
		f.end(err)
		return err
	}
	return f.checked(err)
}

// checked ends the Term if err says that its check has failed. It reports any failure after the end as ErrNotLeader.
func (f *fence) checked(err error) error {
	if f.check.Caused(err) {
		f.end(fmt.Errorf("%w: %w", ErrNotLeader, err))
	}
	if err != nil && f.ctx.Err() != nil {
		return ErrNotLeader
	}
	return err
}

// spawn runs a task in the background, unless the Term is over.
func (f *fence) spawn(task func()) {
	f.spawning.Lock()
	defer f.spawning.Unlock()
	if f.ctx.Err() == nil {
		f.tasks.Go(task)
	}
}

func (f *fence) loop(name string, step func(context.Context) error) {
	f.spawn(func() { loop.Run(f.ctx, f.log, name, step) })
}

func (f *fence) every(name string, interval time.Duration, step func(context.Context) error) {
	f.spawn(func() { loop.Every(f.ctx, f.log, name, interval, step) })
}
