package schedule

import (
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A Scheduler chooses the workers of one topology. It modifies none of its arguments.
type Scheduler interface {
	// Needs returns how many free slots the job could use. Barred hosts and withheld ports are
	// offered only to make up that number.
	Needs(job *Job) int
	// Place returns all the job's workers, on its survivors' slots and the nodes' free ports. It may
	// leave executors out. The nodes are in the order of their ids.
	Place(job *Job, nodes []*Node) []Worker
}

// A Job is one topology to be placed.
type Job struct {
	Topology   *topology.Definition
	Workers    int      // as requested
	Survivors  []Worker // in slot order
	Unassigned []assignment.Executor
}

// A Worker is a slot and what runs there.
type Worker struct {
	Slot      assignment.Slot
	Executors []assignment.Executor // in task order
	Pinned    bool                  // its supervisor is gone, so nothing would restart it with other executors
}

// A Node is a supervisor that can take a worker.
type Node struct {
	ID, Host  string
	Free      []int // ports, lowest first
	dedicated bool  // to one topology, so that none of its ports is free
}

// spread is Storm's EvenScheduler or, with resplit, its DefaultScheduler. Both ignore resources.
type spread struct {
	resplit bool
	// compact fills one node before the next, unless the topology asks for components to be spread.
	compact bool
}

// divide sorts the survivors into those that must stay as they are and those that may be split
// again. The executors outside the former would ideally run on the returned number of workers.
func (s spread) divide(job *Job) (fixed, loose []Worker, executors, workers int) {
	executors = len(job.Unassigned)
	for _, w := range job.Survivors {
		if s.resplit && !w.Pinned {
			loose = append(loose, w)
			executors += len(w.Executors)
		} else {
			fixed = append(fixed, w)
		}
	}
	return fixed, loose, executors, min(max(job.Workers-len(fixed), 1), job.Workers, executors)
}

func (s spread) Needs(job *Job) int {
	_, loose, _, workers := s.divide(job)
	return max(workers-len(loose), 0)
}

func (s spread) Place(job *Job, nodes []*Node) []Worker {
	if s.compact && len(job.Topology.Conf.Strings("topology.spread.components")) == 0 {
		return s.split(job, fullestFirst(nodes, s.Needs(job)))
	}
	return s.split(job, alternate(nodes, s.Needs(job)))
}

// split returns all the job's workers, on its survivors' slots and on the fresh ones, which are no more than it needs.
func (s spread) split(job *Job, fresh []assignment.Slot) []Worker {
	placed, loose, executors, workers := s.divide(job)
	workers = min(workers, len(loose)+len(fresh))
	if workers == 0 || len(job.Unassigned) == 0 && len(fresh) == 0 {
		return job.Survivors
	}

	// A survivor that fits the even split is left alone. Any other gives up its executors, and its slot is filled first.
	size, larger := executors/workers, executors%workers
	room := map[int]int{size: workers - larger, size + 1: larger}
	undealt := slices.Clone(job.Unassigned)
	var slots []assignment.Slot
	for _, w := range loose {
		if room[len(w.Executors)] > 0 {
			room[len(w.Executors)]--
			placed = append(placed, w)
		} else {
			undealt, slots = append(undealt, w.Executors...), append(slots, w.Slot)
		}
	}
	slices.SortFunc(undealt, assignment.Executor.Compare)
	return append(placed, deal(undealt, append(slots, fresh...)[:room[size]+room[size+1]])...)
}

// deal hands out the executors like cards.
func deal(executors []assignment.Executor, slots []assignment.Slot) []Worker {
	workers := make([]Worker, len(slots))
	for i, slot := range slots {
		workers[i].Slot = slot
		for j := i; j < len(executors); j += len(slots) {
			workers[i].Executors = append(workers[i].Executors, executors[j])
		}
	}
	return workers
}

// alternate returns up to n free slots, taking one from each node in turn.
func alternate(nodes []*Node, n int) []assignment.Slot {
	nodes = roomiest(nodes, n)
	var slots []assignment.Slot
	for turn := 0; len(nodes) > 0 && turn < len(nodes[0].Free); turn++ {
		for _, node := range nodes {
			if len(slots) == n {
				return slots
			}
			if turn >= len(node.Free) {
				break
			}
			slots = append(slots, assignment.Slot{Node: node.ID, Port: node.Free[turn]})
		}
	}
	return slots
}

// fullestFirst returns up to n free slots, taking all of a node's before any of a roomier one's.
func fullestFirst(nodes []*Node, n int) (slots []assignment.Slot) {
	for _, node := range slices.SortedStableFunc(slices.Values(nodes), func(a, b *Node) int { return len(a.Free) - len(b.Free) }) {
		for _, port := range node.Free[:min(len(node.Free), n-len(slots))] {
			slots = append(slots, assignment.Slot{Node: node.ID, Port: port})
		}
	}
	return slots
}

// roomiest returns the n nodes with most free ports, most first. Nodes differ little in that number,
// so a pass for each value beats sorting them all for every topology.
func roomiest(nodes []*Node, n int) []*Node {
	level := 0
	for _, node := range nodes {
		level = max(level, len(node.Free))
	}
	var best []*Node
	for level > 0 && len(best) < n {
		below := 0
		for _, node := range nodes {
			if free := len(node.Free); free < level {
				below = max(below, free)
			} else if free == level && len(best) < n {
				best = append(best, node)
			}
		}
		level = below
	}
	return best
}
