package topology

import (
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// Amounts is what a node offers, or what is asked or taken of nodes. Memory is one figure, of all kinds together.
type Amounts struct {
	CPU, Memory float64
	Generic     map[string]float64 // nil if there is none
}

// Add adds the other amounts.
func (a *Amounts) Add(other Amounts) {
	a.CPU += other.CPU
	a.Memory += other.Memory
	a.addGeneric(other.Generic)
}

// addGeneric adds those of the named amounts that are generic.
func (a *Amounts) addGeneric(named map[string]float64) {
	for name, amount := range named {
		switch name {
		case onHeap, offHeap, cpu, nodeMemory, oldNodeMemory, oldNodeCPU:
			continue
		}
		if a.Generic == nil {
			a.Generic = map[string]float64{}
		}
		a.Generic[name] += amount
	}
}

// AmountsOf converts a worker's figures, or a topology's.
func AmountsOf(r assignment.Resources) Amounts {
	a := Amounts{CPU: r.CPU, Memory: r.OnHeap + r.OffHeap}
	a.addGeneric(r.Resources)
	return a
}

// Needs returns what one executor of the component asks of a node, and how much of that is heap.
func (c Component) Needs() (a Amounts, heap float64) {
	return AmountsOf(assignment.Resources{OnHeap: c.Request[onHeap], OffHeap: c.Request[offHeap], CPU: c.Request[cpu], Resources: c.Request}), c.Request[onHeap]
}

// Offer returns what a supervisor advertises. An amount that makes no sense counts as 0.
func Offer(s *wire.SupervisorInfo) Amounts {
	sound := func(amount float64) float64 {
		if amount > 0 {
			return min(amount, maxAmount)
		}
		return 0
	}
	either := func(name, oldName string) float64 {
		if amount, ok := s.ResourcesMap[name]; ok {
			return sound(amount)
		}
		return sound(s.ResourcesMap[oldName])
	}
	a := Amounts{CPU: either(cpu, oldNodeCPU), Memory: either(nodeMemory, oldNodeMemory)}
	a.addGeneric(s.ResourcesMap)
	for name, amount := range a.Generic {
		a.Generic[name] = sound(amount)
	}
	return a
}

// Usage returns what some workers of the topology's assignment take of each node.
func (t *Topology) Usage(workers map[assignment.Slot][]assignment.Executor) map[string]Amounts {
	usage := map[string]Amounts{}
	for node, amount := range t.NodeShared(workers) {
		usage[node] = Amounts{Memory: amount}
	}
	for _, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) { // sums of floats depend on their order
		figures, stored := t.Assignment.Resources[slot]
		if !stored && t.Definition != nil {
			figures = t.Definition.WorkerResources(workers[slot])
		}
		sum := usage[slot.Node]
		sum.Add(AmountsOf(figures))
		usage[slot.Node] = sum
	}
	return usage
}

// NodeShared returns the memory that workers share within each node, where they share any. It is worked out anew, since not
// every Nimbus stores it.
func (t *Topology) NodeShared(workers map[assignment.Slot][]assignment.Executor) map[string]float64 {
	d := t.Definition
	if d == nil {
		return orZero(t.Assignment).SharedOffHeap
	}
	if len(d.Code.SharedMemory) == 0 {
		return nil
	}
	regions := map[string]map[string]bool{} // by node
	for slot, executors := range workers {
		if regions[slot.Node] == nil {
			regions[slot.Node] = map[string]bool{}
		}
		for _, e := range executors {
			c, _ := d.ComponentOf(e.Start)
			for _, name := range d.Code.ComponentToSharedMemory[c.ID] {
				regions[slot.Node][name] = true
			}
		}
	}
	shared := map[string]float64{}
	for node, names := range regions {
		for _, name := range sortedKeys(names) {
			if amount := orZero(d.Code.SharedMemory[name]).GetOffHeapNode(); amount > 0 {
				shared[node] += amount
			}
		}
	}
	return shared
}
