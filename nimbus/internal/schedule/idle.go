package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// idleRules is the nimbus.even.rebalance.* settings, with which Storm 3 moves workers onto supervisors that have none.
type idleRules struct {
	enabled bool
	uptime  time.Duration // that a supervisor has to have
	most    int           // moves of one topology in a round; 0 is no limit
}

func readIdleRules(settings *conf.Settings) idleRules {
	const prefix = "nimbus.even.rebalance."
	number := func(key string, fallback int) int {
		if n, ok := settings.Storm.Int(key); ok {
			return n
		}
		return fallback
	}
	seconds := int64(number(prefix+"idle.supervisor.min.stable.rounds", 3)) * int64(number("supervisor.monitor.frequency.secs", 3))
	return idleRules{
		enabled: settings.Storm.Bool(prefix + "idle.supervisor.enabled"),
		uptime:  time.Duration(min(seconds, 1<<31)) * time.Second,
		most:    number(prefix+"max.free.per.topology", 0),
	}
}

// A mover is a topology that may give workers to idle supervisors.
type mover struct {
	*plan
	workers []Worker
	moves   int // that it may still make
	moved   bool
}

// fill lets the topologies take turns to move one worker each, for as long as an idle supervisor has a slot.
func (rules idleRules) fill(r *round, topologies []Topology) {
	if !rules.enabled {
		return
	}
	slots, idle, usable := rules.idleSlots(r)
	if idle == 0 {
		return
	}
	var movers []*mover
	for _, t := range topologies {
		moves := int(t.Base.NumWorkers) / usable * idle
		if rules.most > 0 {
			moves = min(moves, rules.most)
		}
		if moves > 0 && !r.changed(t.ID) && len(t.Unsteady) == 0 && t.assigned() > 0 && r.planOf(t).restful() {
			pl := r.planOf(t)
			movers = append(movers, &mover{plan: pl, workers: slices.Clone(pl.job.Survivors), moves: moves})
		}
	}
	slices.SortFunc(movers, func(a, b *mover) int { return cmp.Compare(a.ID, b.ID) })
	for turns := slices.Clone(movers); len(turns) > 0 && len(slots) > 0; turns = turns[1:] {
		if m := turns[0]; m.move(slots[0]) {
			slots = slots[1:]
			turns = append(turns, m)
		}
	}
	for _, m := range movers {
		if m.moved {
			r.guard(m.Topology, func() { r.assign(m.plan, m.workers, idleSupervisor) })
		}
	}
}

// idleSlots returns those of the idle supervisors in order, how many such supervisors there are, and how many are usable.
func (rules idleRules) idleSlots(r *round) (slots []assignment.Slot, idle, usable int) {
	free := r.free()
	for _, id := range slices.Sorted(maps.Keys(free.byID)) {
		node, info := free.byID[id], r.Supervisors[id]
		if len(info.Meta) == 0 || node.dedicated || r.Drained[node.Host] || r.result.Blacklist.Bars(node.Host) {
			continue
		}
		usable++
		if len(node.Free) == len(info.Meta) && time.Duration(info.GetUptimeSecs())*time.Second >= rules.uptime {
			idle++
			for _, port := range node.Free {
				slots = append(slots, assignment.Slot{Node: id, Port: port})
			}
		}
	}
	return slots, idle, usable
}

// move gives the slot to the worker with the highest port on the supervisor that has most. That one keeps its last.
func (m *mover) move(to assignment.Slot) bool {
	counts := map[string]int{}
	for _, w := range m.workers {
		counts[w.Slot.Node]++
	}
	from := -1
	for i, w := range m.workers {
		if w.Pinned || w.Slot != m.job.Survivors[i].Slot || counts[w.Slot.Node] < 2 {
			continue
		}
		if from < 0 || counts[w.Slot.Node] > counts[m.workers[from].Slot.Node] || w.Slot.Node == m.workers[from].Slot.Node {
			from = i
		}
	}
	if from < 0 || m.moves == 0 {
		return false
	}
	m.workers[from].Slot = to
	m.moves--
	m.moved = true
	return true
}
