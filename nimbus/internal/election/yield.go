package election

import (
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// pace is how readily a Nimbus with a problem gives up the lead.
type pace struct {
	poll time.Duration
	// grace is how long the problem has to last. By then, others that have it too have said so.
	grace time.Duration
	// After yielding, it does not yield again for a pause that doubles from the first to the last. So a problem that
	// follows the lead around, or a successor that fails to begin, cannot keep the lead moving.
	firstPause, lastPause time.Duration
}

var usualPace = pace{poll: 500 * time.Millisecond, grace: 2 * time.Second, firstPause: 15 * time.Second, lastPause: 10 * time.Minute}

// YieldWhen makes this Nimbus pass the lead on while problem returns an error, if another candidate is among the
// host:port addresses that able returns. Otherwise it keeps leading. Call it before Run.
func (l *Latch) YieldWhen(problem func() error, able func(context.Context) ([]string, error)) {
	l.problem = problem
	l.able = able
}

func (l *Latch) watchProblem(ctx context.Context) {
	var yielded time.Time
	var pause time.Duration
	healthy := time.Now()
	loop.Every(ctx, l.log, "looking for a Nimbus to take the lead", l.pace.poll, func(ctx context.Context) error {
		problem := l.problem()
		if problem == nil {
			healthy = time.Now()
		}
		if problem == nil || time.Since(healthy) < l.pace.grace || time.Since(yielded) < pause {
			return nil
		}
		own, err := l.replaceable(ctx)
		if own == "" {
			return err
		}
		if time.Since(yielded) > 2*l.pace.lastPause {
			pause = 0
		}
		pause = min(max(2*pause, l.pace.firstPause), l.pace.lastPause)
		yielded = time.Now()
		l.log.Warn("passing the lead to another Nimbus", "reason", problem)
		return l.requeue(ctx, own)
	})
}

// replaceable returns our node if it is the first, and an able candidate is behind it.
func (l *Latch) replaceable(ctx context.Context) (own string, err error) {
	queue, err := coord.Queue(ctx, l.zk, wire.LatchDir)
	if err != nil || len(queue) < 2 || !l.owns(queue[0]) {
		return "", err
	}
	able, err := l.able(ctx)
	if err != nil {
		return "", err
	}
	err = coord.Each(ctx, l.zk, wire.LatchDir, queue[1:], func(_ string, node coord.Node) error {
		isCandidate := func(address string) bool {
			host, port, _ := net.SplitHostPort(address)
			return strings.HasPrefix(string(node.Data), host+":"+port+":")
		}
		if !slices.Equal(node.Data, l.data) && slices.ContainsFunc(able, isCandidate) {
			own = queue[0]
		}
		return nil
	})
	return own, err
}
