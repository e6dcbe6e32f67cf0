package problems

import (
	"fmt"
	"math/rand/v2"
)

// A Generator makes the same problems for the same seed.
type Generator struct{ *rand.Rand }

// NewGenerator returns the one for a seed.
func NewGenerator(seed int) Generator { return Generator{rand.New(rand.NewPCG(uint64(seed), 0))} }

func (g Generator) pick(values ...float64) float64 { return values[g.IntN(len(values))] }

func (g Generator) between(least, most int) int { return least + g.IntN(most-least+1) }

func (g Generator) chance(in int) bool { return g.IntN(in) == 0 }

func name(i int) string { return fmt.Sprintf("c%02d", i) }

// tree returns a topology in which each component reads from one before it.
func (g Generator) tree(id string, heapCap float64, components int, next func() Component) Topology {
	t := Topology{ID: id, Conf: map[string]any{keyHeapCap: heapCap}, Components: map[string]Component{}, Shared: map[string]Region{}}
	for i := range components {
		c := next()
		if i > 0 {
			c.Inputs = []string{name(g.IntN(i))}
		}
		t.Components[name(i)] = c
	}
	return t
}

func request(cpu, heap, offHeap float64) map[string]float64 {
	return map[string]float64{CPU: cpu, Heap: heap, OffHeap: offHeap}
}

// Cluster returns nodes in racks of 40, and topologies that have about that many executors and take about three quarters of
// the CPU. If it is varied, nodes come in three sizes, and the first few topologies have most of the executors.
func (g Generator) Cluster(nodes, topologies, executors int, varied bool) (p Problem) {
	for i := range nodes {
		size := 1.0
		if varied {
			size = []float64{0.75, 1.5, 2}[i/40%3]
		}
		p.Nodes = append(p.Nodes, Node{
			ID: fmt.Sprintf("n%05d", i), Rack: fmt.Sprint("r", i/40), Slots: int(16 * size), CPU: 1600 * size, Memory: 32768 * size,
		})
	}
	usual := min(1200*float64(nodes)/float64(executors), 100) // CPU for an executor
	for i := range topologies {
		own, components := executors/topologies, g.between(3, 9)
		if varied {
			own = max(executors*3/(i+3)/(i+4), 10)
			components = g.between(3, 40)
		}
		p.Topologies = append(p.Topologies, g.tree(fmt.Sprintf("t%04d", i), 4096, components, func() Component {
			mean := max(own/components, 1)
			return Component{Executors: g.between(mean-mean/2, mean+mean/2), Request: request(usual*g.pick(0.125, 0.5, 1, 2), g.pick(128, 256, 512, 1024, 2048), 0)}
		}))
	}
	return p
}

// Planted returns one topology, and nodes that a hidden placement of it fills to within the slack, which is a share.
func (g Generator) Planted(nodes, components int, slack float64) (p Problem) {
	t := g.tree("t", 2048, components, func() Component {
		return Component{Request: request(float64(5*g.between(2, 40)), g.pick(128, 256, 384, 640, 1024), 0)}
	})
	for i := range nodes {
		n := Node{ID: fmt.Sprintf("n%03d", i), Slots: g.between(1, 4)}
		for range n.Slots {
			for heap, tries := 0.0, 0; tries < 4; tries++ {
				key := name(g.IntN(components))
				if c := t.Components[key]; heap+c.Request[Heap] <= 2048 {
					heap += c.Request[Heap]
					n.CPU += c.Request[CPU] * (1 + slack)
					c.Executors++
					t.Components[key] = c
				}
			}
		}
		n.Memory = 8192
		p.Nodes = append(p.Nodes, n)
	}
	p.Topologies = []Topology{t}
	return p
}

// Colouring returns a topology whose incompatible components fit three workers, and a node with three slots.
func (g Generator) Colouring(components int) Problem {
	t := g.tree("t", 1<<20, components, func() Component { return Component{Executors: 6, Request: request(1, 128, 0)} })
	colours := make([]int, components)
	var pairs []any
	for i := range colours {
		colours[i] = g.IntN(3)
		for j := range i {
			if colours[i] != colours[j] && g.IntN(components) < 7 {
				pairs = append(pairs, []any{name(i), name(j)})
			}
		}
	}
	t.Conf[keyStrategy] = strategies + solver
	t.Conf[keyConstraints] = pairs
	return Problem{Nodes: []Node{{ID: "n", Slots: 3, CPU: 1600, Memory: 1 << 20}}, Topologies: []Topology{t}}
}

// Node returns a small node of any kind.
func (g Generator) Node(id string) Node {
	n := Node{ID: id, Rack: fmt.Sprint("r", g.IntN(2)), Slots: g.between(1, 3), CPU: g.pick(100, 200.5, 400), Memory: g.pick(1024, 2048, 4096)}
	if g.chance(2) {
		n.Generic = map[string]float64{"gpu": g.pick(1, 2.5)}
	}
	return n
}

// Topology returns a small topology with any of the rules.
func (g Generator) Topology(id string, components, executors int) Topology {
	components = g.between(1, components)
	t := g.tree(id, g.pick(768, 1024), components, func() Component {
		c := Component{Executors: g.between(1, executors), Request: request(g.pick(0, 10, 33.3, 50, 100), g.pick(64, 128, 256, 512), g.pick(0, 0, 200))}
		if g.chance(6) {
			c.Request["gpu"] = g.pick(0.5, 1)
		}
		for _, region := range []string{"a", "b"} {
			if g.chance(5) {
				c.Shared = append(c.Shared, region)
			}
		}
		return c
	})
	t.Shared["a"] = Region{Heap: 128, OffHeapNode: g.pick(0, 300)}
	t.Shared["b"] = Region{OffHeapWorker: 100, OffHeapNode: g.pick(0, 500)}
	t.Conf[keyOneExecutor] = g.chance(10)
	t.Conf[keyOneComponent] = g.chance(8)
	t.Conf[keyMinCPU] = g.pick(0, 0, 0, 60)
	t.Conf[keyStrategy] = strategies + []string{"DefaultResourceAwareStrategy", "GenericResourceAwareStrategy", solver, solver, roundRobin}[g.IntN(5)]
	if g.chance(2) {
		t.Conf[keyMachines] = g.pick(1, 2)
	}
	if g.chance(4) {
		t.Conf[keySpread] = []any{name(g.IntN(components))}
	}
	t.Conf[keyConstraints] = map[string]any{
		name(g.IntN(components)):     map[string]any{"incompatibleComponents": name(g.IntN(components + 1))},
		name(g.IntN(components + 2)): map[string]any{"maxNodeCoLocationCnt": g.pick(1, 2)},
	}
	return t
}
