package schedule

import (
	"cmp"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// holdings is the slots in use when a round begins, and by what.
type holdings map[assignment.Slot]*assignment.Assignment

// add notes the slots of an assignment, which may be nil, and appends each once to slots.
func (h holdings) add(a *assignment.Assignment, slots []assignment.Slot) []assignment.Slot {
	if a == nil {
		return slots
	}
	for _, slot := range a.Executors {
		if h[slot] != a {
			h[slot], slots = a, append(slots, slot)
		}
	}
	return slots
}

// A pool is the slots that no topology held when the round began, less those handed out since. It has
// none on a drained host.
type pool struct {
	byID      map[string]*Node
	open      []*Node           // those with a free port and no bar, by id
	barred    []*Node           // the first to resume first
	withheld  []assignment.Slot // in slot order; not among the nodes' Free
	blacklist Blacklist         // this round's, from which hosts are released
	closed    bool              // a drained host has a slot that would be free
}

func newPool(snapshot Snapshot, held holdings, blacklist Blacklist) *pool {
	p := &pool{byID: make(map[string]*Node, len(snapshot.Supervisors)), blacklist: blacklist}
	for id, s := range snapshot.Supervisors {
		if s == nil {
			continue
		}
		node := &Node{ID: id, Host: s.Hostname}
		for _, port := range s.Meta {
			slot := assignment.Slot{Node: id, Port: int(port)}
			if held[slot] != nil {
				continue
			}
			switch _, withheld := blacklist.withheld[slot]; {
			case snapshot.Drained[node.Host]:
				p.closed = true
			case withheld:
				p.withheld = append(p.withheld, slot)
			default:
				node.add(slot.Port)
			}
		}
		p.byID[id] = node
		if blacklist.Bars(node.Host) {
			p.barred = append(p.barred, node)
		} else if len(node.Free) > 0 {
			p.open = append(p.open, node)
		}
	}
	slices.SortFunc(p.open, compareIDs)
	slices.SortFunc(p.barred, func(a, b *Node) int {
		return cmp.Or(blacklist.barred[a.Host].Compare(blacklist.barred[b.Host]), compareIDs(a, b))
	})
	slices.SortFunc(p.withheld, assignment.Slot.Compare)
	p.withheld = slices.Compact(p.withheld)
	return p
}

// place runs the scheduler on one topology, and takes the slots that it chose. If that left none
// open, full says so in words.
func (p *pool) place(scheduler Scheduler, pl *plan) (workers []Worker, full string) {
	// The topology's own slots are in the pool for its turn only.
	defer p.take(slices.Concat(pl.vacated, pl.dead, pl.drained)...)
	for _, slot := range pl.vacated {
		p.give(slot)
	}
	p.makeRoom(scheduler.Needs(&pl.job), pl.dead, pl.drained)
	workers = scheduler.Place(&pl.job, p.open)
	for _, w := range workers {
		p.take(w.Slot)
	}
	switch {
	case len(p.open) > 0:
		return workers, ""
	case p.closed:
		return workers, "no slot is free, except on drained hosts"
	}
	return workers, "no slot is free"
}

// takeOne takes the slot that a single new worker would get.
func (p *pool) takeOne() (slot assignment.Slot, ok bool) {
	p.makeRoom(1, nil, nil)
	slots := alternate(p.open, 1)
	if len(slots) == 0 {
		return slot, false
	}
	p.take(slots[0])
	return slots[0], true
}

// spare counts the slots that could still be taken.
func (p *pool) spare() int {
	n := len(p.withheld)
	for _, node := range p.byID {
		n += len(node.Free)
	}
	return n
}

// makeRoom tries to have n slots open. It resorts to barred hosts, then to the ports of the
// topology's own dead workers, then to those of other dead workers, and last to the topology's
// own slots on drained hosts.
func (p *pool) makeRoom(n int, dead, drained []assignment.Slot) {
	for !p.has(n) {
		var node *Node
		switch i := slices.IndexFunc(p.barred, func(node *Node) bool { return len(node.Free) > 0 }); {
		case i >= 0:
			node = p.barred[i]
		case len(dead) > 0:
			node, dead = p.give(dead[0]), dead[1:]
		case len(p.withheld) > 0:
			node, p.withheld = p.give(p.withheld[0]), p.withheld[1:]
		case len(drained) > 0:
			node, drained = p.give(drained[0]), drained[1:]
		default:
			return
		}
		p.release(node.Host)
	}
}

// has reports whether n slots are open.
func (p *pool) has(n int) bool {
	for i := 0; n > 0 && i < len(p.open); i++ {
		n -= len(p.open[i].Free)
	}
	return n <= 0
}

// release lifts the bar on a host, if there is one.
func (p *pool) release(host string) {
	if !p.blacklist.Bars(host) {
		return
	}
	delete(p.blacklist.barred, host)
	for _, node := range p.barred {
		if node.Host == host {
			p.list(node)
		}
	}
	p.barred = slices.DeleteFunc(p.barred, func(node *Node) bool { return node.Host == host })
}

// give frees a slot of a live supervisor.
func (p *pool) give(slot assignment.Slot) *Node {
	node := p.byID[slot.Node]
	node.add(slot.Port)
	p.list(node)
	return node
}

// take removes those of the slots that are free.
func (p *pool) take(slots ...assignment.Slot) {
	for _, slot := range slots {
		if node := p.byID[slot.Node]; node != nil {
			node.Free = slices.DeleteFunc(node.Free, func(port int) bool { return port == slot.Port })
			p.list(node)
		}
	}
}

// list puts a node among the open ones, or takes it out, as is now right.
func (p *pool) list(node *Node) {
	i, listed := slices.BinarySearchFunc(p.open, node, compareIDs)
	switch open := len(node.Free) > 0 && !p.blacklist.Bars(node.Host); {
	case open && !listed:
		p.open = slices.Insert(p.open, i, node)
	case listed && !open:
		p.open = slices.Delete(p.open, i, i+1)
	}
}

// dedicate takes nodes out of the pool.
func (p *pool) dedicate(nodes []*Node) {
	for _, node := range nodes {
		node.dedicated = true
		node.Free = nil
		p.list(node)
	}
	p.withheld = slices.DeleteFunc(p.withheld, func(slot assignment.Slot) bool { return p.byID[slot.Node].dedicated })
}

func (n *Node) add(port int) {
	if i, found := slices.BinarySearch(n.Free, port); !found && !n.dedicated {
		n.Free = slices.Insert(n.Free, i, port)
	}
}

func compareIDs(a, b *Node) int { return cmp.Compare(a.ID, b.ID) }
