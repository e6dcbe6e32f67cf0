package schedule

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A strategy is what one of Storm's strategy classes asks of package pack. They differ in nothing else that is a rule.
type strategy struct {
	constrained bool // topology.ras.constraints bind
	exclusive   bool // it spreads over nodes that run no other topology, at most topology.isolate.machines of them
}

const (
	strategyPackage = "scheduler.resource.strategies.scheduling."
	defaultStrategy = "DefaultResourceAwareStrategy"

	// maxNeighbours bounds the streams of one component that count for closeness.
	maxNeighbours = 64
)

var strategies = map[string]strategy{
	defaultStrategy:                   {},
	"DefaultResourceAwareStrategyOld": {},
	"GenericResourceAwareStrategy":    {},
	"GenericResourceAwareStrategyOld": {},
	"ConstraintSolverStrategy":        {constrained: true},
	"RoundRobinResourceAwareStrategy": {exclusive: true},
}

// strategyOf returns the short name of a topology's strategy, or why it cannot have it.
func strategyOf(cluster conf.Map, d *topology.Definition) (string, error) {
	const key, whitelist = "topology.scheduler.strategy", "nimbus.scheduler.strategy.class.whitelist"
	short := func(class string) string {
		return strings.TrimPrefix(strings.Replace(class, "backtype.storm.", "org.apache.storm.", 1), "org.apache.storm."+strategyPackage)
	}
	class := d.Setting(cluster, key).String(key)
	if class == "" {
		return defaultStrategy, nil
	}
	name := short(class)
	if _, known := strategies[name]; !known || name == class {
		return "", fmt.Errorf("%s is %.200q, which is not the full name of one of Storm's strategies", key, class)
	}
	allowed := slices.ContainsFunc(cluster.Strings(whitelist), func(class string) bool { return short(class) == name })
	if cluster[whitelist] != nil && !allowed {
		return "", fmt.Errorf("%s is %s, which the cluster's %s does not list", key, name, whitelist)
	}
	return name, nil
}

// A request is executors of one topology that want workers, in the terms of package pack.
type request struct {
	*plan
	strategy
	name      string // of the strategy
	pack      pack.Job
	survivors []Worker
	executors [][]assignment.Executor // those to place, by group
	running   map[int]map[int]int     // the survivors' executors, by stock and group
	// own is what the topology holds beside its survivors, which it may use again.
	own                  holding
	favoured, unfavoured map[string]bool // hosts, in lower case
	unwanted             []int           // the special resources that it does not ask for
}

// newRequest returns the request for the executors that are not on the survivors, or why there can be none.
func (s *serving) newRequest(pl *plan, survivors []Worker, unassigned []assignment.Executor) (*request, error) {
	d := pl.Definition
	q := &request{plan: pl, survivors: survivors, running: map[int]map[int]int{}}
	var err error
	if q.name, err = strategyOf(s.cluster, d); err != nil {
		return nil, fmt.Errorf("%s%w", unsuccessful, err)
	}
	q.strategy = strategies[q.name]
	groups, err := q.describe(s.cluster, s.ledger)
	if err != nil {
		return nil, fmt.Errorf("%s%w", impossible, err)
	}
	groupOf := func(e assignment.Executor) int {
		c, _ := d.ComponentOf(e.Start)
		return groups[c.ID]
	}
	q.executors = make([][]assignment.Executor, len(groups))
	for _, e := range unassigned {
		g := groupOf(e)
		q.executors[g] = append(q.executors[g], e)
		q.pack.Groups[g].Count++
	}
	if err := q.checkOffered(s.ledger); err != nil {
		return nil, fmt.Errorf("%s%w", noRoom, err)
	}

	staying, nodes := map[assignment.Slot][]assignment.Executor{}, map[string]bool{}
	for _, w := range survivors {
		staying[w.Slot] = w.Executors
		nodes[w.Slot.Node] = true
		if i, live := s.ledger.index[w.Slot.Node]; live {
			if q.running[i] == nil {
				q.running[i] = map[int]int{}
			}
			for _, e := range w.Executors {
				q.running[i][groupOf(e)]++
			}
		}
	}
	q.own = s.holdings[pl.ID].less(s.ledger.holding(s.round, pl.Topology, staying))
	if limit, ok := d.Conf.Int("topology.isolate.machines"); ok && q.exclusive {
		q.pack.Limited = true
		q.pack.NewNodes = limit - len(nodes)
	}
	return q, nil
}

// less returns the holding without a part of it.
func (h holding) less(part holding) holding {
	rest := holding{}
	for i, whole := range h {
		l := lot{amounts: slices.Clone(whole.amounts), ports: whole.ports}
		if p := part[i]; p != nil {
			l.amounts.Add(p.amounts, -1)
			l.ports = slices.DeleteFunc(slices.Clone(l.ports), func(port int) bool { return slices.Contains(p.ports, port) })
		}
		if len(l.ports) > 0 {
			rest[i] = &l
		}
	}
	return rest
}

// describe fills in the topology's rules and its groups, all with a count of 0. It returns each component's group.
func (q *request) describe(cluster conf.Map, l *ledger) (groups map[string]int, err error) {
	d := q.Definition
	flag := func(key string) bool { return d.Setting(cluster, key).Bool(key) }
	hosts := func(key string) map[string]bool {
		set := map[string]bool{}
		for _, host := range d.Setting(cluster, key).Strings(key) {
			set[strings.ToLower(host)] = true
		}
		return set
	}
	q.favoured = hosts("topology.scheduler.favored.nodes")
	q.unfavoured = hosts("topology.scheduler.unfavored.nodes")
	q.pack = pack.Job{
		Resources: l.resources, Special: l.special, HeapCap: d.HeapCap(cluster), MinCPU: d.MinCPU(), Spread: q.exclusive,
		OneExecutor: flag("topology.ras.one.executor.per.worker"), OneGroup: flag("topology.ras.one.component.per.worker"),
	}
	regions := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(d.Code.SharedMemory)) {
		if m := d.Code.SharedMemory[name]; m != nil {
			regions[name] = len(regions)
			q.pack.Regions = append(q.pack.Regions, pack.Region{Heap: m.GetOnHeap(), OffHeap: m.GetOffHeapWorker(), OnNode: m.GetOffHeapNode()})
		}
	}
	groups = map[string]int{}
	for i, c := range d.Components() {
		needs, heap := c.Needs()
		g := pack.Group{Name: c.ID, Needs: l.amounts(needs), Heap: heap, PerWorker: d.PerWorker(cluster, c.ID)}
		for _, name := range d.Code.ComponentToSharedMemory[c.ID] {
			if region, ok := regions[name]; ok {
				g.Regions = append(g.Regions, region)
			}
		}
		groups[c.ID] = i
		q.pack.Groups = append(q.pack.Groups, g)
	}
	q.connect(groups)
	if q.constrained {
		err = q.constrain(groups)
	}
	return groups, err
}

// connect makes neighbours of the components that share a stream.
func (q *request) connect(groups map[string]int) {
	all := q.pack.Groups
	for to := range all {
		for _, id := range q.Definition.Inputs(all[to].Name) {
			from, known := groups[id]
			if !known || max(len(all[from].Neighbours), len(all[to].Neighbours)) >= maxNeighbours {
				continue
			}
			all[to].Neighbours = append(all[to].Neighbours, from)
			all[from].Neighbours = append(all[from].Neighbours, to)
		}
	}
}

func (q *request) constrain(groups map[string]int) error {
	constraints, err := q.Definition.Constraints()
	all := q.pack.Groups
	for id, n := range constraints.PerNode {
		all[groups[id]].PerNode = n
	}
	for _, pair := range constraints.Apart {
		a, b := groups[pair[0]], groups[pair[1]]
		all[a].Conflicts = append(all[a].Conflicts, b)
		all[b].Conflicts = append(all[b].Conflicts, a)
	}
	for i := range all {
		slices.Sort(all[i].Conflicts)
		all[i].Conflicts = slices.Compact(all[i].Conflicts)
	}
	return err
}

// checkOffered refuses a resource that no node has, and notes the special ones that are not asked for.
func (q *request) checkOffered(l *ledger) error {
	generic := l.resources[pack.Memory+1:]
	wanted := map[string]bool{}
	for i, c := range q.Definition.Components() {
		needs, _ := c.Needs()
		for _, name := range slices.Sorted(maps.Keys(needs.Generic)) {
			if needs.Generic[name] == 0 || q.pack.Groups[i].Count == 0 {
				continue
			}
			if _, offered := slices.BinarySearch(generic, name); !offered {
				return fmt.Errorf("component %.200q needs %.200q, which no supervisor offers", c.ID, name)
			}
			wanted[name] = true
		}
	}
	for r, name := range l.resources {
		if l.special[r] && !wanted[name] {
			q.unwanted = append(q.unwanted, r)
		}
	}
	return nil
}
