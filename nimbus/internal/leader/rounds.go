package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const parallelWrites = 32

// entrant is a topology as a round saw it.
type entrant struct {
	*topology.Topology
	rebalanced *wire.StormBase
}

// schedule runs a round and waits for a reason to run the next. The timer is only a safety net. A round works on a
// snapshot and holds no lock, so a long one delays no call.
func (t *Term) schedule(ctx context.Context) error {
	began := time.Now()
	err := t.round()
	t.Metrics.Rounds.Ran(began, err)
	if err != nil {
		return err
	}
	select {
	case <-t.reschedule:
	case <-time.After(t.Settings.MonitorInterval):
	case <-ctx.Done():
	}
	return nil
}

func (t *Term) round() error {
	snapshot := schedule.Snapshot{
		Now: time.Now(), Supervisors: *t.supervisors.Load(), FailedPushes: t.pushes.takeFailures(), Blacklist: *t.blacklist.Load(),
	}
	var entrants []entrant
	for _, l := range t.lives() {
		e := entrant{rebalanced: l.rebalanced.Load()}
		e.Topology = l.now.Load()
		input := schedule.Topology{Topology: e.Topology, Dead: l.pulse.deadOf(e.Assignment), Afresh: e.rebalanced != nil}
		if input.Afresh {
			input.Topology = new(*e.Topology)
			input.Base = e.rebalanced
		} else if l.tooLarge.Load() { // its slots stay taken, and nothing else is tried
			input.Topology = &topology.Topology{ID: e.ID, Base: e.Base, Assignment: e.Assignment, Problem: errTooLarge}
		}
		entrants, snapshot.Topologies = append(entrants, e), append(snapshot.Topologies, input)
	}
	slices.SortFunc(snapshot.Topologies, func(a, b schedule.Topology) int { return strings.Compare(a.ID, b.ID) })
	result := t.planner.Round(snapshot)
	t.blacklist.Store(&result.Blacklist)

	var group errgroup.Group
	group.SetLimit(parallelWrites)
	var mu sync.Mutex
	var failures error
	for _, e := range entrants {
		placed, status := result.Assignments[e.ID], result.Status[e.ID]
		if placed == nil && e.rebalanced == nil && status == e.SchedStatus {
			continue
		}
		group.Go(func() error {
			if err := t.apply(e, placed, status); err != nil && !topology.IsNotAlive(err) {
				mu.Lock()
				defer mu.Unlock()
				failures = errors.Join(failures, fmt.Errorf("topology %s: %w", e.ID, err))
			}
			return nil
		})
	}
	_ = group.Wait()
	return failures
}

var errTooLarge = errors.New("its assignment is over ZooKeeper's limit of 1 MB; rebalance it to fewer executors")

// apply writes one topology's share of a round, unless the topology has changed since. Placed is nil for no change.
func (t *Term) apply(e entrant, placed *assignment.Assignment, status string) error {
	var data []byte
	if placed != nil {
		placed.Seal()
		var err error
		if data, err = wire.Marshal(placed); err != nil {
			return err
		}
		defer t.reschedule.Raise() // the slots that it frees are for the next round
	}
	return t.change(e.ID, func(l *live, next *topology.Topology) error {
		if next.Definition != e.Definition || l.rebalanced.Load() != e.rebalanced {
			return nil // whoever changed it has asked for another round
		}
		next.SchedStatus = status
		if e.rebalanced != nil || placed != nil {
			l.tooLarge.Store(len(data) > maxNodeData)
		}
		var ops []coord.Op
		if placed != nil && !l.tooLarge.Load() {
			op, err := t.put(state.AssignmentsDir+"/"+e.ID, data)
			if err != nil {
				return err
			}
			ops, next.Assignment = append(ops, op.Grant(coord.DigestIdentity(next.Definition.ZooKeeperPayload()), coord.ReadOnly)), placed
		}
		if e.rebalanced != nil {
			err := t.writeBase(next, endRebalance(*next.Base, e.rebalanced), ops...)
			if err == nil {
				l.rebalanced.Store(nil)
			}
			return err
		}
		if ops == nil {
			return nil
		}
		return t.write(ops...)
	})
}

// Blacklisted reports whether a host is barred from new workers.
func (t *Term) Blacklisted(host string) bool { return t.blacklist.Load().Bars(host) }
