package leader

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	pushLimit limits.Name = "pushes"
	// pushPatience is how long a push keeps its connection while others are waiting for one.
	pushPatience = 500 * time.Millisecond
	// maxPushReply is room for an exception. A push has no result.
	maxPushReply = 64 << 10
)

var maxPushes = limits.Count{Most: 4096, PerMemory: 1 << 20, PerDescriptors: 16}

// A viewer returns a supervisor's assignments.
type viewer func(ctx context.Context, daemon string) (*wire.SupervisorAssignments, error)

// pushes sends supervisors their views. Those to one supervisor go one at a time, so none overtakes another.
type pushes struct {
	fence       *fence
	supervisors *supervisors
	options     rpc.Options
	metrics     *metrics.Nimbus
	viewOf      viewer
	slots       chan struct{} // one for each connection
	waiting     atomic.Int64  // for a slot

	mu     sync.Mutex
	again  map[string]bool // by supervisor, while a push to it is under way
	failed map[string]bool // nodes, since the last round
}

func newPushes(f *fence, supervisors *supervisors, options rpc.Options, m *metrics.Nimbus, viewOf viewer) *pushes {
	options.MaxFrame = maxPushReply
	return &pushes{
		fence: f, supervisors: supervisors, options: options, metrics: m, viewOf: viewOf,
		slots: make(chan struct{}, maxPushes.Now()), again: map[string]bool{}, failed: map[string]bool{},
	}
}

func (p *pushes) takeFailures() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer clear(p.failed)
	return slices.Sorted(maps.Keys(p.failed))
}

// start pushes in the background, given a node of each supervisor. One that misses a push finds out when it next polls.
func (p *pushes) start(nodes map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for daemon, node := range nodes {
		if _, busy := p.again[daemon]; busy {
			p.again[daemon] = true
			continue
		}
		p.again[daemon] = false
		p.fence.spawn(func() {
			for more := true; more; {
				more = p.finish(daemon, node, p.send(daemon, node))
			}
		})
	}
}

// finish reports whether the supervisor's assignments have changed again during a push.
func (p *pushes) finish(daemon, node string, err error) (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.failed[node] = true
	}
	if again = p.again[daemon]; again {
		p.again[daemon] = false
	} else {
		delete(p.again, daemon)
	}
	return again
}

// send fails only if the supervisor is at fault.
func (p *pushes) send(daemon, node string) error {
	info := p.supervisors.all()[node]
	if info == nil {
		return nil
	}
	if info.ServerPort == nil { // Storm 1.x's has read its view from ZooKeeper, so this only notes that it has
		_, _ = p.viewOf(p.fence.ctx, daemon)
		return nil
	}
	address := net.JoinHostPort(info.Hostname, strconv.Itoa(int(*info.ServerPort)))
	ctx, release := p.takeSlot()
	defer release()
	conn, err := rpc.Dial(ctx, address, p.options)
	if err == nil {
		defer conn.Close()
		if view, viewErr := p.viewOf(ctx, daemon); viewErr == nil {
			err = wire.NewSupervisorClient(conn).SendSupervisorAssignments(ctx, view)
		}
	}
	if err == nil || p.fence.ctx.Err() != nil {
		return nil
	}
	ourFault := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
	if ctx.Err() != nil {
		p.metrics.Limits.Reclaimed(pushLimit)
		err = context.Cause(ctx)
		ourFault = true
	}
	p.metrics.FailedPushes.Inc()
	p.fence.log.Warn("cannot push assignments; the supervisor will poll for them", "address", address, "error", err)
	if ourFault {
		return nil
	}
	return err
}

// takeSlot waits for the right to a connection. The context ends if the push is slow while others wait.
func (p *pushes) takeSlot() (ctx context.Context, release func()) {
	p.waiting.Add(1)
	p.slots <- struct{}{}
	p.waiting.Add(-1)
	ctx, cancel := context.WithCancelCause(p.fence.ctx)
	go func() {
		for loop.Sleep(ctx, pushPatience) {
			if p.waiting.Load() > 0 {
				cancel(pushLimit.Errorf("it was slow, and made way at the limit of %d pushes at a time", cap(p.slots)))
			}
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-p.slots
	}
}
