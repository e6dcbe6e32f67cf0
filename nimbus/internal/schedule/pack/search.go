package pack

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
)

// firstPass is the steps of each pass at first. They double until the search has used its own.
const firstPass = 2000

// A search tries, node by node, every number of each group that the node could take.
//
// It is complete, but one order of trying can stay lost for long where another ends at once. So it makes short passes in
// different orders. Some passes allow each node only its share of the room that can be spared, and are not complete.
type search struct {
	*problem
	// later has what the usable nodes from an index on can hold: of each dimension, and of each group alone.
	later       []Amounts
	laterCounts [][]int
	scarcest    int             // the dimension with the least to spare
	hopeless    map[string]bool // states from which a complete pass has failed

	// These are of one pass.
	order  []int   // of the groups
	waste  float64 // how many nodes' shares of the spare room one may waste
	evenly bool    // try a node's share of a group first, rather than the most
	failed map[string]bool
	steps  int
	left   []int
	sites  []Site
}

// search returns the sites if it finds any, and otherwise whether it has tried everything.
func (p *problem) search(steps int) (sites []Site, spent int, ended bool) {
	if spent = len(p.usable) * len(p.Groups); spent > steps {
		return nil, 0, false
	}
	s := newSearch(p)
	random := rand.New(rand.NewPCG(1, 1)) // the same job always gets the same answer
	for pass := 0; spent < steps; pass++ {
		s.waste = []float64{math.Inf(1), 1, 1, 3, 3, math.Inf(1)}[pass%6]
		s.evenly = pass%2 == 1
		complete := math.IsInf(s.waste, 1)
		s.failed = map[string]bool{}
		if complete {
			s.failed = s.hopeless
		}
		if pass >= 6 {
			i := random.IntN(len(s.order))
			j := random.IntN(len(s.order))
			s.order[i], s.order[j] = s.order[j], s.order[i]
		}
		allowed := min((firstPass+len(p.usable)*len(s.order)*len(s.order))<<(pass/12), steps-spent)
		s.steps = allowed
		s.left = p.counts()
		found := s.from(0)
		spent += max(allowed-max(s.steps, 0), 1)
		if found || complete && s.steps > 0 {
			return s.sites, spent, true
		}
	}
	return nil, spent, false
}

func newSearch(p *problem) *search {
	n := len(p.usable)
	s := &search{problem: p, later: make([]Amounts, n+1), laterCounts: make([][]int, n+1), hopeless: map[string]bool{}}
	s.later[n] = make(Amounts, len(p.demand))
	s.laterCounts[n] = make([]int, len(p.Groups))
	for i, node := range slices.Backward(p.usable) {
		s.later[i] = slices.Clone(s.later[i+1])
		for d := range p.demand {
			s.later[i][d] += p.capacity(node, d)
		}
		s.laterCounts[i] = slices.Clone(s.laterCounts[i+1])
		for g, group := range p.Groups {
			s.laterCounts[i][g] += p.site.most(p.nodes, node, g, group.Count)
		}
	}
	for d, amount := range p.demand {
		if amount*s.later[0][s.scarcest] > p.demand[s.scarcest]*s.later[0][d] {
			s.scarcest = d
		}
	}
	for g, group := range p.Groups {
		if group.Count > 0 {
			s.order = append(s.order, g)
		}
	}
	slices.SortStableFunc(s.order, func(a, b int) int {
		return cmp.Or(cmp.Compare(len(p.Groups[b].Conflicts), len(p.Groups[a].Conflicts)), cmp.Compare(p.sizes[b], p.sizes[a]))
	})
	return s
}

// step reports whether the pass may go on.
func (s *search) step(cost int) bool {
	s.steps -= cost
	return s.steps > 0
}

// A choice is what one node is to take, as far as that has been decided.
type choice struct {
	index int     // among the usable nodes
	parts []Part  // one for each group at most
	free  Amounts // of the node
	owed  Amounts // what it still has to take, for the later nodes to manage
	open  Amounts // the load of the groups that have not been decided
	site  Site    // workers that hold the parts
}

// canPay reports whether the groups that are still open could make up what the node owes.
func (c *choice) canPay() bool {
	for d, owed := range c.owed {
		if owed > min(c.free[d], c.open[d])+epsilon {
			return false
		}
	}
	return true
}

// from places what is left on the usable nodes from an index on.
func (s *search) from(index int) bool {
	state := binary.AppendUvarint(nil, uint64(index))
	rest := make(Amounts, len(s.demand))
	total := 0
	for g, n := range s.left {
		state = binary.AppendUvarint(state, uint64(n))
		rest.Add(s.loads[g], n)
		total += n
	}
	if total == 0 {
		return true
	}
	if index == len(s.usable) || !s.step(1+len(s.left)/8) || s.failed[string(state)] {
		return false
	}
	c := &choice{index: index, open: rest, site: Site{Node: s.usable[index]}}
	for d, amount := range rest {
		c.free = append(c.free, s.capacity(s.usable[index], d))
		c.owed = append(c.owed, amount-s.later[index+1][d])
	}
	spare := s.later[index][s.scarcest] - rest[s.scarcest]
	if share := s.waste / float64(len(s.usable)-index); share < 1 {
		c.owed[s.scarcest] = c.free[s.scarcest] - spare*share
	}
	if s.decide(c, 0) {
		return true
	}
	if s.steps > 0 {
		s.failed[string(state)] = true
	}
	return false
}

// decide tries each number of the group at a position in the order, and goes on to the next.
func (s *search) decide(c *choice, position int) bool {
	if !c.canPay() {
		return false
	}
	if position == len(s.order) {
		return s.conclude(c)
	}
	g := s.order[position]
	left := s.left[g]
	least := max(left-s.laterCounts[c.index+1][g], 0)
	most := min(left, s.laterCounts[c.index][g]-s.laterCounts[c.index+1][g])
	for d, free := range c.free {
		most = min(most, times(free, s.loads[g][d]))
	}
	first := most
	if s.evenly {
		due := float64(left) * s.capacity(s.usable[c.index], s.scarcest) / max(s.later[c.index][s.scarcest], epsilon)
		first = min(max(int(math.Ceil(due-epsilon)), least), most)
	}
	c.open.Add(s.loads[g], -left)
	defer c.open.Add(s.loads[g], left)
	for i := 0; i <= most-least && s.step(1); i++ {
		n := first + i // up to the most, and then down from the first
		if n > most {
			n = most - i
		}
		if s.try(c, position, n) {
			return true
		}
	}
	return false
}

// try gives the node n executors of the group at a position, and takes them back unless all the rest can be placed.
func (s *search) try(c *choice, position, n int) bool {
	if n == 0 {
		return s.decide(c, position+1)
	}
	g := s.order[position]
	before := c.site
	move := func(n int) {
		s.left[g] -= n
		c.free.Add(s.loads[g], -n)
		c.owed.Add(s.loads[g], -n)
	}
	c.parts = append(c.parts, Part{Group: g, Count: n})
	move(n)
	if c.canPay() && s.split(c) && s.decide(c, position+1) {
		return true
	}
	move(-n)
	c.parts = c.parts[:len(c.parts)-1]
	c.site = before
	return false
}

// conclude goes on to the next node, unless this one could take more: that is never worse, and is tried in its turn.
func (s *search) conclude(c *choice) bool {
	s.reload(c.site)
	s.site.open()
	for _, w := range s.site.workers {
		if slices.ContainsFunc(s.order, func(g int) bool { return s.left[g] > 0 && s.site.room(w, g) > 0 }) {
			return false
		}
	}
	if !s.from(c.index + 1) {
		return false
	}
	if len(c.site.Workers) > 0 {
		s.sites = append(s.sites, c.site)
	}
	return true
}
