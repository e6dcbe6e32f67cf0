package problems

import (
	"cmp"
	"fmt"
	"slices"
)

// tolerance allows for rounding in sums.
const tolerance = 1e-4

// memory stands for all kinds together in a load.
const memory = "memory"

// A load is the amount of each resource that is taken of a node.
type load map[string]float64

// Check returns the first hard rule that a solution breaks. A topology need not have all its executors in it.
func (p Problem) Check(s Solution) error {
	loads := map[string]load{}
	holders := map[string]string{}
	for _, t := range p.Topologies {
		if err := t.charge(s[t.ID], loads); err != nil {
			return fmt.Errorf("topology %s: %w", t.ID, err)
		}
		for _, w := range s[t.ID] {
			slot := fmt.Sprint(w.Node, ":", w.Port)
			if holders[slot] != "" {
				return fmt.Errorf("slot %s has workers of %s and %s", slot, holders[slot], t.ID)
			}
			holders[slot] = t.ID
		}
	}
	slots := map[string]int{}
	for _, n := range p.Nodes {
		slots[n.ID] = n.Slots
		for name, amount := range loads[n.ID] {
			if offer := cmp.Or(map[string]float64{CPU: n.CPU, memory: n.Memory}[name], n.Generic[name]); amount > offer+tolerance {
				return fmt.Errorf("node %s has %v of %s, and %v is taken", n.ID, offer, name, amount)
			}
		}
	}
	for id, workers := range s {
		for _, w := range workers {
			if w.Port < 1 || w.Port > slots[w.Node] {
				return fmt.Errorf("topology %s has a worker on %s:%d, which is no slot", id, w.Node, w.Port)
			}
		}
	}
	return nil
}

// charge checks the topology's own rules, and adds what its workers take.
func (t Topology) charge(workers []Worker, loads map[string]load) error {
	tasks := t.tasks()
	apart, limits := t.constraints()
	placed := map[int]bool{}
	onNode := map[[2]string]int{}   // by node and component
	regions := map[[2]string]bool{} // by node and region
	for _, w := range workers {
		var components []string
		for _, task := range w.Tasks {
			if task < 1 || task >= len(tasks) || placed[task] {
				return fmt.Errorf("task %d is unknown, or placed twice", task)
			}
			placed[task] = true
			name := tasks[task]
			components = append(components, name)
			if onNode[[2]string{w.Node, name}]++; limits[name] > 0 && onNode[[2]string{w.Node, name}] > limits[name] {
				return fmt.Errorf("node %s has more than %d of %s", w.Node, limits[name], name)
			}
		}
		if loads[w.Node] == nil {
			loads[w.Node] = load{}
		}
		if err := cmp.Or(t.checkCompany(components, apart), t.chargeWorker(components, loads[w.Node])); err != nil {
			return fmt.Errorf("worker %s:%d: %w", w.Node, w.Port, err)
		}
		for _, name := range components {
			for _, region := range t.Components[name].Shared {
				if !regions[[2]string{w.Node, region}] {
					regions[[2]string{w.Node, region}] = true
					loads[w.Node][memory] += t.Shared[region].OffHeapNode
				}
			}
		}
	}
	if limit := int(t.number(keyMachines)); t.uses(roundRobin) && limit > 0 && len(nodesOf(workers)) > limit {
		return fmt.Errorf("it is on more than %d nodes", limit)
	}
	return nil
}

func (t Topology) checkCompany(components []string, apart map[[2]string]bool) error {
	for i, a := range components {
		for _, b := range components[:i] {
			if t.Conf[keyOneExecutor] == true || t.Conf[keyOneComponent] == true && a != b || apart[[2]string{a, b}] {
				return fmt.Errorf("%s and %s are together", a, b)
			}
		}
	}
	return nil
}

func (t Topology) chargeWorker(components []string, node load) error {
	own := load{}
	var regions []string
	for _, name := range components {
		for resource, amount := range t.Components[name].Request {
			own[resource] += amount
		}
		regions = append(regions, t.Components[name].Shared...)
	}
	slices.Sort(regions)
	for _, region := range slices.Compact(regions) {
		own[Heap] += t.Shared[region].Heap
		own[OffHeap] += t.Shared[region].OffHeapWorker
	}
	if own[Heap] > t.number(keyHeapCap)+tolerance {
		return fmt.Errorf("its heap is %v", own[Heap])
	}
	own[CPU] = max(own[CPU], t.number(keyMinCPU))
	for resource, amount := range own {
		if resource == Heap || resource == OffHeap {
			resource = memory
		}
		node[resource] += amount
	}
	return nil
}

// CheckAlone returns an error if a round-robin topology has got a worker on a node where another topology ran, and still runs.
func (p Problem) CheckAlone(before, after Solution) error {
	for _, t := range p.Topologies {
		for _, w := range after[t.ID] {
			isNew := !slices.ContainsFunc(before[t.ID], func(old Worker) bool { return old.Node == w.Node && old.Port == w.Port })
			for id, others := range before {
				if t.uses(roundRobin) && isNew && id != t.ID && nodesOf(others)[w.Node] && nodesOf(after[id])[w.Node] {
					return fmt.Errorf("topology %s has joined %s on %s", t.ID, id, w.Node)
				}
			}
		}
	}
	return nil
}

// Whole reports whether all of a topology's executors are placed.
func (t Topology) Whole(s Solution) bool {
	tasks := 0
	for _, w := range s[t.ID] {
		tasks += len(w.Tasks)
	}
	return tasks == t.Executors()
}

func nodesOf(workers []Worker) map[string]bool {
	nodes := map[string]bool{}
	for _, w := range workers {
		nodes[w.Node] = true
	}
	return nodes
}

// Fits reports whether a topology can be added to a solution, by trying every slot for every task. It is for tiny problems.
func (p Problem) Fits(t Topology, s Solution) bool {
	trial := Solution{}
	taken := map[string]bool{}
	busy := map[string]bool{}
	for id, workers := range s {
		trial[id] = workers
		for _, w := range workers {
			taken[fmt.Sprint(w.Node, w.Port)] = true
			busy[w.Node] = true
		}
	}
	var slots []Worker
	for _, n := range p.Nodes {
		for port := 1; port <= n.Slots; port++ {
			if !taken[fmt.Sprint(n.ID, port)] && (!busy[n.ID] || !t.uses(roundRobin)) {
				slots = append(slots, Worker{Node: n.ID, Port: port})
			}
		}
	}
	tasks := t.tasks()
	var place func(task, from int) bool
	place = func(task, from int) bool {
		trial[t.ID] = slices.DeleteFunc(slices.Clone(slots), func(w Worker) bool { return len(w.Tasks) == 0 })
		if p.Check(trial) != nil || task == len(tasks) {
			return p.Check(trial) == nil
		}
		if tasks[task] != tasks[task-1] { // or else the two are alike, and their order does not matter
			from = 0
		}
		for i := from; i < len(slots); i++ {
			if i > 0 && slots[i-1].Node == slots[i].Node && len(slots[i-1].Tasks) == 0 {
				continue
			}
			slots[i].Tasks = append(slots[i].Tasks, task)
			if place(task+1, i) {
				return true
			}
			slots[i].Tasks = slots[i].Tasks[:len(slots[i].Tasks)-1]
		}
		return false
	}
	return place(1, 0)
}
