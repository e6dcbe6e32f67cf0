package schedule

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

func TestDrainProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		settings := conf.Map{}
		if rapid.Bool().Draw(t, "even") {
			settings["storm.scheduler"] = evenScheduler
		}
		w := newWorld(settings)
		for step := range 60 {
			switch host := fmt.Sprint("h", rapid.IntRange(0, 2).Draw(t, "host")); rapid.IntRange(1, 10).Draw(t, "event") {
			case 1, 2:
				w.drain(host, true)
			case 3:
				w.drain(host, false)
			case 4:
				clear(w.unsteady)
			default:
				w.disturb(t, step)
			}
			w.Now = w.Now.Add(time.Second)
			w.checkedDrainRound(t)
		}

		// Once workers become steady, the drain ends with no slot to spare or no worker left.
		for rounds := 0; ; rounds++ {
			clear(w.unsteady)
			r := w.checkedDrainRound(t)
			if rounds > 50 {
				t.Fatal("the drain does not come to rest")
			} else if len(r.Assignments) > 0 {
				continue
			}
			held := holdings{}
			for _, topology := range w.Topologies {
				held.add(topology.Assignment, nil)
			}
			if spare := newPool(w.Snapshot, held, w.Blacklist).spare(); spare > 0 && len(r.Waits) > 0 {
				t.Fatalf("%d slots are spare, and yet %v", spare, r.Waits)
			}
			return
		}
	})
}

func (w *world) checkedDrainRound(t *rapid.T) Result {
	w.observe()
	before := w.Snapshot
	before.Topologies = slices.Clone(w.Topologies)
	r := w.round()
	if again := w.planner.Round(before); !reflect.DeepEqual(r, again) {
		t.Fatalf("the same cluster gave %q and %q", describe(r), describe(again))
	}
	holders := map[assignment.Slot]string{}
	left := 0
	for i, old := range before.Topologies {
		a := w.Topologies[i].Assignment
		for _, slot := range slices.Concat(slotsOf(old.Assignment), slotsOf(a)) {
			if holder, ok := holders[slot]; ok && holder != old.ID {
				t.Fatalf("%s and %s both have %v", holder, old.ID, slot)
			}
			holders[slot] = old.ID
		}
		for _, slot := range w.drainedSlots(a) {
			left++
			if old.Assignment.Workers()[slot] == nil || r.Waits[slot].Reason == "" {
				t.Fatalf("%s is new on the drained %v, or has no reason to wait: %q", old.ID, slot, describe(r))
			}
		}
		if a != old.Assignment && r.Changes[old.ID].Reason == "" || strings.Contains(r.Status[old.ID], "internal error") {
			t.Fatalf("%s: %q", old.ID, describe(r))
		}
		w.checkNoneStopped(t, old, a)
		if r.Changes[old.ID].Optional {
			w.checkMove(t, old, a)
		}
	}
	if left != len(r.Waits) {
		t.Fatalf("%d workers are on drained hosts, and the reasons are %v", left, r.Waits)
	}
	return r
}

func slotsOf(a *assignment.Assignment) (slots []assignment.Slot) { return started(nil, a) }

// checkNoneStopped requires that a topology gives up a drained slot only if it has all the workers that it can use.
func (w *world) checkNoneStopped(t *rapid.T, old Topology, a *assignment.Assignment) {
	is := a.Workers()
	wanted := min(int(old.Base.NumWorkers), len(old.Definition.Executors(old.Base.ComponentExecutors)), len(old.Assignment.Workers()))
	for _, slot := range w.drainedSlots(old.Assignment) {
		if offers(w.Supervisors[slot.Node], slot) && is[slot] == nil && len(is) < wanted {
			t.Fatalf("%s gave up %v, and has %d of %d workers", old.ID, slot, len(is), wanted)
		}
	}
}

func (w *world) checkMove(t *rapid.T, old Topology, a *assignment.Assignment) {
	from := started(a, old.Assignment)
	to := started(old.Assignment, a)
	switch {
	case len(old.Unsteady) > 0:
		t.Fatalf("%s moved a worker while %v are not steady", old.ID, old.Unsteady)
	case len(from) != 1 || len(to) != 1:
		t.Fatalf("%s moved %v to %v", old.ID, from, to)
	case !slices.Contains(w.drainedSlots(old.Assignment), from[0]) || !offers(w.Supervisors[to[0].Node], to[0]):
		t.Fatalf("%s moved %v, which is not drained, or to %v, which is not on offer", old.ID, from, to)
	case !slices.Equal(old.Assignment.Workers()[from[0]], a.Workers()[to[0]]):
		t.Fatalf("%s: the worker's executors changed", old.ID)
	}
	for slot, resources := range a.Resources {
		if slot != to[0] && !resources.Equal(old.Assignment.Resources[slot]) {
			t.Fatalf("%s: the worker on %v would restart", old.ID, slot)
		}
	}
}

func TestChangeIsShortWhateverTheTopology(t *testing.T) {
	w := newWorld(nil)
	w.join("a", "a", 500)
	w.submit("t", 500, 500)
	want := Change{Reason: newTopology, Workers: 500, Started: "a:1 a:2 a:3 a:4 a:5 a:6 a:7 a:8 and 492 more"}
	if got := w.round().Changes["t"]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
