// Package leader is what only the leading Nimbus does: it takes topologies in, schedules them, watches their
// workers and cleans up after them.
package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

const (
	maxCollectInterval = 10 * time.Minute
	// maxNodeData leaves room in a transaction for a StormBase beside an assignment.
	maxNodeData = coord.MaxRequest - 100_000
)

// ErrNotLeader refuses what only the leader may do. Clients recognise it by its words.
var ErrNotLeader = errors.New("this Nimbus is not the leader")

// Parts is what a leader works with.
type Parts struct {
	Settings    *conf.Settings
	ZK          coord.Client
	State       *state.State
	Definitions *stored.Definitions
	Store       *blobstore.Store
	Mirror      *blobsync.Mirror
	Transfers   *upload.Transfers
	Log         *slog.Logger
	Metrics     *metrics.Nimbus
	// ToSupervisor is how assignments are pushed.
	ToSupervisor rpc.Options
	IssueTokens  bool
}

// Term is one unbroken spell of leadership. Nobody else can write topology state during it, so it reads that state
// once and then keeps it in memory. A write whose outcome is unknown ends the Term, and the next one reads it all again.
type Term struct {
	Parts
	ctx     context.Context
	end     context.CancelCauseFunc
	began   time.Time
	latch   string
	fence   coord.Op // fails once the Term is over; part of every write
	planner *schedule.Planner

	reschedule, sweepNow loop.Signal
	supervisors          atomic.Pointer[fleet]
	blacklist            atomic.Pointer[schedule.Blacklist]
	pushes               pushes

	spawning sync.Mutex
	tasks    sync.WaitGroup

	mu         sync.RWMutex                                 // never held across a network call
	topologies map[string]*live                             // by id
	names      map[string]string                            // to id, for submissions under way too
	hosted     map[string]map[string]*assignment.Assignment // by supervisor and topology id
	reported   map[string]time.Time                         // when each supervisor first sent heartbeats
	ended      map[string]bool                              // ids whose remains can go at once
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
	if err := coord.MakeDirs(ctx, parts.ZK, state.Dirs...); err != nil {
		return nil, err
	}
	topologies, err := stored.Source{State: parts.State, Definitions: parts.Definitions}.All(ctx)
	if err != nil {
		return nil, err
	}
	supervisors, err := parts.State.Supervisors(ctx)
	if err != nil {
		return nil, err
	}
	t := &Term{
		Parts: parts, began: time.Now(), latch: latch, fence: coord.Check(latch, node.Version+1),
		planner:    schedule.New(parts.Settings),
		reschedule: loop.NewSignal(), sweepNow: loop.NewSignal(),
		pushes:     pushes{again: map[string]bool{}, failed: map[string]bool{}},
		topologies: map[string]*live{}, names: map[string]string{}, hosted: map[string]map[string]*assignment.Assignment{},
		reported: map[string]time.Time{}, ended: map[string]bool{},
	}
	t.ctx, t.end = context.WithCancelCause(ctx)
	t.supervisors.Store(&supervisors)
	t.blacklist.Store(&schedule.Blacklist{})
	for _, top := range topologies {
		t.admit(top)
	}
	return t, nil
}

// Run does the leader's background work until the Term ends. It returns the cause, unless that was Begin's context.
func (t *Term) Run() error {
	settings := t.Settings
	t.loop("scheduling", t.schedule)
	t.loop("watching supervisors", t.watchSupervisors)
	t.loop("cleaning up after topologies", (&sweeper{Term: t, noticed: map[string]time.Time{}}).step)
	t.every("watching workers", livenessInterval, t.watchWorkers)
	t.every("reading workers' beats", min(settings.MonitorInterval, beatInterval), t.readBeats)
	t.every("reading topologies' blobs", time.Second, t.redefine)
	t.every("collecting", min(max(settings.Store.Retention/4, time.Second), maxCollectInterval), t.collect)
	t.every("expiring topology history", cmp.Or(seconds(settings.Storm, "logviewer.cleanup.interval.secs"), time.Hour), t.expireHistory)
	t.every("sweeping the jar inbox", settings.InboxSweepInterval, func(ctx context.Context) error {
		return t.checked(t.Transfers.SweepInbox(ctx, t.fence))
	})
	if t.IssueTokens {
		t.every("renewing worker tokens", max(seconds(settings.Storm, "nimbus.credential.renewers.freq.secs"), time.Second), t.renewTokens)
	}

	// Supervisors cannot find a leader that is cut off from ZooKeeper, so it must not take their silence for death.
	cutOff, err := t.ZK.WatchChildren(t.ctx, t.latch)
	if err == nil {
		select {
		case <-cutOff:
		case <-t.ctx.Done():
		}
	}
	t.spawning.Lock()
	t.end(err)
	t.spawning.Unlock()
	t.tasks.Wait()
	if err := context.Cause(t.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (t *Term) collect(ctx context.Context) error {
	began, m := time.Now(), t.Store.Metrics()
	collected, err := t.Store.Collect(ctx, false)
	if ctx.Err() == nil {
		m.Collections.Ran(began, err)
	}
	if err == nil {
		m.CollectedObjects.Add(float64(collected.Objects))
		m.CollectedBytes.Add(float64(collected.Bytes))
	}
	if errors.Is(err, blobstore.ErrCorrupt) { // trying again soon would list the whole bucket in vain
		t.Log.Error("cannot collect", "error", err)
		return nil
	}
	return err
}

// spawn runs a task in the background, unless the Term is over.
func (t *Term) spawn(task func()) {
	t.spawning.Lock()
	defer t.spawning.Unlock()
	if t.ctx.Err() == nil {
		t.tasks.Go(task)
	}
}

func (t *Term) loop(name string, step func(context.Context) error) {
	t.spawn(func() { loop.Run(t.ctx, t.Log, name, step) })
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

// put returns the operation that gives a node its data, whether it exists or not.
func (t *Term) put(path string, data []byte) (coord.Op, error) {
	_, err := t.ZK.Get(t.ctx, path)
	if errors.Is(err, coord.ErrNoNode) {
		return coord.Create(path, data), nil
	}
	return coord.Set(path, data, coord.AnyVersion), t.checked(err)
}

// encode is put for a value in Storm's encoding.
func (t *Term) encode(path string, value thrift.TStruct) (coord.Op, error) {
	data, err := wire.Marshal(value)
	if err != nil {
		return coord.Op{}, err
	}
	return t.put(path, data)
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
