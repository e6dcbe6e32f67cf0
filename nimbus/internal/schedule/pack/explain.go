package pack

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// checkTotals finds what rules the job out at a glance.
func (p *problem) checkTotals() error {
	for _, g := range p.Groups {
		heap := g.Heap
		for _, region := range g.Regions {
			heap += p.Regions[region].Heap
		}
		if g.Count > 0 && heap > p.HeapCap+epsilon {
			return fmt.Errorf("an executor of component %.200q needs %s MB of heap, and topology.worker.max.heap.size.mb is %s", g.Name, figure(heap), figure(p.HeapCap))
		}
	}
	supply := p.supply()
	if len(p.usable) == 0 && slices.Max(p.counts()) > 0 {
		return errors.New("no slot is free")
	}
	for r := range p.Resources {
		if lack := p.demand[r] - supply[r]; lack > epsilon*float64(1+len(p.usable)) {
			return fmt.Errorf("it lacks %s: it needs %s, and nodes with a free slot have %s", p.amount(lack, r), figure(p.demand[r]), figure(supply[r]))
		}
	}
	if needed := math.Ceil(p.demand[p.slots()] - epsilon); needed > supply[p.slots()] {
		return fmt.Errorf("it lacks slots: it needs at least %s, and has found %s", figure(needed), figure(supply[p.slots()]))
	}
	return nil
}

// checkGroups finds a group that does not fit even if it has the nodes to itself.
func (p *problem) checkGroups() error {
	for g, group := range p.Groups {
		room := 0
		for i := 0; i < len(p.usable) && room < group.Count; i++ {
			room += p.site.most(p.nodes, p.usable[i], g, group.Count-room)
		}
		if room < group.Count {
			return p.explainGroup(g, room)
		}
	}
	return nil
}

// explainGroup names what keeps a group to the room that it has.
func (p *problem) explainGroup(g, room int) error {
	group := &p.Groups[g]
	_, shared := newSite(p.Job).shared(&worker{}, group)
	for r, need := range group.Needs {
		fits, most := 0, 0.0
		for _, node := range p.usable {
			free := p.capacity(node, r)
			most = max(most, free)
			if r == Memory {
				free -= shared
			}
			fits += min(times(free, need), group.Count)
		}
		if r == Memory {
			need += shared
		}
		if fits == 0 {
			return fmt.Errorf("an executor of component %.200q needs %s, and no node with a free slot has more than %s", group.Name, p.amount(need, r), figure(most))
		} else if fits < group.Count {
			return fmt.Errorf("component %.200q needs %s for each of %d executors, and the nodes have that for only %d", group.Name, p.amount(need, r), group.Count, fits)
		}
	}
	cause := "the free slots and resources together"
	switch {
	case group.PerNode > 0:
		cause = fmt.Sprintf("its limit of %d on a node", group.PerNode)
	case slices.Contains(group.Conflicts, g):
		cause = "its constraint of one in a worker"
	case p.MinCPU > group.Needs[CPU]:
		cause = fmt.Sprintf("the free slots and a worker's minimum of %s", p.amount(p.MinCPU, CPU))
	}
	return fmt.Errorf("component %.200q has %d executors to place, and with %s there is room for only %d", group.Name, group.Count, cause, room)
}

// explain describes a failed search, after which the greedy styles had a group left over.
func (p *problem) explain(stuck int, ended bool) error {
	group := &p.Groups[stuck]
	cause := fmt.Sprintf("what is free is in pieces too small, and component %.200q is left over", group.Name)
	switch {
	case len(group.Conflicts) > 0:
		cause = fmt.Sprintf("component %.200q is left over, which topology.ras.constraints keeps apart from %.200q", group.Name, p.Groups[group.Conflicts[0]].Name)
	case p.OneGroup:
		cause = fmt.Sprintf("with one component in a worker, component %.200q is left over", group.Name)
	}
	if ended {
		return fmt.Errorf("no arrangement fits: %s", cause)
	}
	return fmt.Errorf("no arrangement was found before %w: %s", ErrGaveUp, cause)
}

// amount puts an amount of a resource in words.
func (p *problem) amount(amount float64, r int) string {
	switch r {
	case CPU:
		return figure(amount) + "% CPU"
	case Memory:
		return figure(amount) + " MB of memory"
	}
	return fmt.Sprintf("%s of %.200q", figure(amount), p.Resources[r])
}

func figure(f float64) string { return strconv.FormatFloat(math.Round(f*1000)/1000, 'f', -1, 64) }
