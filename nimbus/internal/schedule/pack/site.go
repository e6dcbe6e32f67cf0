package pack

import (
	"math"
	"slices"
)

// A site is one node while workers are being built on it. Every hard rule is in its methods open and room.
type site struct {
	job     *Job
	index   int
	slots   int
	free    Amounts
	counts  []int  // by group, running executors included
	present []int  // the groups whose count is not 0
	regions []bool // those that the node has been charged for
	workers []*worker
}

type worker struct {
	parts   []Part
	heap    float64
	prepaid float64 // what its executors have not used of the minimum CPU
	regions map[int]bool
	barred  map[int]bool // groups
}

func newSite(job *Job) *site {
	return &site{job: job, counts: make([]int, len(job.Groups)), regions: make([]bool, len(job.Regions))}
}

// moveTo starts again on a node, with no new workers.
func (s *site) moveTo(nodes []Node, index int) {
	for _, g := range s.present {
		s.counts[g] = 0
		for _, region := range s.job.Groups[g].Regions {
			s.regions[region] = false
		}
	}
	node := &nodes[index]
	s.index = index
	s.slots = node.Slots
	s.present = s.present[:0]
	s.workers = s.workers[:0]
	s.free = s.free[:0]
	for _, amount := range node.Free {
		s.free = append(s.free, max(amount, 0))
	}
	for g, n := range node.Running {
		s.count(g, n)
	}
}

func (s *site) count(g, n int) {
	if s.counts[g] == 0 {
		s.present = append(s.present, g)
	}
	s.counts[g] += n
	for _, region := range s.job.Groups[g].Regions {
		s.regions[region] = true
	}
}

// open adds an empty worker, or returns nil if the node cannot have another.
func (s *site) open() *worker {
	if len(s.workers) == s.slots || s.free[CPU]+epsilon < s.job.MinCPU {
		return nil
	}
	w := &worker{prepaid: s.job.MinCPU}
	s.free[CPU] -= w.prepaid
	s.workers = append(s.workers, w)
	return w
}

// closeEmpty undoes open, for a worker that has got no executor.
func (s *site) closeEmpty() {
	s.workers = s.workers[:len(s.workers)-1]
	s.free[CPU] += s.job.MinCPU
}

// room returns how many more executors of a group the worker can take.
func (s *site) room(w *worker, g int) int {
	group := &s.job.Groups[g]
	if len(w.parts) > 0 && (s.job.OneExecutor || s.job.OneGroup && w.parts[0].Group != g || w.barred[g]) {
		return 0
	}
	n := math.MaxInt32
	if s.job.OneExecutor || slices.Contains(group.Conflicts, g) {
		n = 1
	}
	if group.PerNode > 0 {
		n = min(n, max(group.PerNode-s.counts[g], 0))
	}
	heap, memory := s.shared(w, group)
	n = min(n,
		times(s.job.HeapCap-w.heap-heap, group.Heap),
		times(s.free[CPU]+w.prepaid, group.Needs[CPU]),
		times(s.free[Memory]-memory, group.Needs[Memory]))
	for r := Memory + 1; r < len(s.free); r++ {
		n = min(n, times(s.free[r], group.Needs[r]))
	}
	return n
}

// shared returns what the group's regions would add to the worker's heap and to the node's memory.
func (s *site) shared(w *worker, group *Group) (heap, memory float64) {
	for _, i := range group.Regions {
		region := s.job.Regions[i]
		if !w.regions[i] {
			heap += region.Heap
			memory += region.Heap + region.OffHeap
		}
		if !s.regions[i] {
			memory += region.OnNode
		}
	}
	return heap, memory
}

// add gives the worker n executors of a group. N is at least 1, and at most what room returns.
func (s *site) add(w *worker, g, n int) {
	group := &s.job.Groups[g]
	heap, memory := s.shared(w, group)
	w.heap += heap + group.Heap*float64(n)
	covered := min(w.prepaid, group.Needs[CPU]*float64(n))
	w.prepaid -= covered
	s.free.Add(group.Needs, -n)
	s.free[CPU] += covered
	s.free[Memory] -= memory
	s.count(g, n)
	w.regions = include(w.regions, group.Regions)
	w.barred = include(w.barred, group.Conflicts)
	w.parts = append(w.parts, Part{Group: g, Count: n})
}

func include(set map[int]bool, members []int) map[int]bool {
	if set == nil && len(members) > 0 {
		set = make(map[int]bool, len(members))
	}
	for _, member := range members {
		set[member] = true
	}
	return set
}

// load starts again on the same node with the given workers, which have to fit.
func (s *site) load(nodes []Node, workers [][]Part) {
	s.moveTo(nodes, s.index)
	for _, parts := range workers {
		w := s.open()
		for _, part := range parts {
			s.add(w, part.Group, part.Count)
		}
	}
}

// result returns the workers so far. Later changes to the site do not affect it.
func (s *site) result() Site {
	workers := make([][]Part, len(s.workers))
	for i, w := range s.workers {
		workers[i] = slices.Clip(w.parts)
	}
	return Site{Node: s.index, Workers: workers, Free: slices.Clone(s.free)}
}

// most returns how many executors of a group a node could take if it took no others, up to a limit.
func (s *site) most(nodes []Node, index, g, limit int) (n int) {
	s.moveTo(nodes, index)
	for n < limit {
		w := s.open()
		if w == nil || s.room(w, g) == 0 {
			break
		}
		more := min(s.room(w, g), limit-n)
		s.add(w, g, more)
		n += more
	}
	return n
}
