package leader

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// Pushes and polls both replace a supervisor's whole view, and it kills the workers that are not in it. So each follows
// a fresh check that this Term still leads.

// AssignmentsOf answers a supervisor's poll for one node.
func (t *Term) AssignmentsOf(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	view, err := t.viewOf(ctx, daemonOf(node))
	if err == nil {
		maps.DeleteFunc(view.StormAssignment, func(_ string, a *assignment.Assignment) bool {
			_, used := a.Hosts[node]
			return !used
		})
	}
	return view, err
}

// viewOf returns the assignments that use any node of a supervisor.
func (t *Term) viewOf(ctx context.Context, daemon string) (*wire.SupervisorAssignments, error) {
	view := &wire.SupervisorAssignments{StormAssignment: map[string]*assignment.Assignment{}}
	if err := t.confirm(ctx); err != nil {
		return nil, err
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	maps.Copy(view.StormAssignment, t.hosted[daemon])
	return view, nil
}

// confirm asks ZooKeeper whether this Term still leads.
func (t *Term) confirm(ctx context.Context) error {
	if err := t.ZK.Sync(ctx); err != nil {
		return err
	}
	_, err := t.ZK.Get(ctx, t.latch)
	if errors.Is(err, coord.ErrNoNode) {
		t.end(ErrNotLeader)
	}
	if t.ctx.Err() != nil {
		return ErrNotLeader
	}
	return err
}

// host updates which supervisors run a topology, and returns a node of each that is concerned. It needs the Term's lock.
func (t *Term) host(id string, before, after *assignment.Assignment) (nodes map[string]string) {
	nodes = map[string]string{}
	for node := range nodesOf(before) {
		daemon := daemonOf(node)
		if delete(t.hosted[daemon], id); len(t.hosted[daemon]) == 0 {
			delete(t.hosted, daemon)
		}
		nodes[daemon] = node
	}
	for node := range nodesOf(after) {
		daemon := daemonOf(node)
		if t.hosted[daemon] == nil {
			t.hosted[daemon] = map[string]*assignment.Assignment{}
		}
		t.hosted[daemon][id], nodes[daemon] = after, node
	}
	return nodes
}

func nodesOf(a *assignment.Assignment) map[string]string {
	if a == nil {
		return nil
	}
	return a.Hosts
}

// pushes tracks the pushes under way. Those to one supervisor go one at a time, so none overtakes another.
type pushes struct {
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

// push sends supervisors their assignments in the background. One that misses a push finds out when it next polls.
func (t *Term) push(nodes map[string]string) {
	p := &t.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	for daemon, node := range nodes {
		if _, busy := p.again[daemon]; busy {
			p.again[daemon] = true
			continue
		}
		p.again[daemon] = false
		t.spawn(func() {
			for more := true; more; {
				more = p.finish(daemon, node, t.send(daemon, node))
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
func (t *Term) send(daemon, node string) error {
	info := (*t.supervisors.Load())[node]
	if info == nil || info.ServerPort == nil { // gone, or of Storm 1.x, which watches ZooKeeper
		return nil
	}
	address := net.JoinHostPort(info.Hostname, strconv.Itoa(int(*info.ServerPort)))
	conn, err := rpc.Dial(t.ctx, address, t.ToSupervisor)
	if err == nil {
		defer conn.Close()
		if view, viewErr := t.viewOf(t.ctx, daemon); viewErr == nil {
			err = wire.NewSupervisorClient(conn).SendSupervisorAssignments(t.ctx, view)
		}
	}
	if err != nil && t.ctx.Err() == nil {
		t.Metrics.FailedPushes.Inc()
		t.Log.Warn("cannot push assignments; the supervisor will poll for them", "address", address, "error", err)
	}
	return err
}
