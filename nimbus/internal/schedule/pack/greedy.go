package pack

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// window is how many groups compete for a place in a worker, which keeps the work in proportion to the job.
	window = 128
	// tailTries is how many nearly full nodes are tried for the end of a job, before it is given a roomier one.
	tailTries = 3
)

// A taste says which executor a worker would like best.
type taste int

const (
	closest  taste = iota // the one that gains most neighbours for its size
	largest               // the one that is hardest to fit later
	laggard               // one of the group that has most of its executors left, so that all nodes get a like mix
	heaviest              // the one with the largest heap
	byChance              // any, the weightier the likelier
)

// A style is one way to fill nodes.
type style struct {
	first, others taste // for a worker's first executor, and for the others
	// wishes gives each worker its PerWorker executors right after the first.
	wishes bool
	// leastFill, as a share of the heap cap, is what a node's last worker has to reach, or be left for the next node.
	leastFill float64
	// partitions chooses what each rack gets before it fills that.
	partitions bool
	// deals gives each node an equal part of each group.
	deals bool
}

// styles compete for every job, and lastStyles are tried only if they all fail.
var (
	styles = []style{
		{first: closest, others: closest, wishes: true},
		{first: heaviest, others: closest, wishes: true},
		{first: closest, others: closest},
		{first: heaviest, others: closest},
		{first: heaviest, others: closest, leastFill: 0.6},
		{first: heaviest, others: heaviest},
		{first: heaviest, others: laggard},
		{first: heaviest, others: closest, partitions: true},
	}
	lastStyles = []style{{first: largest, others: largest}, {first: laggard, others: laggard}, {first: largest, others: largest, deals: true}}
	spreading  = style{first: largest, others: closest, wishes: true, deals: true}
)

// packGreedily returns the best sites that any style finds, and -1. If all fail, it returns a group that was left over.
func (p *problem) packGreedily() (best []Site, stuck int) {
	stops := p.stops()
	if p.Spread {
		if best, stuck = p.newPacker(spreading).pack(stops); stuck < 0 {
			return best, stuck
		}
	}
	best = nil
	lowest := math.Inf(1)
	for _, s := range styles {
		if s.partitions && best != nil && p.inOneRack(best) {
			continue
		}
		if sites, stuck := p.newPacker(s).pack(stops); stuck < 0 {
			if cost := p.cost(sites); cost < lowest {
				best = sites
				lowest = cost
			}
		}
	}
	if !math.IsInf(lowest, 1) {
		return best, -1
	}
	for _, s := range lastStyles {
		if best, stuck = p.newPacker(s).pack(stops); stuck < 0 {
			break
		}
	}
	return best, stuck
}

// A packer is one style at work.
type packer struct {
	*problem
	style
	left   []int   // by group
	later  []int   // by group: how many have to wait for a later node
	rest   Amounts // the load of what is left
	total  int     // executors left
	open   []int   // the groups with any left, largest first
	held   []int   // the groups that wait for another rack, in the order in which to let them in
	wished []int   // the groups that have a PerWorker
	// inWorker and onNode count, by group, the neighbours that one more executor would have there.
	inWorker, onNode tally
	candidates       []int

	// These are for byChance.
	random  *rand.Rand
	weights []float64
}

func (p *problem) newPacker(s style) *packer {
	n := len(p.Groups)
	k := &packer{problem: p, style: s, left: p.counts(), later: make([]int, n), rest: slices.Clone(p.demand), inWorker: newTally(n), onNode: newTally(n)}
	for i, g := range p.Groups {
		k.total += g.Count
		if g.Count > 0 && g.PerWorker > 0 {
			k.wished = append(k.wished, i)
		}
	}
	k.reopen()
	return k
}

func (k *packer) reopen() {
	k.open = k.open[:0]
	for g, left := range k.left {
		if left > 0 {
			k.open = append(k.open, g)
		}
	}
	slices.SortStableFunc(k.open, func(a, b int) int { return cmp.Compare(k.sizes[b], k.sizes[a]) })
}

// pack returns the sites and -1, or the largest group that is left over.
func (k *packer) pack(stops []*stop) (sites []Site, stuck int) {
	if k.deals {
		sites = k.deal()
	} else {
		sites = k.travel(k.newTour(stops))
	}
	if k.total > 0 {
		k.reopen()
		return nil, k.open[0]
	}
	return sites, -1
}

// travel fills the nodes of one stop after another.
func (k *packer) travel(t *tour) (sites []Site) {
	for k.total > 0 {
		s := t.next(k.shareOf(k.rest))
		if s == nil {
			break
		}
		if k.partitions {
			k.reserve(s)
		}
		for i, node := range s.nodes {
			if last, ok := k.finish(s.nodes[i:]); ok {
				return append(sites, last)
			}
			if site := k.fill(node); len(site.Workers) > 0 {
				sites = append(sites, site)
				t.visited[s.rack] = true
			}
			if k.total == 0 {
				break
			}
		}
		for _, g := range k.held {
			k.later[g] = 0
		}
		k.held = nil
	}
	return sites
}

func (p *problem) inOneRack(sites []Site) bool {
	return !slices.ContainsFunc(sites, func(s Site) bool { return p.nodes[s.Node].Rack != p.nodes[sites[0].Node].Rack })
}

// finish puts all that is left on the fullest of the nodes that takes it, which keeps empty nodes for large executors.
// The first node is the roomiest, and is not tried.
func (k *packer) finish(nodes []int) (last Site, ok bool) {
	if k.share(nodes[0], k.rest) < 1 {
		return last, false
	}
	for i, tries := len(nodes)-1, 0; i > 0 && tries < tailTries && k.shares[nodes[i]] < k.shares[nodes[0]]; i-- {
		if k.share(nodes[i], k.rest) < 1 {
			continue
		}
		if last = k.fill(nodes[i]); k.total == 0 {
			return last, true
		}
		k.takeBack(last.Workers...)
		tries++
	}
	return last, false
}

// deal gives each node its part of every group, as if the executors were cards. What a node cannot take goes to the next.
func (k *packer) deal() (sites []Site) {
	nodes := k.usable[:min(len(k.usable), k.total)]
	for i, node := range k.usable {
		dealt := 0
		for g, group := range k.Groups {
			k.later[g] = cardsAfter(dealt+group.Count, i, len(nodes)) - cardsAfter(dealt, i, len(nodes))
			dealt += group.Count
		}
		if site := k.fill(node); len(site.Workers) > 0 {
			sites = append(sites, site)
		}
		if k.total == 0 {
			break
		}
	}
	return sites
}

// cardsAfter returns how many of the first cards go to the players after the given one.
func cardsAfter(cards, player, players int) int {
	return cards/players*max(players-player-1, 0) + max(cards%players-player-1, 0)
}

// fill builds workers on a node for as long as any executor fits.
func (k *packer) fill(node int) Site {
	s := k.site
	s.moveTo(k.nodes, node)
	k.onNode.clear()
	for g, n := range k.nodes[node].Running {
		k.onNode.add(k.Groups[g].Neighbours, n)
	}
	for k.total > 0 {
		w := s.open()
		if w == nil {
			break
		}
		k.inWorker.clear()
		k.fillWorker(w)
		for k.admit() {
			k.fillWorker(w)
		}
		if len(w.parts) == 0 {
			s.closeEmpty()
			break
		}
	}
	site := s.result()
	if last := len(s.workers) - 1; last > 0 && k.total > 0 && s.workers[last].heap < k.leastFill*k.HeapCap {
		k.takeBack(site.Workers[last])
		s.load(k.nodes, site.Workers[:last])
		site = s.result()
	}
	return site
}

// fillWorker takes from one window of groups after another, until one has nothing for it.
func (k *packer) fillWorker(w *worker) {
	seen := 0
	for seen < len(k.open) {
		before := len(w.parts)
		groups := k.open[seen:min(seen+window, len(k.open))]
		seen += len(groups)
		if k.fillFrom(w, groups); before > 0 && len(w.parts) == before {
			break
		}
	}
	unfinished := slices.DeleteFunc(k.open[:seen], func(g int) bool { return k.left[g] == 0 })
	finished := seen - len(unfinished)
	copy(k.open[finished:], unfinished)
	k.open = k.open[finished:]
}

func (k *packer) fillFrom(w *worker, groups []int) {
	k.candidates = append(k.candidates[:0], groups...)
	for len(k.candidates) > 0 {
		isFirst := len(w.parts) == 0
		i := k.choose(isFirst)
		if !k.take(w, k.candidates[i], 1) { // nor will it fit later
			k.candidates = slices.Delete(k.candidates, i, i+1)
		} else if isFirst && k.wishes {
			for _, g := range k.wished {
				k.take(w, g, k.Groups[g].PerWorker)
			}
		}
	}
}

// choose returns the index of the best candidate.
func (k *packer) choose(isFirst bool) (best int) {
	taste := k.others
	if isFirst {
		taste = k.first
	}
	highest := math.Inf(-1)
	for i, g := range k.candidates {
		group := &k.Groups[g]
		closeness := (float64(k.inWorker.counts[g]) + float64(k.onNode.counts[g])/8 + float64(len(group.Neighbours))/64) / k.sizes[g]
		score := closeness
		switch taste {
		case closest:
		case largest:
			score = k.sizes[g]
		case laggard:
			score = float64(k.left[g]) / float64(group.Count)
		case byChance:
			score = k.weights[g] / k.random.ExpFloat64()
		case heaviest:
			score = group.Heap + closeness/(closeness+1)
		}
		if score > highest {
			best = i
			highest = score
		}
	}
	return best
}

// take gives the worker up to n executors of a group, and reports whether it took any.
func (k *packer) take(w *worker, g, n int) bool {
	if n = min(n, k.left[g]-k.later[g]); n > 0 {
		n = min(n, k.site.room(w, g))
	}
	if n <= 0 {
		return false
	}
	k.site.add(w, g, n)
	k.left[g] -= n
	k.total -= n
	k.rest.Add(k.loads[g], -n)
	k.inWorker.add(k.Groups[g].Neighbours, n)
	k.onNode.add(k.Groups[g].Neighbours, n)
	return true
}

// takeBack returns workers' executors to those that are left.
func (k *packer) takeBack(workers ...[]Part) {
	for _, parts := range workers {
		for _, part := range parts {
			if k.left[part.Group] == 0 {
				k.open = slices.Insert(k.open, 0, part.Group)
			}
			k.left[part.Group] += part.Count
			k.total += part.Count
			k.rest.Add(k.loads[part.Group], part.Count)
		}
	}
}
