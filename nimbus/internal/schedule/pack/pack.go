// Package pack fits one topology's executors into workers, and the workers onto nodes. It works with amounts of resources
// and placement rules, and knows nothing of Storm, ports or other topologies.
//
// Place first fills the nodes one by one with several greedy heuristics, and keeps the best result. If they all fail, it
// searches, and then tries to repair a partial placement, within a fixed number of steps. Every method places executors
// through [site], which is the only type that enforces the hard rules.
package pack

import (
	"errors"
	"math"
	"slices"
)

// Amounts has an amount of each resource, by index.
type Amounts []float64

// The resources that every cluster has. The others are generic.
const (
	CPU = iota
	Memory
)

// epsilon lets an exact fit survive rounding.
const epsilon = 1e-6

// A Job is the executors to place, and the rules for them.
type Job struct {
	Resources []string // their names, for messages
	Special   []bool   // by resource: only some nodes have it
	Groups    []Group
	Regions   []Region
	// HeapCap limits a worker's heap, and MinCPU is the least that one is charged.
	HeapCap, MinCPU float64
	// OneExecutor and OneGroup limit a worker to that.
	OneExecutor, OneGroup bool
	// Spread deals each group over the nodes, instead of packing neighbours together.
	Spread bool
	// Limited allows only NewNodes nodes beside those that the job already runs on.
	Limited  bool
	NewNodes int
}

// A Group is the executors of one component, which are all alike.
type Group struct {
	Name  string
	Count int     // how many are to be placed; may be 0
	Needs Amounts // of each one; its Memory includes its Heap
	Heap  float64
	// Regions, Neighbours and Conflicts are indexes. The last two are symmetric.
	Regions    []int
	Neighbours []int // the groups that it shares a stream with
	Conflicts  []int // those that it never shares a worker with, which may include itself
	// PerNode, unless it is 0, limits its executors on one node.
	PerNode int
	// PerWorker, unless it is 0, is how many each worker should have. It is only a wish.
	PerWorker int
}

// A Region is shared memory. Heap and OffHeap are charged once for a worker that uses it, and OnNode once for a node.
type Region struct{ Heap, OffHeap, OnNode float64 }

// A Node is a place for new workers.
type Node struct {
	Slots int
	Free  Amounts
	Rack  int
	Busy  bool // it has workers, of any job
	// Rank orders the nodes, lowest first. Ordinary ones have 0.
	Rank int
	// Running counts the job's executors that are there already, by group.
	Running map[int]int
}

// A Site is the new workers of one node.
type Site struct {
	Node    int // its index
	Workers [][]Part
	Free    Amounts // what they leave
}

// A Part is some of a group's executors. A worker may have several parts of one group.
type Part struct{ Group, Count int }

// ErrGaveUp is part of an error that does not prove the job impossible.
var ErrGaveUp = errors.New("the search reached its limit")

// Place puts all of the job's executors on the nodes, or says in a clause why it cannot. It searches for at most the
// given steps, and returns how many it took. It modifies nothing that it is given.
func Place(job *Job, nodes []Node, steps int) (sites []Site, spent int, err error) {
	p := newProblem(job, nodes)
	if err := p.checkTotals(); err != nil {
		return nil, 0, err
	}
	sites, stuck := p.packGreedily()
	if stuck < 0 {
		return sites, 0, nil
	}
	if err := p.checkGroups(); err != nil {
		return nil, 0, err
	}
	sites, spent, ended := p.search(steps / 2)
	if sites == nil && !ended && steps > 0 {
		var more int
		sites, more = p.repair(steps / 2)
		spent += more
	}
	if sites == nil {
		return nil, spent, p.explain(stuck, ended)
	}
	return sites, spent, nil
}

// A problem is a job and its nodes, with what both the greedy styles and the search derive from them. Its loads and
// capacities have one more dimension than the job's Amounts: slots, of which an executor takes the share that its heap does.
type problem struct {
	*Job
	nodes   []Node
	usable  []int     // the nodes that have a slot, best first
	shares  []float64 // by node: how much of the job it could hold, by the common dimensions
	loads   []Amounts // by group, for one executor
	demand  Amounts   // of all executors
	common  []int     // the dimensions that the job needs and all nodes have
	typical Amounts   // the load of the executors that make up most of the demand
	sizes   []float64 // by group: one executor's largest share of an average node or of a worker
	site    *site
}

func newProblem(job *Job, nodes []Node) *problem {
	p := &problem{Job: job, nodes: nodes, demand: make(Amounts, len(job.Resources)+1), site: newSite(job)}
	for _, g := range job.Groups {
		slots := g.Heap / job.HeapCap
		if job.OneExecutor {
			slots = 1
		}
		load := append(slices.Clip(g.Needs), slots)
		p.loads = append(p.loads, load)
		p.demand.Add(load, g.Count)
	}
	p.typical = make(Amounts, len(p.demand))
	for d, demand := range p.demand {
		if demand <= epsilon || d < p.slots() && job.Special[d] {
			continue
		}
		p.common = append(p.common, d)
		for g, load := range p.loads {
			p.typical[d] += load[d] * load[d] * float64(job.Groups[g].Count) / demand
		}
	}
	p.rankNodes()

	supply := p.supply()
	for _, load := range p.loads {
		size := max(load[p.slots()], epsilon)
		for r, amount := range load[:p.slots()] {
			if amount > 0 {
				size = max(size, amount*float64(len(p.usable))/supply[r])
			}
		}
		p.sizes = append(p.sizes, size)
	}
	return p
}

// slots returns the index of that dimension.
func (p *problem) slots() int { return len(p.Resources) }

// capacity returns what a node has of a dimension.
func (p *problem) capacity(node, dimension int) float64 {
	if dimension == p.slots() {
		return float64(p.nodes[node].Slots)
	}
	return max(p.nodes[node].Free[dimension], 0)
}

// supply returns what the usable nodes have together.
func (p *problem) supply() Amounts {
	supply := make(Amounts, len(p.demand))
	for _, node := range p.usable {
		for d := range supply {
			supply[d] += p.capacity(node, d)
		}
	}
	return supply
}

// counts returns a new list of the groups' counts.
func (p *problem) counts() []int {
	counts := make([]int, len(p.Groups))
	for i, g := range p.Groups {
		counts[i] = g.Count
	}
	return counts
}

// Add adds n times the other amounts. N may be negative.
func (a Amounts) Add(other Amounts, n int) {
	for i, amount := range other {
		a[i] += amount * float64(n)
	}
}

// times returns how often need fits in free.
func times(free, need float64) int {
	switch {
	case free < -epsilon:
		return 0
	case need*math.MaxInt32 <= free+epsilon:
		return math.MaxInt32
	}
	return int((free + epsilon) / need)
}
