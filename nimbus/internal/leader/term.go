// Package leader is what only the leading Nimbus does: it submits topologies, changes their status and cleans up.
package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

const maxCollectInterval = 10 * time.Minute

// ErrNotLeader refuses what only the leader may do. Clients recognise it by its words.
var ErrNotLeader = errors.New("this Nimbus is not the leader")

// Parts is what a leader works with.
type Parts struct {
	Settings  *conf.Settings
	ZK        coord.Client
	State     *cluster.State
	Store     *blobstore.Store
	Mirror    *blobsync.Mirror
	Transfers *upload.Transfers
	Log       *slog.Logger
}

// Term is one unbroken spell of leadership. Nobody else can write topology state during it, so it reads that state
// once and then keeps it in memory. A write whose outcome is unknown ends the Term, and the next one reads it all again.
type Term struct {
	Parts
	ctx   context.Context
	end   context.CancelCauseFunc
	fence coord.Op // fails once the Term is over; part of every write
	tasks sync.WaitGroup

	mu         sync.RWMutex
	topologies map[string]*live  // by id
	names      map[string]string // to id, for submissions under way too
}

// live is a topology in the leader's hands.
type live struct {
	now atomic.Pointer[cluster.Topology]

	mu      sync.Mutex // held during a change, which delays no other topology
	removed bool
	due     time.Time // of the pending kill
	timer   *time.Timer
}

// Begin starts the Term of the Nimbus that owns the latch node. It ends with ctx at the latest.
func Begin(ctx context.Context, parts Parts, latch string) (*Term, error) {
	// Raising the node's version shuts out the stragglers of this Nimbus's own earlier terms.
	if err := parts.ZK.Sync(ctx); err != nil {
		return nil, err
	}
	node, err := parts.ZK.Get(ctx, latch)
	if err != nil {
		return nil, err
	}
	if err := parts.ZK.Multi(ctx, coord.Set(latch, node.Data, node.Version)); err != nil {
		return nil, err
	}
	if err := coord.MakeDirs(ctx, parts.ZK, cluster.Dirs...); err != nil {
		return nil, err
	}
	topologies, err := parts.State.All(ctx)
	if err != nil {
		return nil, err
	}
	t := &Term{
		Parts: parts, fence: coord.Check(latch, node.Version+1),
		topologies: map[string]*live{}, names: map[string]string{},
	}
	t.ctx, t.end = context.WithCancelCause(ctx)
	for _, topology := range topologies {
		t.admit(topology)
	}
	return t, nil
}

// Run does the leader's background work until the Term ends. It returns the cause, unless that was Begin's context.
func (t *Term) Run() error {
	t.every("sweeping the jar inbox", t.Settings.InboxSweepInterval, func(ctx context.Context) error {
		return t.checked(t.Transfers.SweepInbox(ctx, t.fence))
	})
	t.every("collecting", min(max(t.Settings.Store.Retention/4, time.Second), maxCollectInterval), t.collect)
	t.every("reading topologies' blobs", time.Second, t.redefine)
	<-t.ctx.Done()
	t.mu.Lock()   // no task starts after this
	t.mu.Unlock() //nolint:staticcheck // a barrier
	t.tasks.Wait()
	if err := context.Cause(t.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (t *Term) collect(ctx context.Context) error {
	collected, err := t.Store.Collect(ctx, false)
	if err == nil && collected != (blobstore.Collected{}) {
		t.Log.Debug("collected", "objects", collected.Objects, "bytes", collected.Bytes, "uploads", collected.Uploads)
	}
	return err
}

// spawn runs a task in the background, unless the Term is over.
func (t *Term) spawn(task func()) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.ctx.Err() == nil {
		t.tasks.Go(task)
	}
}

func (t *Term) every(name string, interval time.Duration, step func(context.Context) error) {
	t.spawn(func() { loop.Every(t.ctx, t.Log, name, interval, step) })
}

// write applies the operations only if this Term still leads.
func (t *Term) write(ops ...coord.Op) error {
	if t.ctx.Err() != nil {
		return ErrNotLeader
	}
	err := t.ZK.Multi(t.ctx, append([]coord.Op{t.fence}, ops...)...)
	if errors.Is(err, coord.ErrUncertain) {
		t.end(err)
		return err
	}
	return t.checked(err)
}

// checked ends the Term if err says that its fence has failed.
func (t *Term) checked(err error) error {
	if t.fence.Caused(err) {
		t.end(fmt.Errorf("%w: %w", ErrNotLeader, err))
	}
	if err != nil && t.ctx.Err() != nil {
		return ErrNotLeader
	}
	return err
}
