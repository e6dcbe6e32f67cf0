package leader

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// drainInterval is the longest time between rounds while a worker waits on a drained host. Not every change in the
// workers that it waits for asks for a round.
const drainInterval = 2 * time.Second

// drains is a Term's drained hosts, and how far the rounds have come with them.
type drains struct {
	now   atomic.Pointer[drainedHosts]
	waits atomic.Pointer[map[assignment.Slot]schedule.Wait] // of the latest round

	mu sync.Mutex // held during a change
	// undrained lets an undrain be repeated for a host that nothing else knows of.
	undrained map[string]bool
}

// drainedHosts is the set at one moment. It is never modified.
type drainedHosts struct {
	hosts map[string]bool
	// heeded is closed once a round that began with this set has ended.
	heeded chan struct{}
	heed   func()
}

func newDrainedHosts(hosts []string) *drainedHosts {
	d := &drainedHosts{hosts: map[string]bool{}, heeded: make(chan struct{})}
	d.heed = sync.OnceFunc(func() { close(d.heeded) })
	for _, host := range hosts {
		d.hosts[host] = true
	}
	return d
}

// loadDrains reads what earlier leaders have left.
func (s *Scheduler) loadDrains() error {
	hosts, err := s.state.Drained(s.fence.ctx)
	s.drains.now.Store(newDrainedHosts(hosts))
	s.drains.waits.Store(&map[assignment.Slot]schedule.Wait{})
	s.drains.undrained = map[string]bool{}
	return err
}

// Drained reports whether a host is closed to new workers, and is to lose those that it has.
func (s *Scheduler) Drained(host string) bool { return s.drains.now.Load().hosts[host] }

// DrainedHosts returns them in order.
func (s *Scheduler) DrainedHosts() []string {
	return slices.Sorted(maps.Keys(s.drains.now.Load().hosts))
}

// Waits says why the latest round left each worker on a drained host. The caller must not modify the map.
func (s *Scheduler) Waits() map[assignment.Slot]schedule.Wait { return *s.drains.waits.Load() }

// SetDrained drains or undrains a host. It returns once a round has gone by the change, so that none that began earlier
// can still put a worker there.
func (s *Scheduler) SetDrained(ctx context.Context, host string, drained bool) error {
	s.drains.mu.Lock()
	defer s.drains.mu.Unlock()
	if err := s.storeDrained(ctx, host, drained); err != nil {
		return err
	}
	select {
	case <-s.drains.now.Load().heeded:
		return nil
	case <-s.fence.ctx.Done():
		return ErrNotLeader
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// storeDrained needs the drains' lock.
func (s *Scheduler) storeDrained(ctx context.Context, host string, drained bool) error {
	switch was := s.Drained(host); {
	case !was && !s.knows(host) && (drained || !s.drains.undrained[host]):
		return fmt.Errorf("no supervisor is on host %.300q, and it is not drained; `nimbo supervisors` lists the hosts", host)
	case was == drained:
		return s.fence.confirm(ctx) // a later leader may have changed it
	}
	hosts := slices.DeleteFunc(s.DrainedHosts(), func(h string) bool { return h == host })
	if drained {
		hosts = append(hosts, host)
		slices.Sort(hosts)
	}
	op, err := s.state.SetDrained(s.fence.ctx, hosts)
	if err != nil {
		return s.fence.checked(err)
	}
	if err := s.fence.write(op); err != nil {
		return err
	}
	s.drains.now.Store(newDrainedHosts(hosts))
	s.table.changed.Raise()
	if drained {
		s.fence.log.Info("host drained", "host", host)
	} else {
		s.drains.undrained[host] = true
		s.fence.log.Info("host undrained", "host", host)
	}
	return nil
}

// knows reports whether a host has a supervisor, or a worker that has outlived its own.
func (s *Scheduler) knows(host string) bool {
	for _, info := range s.table.supervisors.all() {
		if info.Hostname == host {
			return true
		}
	}
	one := schedule.Snapshot{Supervisors: s.table.supervisors.all(), Drained: map[string]bool{host: true}}
	return slices.ContainsFunc(s.table.entries(), func(e *entry) bool { return one.Drains(e.now.Load().Assignment) })
}

// busy returns why none of a topology's workers is to leave a drained host now, or "".
func busy(t *snapshot) string {
	switch {
	case t.Base.Status == wire.TopologyStatus_KILLED:
		return "its topology has been killed, and is about to end"
	case t.Deploy.UnderWay():
		return "its topology is being deployed"
	case t.phase != lifecycle.Steady, t.Base.Status == wire.TopologyStatus_REBALANCING:
		return "its topology is being rebalanced"
	}
	return ""
}

// unsteady returns the workers that are launching or failing. To a new leader all are, until it has heard of them.
func (s *Scheduler) unsteady(e *entry) map[assignment.Slot]schedule.Unsteady {
	evidence := report.Evidence{Now: time.Now(), LaunchTime: s.launchTime}
	found := map[assignment.Slot]schedule.Unsteady{}
	e.workers.each(func(w *report.Worker) {
		if w.Steady() && evidence.Now.Sub(w.Heard) <= report.SilentAfter {
			return
		}
		unsteady := schedule.Unsteady{Ran: !w.Heard.IsZero()}
		if health := evidence.WorkerHealth(w); health.State == topology.Trouble {
			unsteady.Fault = health.Reason
		}
		found[w.Slot] = unsteady
	})
	return found
}
