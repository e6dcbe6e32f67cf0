package schedule

import (
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A ledger is what each live supervisor has left in a round. Room that the round frees is not entered in it.
type ledger struct {
	resources []string       // those that any node offers, in the order of pack.Amounts
	capacity  pack.Amounts   // of all nodes together
	index     map[string]int // of stocks, by node id
	stocks    []stock
	// special marks the generic resources that only some nodes have.
	special []bool
}

// A stock is one node in a ledger. Its slices are replaced, never modified, so a copy is independent.
type stock struct {
	id, host        string
	lowerHost       string
	rack            int
	barred, drained bool
	free            pack.Amounts // negative where the offer has shrunk
	ports           []int
	withheld        []int // dead workers' ports
	workers         int
}

// A holding is what a topology has on nodes, by the index of their stock.
type holding map[int]*lot

// A lot is what a topology has on one node.
type lot struct {
	amounts pack.Amounts
	ports   []int
}

// newLedger returns the ledger of a round that has handed out nothing yet, and each topology's holding.
func newLedger(r *round, racks options.Racks) (*ledger, map[string]holding) {
	pool := r.free()
	l := &ledger{index: make(map[string]int, len(pool.byID))}
	offers := make([]topology.Amounts, 0, len(pool.byID))
	offered := map[string]int{} // by how many nodes
	rackIndex := map[string]int{}
	for i, id := range slices.Sorted(maps.Keys(pool.byID)) {
		node := pool.byID[id]
		s := stock{id: id, host: node.Host, lowerHost: strings.ToLower(node.Host), ports: node.Free}
		s.barred = r.result.Blacklist.Bars(s.host)
		s.drained = r.Drained[s.host]
		rack := racks.Of(s.lowerHost)
		if _, known := rackIndex[rack]; !known {
			rackIndex[rack] = len(rackIndex)
		}
		s.rack = rackIndex[rack]
		l.index[id] = i
		l.stocks = append(l.stocks, s)
		offers = append(offers, topology.Offer(r.Supervisors[id]))
		for name, amount := range offers[i].Generic {
			if amount > 0 {
				offered[name]++
			}
		}
	}
	l.resources = append([]string{pack.CPU: options.PoolCPU, pack.Memory: options.PoolMemory}, slices.Sorted(maps.Keys(offered))...)
	l.capacity = make(pack.Amounts, len(l.resources))
	for i, name := range l.resources {
		l.special = append(l.special, i > pack.Memory && offered[name] < len(l.stocks))
	}
	for i, offer := range offers {
		l.stocks[i].free = l.amounts(offer)
		l.capacity.Add(l.stocks[i].free, 1)
	}
	for _, slot := range pool.withheld {
		s := &l.stocks[l.index[slot.Node]]
		s.withheld = append(s.withheld, slot.Port)
	}
	return l, l.charge(r)
}

// charge enters what the topologies hold.
func (l *ledger) charge(r *round) map[string]holding {
	holdings := map[string]holding{}
	byID := slices.SortedFunc(slices.Values(r.Topologies), func(a, b Topology) int { return strings.Compare(a.ID, b.ID) })
	for _, t := range byID { // sums of floats depend on their order
		h := l.holding(r, t, t.Assignment.Workers())
		holdings[t.ID] = h
		for i, lot := range h {
			l.stocks[i].free.Add(lot.amounts, -1)
			l.stocks[i].workers += len(lot.ports)
		}
	}
	return holdings
}

// holding returns what some of a topology's assigned workers take of the live nodes.
func (l *ledger) holding(r *round, t Topology, workers map[assignment.Slot][]assignment.Executor) holding {
	h := holding{}
	for node, usage := range t.Usage(workers) {
		if i, live := l.index[node]; live {
			h[i] = &lot{amounts: l.amounts(usage)}
		}
	}
	for _, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) {
		if i, live := l.index[slot.Node]; live {
			h[i].ports = append(h[i].ports, slot.Port)
		}
	}
	return h
}

// amounts converts to the ledger's resources, and leaves out those that no node offers.
func (l *ledger) amounts(a topology.Amounts) pack.Amounts {
	amounts := make(pack.Amounts, len(l.resources))
	amounts[pack.CPU] = a.CPU
	amounts[pack.Memory] = a.Memory
	for i := pack.Memory + 1; i < len(amounts); i++ {
		amounts[i] = a.Generic[l.resources[i]]
	}
	return amounts
}

func (l *ledger) clone() *ledger {
	c := *l
	c.stocks = slices.Clone(l.stocks)
	return &c
}

// take enters a placement. Whatever it leaves of the room that was freed for it stays out of the ledger.
func (l *ledger) take(p *placement) {
	for _, site := range p.sites {
		s := &l.stocks[site.Node]
		s.free = slices.Clone(s.free)
		for r, left := range site.Free {
			s.free[r] = min(s.free[r], left)
		}
	}
	for _, w := range p.workers {
		s := &l.stocks[l.index[w.Slot.Node]]
		s.ports = without(s.ports, w.Slot.Port)
		s.withheld = without(s.withheld, w.Slot.Port)
		s.workers++
	}
}

func without(ports []int, port int) []int {
	if i := slices.Index(ports, port); i == 0 {
		return ports[1:]
	} else if i > 0 {
		return slices.Concat(ports[:i], ports[i+1:])
	}
	return ports
}
