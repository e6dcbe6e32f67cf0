package schedule

import "slices"

// sharing is the policy of the default and even schedulers: any topology may have any slot, and nobody is evicted. The
// isolation and multitenant schedulers use it for the nodes that they have not dedicated.
type sharing struct{ Scheduler }

func (s sharing) serve(r *round) { s.share(r, r.movable) }

// share serves those of the topologies that lack workers. It gives the slots that they leave to workers on drained hosts,
// and then moves workers to the supervisors that are still idle.
func (s sharing) share(r *round, topologies []Topology) {
	var draining []*plan
	for _, t := range topologies {
		pl := r.planned[t.ID]
		if pl == nil || r.changed(t.ID) {
			continue
		}
		r.guard(t, func() {
			workers, full := r.free().place(s.Scheduler, pl)
			if needs := min(pl.job.Workers, pl.executors); t.awaitsFirstWorkers() && len(workers) < needs {
				r.result.Short[t.ID] = Shortage{Needs: needs, Free: len(workers)}
				return
			}
			r.explain(t.ID, pl.status(workers, full))
			if r.noZooKeeper && full != "" {
				r.explain(t.ID, "No supervisor can join this Nimbus; `nimbo dev --with-storm` runs topologies")
			}
			r.assign(pl, workers)
			if r.Drains(t.Assignment) {
				draining = append(draining, pl)
			}
		})
	}
	for _, pl := range draining {
		r.guard(pl.Topology, func() { s.drain(r, pl) })
	}
	if len(draining) > 0 {
		r.explainWaits(draining, r.free().spare(), "no slot is free on another host")
	}
	r.idle.fill(r, topologies)
}

// drain moves a worker off a drained host, if it is time and a slot is free. It keeps its executors, so no other restarts.
func (sharing) drain(r *round, pl *plan) {
	i := r.dueToLeave(pl)
	if i < 0 {
		return
	}
	if to, ok := r.free().takeOne(); ok {
		workers := slices.Clone(pl.job.Survivors)
		workers[i].Slot = to
		r.assign(pl, workers, hostDrained)
	}
}
