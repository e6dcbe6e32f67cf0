package schedule

import "fmt"

// isolation is the policy of Storm's IsolationScheduler. The topologies that it names get hosts to themselves.
type isolation struct{ machines map[string]int }

func (p isolation) serve(r *round) {
	e := newEstate(r, func(_, host string) string { return host })
	for _, t := range r.Topologies {
		if p.hosts(t) > 0 {
			e.entitle(t)
		}
	}
	for _, t := range r.movable {
		if e.entitled[t.ID] && !r.changed(t.ID) {
			r.guard(t, func() { p.isolate(e, r.planOf(t)) })
		}
	}
	e.shareTheRest(sharing{spread{resplit: true}})
}

// hosts returns how many a topology is to have, or 0. Both versions in a deploy go by its name.
func (p isolation) hosts(t Topology) int {
	if t.Deploy != nil {
		return p.machines[t.Deploy.Name]
	}
	return p.machines[t.Base.GetName()]
}

// isolate keeps the hosts that a topology gets, even if others are lacking, and runs all its executors there.
func (p isolation) isolate(e *estate, pl *plan) {
	workers := min(pl.job.Workers, pl.executors)
	hosts := min(p.hosts(pl.Topology), workers)
	choose := func(partner string) []*option {
		return evenly(e.options(pl, partner, true, func(Topology) bool { return false }), hosts, workers)
	}
	chosen := choose("")
	shortage := ""
	if len(chosen) < hosts {
		shortage = fmt.Sprintf("of the hosts that isolation.scheduler.machines gives it, %d of %d can be had with enough slots", len(chosen), hosts)
	}
	if shortage != "" && pl.awaitsFirstWorkers() {
		if len(choose(e.partner(pl.Topology))) == hosts {
			e.result.Short[pl.ID] = Shortage{Needs: workers, Reason: shortage}
		}
		e.explain(pl.ID, pl.status(nil, shortage))
		return
	}
	if placed, ok := e.occupy(pl, chosen); ok {
		e.explain(pl.ID, pl.status(placed, shortage))
	}
	e.explainDrain(pl, chosen)
}
