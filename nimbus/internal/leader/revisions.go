package leader

import (
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A revision is a change to one topology of the table that is being made, under its entry's lock.
type revision struct {
	entry        *entry
	before, next *snapshot
}

// open locks a topology and copies it. It returns nil if the topology is not live.
func (t *Table) open(id string) *revision {
	e := t.find(id)
	if e == nil {
		return nil
	}
	e.mu.Lock()
	before := e.now.Load()
	if before.phase == lifecycle.Removed {
		e.mu.Unlock()
		return nil
	}
	return &revision{entry: e, before: before, next: new(*before)}
}

func (r *revision) close() {
	if r != nil {
		r.entry.mu.Unlock()
	}
}

// lifecycle takes nil for a topology that has been removed.
func (r *revision) lifecycle() lifecycle.State {
	if r == nil {
		return lifecycle.State{Phase: lifecycle.Removed}
	}
	return r.next.lifecycle()
}

// change calls edit with a copy of the topology, one call at a time. If edit succeeds, the copy replaces the original.
func (t *Table) change(id string, edit func(e *entry, next *snapshot) error) error {
	r := t.open(id)
	if r == nil {
		return &topology.NotAliveError{Name: id}
	}
	defer r.close()
	if err := edit(r.entry, r.next); err != nil {
		return err
	}
	t.publish(r)
	return nil
}

// changeBoth is change for the two versions of a deploy, either of which may be nil. Nothing else holds two entries' locks,
// and a topology is in one deploy at a time.
func (t *Table) changeBoth(oldID, newID string, edit func(old, trial *revision) (changed bool, err error)) error {
	old := t.open(oldID)
	defer old.close()
	trial := t.open(newID)
	defer trial.close()
	changed, err := edit(old, trial)
	if changed && err == nil {
		t.publish(slices.DeleteFunc([]*revision{old, trial}, func(r *revision) bool { return r == nil })...)
	}
	return err
}

// publish makes revisions take effect together.
func (t *Table) publish(revisions ...*revision) {
	for _, r := range revisions {
		if r.next.Assignment != r.before.Assignment {
			r.entry.workers.follow(r.next.Assignment, r.entry.heartbeats.deadOf(r.before.Assignment))
		}
	}
	t.store(revisions)
	for _, r := range revisions {
		t.delivery.update(r.next)
		if r.concernsScheduler() {
			t.changed.Raise()
		}
	}
	t.touched.Raise()
}

func (r *revision) concernsScheduler() bool {
	before, next := r.before, r.next
	return next.Definition != before.Definition || next.Assignment != before.Assignment || next.phase != before.phase ||
		next.Deploy != before.Deploy || !slices.Equal(next.missing, before.missing) || (next.hold == nil) != (before.hold == nil)
}

func (t *Table) store(revisions []*revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range revisions {
		id, name := r.entry.id, r.before.Base.Name
		r.entry.now.Store(r.next)
		removed := r.next.phase == lifecycle.Removed
		renamed := r.next.Base.Name != name
		if (removed || renamed) && t.names[name] == id {
			delete(t.names, name)
		}
		if renamed {
			t.names[r.next.Base.Name] = id
		}
		if removed {
			delete(t.live, id)
		}
		if removed && r.next.Base.Status == wire.TopologyStatus_KILLED {
			t.removed[id] = r.entry
		}
	}
}
