package schedule

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
)

// maxReprieves bounds the attempts to spare the victims of one eviction.
const maxReprieves = 200

// errPutOff ends a turn whose outcome the next round will know better.
var errPutOff = errors.New("put off")

// turn places all of a topology's unassigned executors, or none. Its place in the order is given.
func (s *serving) turn(pl *plan, place int) {
	if len(pl.Definition.Code.Spouts) == 0 {
		s.announce(pl.ID, noSpout)
		return
	}
	status := s.knownFailure(pl)
	if status == "" {
		switch err := s.place(pl, place); {
		case err == nil:
			return
		case !errors.Is(err, errPutOff):
			status = err.Error()
		}
	}
	s.wait(pl, status)
	if status == "" {
		s.putOff(pl.Topology)
		s.result.Backlog.rebalances[pl.ID] = s.Backlog.rebalances[pl.ID]
		return
	}
	s.announce(pl.ID, status)
	if !pl.Afresh || !pl.runsAsBefore(s.Snapshot) {
		s.assign(pl, pl.job.Survivors)
		return
	}
	s.result.Backlog.rebalances[pl.ID] = true
	s.result.Short[pl.ID] = Shortage{Reason: status}
	s.explain(pl.ID, "Its workers run as before until its rebalance fits")
}

// runsAsBefore reports whether a topology's old workers are all alive, and still cover its tasks.
func (pl *plan) runsAsBefore(s Snapshot) bool {
	if pl.Assignment == nil {
		return false
	}
	tasks := 0
	for e, slot := range pl.Assignment.Executors {
		if supervisor := s.Supervisors[slot.Node]; pl.Dead[slot] || supervisor != nil && !offers(supervisor, slot) {
			return false
		}
		tasks += e.Tasks()
	}
	return tasks == pl.Definition.Tasks()
}

// place goes from the cheapest means to the most drastic. Its error is the topology's status.
func (s *serving) place(pl *plan, place int) error {
	if place > s.victims && pl.assigned() == 0 { // those just evicted have the better claim to what is free
		return errPutOff
	}
	q, err := s.newRequest(pl, pl.job.Survivors, pl.job.Unassigned)
	if err != nil {
		return err
	}
	a := attempt{request: q, ledger: s.ledger, steps: fullSearch}
	overBudget := s.spent >= roundBudget
	if overBudget {
		a.steps = 0
	}
	before := s.spent
	p, err := s.fit(a)
	switch {
	case err == nil:
		if a.steps == 0 || s.spent-before < len(s.ledger.stocks)+len(pl.job.Unassigned) {
			s.spent = before // it needed no search, and the budget is only for those
		}
		s.accept(p)
		return nil
	case overBudget:
		s.result.Again = true
		return errPutOff
	case s.reorder(q):
		return nil
	case pl.awaitsFirstWorkers():
		return s.standIn(a, err)
	}
	if victims := s.evictable(pl, place); len(victims) > 0 {
		err = s.makeRoom(a, victims)
	}
	return failure(pl, err)
}

// failure puts Storm's words before a cause.
func failure(pl *plan, cause error) error {
	switch {
	case cause == nil || errors.Is(cause, errPutOff):
		return cause
	case errors.Is(cause, pack.ErrGaveUp):
		return fmt.Errorf("%s%s: %w", tooLong, pl.ID, cause)
	}
	return fmt.Errorf("%s%w", noRoom, cause)
}

// reorder places the request before the round's earlier placements, none of which has been written yet, if they then all
// fit too. Failing that it spreads the request over more and more nodes, which leaves some of every resource on each.
func (s *serving) reorder(q *request) bool {
	if len(s.placements) == 0 || s.victims < len(s.ordered) {
		return false
	}
	alone, err := s.fit(attempt{request: q, ledger: s.first, steps: briefSearch})
	if err != nil {
		return false
	}
	placed := s.placeAgain(q)
	for nodes := len(alone.sites); !placed && !q.exclusive && nodes < len(s.first.stocks) && s.spent < 2*roundBudget; {
		nodes += 1 + nodes/8
		thin := *q
		thin.pack.Spread = true
		thin.pack.Limited = true
		thin.pack.NewNodes = nodes
		placed = s.placeAgain(&thin)
	}
	return placed
}

func (s *serving) placeAgain(first *request) bool {
	l := s.first.clone()
	requests := []*request{first}
	for _, p := range s.placements {
		requests = append(requests, p.request)
	}
	var placements []*placement
	for _, q := range requests {
		p, err := s.fit(attempt{request: q, ledger: l, steps: briefSearch})
		if err != nil || s.spent > 2*roundBudget {
			return false
		}
		l.take(p)
		placements = append(placements, p)
	}
	s.ledger = l
	s.placements = placements
	s.freeing = s.freeing || len(first.own) > 0
	return true
}

// standIn notes that a standby which does not fit would do so in place of its old version.
func (s *serving) standIn(a attempt, cause error) error {
	for _, t := range s.Topologies {
		if a.partnerOf(t) {
			a.freed = append(a.freed, s.holdings[t.ID])
		}
	}
	if _, err := s.fit(a); err != nil {
		return failure(a.plan, err)
	}
	s.result.Short[a.ID] = Shortage{Needs: 1, Reason: cause.Error()}
	return failure(a.plan, cause)
}

// evictable returns the places in the order of those that a topology may evict, the last first.
func (s *serving) evictable(pl *plan, place int) (victims []int) {
	if !pl.mayEvict() {
		return nil
	}
	for i := len(s.ordered) - 1; i > place; i-- {
		if t := s.ordered[i]; t.Hold == nil && len(s.holdings[t.ID]) > 0 && !pl.partnerOf(t) {
			victims = append(victims, i)
		}
	}
	return victims
}

// makeRoom evicts as few of the victims as will do, and of those the last in the order.
func (s *serving) makeRoom(a attempt, victims []int) error {
	a.lastResorts = true
	without := func(victims []int) (*placement, error) {
		a.freed = nil
		for _, i := range victims {
			a.freed = append(a.freed, s.holdings[s.ordered[i].ID])
		}
		return s.try(a)
	}
	p, err := without(victims)
	if err != nil {
		return err
	}
	if s.freeing {
		s.result.Again = true
		return errPutOff
	}
	a.steps = briefSearch

	// Find the shortest tail of the order that will do.
	for tooFew := 0; tooFew+1 < len(victims); {
		n := (tooFew + len(victims)) / 2
		if fewer, err := without(victims[:n]); err == nil {
			p = fewer
			victims = victims[:n]
		} else {
			tooFew = n
		}
	}
	// Spare those on none of its nodes, and then each that it can do without, the most deserving first.
	victims = slices.DeleteFunc(victims, func(i int) bool { return !p.touches(s.holdings[s.ordered[i].ID]) })
	for i, tries := len(victims)-1, 0; i >= 0 && tries < maxReprieves; i, tries = i-1, tries+1 {
		others := slices.Delete(slices.Clone(victims), i, i+1)
		if tries >= maxReprieves/10 {
			a.steps = 0
		}
		if fewer, err := without(others); err == nil {
			p = fewer
			victims = others
		}
	}

	for _, i := range victims {
		s.evict(s.ordered[i], func(assignment.Slot) bool { return true }, a.Topology)
		s.victims = min(s.victims, i)
	}
	s.accept(p)
	return nil
}

// touches reports whether a placement has a worker on a node of the holding.
func (p *placement) touches(h holding) bool {
	return slices.ContainsFunc(p.sites, func(site pack.Site) bool { return h[site.Node] != nil })
}
