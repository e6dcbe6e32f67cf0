package pack

import (
	"cmp"
	"math"
	"slices"
)

const (
	// rackMargin is how much room a rack has to have, over what is left of a job, to be trusted with all of it.
	rackMargin = 1.25
	// busyDiscount is how much less a node counts if it is in use anyway.
	busyDiscount = 0.3
)

// rankNodes finds the usable nodes and orders them: by rank, then those that the job runs on, then the roomiest.
func (p *problem) rankNodes() {
	p.shares = make([]float64, len(p.nodes))
	p.usable = make([]int, 0, len(p.nodes))
	for i := range p.nodes {
		if p.nodes[i].Slots > 0 {
			p.usable = append(p.usable, i)
			p.shares[i] = p.share(i, p.demand)
		}
	}
	if p.Limited {
		p.limitNodes()
	}
	slices.SortFunc(p.usable, func(i, j int) int {
		switch a, b := &p.nodes[i], &p.nodes[j]; {
		case a.Rank != b.Rank:
			return a.Rank - b.Rank
		case (a.Running == nil) != (b.Running == nil):
			return len(b.Running) - len(a.Running)
		case p.shares[i] != p.shares[j]:
			return cmp.Compare(p.shares[j], p.shares[i])
		}
		return i - j
	})
}

// share returns how often a node could hold the demand.
func (p *problem) share(node int, demand Amounts) float64 {
	share := float64(math.MaxInt32)
	for _, d := range p.common {
		share = min(share, p.shareIn(node, demand, d))
	}
	return share
}

// shareOf returns how much of the job a load is.
func (p *problem) shareOf(load Amounts) (share float64) {
	for _, d := range p.common {
		share = max(share, load[d]/p.demand[d])
	}
	return share
}

// likelyShare is how much of the job a node will take in practice. On average it wastes half an executor.
func (p *problem) likelyShare(node int) float64 {
	share := float64(math.MaxInt32)
	for _, d := range p.common {
		share = min(share, max(p.capacity(node, d)-p.typical[d]/2, 0)/p.demand[d])
	}
	return share
}

func (p *problem) shareIn(node int, demand Amounts, dimension int) float64 {
	if demand[dimension] <= epsilon {
		return math.MaxInt32
	}
	return (p.capacity(node, dimension) + epsilon) / demand[dimension]
}

// limitNodes keeps the nodes that the job runs on, and as many others as it may have. It prefers those that can hold
// their part of every resource.
func (p *problem) limitNodes() {
	parts := make([]float64, len(p.nodes)) // of its due; 1 is enough
	var running, others []int
	for _, i := range p.usable {
		if p.nodes[i].Running != nil {
			running = append(running, i)
			continue
		}
		others = append(others, i)
		parts[i] = 1
		for d := range p.demand {
			parts[i] = min(parts[i], p.shareIn(i, p.demand, d)*float64(p.NewNodes))
		}
	}
	slices.SortStableFunc(others, func(i, j int) int {
		return cmp.Or(cmp.Compare(parts[j], parts[i]), p.nodes[i].Rank-p.nodes[j].Rank, cmp.Compare(p.shares[j], p.shares[i]))
	})
	p.usable = append(running, others[:min(max(p.NewNodes, 0), len(others))]...)
}

// A stop is nodes that are equally welcome: those of one rack and rank, on which the job either runs or does not.
type stop struct {
	rank, rack int
	running    bool
	nodes      []int // the roomiest first
	share      float64
}

// stops divides the usable nodes, and keeps their order.
func (p *problem) stops() (stops []*stop) {
	type key struct {
		rank, rack int
		running    bool
	}
	byKey := map[key]*stop{}
	var last *stop
	for _, i := range p.usable {
		node := &p.nodes[i]
		if k := (key{node.Rank, node.Rack, node.Running != nil}); last == nil || k != (key{last.rank, last.rack, last.running}) {
			if byKey[k] == nil {
				byKey[k] = &stop{rank: k.rank, rack: k.rack, running: k.running}
				stops = append(stops, byKey[k])
			}
			last = byKey[k]
		}
		last.nodes = append(last.nodes, i)
		last.share += p.likelyShare(i)
	}
	return stops
}

// A tour is the order in which a greedy style visits the stops.
type tour struct {
	*problem
	stops   []*stop      // those not visited yet
	visited map[int]bool // racks that have some of the job
}

func (p *problem) newTour(stops []*stop) *tour {
	t := &tour{problem: p, stops: slices.Clone(stops), visited: map[int]bool{}}
	for _, s := range stops {
		t.visited[s.rack] = t.visited[s.rack] || s.running
	}
	return t
}

// next returns the stop for what is left, which is that share of the job, or nil after the last. Among the stops of the
// best rank it prefers a rack that has some of the job. Next comes the rack that holds the rest on the fewest nodes, and of
// those the fullest, which saves large racks for large jobs. If no rack holds the rest, it takes the roomiest.
func (t *tour) next(left float64) *stop {
	best := -1
	var bestKey [4]float64
	for i, s := range t.stops {
		if s.rank != t.stops[0].rank || s.running != t.stops[0].running {
			break
		}
		key := [4]float64{1, math.Inf(1), 0, -s.share}
		if t.visited[s.rack] {
			key[0] = 0
		}
		if nodes, last := t.needed(s, left); nodes > 0 {
			key = [4]float64{key[0], nodes, last, s.share}
		}
		if best < 0 || slices.Compare(key[:], bestKey[:]) < 0 {
			best = i
			bestKey = key
		}
	}
	if best < 0 {
		return nil
	}
	s := t.stops[best]
	t.stops = slices.Delete(t.stops, best, best+1)
	return s
}

// needed returns how many of a stop's nodes it takes to hold a share of the job, or 0 if the stop is not sure to. If one
// will do, it also returns the share of the fullest such node.
func (t *tour) needed(s *stop, left float64) (nodes, fullest float64) {
	for _, i := range s.nodes {
		if t.shares[i] < left {
			break
		}
		fullest = t.shares[i]
	}
	if fullest > 0 {
		return 1 - busyDiscount, fullest
	}
	if s.share < left*rackMargin {
		return 0, 0
	}
	for _, i := range s.nodes {
		nodes++
		if t.nodes[i].Busy {
			nodes -= busyDiscount
		}
		if left -= t.likelyShare(i); left <= 0 {
			break
		}
	}
	return nodes, 0
}
