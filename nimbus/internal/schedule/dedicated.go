package schedule

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A machine is what a topology can have to itself: a host under the isolation scheduler, a supervisor under the multitenant.
type machine struct {
	name, host string
	nodes      []*Node
	// slots has all that its supervisors offer: first the free ones, alternating across them.
	slots   []assignment.Slot
	tenants map[string]int // workers, by topology id
	// claimant is the topology that has it to itself, if any.
	claimant string
}

// An estate is the machines in a round that dedicates some.
type estate struct {
	*round
	machines []*machine // by name
	byNode   map[string]*machine
	byID     map[string]Topology
	// entitled has the topologies that get machines of their own.
	entitled map[string]bool
}

// newEstate divides the nodes into machines, which name calls by node id and host.
func newEstate(r *round, name func(node, host string) string) *estate {
	e := &estate{round: r, byNode: map[string]*machine{}, byID: map[string]Topology{}, entitled: map[string]bool{}}
	byName := map[string]*machine{}
	machineOf := func(node, host string) *machine {
		if e.byNode[node] == nil {
			key := name(node, host)
			if byName[key] == nil {
				byName[key] = &machine{name: key, host: host, tenants: map[string]int{}}
			}
			e.byNode[node] = byName[key]
		}
		return e.byNode[node]
	}
	pool := r.free()
	for _, id := range slices.Sorted(maps.Keys(pool.byID)) {
		m := machineOf(id, pool.byID[id].Host)
		m.nodes = append(m.nodes, pool.byID[id])
	}
	for _, t := range r.Topologies {
		e.byID[t.ID] = t
		for slot := range t.Assignment.Workers() {
			machineOf(slot.Node, t.Assignment.Hosts[slot.Node]).tenants[t.ID]++
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byName)) {
		m := byName[key]
		m.listSlots(r.Snapshot)
		e.machines = append(e.machines, m)
	}
	return e
}

func (m *machine) listSlots(s Snapshot) {
	m.slots = alternate(m.nodes, maxExecutors)
	for _, node := range m.nodes {
		for _, port := range slices.Compact(slices.Sorted(slices.Values(s.Supervisors[node.ID].Meta))) {
			if _, free := slices.BinarySearch(node.Free, int(port)); !free {
				m.slots = append(m.slots, assignment.Slot{Node: node.ID, Port: int(port)})
			}
		}
	}
}

// entitle marks a topology as one that gets machines, and makes it the claimant of those where it is alone.
func (e *estate) entitle(t Topology) {
	e.entitled[t.ID] = true
	for slot := range t.Assignment.Workers() {
		if m := e.byNode[slot.Node]; len(m.tenants) == 1 {
			m.claimant = t.ID
		}
	}
}

// shareTheRest serves the other topologies on the machines that nobody has claimed.
func (e *estate) shareTheRest(s sharing) (others []Topology) {
	var claimed []*Node
	for _, m := range e.machines {
		if m.claimant != "" {
			claimed = append(claimed, m.nodes...)
		}
	}
	e.free().dedicate(claimed)
	others = slices.DeleteFunc(slices.Clone(e.movable), func(t Topology) bool { return e.entitled[t.ID] })
	s.share(e.round, others)
	return others
}

// How welcome a machine is to a topology, best first.
type standing int

const (
	inhabited standing = iota // the topology has live workers there
	vacant
	occupied // others' workers would have to go
	barred
	leaving // it is drained, and the topology's own slots there are its last resort
	taken   // another topology has it to itself
)

// An option is a machine that a topology could have.
type option struct {
	*machine
	standing  standing
	survivors []Worker
	spare     []assignment.Slot // for new workers, best first
	share     int               // how many workers it is to have
}

func (o *option) capacity() int { return len(o.survivors) + len(o.spare) }

// options returns the machines that a topology could have, best first. Those of its partner count as vacant, if it is given.
// Exact says that their number is fixed. Taken ones are included only if mayTake says so of their claimant.
func (e *estate) options(pl *plan, partner string, exact bool, mayTake func(claimant Topology) bool) (options []*option) {
	survivors := map[*machine][]Worker{}
	for _, w := range pl.job.Survivors {
		survivors[e.byNode[w.Slot.Node]] = append(survivors[e.byNode[w.Slot.Node]], w)
	}
	due := e.dueToLeave(pl)
	for _, m := range e.machines {
		o := &option{machine: m, survivors: survivors[m], standing: vacant}
		if !e.welcomes(o, pl, partner, mayTake) {
			continue
		}
		drained := e.Drained[m.host]
		for _, slot := range m.slots {
			surviving := slices.ContainsFunc(o.survivors, func(w Worker) bool { return w.Slot == slot })
			if !surviving && (!drained || e.held[slot] != nil && e.held[slot] == pl.Assignment) {
				o.spare = append(o.spare, slot)
			}
		}
		switch {
		case drained && (len(o.spare) > 0 || due >= 0 && e.byNode[pl.job.Survivors[due].Slot.Node] == m):
			o.standing = leaving
		case len(o.survivors) > 0:
			o.standing = inhabited
		case o.standing != taken && e.result.Blacklist.Bars(m.host):
			o.standing = barred
		}
		if o.capacity() > 0 {
			options = append(options, o)
		}
	}
	slices.SortStableFunc(options, func(a, b *option) int {
		bySize := b.capacity() - a.capacity()
		if exact { // a small machine will do, and a large one may be all that another topology can use
			bySize = -bySize
		}
		return cmp.Or(cmp.Compare(a.standing, b.standing), len(b.survivors)-len(a.survivors),
			a.othersThan(pl.ID)-b.othersThan(pl.ID), b.tenants[pl.ID]-a.tenants[pl.ID], bySize)
	})
	return options
}

// welcomes reports whether the machine's other tenants can be sent away, and if there are any lowers its standing.
func (e *estate) welcomes(o *option, pl *plan, partner string, mayTake func(Topology) bool) bool {
	if c := o.claimant; c != "" && c != pl.ID && c != partner {
		if o.tenants[c] == 0 || !mayTake(e.byID[c]) {
			return false
		}
		o.standing = taken
	}
	for id := range o.tenants {
		if id == pl.ID || id == partner {
			continue
		}
		t := e.byID[id]
		if t.Definition == nil || t.Hold != nil || pl.partnerOf(t) || !pl.mayEvict() && partner == "" {
			return false
		}
		o.standing = max(o.standing, occupied)
	}
	return true
}

func (m *machine) othersThan(id string) (workers int) {
	for tenant, n := range m.tenants {
		if tenant != id {
			workers += n
		}
	}
	return workers
}

// evenly chooses up to n of the options, and gives them shares of the workers that differ by at most one.
func evenly(options []*option, n, workers int) (chosen []*option) {
	if n == 0 {
		return nil
	}
	share, larger := workers/n, workers%n
	small := 0
	for _, o := range options {
		if len(chosen) == n || o.capacity() < share || o.capacity() == share && small == n-larger {
			continue
		}
		if o.capacity() == share {
			small++
		}
		chosen = append(chosen, o)
	}
	for _, o := range chosen {
		o.share = share
		if larger > 0 && o.capacity() > share {
			o.share++
			larger--
		}
	}
	return chosen
}

// occupy gives a topology its shares of the chosen machines, and sends their other tenants away. It returns its workers,
// or false if that has to wait for the next round.
func (e *estate) occupy(pl *plan, chosen []*option) ([]Worker, bool) {
	victims := map[string]bool{}
	for _, o := range chosen {
		o.claimant = pl.ID
		for id := range o.tenants {
			victims[id] = true
		}
	}
	delete(victims, pl.ID)
	ids := slices.Sorted(maps.Keys(victims))
	if len(ids) > 0 && (len(e.result.Evictions) > 0 || slices.ContainsFunc(ids, e.changed)) {
		e.result.Again = true
		e.putOff(pl.Topology)
		return nil, false
	}
	for _, id := range ids {
		e.evict(e.byID[id], func(slot assignment.Slot) bool { return e.byNode[slot.Node].claimant == pl.ID }, pl.Topology)
	}

	job, fresh := pl.confine(chosen)
	for _, slot := range fresh {
		e.free().release(e.byNode[slot.Node].host)
	}
	workers := spread{resplit: len(job.Unassigned) < len(fresh) || len(fresh) == 0}.split(job, fresh)
	switch lost := len(pl.job.Survivors) - len(job.Survivors); {
	case lost > 0 && e.Drains(pl.Assignment) && len(pl.job.Unassigned) == 0:
		e.assign(pl, workers, hostDrained)
	case lost > 0:
		e.assign(pl, workers, dedicated)
	default:
		e.assign(pl, workers)
	}
	return workers, true
}

// confine returns the job of a topology that is to have just the chosen shares, and the slots of its new workers.
func (pl *plan) confine(chosen []*option) (job *Job, fresh []assignment.Slot) {
	job = &Job{Topology: pl.Definition, Unassigned: slices.Clone(pl.job.Unassigned)}
	kept := map[assignment.Slot]bool{}
	for turn, more := 0, true; more; turn++ { // across the machines, so that dealing spreads each component
		more = false
		for _, o := range chosen {
			if turn >= o.share {
				continue
			}
			more = true
			if job.Workers++; turn < len(o.survivors) {
				kept[o.survivors[turn].Slot] = true
			} else {
				fresh = append(fresh, o.spare[turn-len(o.survivors)])
			}
		}
	}
	for _, w := range pl.job.Survivors {
		if kept[w.Slot] {
			job.Survivors = append(job.Survivors, w)
		} else {
			job.Unassigned = append(job.Unassigned, w.Executors...)
		}
	}
	return job, fresh
}

// explainDrain says why a topology keeps workers on a drained machine.
func (e *estate) explainDrain(pl *plan, chosen []*option) {
	nowhere := ""
	if slices.ContainsFunc(chosen, func(o *option) bool { return o.standing == leaving }) {
		nowhere = "its topology can have no other machine to itself"
	}
	e.explainWaitsOf(pl, nowhere)
}

// partner returns the id of the other version in a topology's deploy, or "".
func (e *estate) partner(t Topology) string {
	for id, other := range e.byID {
		if t.partnerOf(other) {
			return id
		}
	}
	return ""
}

func shares(chosen []*option) (workers int) {
	for _, o := range chosen {
		workers += o.share
	}
	return workers
}
