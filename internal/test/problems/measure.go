package problems

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// Quality is how good a solution is.
type Quality struct {
	Placed, Topologies int
	// LeastWorkers goes by the heap cap alone, and LeastNodes by the total CPU and memory of the largest nodes.
	Workers, LeastWorkers int
	Nodes, LeastNodes     int
	// An edge is two executors that a stream joins. These are percentages of edges, as means over the placed topologies.
	InWorker, OnNode, InRack float64
}

func (q Quality) String() string {
	return fmt.Sprintf("%d of %d placed, %d workers (%d), %d nodes (%d), edges %.1f, %.1f, %.1f",
		q.Placed, q.Topologies, q.Workers, q.LeastWorkers, q.Nodes, q.LeastNodes, q.InWorker, q.OnNode, q.InRack)
}

// Measure judges the topologies that a solution has whole.
func (p Problem) Measure(s Solution) Quality {
	q := Quality{Topologies: len(p.Topologies)}
	racks := map[string]string{}
	for _, n := range p.Nodes {
		racks[n.ID] = n.Rack
	}
	used, total, connected := map[string]bool{}, load{}, 0.0
	for _, t := range p.Topologies {
		if !t.Whole(s) {
			continue
		}
		workers := s[t.ID]
		q.Placed++
		q.Workers += len(workers)
		maps.Copy(used, nodesOf(workers))
		own := t.requests()
		q.LeastWorkers += int(math.Ceil(own[Heap] / t.number(keyHeapCap)))
		total[CPU] += own[CPU]
		total[memory] += own[Heap] + own[OffHeap]
		if all := t.edges(workers, func(Worker) string { return "" }); all > 0 {
			connected++
			q.InWorker += 100 * t.edges(workers, func(w Worker) string { return fmt.Sprint(w.Node, ":", w.Port) }) / all
			q.OnNode += 100 * t.edges(workers, func(w Worker) string { return w.Node }) / all
			q.InRack += 100 * t.edges(workers, func(w Worker) string { return racks[w.Node] }) / all
		}
	}
	q.InWorker /= max(connected, 1)
	q.OnNode /= max(connected, 1)
	q.InRack /= max(connected, 1)
	q.Nodes = len(used)
	q.LeastNodes = max(p.least(total[CPU], func(n Node) float64 { return n.CPU }), p.least(total[memory], func(n Node) float64 { return n.Memory }))
	return q
}

func (t Topology) requests() load {
	total := load{}
	for _, c := range t.Components {
		for name, amount := range c.Request {
			total[name] += amount * float64(c.Executors)
		}
	}
	return total
}

// edges counts those whose two ends are in one place.
func (t Topology) edges(workers []Worker, place func(Worker) string) (edges float64) {
	tasks := t.tasks()
	counts := map[string]map[string]float64{}
	for _, w := range workers {
		if counts[place(w)] == nil {
			counts[place(w)] = map[string]float64{}
		}
		for _, task := range w.Tasks {
			counts[place(w)][tasks[task]]++
		}
	}
	for _, here := range counts {
		for name, n := range here {
			for _, input := range t.Components[name].Inputs {
				edges += n * here[input]
			}
		}
	}
	return edges
}

// least returns how many of the largest nodes hold an amount.
func (p Problem) least(amount float64, of func(Node) float64) (nodes int) {
	var sizes []float64
	for _, n := range p.Nodes {
		sizes = append(sizes, of(n))
	}
	slices.Sort(sizes)
	for ; amount > tolerance && nodes < len(sizes); nodes++ {
		amount -= sizes[len(sizes)-1-nodes]
	}
	return nodes
}
