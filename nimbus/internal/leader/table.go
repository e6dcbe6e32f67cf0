package leader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// snapshot is all that the leader knows of a topology at one moment. It is never modified.
type snapshot struct {
	topology.Topology
	phase  lifecycle.Phase
	target *wire.StormBase
	// missing has the dependencies and mapped blobs that it needs and the store lacks.
	missing []string
	// hold, if set, is why it gets no new assignment.
	hold error
	// stalled, if set, is why its rebalance does not end.
	stalled error
	// short is set if it is a standby for which too little is spare, or its rebalance waits for room.
	short schedule.Shortage
	// commanded is set once a client has changed it in this Term.
	commanded bool
}

func (s *snapshot) lifecycle() lifecycle.State {
	return lifecycle.State{Base: s.Base, Phase: s.phase, Deadline: s.Deadline, Target: s.target, Deploy: s.Deploy}
}

// lacksBlobs reports whether a supervisor that set out to fetch the topology is known to fail.
func (s *snapshot) lacksBlobs() bool { return s.missing != nil || stored.Damaged(s.Problem) }

// entry is a topology in the leader's hands.
type entry struct {
	id         string
	now        atomic.Pointer[snapshot]
	heartbeats heartbeats
	workers    workers
	launching  bool // as Health last found them
	manifest   savedManifest
	refreshes  atomic.Int64 // that have begun

	mu        sync.Mutex // held during a change, which delays no other topology
	stopTimer func()
	refreshed int64 // the latest of the refreshes to have been applied
	// lastVerdict is the latest but for Unknown, and may be an earlier leader's.
	lastVerdict topology.Health
}

// Table is the topologies of a Term. It implements topology.Source from memory.
type Table struct {
	delivery    *Delivery
	supervisors *supervisors
	// changed is raised when a round may have something to do.
	changed loop.Signal
	// touched is raised by anything that may change a topology's health.
	touched loop.Signal

	mu      sync.RWMutex // never held across a network call
	live    map[string]*entry
	names   map[string]string // to id, for submissions under way too
	removed map[string]*entry // killed, until their manifests say so
}

func newTable(delivery *Delivery, supervisors *supervisors) *Table {
	return &Table{
		delivery: delivery, supervisors: supervisors, changed: loop.NewSignal(), touched: loop.NewSignal(),
		live: map[string]*entry{}, names: map[string]string{}, removed: map[string]*entry{},
	}
}

// All implements topology.Source.
func (t *Table) All(context.Context) ([]*topology.Topology, error) {
	var all []*topology.Topology
	for _, s := range t.snapshots() {
		all = append(all, &s.Topology)
	}
	topology.SortByID(all)
	return all, nil
}

// ByID implements topology.Source.
func (t *Table) ByID(_ context.Context, id string) (*topology.Topology, error) {
	if e := t.find(id); e != nil {
		return &e.now.Load().Topology, nil
	}
	return nil, &topology.NotAliveError{Name: id}
}

// ByName implements topology.Source.
func (t *Table) ByName(_ context.Context, name string) (*topology.Topology, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if e := t.live[t.names[name]]; e != nil {
		return &e.now.Load().Topology, nil
	}
	return nil, &topology.NotAliveError{Name: name}
}

// Supervisors implements topology.Source. What they say of themselves is up to one monitor interval old.
func (t *Table) Supervisors(context.Context) (map[string]*wire.SupervisorInfo, error) {
	return t.supervisors.all(), nil
}

// Census counts what a leader is in charge of.
type Census struct {
	Topologies, Supervisors int
	Health                  map[topology.HealthState]int
}

// Census answers from memory.
func (t *Table) Census() Census {
	entries := t.entries()
	c := Census{Topologies: len(entries), Supervisors: len(t.supervisors.all()), Health: map[topology.HealthState]int{}}
	for _, e := range entries {
		c.Health[e.now.Load().Health.State]++
	}
	return c
}

func (t *Table) entries() []*entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]*entry, 0, len(t.live)), maps.Values(t.live))
}

// snapshots returns the topologies at one moment, so that both versions of a deploy are in the same phase.
func (t *Table) snapshots() map[*entry]*snapshot {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all := make(map[*entry]*snapshot, len(t.live))
	for _, e := range t.live {
		all[e] = e.now.Load()
	}
	return all
}

func (t *Table) find(id string) *entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.live[id]
}

// findOrRemoved is find, but also returns a killed topology whose manifest has yet to say that it is gone.
func (t *Table) findOrRemoved(id string) *entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return cmp.Or(t.live[id], t.removed[id])
}

// ids returns those of the topologies that are live or being submitted.
func (t *Table) ids() map[string]bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	ids := make(map[string]bool, len(t.names))
	for _, id := range t.names {
		ids[id] = true
	}
	for id := range t.live { // an old snapshot can give two of them one name
		ids[id] = true
	}
	return ids
}

// reserve takes a name for a new topology, unless it is taken.
func (t *Table) reserve(name, id string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names[name] != "" {
		return false
	}
	t.names[name] = id
	return true
}

// release frees a name unless its topology is live.
func (t *Table) release(name, id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names[name] == id && t.live[id] == nil {
		delete(t.names, name)
	}
}

// add takes charge of a topology that is in ZooKeeper, with what the last leader said of it.
func (t *Table) add(s *snapshot, saved *snapshot, last topology.Verdict) *entry {
	s.Health = topology.Health{State: topology.Starting}
	if s.Assignment != nil {
		s.Assignment.Seal()
		s.Health = topology.Health{State: topology.Unknown}
	}
	e := &entry{id: s.ID, lastVerdict: last.Health}
	e.workers.inherit(s.Assignment, last)
	e.now.Store(s)
	e.manifest.of.Store(saved)
	t.delivery.inherit(s)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.live[s.ID] = e
	t.names[s.Base.Name] = s.ID
	t.changed.Raise()
	t.touched.Raise()
	return e
}

// awaitingManifests returns the killed topologies that have been removed, and that forget has not been called for.
func (t *Table) awaitingManifests() []*entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.removed))
}

func (t *Table) forget(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.removed, id)
}
