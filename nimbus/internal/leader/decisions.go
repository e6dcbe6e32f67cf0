package leader

import (
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// decision is one topology's share of a round.
type decision struct {
	seen          *snapshot
	placed        *assignment.Assignment // nil for no change
	change        schedule.Change
	status        string
	endsRebalance bool
	short         schedule.Shortage
}

func (d decision) writes() bool { return d.placed != nil || d.endsRebalance }

// carryOutAll writes the decisions, each eviction before the decision that it makes room for.
func (s *Scheduler) carryOutAll(decisions map[string]decision, evictions map[string][]string) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for id, ids := range evictions {
		var victims []decision
		for _, victim := range ids {
			victims = append(victims, decisions[victim])
			delete(decisions, victim)
		}
		d, hasOne := decisions[id] // a topology that only claims the hosts that it is on has none
		delete(decisions, id)
		group.Go(func() error {
			evicted, err := s.evict(victims, id, d.seen)
			if !evicted || !hasOne {
				return err
			}
			return s.carryOut(d)
		})
	}
	for _, d := range decisions {
		group.Go(func() error { return s.carryOut(d) })
	}
	return group.Wait()
}

// evict reports whether it has written all the evictions for a topology, whose snapshot may be nil. It writes none while a
// supervisor is fetching a victim, since that would halt it, or if the topology has been killed meanwhile.
func (s *Scheduler) evict(victims []decision, id string, seen *snapshot) (bool, error) {
	defer func() {
		for _, d := range victims { // which ends the withdrawal, if it stays
			_ = s.table.change(d.seen.ID, func(*entry, *snapshot) error { return nil })
		}
	}()
	e := s.table.find(id)
	held := e == nil || seen != nil && e.now.Load().Base.Status != seen.Base.Status
	for _, d := range victims {
		held = s.table.delivery.withdraw(d.seen.ID) || held
	}
	if held {
		time.AfterFunc(evictionRetry, s.table.changed.Raise)
		return false, nil
	}
	for _, d := range victims {
		if err := s.carryOut(d); err != nil {
			return false, err
		}
		if e := s.table.find(d.seen.ID); e != nil && e.now.Load().Assignment != d.placed {
			return false, nil
		}
	}
	return true, nil
}

// carryOut writes a decision, unless the topology has changed since, and notes whether that worked.
func (s *Scheduler) carryOut(d decision) error {
	if d.placed != nil {
		d.placed.Seal()
	}
	id := d.seen.ID
	err := s.table.change(id, func(_ *entry, next *snapshot) error {
		if next.Definition != d.seen.Definition || next.target != d.seen.target || next.Deploy != d.seen.Deploy ||
			next.lacksBlobs() != d.seen.lacksBlobs() {
			return nil // whoever changed it has asked for another round
		}
		if d.change.Optional && busy(next) != "" {
			return nil
		}
		next.SchedStatus = d.status
		next.short = d.short
		return s.write(next, d)
	})
	if err = ignoreNotAlive(err); d.writes() {
		s.note(id, err)
	}
	if d.endsRebalance {
		s.changes.manifests.behind.Raise()
	}
	return err
}

func (s *Scheduler) write(next *snapshot, d decision) (err error) {
	var ops []coord.Op
	if d.endsRebalance {
		next.hold = nil
		if _, ops, err = s.changes.plan(next, lifecycle.Placed{}); err != nil {
			return err
		}
	}
	if d.placed != nil {
		placed := next.Topology
		placed.Assignment = d.placed
		switch op, err := s.state.SetAssignment(s.fence.ctx, &placed, ops...); {
		case errors.Is(err, state.ErrTooLarge): // its slots stay taken, and nothing else is tried
			next.hold = schedule.ErrTooLarge
			s.table.changed.Raise()
		case err != nil:
			return s.fence.checked(err)
		default:
			next.Assignment = d.placed
			ops = append(ops, op)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	if err := s.fence.write(ops...); err != nil {
		return err
	}
	if next.Assignment == d.placed && d.placed != nil {
		s.metrics.Assignments.Inc()
		s.logChange(next.ID, d.change)
	}
	return nil
}

func (s *Scheduler) logChange(id string, c schedule.Change) {
	if c.Stopped == "" {
		s.fence.log.Info("workers assigned", "topology", id, "reason", c.Reason, "workers", c.Workers, "to", c.Started)
		return
	}
	s.fence.log.Info("workers moved", "topology", id, "reason", c.Reason, "workers", c.Workers, "from", c.Stopped, "to", c.Started)
}

// note takes the outcome of a topology's write.
func (s *Scheduler) note(id string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil || s.fence.ctx.Err() != nil {
		delete(s.failures, id)
		return
	}
	before := s.failures[id]
	if before.err == nil {
		s.fence.log.Warn("cannot write an assignment; trying again", "topology", id, "error", err)
	}
	wait := min(max(2*before.pause, firstRetry), lastRetry)
	s.failures[id] = failure{err: err, pause: wait, until: time.Now().Add(wait)}
	s.table.changed.Raise() // others may have the slots meanwhile
	time.AfterFunc(wait, s.table.changed.Raise)
}
