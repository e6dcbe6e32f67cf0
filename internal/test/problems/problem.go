// Package problems generates placement problems and checks their solutions. It shares no code with the scheduler, and uses
// only the rules in docs/scheduling.md and docs/schedulers.md.
package problems

import (
	"maps"
	"slices"
	"strings"
)

// The resources that every executor asks for. Any other is generic.
const (
	Heap    = "onheap.memory.mb"
	OffHeap = "offheap.memory.mb"
	CPU     = "cpu.pcore.percent"
)

// The keys of a topology's conf that are rules.
const (
	keyHeapCap      = "topology.worker.max.heap.size.mb"
	keyStrategy     = "topology.scheduler.strategy"
	keyConstraints  = "topology.ras.constraints"
	keySpread       = "topology.spread.components"
	keyMachines     = "topology.isolate.machines"
	keyOneExecutor  = "topology.ras.one.executor.per.worker"
	keyOneComponent = "topology.ras.one.component.per.worker"
	keyMinCPU       = "storm.worker.min.cpu.pcore.percent"

	strategies = "org.apache.storm.scheduler.resource.strategies.scheduling."
	solver     = "ConstraintSolverStrategy"
	roundRobin = "RoundRobinResourceAwareStrategy"
)

// A Problem is topologies that want to run on a cluster. Its JSON has the fields' names in lower case.
type Problem struct {
	Nodes      []Node
	Topologies []Topology
}

// A Node is a supervisor, on a host of the same name. Its ports are numbered from 1.
type Node struct {
	ID, Rack    string
	Slots       int
	CPU, Memory float64
	Generic     map[string]float64
}

// A Topology has a conf as encoding/json gives it.
type Topology struct {
	ID         string
	Conf       map[string]any
	Components map[string]Component
	Shared     map[string]Region
}

// A Component has one task for each executor.
type Component struct {
	Executors int
	Request   map[string]float64
	Inputs    []string
	Shared    []string
}

// A Region is shared memory.
type Region struct {
	Heap          float64 `json:"on_heap"`
	OffHeapWorker float64 `json:"off_heap_worker"`
	OffHeapNode   float64 `json:"off_heap_node"`
}

// A Worker is a slot and the tasks that run there.
type Worker struct {
	Node  string
	Port  int
	Tasks []int
}

// A Solution has the workers of each topology, by id.
type Solution map[string][]Worker

// tasks returns the component of each task, from 0. Tasks are numbered from 1 in the order of the components' names.
func (t Topology) tasks() []string {
	tasks := []string{""}
	for _, name := range slices.Sorted(maps.Keys(t.Components)) {
		tasks = append(tasks, slices.Repeat([]string{name}, t.Components[name].Executors)...)
	}
	return tasks
}

// Executors returns how many the topology has.
func (t Topology) Executors() int { return len(t.tasks()) - 1 }

func (t Topology) number(key string) float64 {
	n, _ := t.Conf[key].(float64)
	return n
}

func (t Topology) uses(strategy string) bool {
	class, _ := t.Conf[keyStrategy].(string)
	return strings.HasSuffix(class, "."+strategy)
}

// names reads a name or a list of names.
func names(v any) (all []string) {
	list, isList := v.([]any)
	if !isList {
		list = []any{v}
	}
	for _, item := range list {
		if name, ok := item.(string); ok {
			all = append(all, name)
		}
	}
	return all
}

// constraints returns the pairs that are kept apart, both ways round, and the limits for a node.
func (t Topology) constraints() (apart map[[2]string]bool, limits map[string]int) {
	apart = map[[2]string]bool{}
	limits = map[string]int{}
	if !t.uses(solver) {
		return apart, limits
	}
	part := func(a string, others []string) {
		for _, b := range others {
			apart[[2]string{a, b}] = true
			apart[[2]string{b, a}] = true
		}
	}
	for _, name := range names(t.Conf[keySpread]) {
		limits[name] = 1
	}
	pairs, _ := t.Conf[keyConstraints].([]any)
	for _, pair := range pairs {
		part(names(pair)[0], names(pair)[1:])
	}
	byComponent, _ := t.Conf[keyConstraints].(map[string]any)
	for name, entry := range byComponent {
		rules, _ := entry.(map[string]any)
		part(name, names(rules["incompatibleComponents"]))
		if limit, ok := rules["maxNodeCoLocationCnt"].(float64); ok {
			limits[name] = int(limit)
		}
	}
	return apart, limits
}
