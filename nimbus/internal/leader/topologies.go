package leader

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
)

// live is a topology in the leader's hands.
type live struct {
	now   atomic.Pointer[cluster.Topology]
	pulse pulse
	// rebalanced has the parallelism of a rebalance whose wait is over, until a round has placed it.
	rebalanced atomic.Pointer[wire.StormBase]
	tooLarge   atomic.Bool // its assignment does not fit a node

	mu      sync.Mutex // held during a change, which delays no other topology
	removed bool
	due     time.Time // of the pending kill or rebalance
	disarm  func()
}

// All implements cluster.Source.
func (t *Term) All(context.Context) ([]*cluster.Topology, error) { return t.snapshot(), nil }

// ByID implements cluster.Source.
func (t *Term) ByID(_ context.Context, id string) (*cluster.Topology, error) {
	if l := t.find(id); l != nil {
		return l.now.Load(), nil
	}
	return nil, &cluster.NotAliveError{Name: id}
}

// ByName implements cluster.Source.
func (t *Term) ByName(_ context.Context, name string) (*cluster.Topology, error) {
	if l := t.find(t.idOf(name)); l != nil {
		return l.now.Load(), nil
	}
	return nil, &cluster.NotAliveError{Name: name}
}

// Census counts what a leader is in charge of.
type Census struct {
	Topologies, Supervisors int
	Troubled                int // topologies that are short of workers, or whose blobs cannot be read
}

// Census answers from memory.
func (t *Term) Census() Census {
	lives := t.lives()
	c := Census{Topologies: len(lives), Supervisors: len(*t.supervisors.Load())}
	for _, l := range lives {
		if now := l.now.Load(); now.Problem != nil || now.SchedStatus != "" {
			c.Troubled++
		}
	}
	return c
}

func (t *Term) lives() []*live {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]*live, 0, len(t.topologies)), maps.Values(t.topologies))
}

func (t *Term) snapshot() []*cluster.Topology {
	var all []*cluster.Topology
	for _, l := range t.lives() {
		all = append(all, l.now.Load())
	}
	cluster.SortByID(all)
	return all
}

func (t *Term) find(id string) *live {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.topologies[id]
}

func (t *Term) idOf(name string) string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.names[name]
}

// admit takes charge of a topology that is in ZooKeeper.
func (t *Term) admit(topology *cluster.Topology) {
	if topology.Assignment != nil {
		topology.Assignment.Seal()
	}
	l := &live{}
	l.now.Store(topology)
	l.mu.Lock()
	defer l.mu.Unlock()
	t.mu.Lock()
	t.topologies[topology.ID], t.names[topology.Base.Name] = l, topology.ID
	t.host(topology.ID, nil, topology.Assignment)
	t.mu.Unlock()
	t.armPending(l, topology)
}

// dismiss lets go of a topology that is no longer in ZooKeeper.
func (t *Term) dismiss(topology *cluster.Topology) {
	t.mu.Lock()
	delete(t.topologies, topology.ID)
	delete(t.names, topology.Base.Name)
	concerned := t.host(topology.ID, topology.Assignment, nil)
	t.mu.Unlock()
	t.push(concerned)
	t.State.Forget(topology.ID)
	t.abandon(topology.ID)
	t.reschedule.Raise()
}

// change calls edit with a copy of the topology, one call at a time. If edit succeeds, the copy replaces the original.
func (t *Term) change(id string, edit func(l *live, next *cluster.Topology) error) error {
	l := t.find(id)
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
	if l == nil || l.removed {
		return &cluster.NotAliveError{Name: id}
	}
	before := l.now.Load()
	next := *before
	if err := edit(l, &next); err != nil {
		return err
	}
	l.now.Store(&next)
	if next.Assignment != before.Assignment {
		t.Metrics.Assignments.Inc()
		t.mu.Lock()
		concerned := t.host(id, before.Assignment, next.Assignment)
		t.mu.Unlock()
		t.push(concerned)
	}
	if next.Definition != before.Definition {
		t.reschedule.Raise()
	}
	return nil
}

// redefine tries again to read the blobs of the topologies that have a problem.
func (t *Term) redefine(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, topology := range t.snapshot() {
		if topology.Definition != nil {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			definition, problem := t.State.Define(ctx, topology.ID)
			return t.change(topology.ID, func(_ *live, next *cluster.Topology) error {
				next.Definition, next.Problem = definition, problem
				return nil
			})
		})
	}
	_ = group.Wait() // fails only for a topology that has been removed meanwhile
	return nil
}
