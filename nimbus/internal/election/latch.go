// Package election chooses the leader among the Nimbuses, and knows which of them are live.
package election

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// yieldAfter is how long a Nimbus goes on failing to lead before it lets the next one try.
const yieldAfter = 5 * time.Second

// Latch is this Nimbus's place in the election. It is compatible with Curator's LeaderLatch, which Java Nimbuses use.
type Latch struct {
	zk     coord.Client
	log    *slog.Logger
	id     string // of this process
	prefix string // of our nodes' names, by which a node is found again after a lost reply
	data   []byte

	// See YieldWhen.
	problem func() error
	able    func(context.Context) ([]string, error)
	pace    pace

	monitor *monitor // see RemoveDead
}

// NewLatch prepares to stand for election in the session of zk.
func NewLatch(zk coord.Client, self *wire.NimbusSummary, log *slog.Logger) *Latch {
	id := uuid.NewString()
	return &Latch{
		zk: zk, log: log, id: id, prefix: latchPrefix(id),
		data: fmt.Appendf(nil, "%s:%d:%d", self.Host, self.Port, self.GetTlsPort()), pace: usualPace,
	}
}

func latchPrefix(id string) string { return "_c_" + wire.NimboMark + id + "-" + coord.LatchMark }

// Run calls lead whenever this Nimbus comes first, until ctx ends. The context of lead ends as soon as the connection
// is lost, and node exists for exactly as long as nobody else can lead. If lead keeps failing, this Nimbus goes to the
// back of the queue.
func (l *Latch) Run(ctx context.Context, lead func(ctx context.Context, node string) error) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	if l.problem != nil {
		watchers.Go(func() { l.watchProblem(ctx) })
	}
	if l.monitor != nil {
		watchers.Go(func() { l.monitor.answerChallenges(ctx) })
		watchers.Go(func() { l.monitor.watchPeers(ctx) })
	}
	var failingSince time.Time
	loop.Run(ctx, l.log, "taking part in the election", func(ctx context.Context) error {
		own, ahead, err := l.join(ctx)
		if err != nil || own == "" {
			return err
		}
		if ahead != "" {
			failingSince = time.Time{}
			return l.await(ctx, own, ahead)
		}
		began := time.Now()
		err = l.hold(ctx, wire.LatchDir+"/"+own, lead)
		switch {
		case err == nil || time.Since(began) > time.Minute: // it has led, whatever ended that
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = began
		case time.Since(failingSince) > yieldAfter:
			failingSince = time.Time{}
			return errors.Join(err, l.yield(ctx, own, err))
		}
		return err
	})
}

// yield moves to the back of the queue, if another Nimbus is in it.
func (l *Latch) yield(ctx context.Context, own string, cause error) error {
	queue, err := coord.Queue(ctx, l.zk, wire.LatchDir)
	if err != nil || len(queue) < 2 {
		return err
	}
	l.log.Warn("cannot lead, so letting the next Nimbus try", "error", cause)
	return l.requeue(ctx, own)
}

func (l *Latch) requeue(ctx context.Context, own string) error {
	return l.zk.Multi(ctx, coord.Delete(wire.LatchDir+"/"+own, coord.AnyVersion), l.enqueue())
}

func (l *Latch) enqueue() coord.Op {
	return coord.Create(wire.LatchDir+"/"+l.prefix, l.data).Ephemeral().Sequential()
}

// join returns our node and the one before it. It returns none after changing the queue.
func (l *Latch) join(ctx context.Context) (own, ahead string, err error) {
	session, err := l.zk.Session(ctx)
	if err != nil {
		return "", "", err
	}
	if err := l.zk.Sync(ctx); err != nil {
		return "", "", err
	}
	queue, err := coord.Queue(ctx, l.zk, wire.LatchDir)
	if err != nil {
		return "", "", err
	}
	i := slices.IndexFunc(queue, l.owns)
	if i < 0 {
		if err := coord.MakeDirs(ctx, l.zk, wire.LatchDir); err != nil {
			return "", "", err
		}
		return "", "", l.zk.Multi(ctx, l.enqueue())
	}
	node, err := l.zk.Get(ctx, wire.LatchDir+"/"+queue[i])
	if err != nil {
		return "", "", err
	}
	if node.Owner != session { // from a session that we gave up, and that has not expired yet
		return "", "", coord.DeleteTree(ctx, l.zk, wire.LatchDir+"/"+queue[i])
	}
	if i > 0 {
		ahead = queue[i-1]
	}
	return queue[i], ahead, nil
}

func (l *Latch) owns(name string) bool { return strings.HasPrefix(name, l.prefix) }

// await returns when the queue may have changed. Nimbuses are few, so each watches all of it.
func (l *Latch) await(ctx context.Context, own, ahead string) error {
	changed, err := l.zk.WatchChildren(ctx, wire.LatchDir)
	if err != nil {
		return err
	}
	for _, name := range []string{ahead, own} {
		if _, err := l.zk.Get(ctx, wire.LatchDir+"/"+name); errors.Is(err, coord.ErrNoNode) {
			return nil
		} else if err != nil {
			return err
		}
	}
	select {
	case <-changed:
	case <-ctx.Done():
	}
	return nil
}

func (l *Latch) hold(ctx context.Context, node string, lead func(context.Context, string) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The node has no children. Watching them hears of its deletion, but not of the leader's own writes to it.
	lost, err := l.zk.WatchChildren(ctx, node)
	if err != nil {
		return err
	}
	go func() {
		select {
		case <-lost:
			stop()
		case <-ctx.Done():
		}
	}()
	return lead(ctx, node)
}
