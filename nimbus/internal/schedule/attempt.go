package schedule

import (
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
)

// The ranks of nodes, best first.
const (
	favouredRank = iota - 1
	ordinaryRank
	specialRank // it has a resource that others may want
	unfavouredRank
	barredRank
	drainedRank
)

// An attempt is one try at a request.
type attempt struct {
	*request
	ledger *ledger
	// freed are other topologies' holdings that count as free.
	freed []holding
	// lastResorts also offers barred hosts, dead workers' ports and the topology's own slots on drained hosts.
	lastResorts bool
	// leaving keeps even those last from it, for a worker that has no need to move but the drain.
	leaving bool
	steps   int // for a search
}

// A placement is the new workers that an attempt has found.
type placement struct {
	*request
	sites   []pack.Site
	workers []Worker
}

// try makes the attempt, and counts its work against the budget. It enters nothing in the ledger.
func (s *serving) try(a attempt) (*placement, error) {
	nodes, ports := s.offer(a)
	sites, spent, err := pack.Place(&a.pack, nodes, a.steps)
	s.spent += spent + len(nodes)/4
	if err != nil {
		return nil, err
	}
	p := &placement{request: a.request, sites: sites}
	left := slices.Clone(a.executors)
	for _, site := range sites {
		for i, parts := range site.Workers {
			w := Worker{Slot: assignment.Slot{Node: a.ledger.stocks[site.Node].id, Port: ports[site.Node][i]}}
			for _, part := range parts {
				w.Executors = append(w.Executors, left[part.Group][:part.Count]...)
				left[part.Group] = left[part.Group][part.Count:]
			}
			slices.SortFunc(w.Executors, assignment.Executor.Compare)
			s.spent += len(w.Executors)
			p.workers = append(p.workers, w)
		}
	}
	return p, nil
}

// offer returns the ledger's nodes as the attempt may use them, and their ports, best first. The next call overwrites both.
func (s *serving) offer(a attempt) ([]pack.Node, [][]int) {
	stocks := a.ledger.stocks
	if s.nodes == nil {
		s.nodes = make([]pack.Node, len(stocks))
		s.ports = make([][]int, len(stocks))
		s.others = make([]int, len(stocks))
	}
	for i := range stocks {
		stock := &stocks[i]
		s.nodes[i] = pack.Node{Free: stock.free, Rack: stock.rack, Rank: a.rank(stock), Busy: stock.workers > 0}
		s.ports[i] = stock.ports
		s.others[i] = stock.workers
	}
	for i, running := range a.running {
		s.nodes[i].Running = running
	}
	for i, lot := range s.holdings[a.ID] {
		s.others[i] -= len(lot.ports)
	}
	for _, h := range a.freed {
		for i, lot := range h {
			s.others[i] -= len(lot.ports)
			s.release(i, lot, func(assignment.Slot) bool { return !stocks[i].drained })
		}
		s.spent += len(h)
	}
	for i, lot := range a.own {
		s.release(i, lot, func(slot assignment.Slot) bool { return !a.Dead[slot] && !stocks[i].drained })
	}
	if a.lastResorts {
		s.offerLastResorts(a)
	}
	for i := range stocks {
		if (a.lastResorts || !stocks[i].barred) && (!a.exclusive || s.others[i] == 0) {
			s.nodes[i].Slots = len(s.ports[i])
		}
	}
	return s.nodes, s.ports
}

// release adds a lot to a node's offer, with those of its ports that are usable.
func (s *serving) release(i int, lot *lot, usable func(assignment.Slot) bool) {
	s.nodes[i].Free = slices.Clone(s.nodes[i].Free)
	s.nodes[i].Free.Add(lot.amounts, 1)
	s.ports[i] = slices.Clone(s.ports[i])
	for _, port := range lot.ports {
		if slot := (assignment.Slot{Node: s.ledger.stocks[i].id, Port: port}); usable(slot) && offers(s.Supervisors[slot.Node], slot) {
			s.ports[i] = append(s.ports[i], port)
		}
	}
	slices.Sort(s.ports[i])
}

func (s *serving) offerLastResorts(a attempt) {
	own := a.dead
	if !a.leaving {
		own = slices.Concat(a.dead, a.drained)
	}
	for _, slot := range own {
		i := a.ledger.index[slot.Node]
		s.ports[i] = append(slices.Clip(s.ports[i]), slot.Port)
	}
	for i := range a.ledger.stocks {
		s.ports[i] = append(slices.Clip(s.ports[i]), a.ledger.stocks[i].withheld...)
	}
}

func (q *request) rank(s *stock) int {
	switch {
	case s.drained:
		return drainedRank
	case s.barred:
		return barredRank
	case len(q.favoured) > 0 && q.favoured[s.lowerHost]:
		return favouredRank
	case len(q.unfavoured) > 0 && q.unfavoured[s.lowerHost]:
		return unfavouredRank
	case slices.ContainsFunc(q.unwanted, func(r int) bool { return s.free[r] > 0 }):
		return specialRank
	}
	return ordinaryRank
}

// fit tries the request on what is free, and then with the last resorts too.
func (s *serving) fit(a attempt) (*placement, error) {
	resorts := len(a.dead)+len(a.drained) > 0 ||
		slices.ContainsFunc(a.ledger.stocks, func(s stock) bool { return s.barred || len(s.withheld) > 0 })
	if resorts {
		brief := a
		brief.steps = min(a.steps, briefSearch)
		if p, err := s.try(brief); err == nil {
			return p, nil
		}
	}
	a.lastResorts = resorts
	return s.try(a)
}
