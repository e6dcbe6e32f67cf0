package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/internal/options"
)

// multitenant is the policy of Storm's MultitenantScheduler. Each topology of a user with a pool gets supervisors to itself,
// within the user's allowance. The statuses begin with Storm's words, which scripts match.
type multitenant struct{}

func (p multitenant) serve(r *round) {
	e := newEstate(r, func(node, _ string) string { return node })
	for _, t := range r.Topologies {
		if _, pooled := r.Pools[t.Base.GetOwner()]; pooled && !e.sharesANode(t) {
			e.entitle(t)
		}
	}
	for _, exact := range []bool{true, false} { // since the former may take nodes from the latter
		for _, t := range r.movable {
			if e.entitled[t.ID] && !r.changed(t.ID) && exactNodes(t) > 0 == exact {
				r.guard(t, func() { p.dedicate(e, r.planOf(t)) })
			}
		}
	}
	for _, t := range e.shareTheRest(sharing{spread{resplit: true, compact: true}}) {
		r.announce(t.ID, sharedStatus(r, t))
	}
}

// sharesANode reports whether a topology has a worker beside another's, and is not about to be placed afresh.
func (e *estate) sharesANode(t Topology) bool {
	for slot := range t.Assignment.Workers() {
		if len(e.byNode[slot.Node].tenants) > 1 && !t.Afresh {
			return true
		}
	}
	return false
}

// exactNodes returns how many nodes a topology asks for, or 0 if it takes what its workers need.
func exactNodes(t Topology) int {
	n, _ := t.Conf().Int("topology.isolate.machines")
	return max(n, 0)
}

func sharedStatus(r *round, t Topology) string {
	a := cmp.Or(r.result.Assignments[t.ID], t.Assignment)
	executors, _ := t.Definition.AssignmentSize(t.Base, 0)
	workers := len(a.Workers())
	switch {
	case a == nil || len(a.Executors) < executors:
		return "Not fully scheduled (No free slots in default pool)"
	case workers < min(int(t.Base.NumWorkers), executors):
		return fmt.Sprintf("Running with fewer slots than requested (%d/%d)", workers, t.Base.NumWorkers)
	}
	return complete
}

func (p multitenant) dedicate(e *estate, pl *plan) {
	chosen, refusal := p.choose(e, pl, "")
	if refusal != "" && pl.awaitsFirstWorkers() {
		if _, still := p.choose(e, pl, e.partner(pl.Topology)); still == "" {
			e.result.Short[pl.ID] = Shortage{Needs: min(pl.job.Workers, pl.executors), Reason: refusal}
		}
		e.announce(pl.ID, refusal)
		return
	}
	if _, ok := e.occupy(pl, chosen); ok {
		e.announce(pl.ID, cmp.Or(refusal, fmt.Sprintf("Scheduled Isolated on %d Nodes", len(chosen))))
	}
	e.explainDrain(pl, chosen)
}

// choose returns a topology's nodes and their shares. With a refusal, they hold fewer workers or are fewer than it asks for.
func (multitenant) choose(e *estate, pl *plan, partner string) (chosen []*option, refusal string) {
	owner := pl.Base.GetOwner()
	allowance := int(e.Pools[owner][options.PoolNodes])
	left := allowance
	for _, m := range e.machines {
		if m.claimant != "" && m.claimant != pl.ID && m.claimant != partner && e.byID[m.claimant].Base.GetOwner() == owner {
			left--
		}
	}
	workers := min(pl.job.Workers, pl.executors)
	nodes := min(exactNodes(pl.Topology), workers)
	all := e.options(pl, partner, nodes > 0, func(t Topology) bool { return nodes > 0 && t.Base.GetOwner() == owner && exactNodes(t) == 0 })
	own := slices.DeleteFunc(slices.Clone(all), func(o *option) bool { return o.tenants[pl.ID] == 0 })
	left = max(left, len(own)) // an allowance that has shrunk takes no node away
	overAllowance := fmt.Sprintf("Max Nodes(%d) for this user would be exceeded. The user's other topologies leave it %d", allowance, left)

	if nodes == 0 {
		switch chosen = enough(all, workers); {
		case len(chosen) > left:
			if chosen = enough(own, workers); shares(chosen) < workers {
				refusal = overAllowance
			}
		case shares(chosen) < workers:
			refusal = fmt.Sprintf("Not Enough Slots Available to Schedule Topology. It has %d of %d workers", shares(chosen), workers)
		}
		return chosen, refusal
	}
	if chosen = evenly(within(all, left, workers/nodes), nodes, workers); len(chosen) == nodes {
		return chosen, ""
	}
	switch {
	case len(evenly(all, nodes, workers)) == nodes:
		refusal = overAllowance
	case len(all) < nodes:
		refusal = fmt.Sprintf("Not Enough Nodes Available to Schedule Topology. It asks for %d, and %d can be had", nodes, len(all))
	default:
		refusal = fmt.Sprintf("Not Enough Slots Available to Schedule Topology. Too few nodes can hold a share of %d workers on %d", workers, nodes)
	}
	return enough(own, workers), refusal
}

// within keeps the first n options that can hold a share and are new to the user, and all that the user's others have taken.
func within(all []*option, n, share int) (kept []*option) {
	for _, o := range all {
		if o.standing == taken {
			kept = append(kept, o)
		} else if n > 0 && o.capacity() >= share {
			kept = append(kept, o)
			n--
		}
	}
	return kept
}

// enough chooses the inhabited options, and as many more as the workers need. New workers go where there are fewest.
func enough(options []*option, workers int) (chosen []*option) {
	capacity, placed := 0, 0
	for _, o := range options {
		if o.standing == inhabited || capacity < workers {
			chosen = append(chosen, o)
			capacity += o.capacity()
			o.share = min(len(o.survivors), workers-placed)
			placed += o.share
		}
	}
	for level := 0; placed < min(workers, capacity); level++ {
		for _, o := range chosen {
			if o.share == level && o.share < o.capacity() && placed < workers {
				o.share++
				placed++
			}
		}
	}
	return slices.DeleteFunc(chosen, func(o *option) bool { return o.share == 0 })
}
