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
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// live is a topology in the leader's hands.
type live struct {
	now   atomic.Pointer[topology.Topology]
	pulse pulse
	// rebalanced has the parallelism of a rebalance whose wait is over, until a round has placed it.
	rebalanced atomic.Pointer[wire.StormBase]
	tooLarge   atomic.Bool // its assignment does not fit a node

	mu      sync.Mutex // held during a change, which delays no other topology
	removed bool
	due     time.Time // of the pending kill or rebalance
	disarm  func()
}

// All implements topology.Source.
func (t *Term) All(context.Context) ([]*topology.Topology, error) { return t.snapshot(), nil }

// ByID implements topology.Source.
func (t *Term) ByID(_ context.Context, id string) (*topology.Topology, error) {
	if l := t.find(id); l != nil {
		return l.now.Load(), nil
	}
	return nil, &topology.NotAliveError{Name: id}
}

// ByName implements topology.Source.
func (t *Term) ByName(_ context.Context, name string) (*topology.Topology, error) {
	if l := t.find(t.idOf(name)); l != nil {
		return l.now.Load(), nil
	}
	return nil, &topology.NotAliveError{Name: name}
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

func (t *Term) snapshot() []*topology.Topology {
	var all []*topology.Topology
	for _, l := range t.lives() {
		all = append(all, l.now.Load())
	}
	topology.SortByID(all)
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
func (t *Term) admit(top *topology.Topology) {
	if top.Assignment != nil {
		top.Assignment.Seal()
	}
	l := &live{}
	l.now.Store(top)
	l.mu.Lock()
	defer l.mu.Unlock()
	t.mu.Lock()
	t.topologies[top.ID], t.names[top.Base.Name] = l, top.ID
	t.host(top.ID, nil, top.Assignment)
	t.mu.Unlock()
	t.armPending(l, top)
}

// dismiss lets go of a topology that is no longer in ZooKeeper.
func (t *Term) dismiss(top *topology.Topology) {
	t.mu.Lock()
	delete(t.topologies, top.ID)
	delete(t.names, top.Base.Name)
	concerned := t.host(top.ID, top.Assignment, nil)
	t.mu.Unlock()
	t.push(concerned)
	t.Definitions.Retain(func(id string) bool { return id != top.ID })
	t.abandon(top.ID)
	t.reschedule.Raise()
}

// change calls edit with a copy of the topology, one call at a time. If edit succeeds, the copy replaces the original.
func (t *Term) change(id string, edit func(l *live, next *topology.Topology) error) error {
	l := t.find(id)
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
	if l == nil || l.removed {
		return &topology.NotAliveError{Name: id}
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
	for _, top := range t.snapshot() {
		if top.Definition != nil {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			definition, problem := t.Definitions.Get(ctx, top.ID)
			return t.change(top.ID, func(_ *live, next *topology.Topology) error {
				next.Definition, next.Problem = definition, problem
				return nil
			})
		})
	}
	_ = group.Wait() // fails only for a topology that has been removed meanwhile
	return nil
}
