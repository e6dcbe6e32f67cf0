package leader

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// pushes sends supervisors their views. Those to one supervisor go one at a time, so none overtakes another.
type pushes struct {
	fence       *fence
	supervisors *supervisors
	options     rpc.Options
	metrics     *metrics.Nimbus
	viewOf      func(ctx context.Context, daemon string) (*wire.SupervisorAssignments, error)

	mu     sync.Mutex
	again  map[string]bool // by supervisor, while a push to it is under way
	failed map[string]bool // nodes, since the last round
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
	ctx := p.fence.ctx
	info := p.supervisors.all()[node]
	if info == nil {
		return nil
	}
	if info.ServerPort == nil { // Storm 1.x's has read its view from ZooKeeper, so this only notes that it has
		_, _ = p.viewOf(ctx, daemon)
		return nil
	}
	address := net.JoinHostPort(info.Hostname, strconv.Itoa(int(*info.ServerPort)))
	conn, err := rpc.Dial(ctx, address, p.options)
	if err == nil {
		defer conn.Close()
		if view, viewErr := p.viewOf(ctx, daemon); viewErr == nil {
			err = wire.NewSupervisorClient(conn).SendSupervisorAssignments(ctx, view)
		}
	}
	if err != nil && ctx.Err() == nil {
		p.metrics.FailedPushes.Inc()
		p.fence.log.Warn("cannot push assignments; the supervisor will poll for them", "address", address, "error", err)
	}
	return err
}
