package leader

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
)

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

func (t *Term) snapshot() []*cluster.Topology {
	t.mu.RLock()
	all := make([]*cluster.Topology, 0, len(t.topologies))
	for _, l := range t.topologies {
		all = append(all, l.now.Load())
	}
	t.mu.RUnlock()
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
	l := &live{}
	l.now.Store(topology)
	l.mu.Lock()
	defer l.mu.Unlock()
	t.mu.Lock()
	t.topologies[topology.ID], t.names[topology.Base.Name] = l, topology.ID
	t.mu.Unlock()
	t.armPending(l)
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
	next := *l.now.Load()
	if err := edit(l, &next); err != nil {
		return err
	}
	l.now.Store(&next)
	return nil
}

// changeNamed is change for the topology that has the name.
func (t *Term) changeNamed(name string, edit func(l *live, next *cluster.Topology) error) error {
	err := t.change(t.idOf(name), edit)
	if cluster.IsNotAlive(err) {
		return &cluster.NotAliveError{Name: name}
	}
	return err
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
