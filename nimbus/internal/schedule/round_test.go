package schedule

import (
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// TestMain seeds the properties. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	must(0, flag.Set("rapid.seed", "1"))
	must(0, flag.Set("rapid.checks", fmt.Sprint(seeds(100))))
	m.Run()
}

func TestTakeoverKeepsWhatAnotherNimbusStored(t *testing.T) {
	w := newWorld(nil)
	w.join("a", "a", 4)
	w.submit("t", 3, 3)
	slot := func(port int) assignment.Slot { return assignment.Slot{Node: "a", Port: port} }
	task := func(n int) assignment.Executor { return assignment.Executor{Start: n, End: n} }
	w.find("t").Assignment = &assignment.Assignment{
		CodeDir: "/elsewhere", Hosts: map[string]string{"a": "a", "unused": "x"},
		Executors: map[assignment.Executor]assignment.Slot{task(1): slot(1), task(2): slot(2), task(3): slot(3)},
		Started:   map[assignment.Executor]int64{task(1): 7, task(2): 8, task(3): 9},
		Resources: map[assignment.Slot]assignment.Resources{slot(1): {OnHeap: 999}},
	}
	if r := w.round(); len(r.Assignments)+len(r.Status) > 0 {
		t.Fatalf("the takeover gave %q", describe(r))
	}

	w.find("t").Dead = map[assignment.Slot]bool{slot(3): true}
	a := w.round().Assignments["t"]
	want := &assignment.Assignment{
		CodeDir: w.settings.LocalDir, Owner: "ann", Hosts: map[string]string{"a": "a"},
		Executors: map[assignment.Executor]assignment.Slot{task(1): slot(1), task(2): slot(2), task(3): slot(4)},
		Started:   map[assignment.Executor]int64{task(1): 7, task(2): 8, task(3): epoch.Unix()},
		Resources: map[assignment.Slot]assignment.Resources{
			slot(1): {OnHeap: 999}, slot(4): w.find("t").Definition.WorkerResources([]assignment.Executor{task(3)}),
		},
	}
	if !a.Equals(want) {
		t.Errorf("got %+v, want %+v", a, want)
	}
}

type panicsOn struct {
	Scheduler
	id string
}

func (p panicsOn) Place(job *Job, nodes []*Node) []Worker {
	if job.Topology.ID == p.id {
		panic("boom")
	}
	return p.Scheduler.Place(job, nodes)
}

func TestPanicCostsOneTopology(t *testing.T) {
	w := newWorld(nil)
	w.join("a", "a", 3)
	w.submit("bad-base", 1, 1)
	w.submit("bad-place", 1, 1)
	w.round()
	w.find("bad-base").Base = nil
	w.find("bad-place").Afresh = true
	w.planner.policy = sharing{panicsOn{spread{}, "bad-place"}}
	w.submit("good", 1, 1)

	r := w.round()
	for _, id := range []string{"bad-base", "bad-place"} {
		if !strings.Contains(r.Status[id], "internal error") || r.Assignments[id] != nil {
			t.Errorf("%s: status %q, assignment %v", id, r.Status[id], r.Assignments[id])
		}
	}
	if r.Assignments["good"].Workers()[assignment.Slot{Node: "a", Port: 3}] == nil {
		t.Errorf("the good topology is not on the only free slot: %q", describe(r))
	}
}

func TestBlacklistForgets(t *testing.T) {
	w := newWorld(nil)
	w.join("gone", "gone", 1)
	w.join("shrunk", "shrunk", 3)
	w.submit("t", 1, 1)
	w.round()
	delete(w.Supervisors, "gone")
	w.join("shrunk", "shrunk", 2)
	w.do("dead", "shrunk:1", nil)
	pass := func(d time.Duration) {
		for end := w.Now.Add(d); w.Now.Before(end); w.Now = w.Now.Add(10 * time.Second) {
			w.round()
		}
	}
	if pass(time.Minute); !w.Blacklist.Bars("gone") || !w.Blacklist.Bars("shrunk") {
		t.Fatalf("after a minute: %+v", w.Blacklist)
	}
	if pass(31 * time.Minute); len(w.Blacklist.records) != 1 || len(w.Blacklist.barred)+len(w.Blacklist.withheld) > 0 {
		t.Errorf("after half an hour: %+v", w.Blacklist)
	}
}

// disturb makes one random thing happen.
func (w *world) disturb(t *rapid.T, step int) {
	upTo := func(n int) int { return rapid.IntRange(1, n).Draw(t, "n") }
	node := upTo(5)
	switch event := upTo(8); {
	case event <= 2:
		w.join(fmt.Sprint("n", node), fmt.Sprint("h", node/2), upTo(5)-1)
	case event == 3:
		delete(w.Supervisors, fmt.Sprint("n", node))
	case event == 4:
		w.Now = w.Now.Add(time.Duration(upTo(15)) * time.Second)
	case event == 5 || len(w.Topologies) == 0:
		w.submit(fmt.Sprint("t", step), upTo(6), upTo(12))
	case event == 6:
		w.do("dead", fmt.Sprintf("n%d:%d", node, upTo(3)), nil)
	case event == 7:
		o := &wire.RebalanceOptions{NumWorkers: new(int32(upTo(6))), NumExecutors: map[string]int32{"s": int32(upTo(12))}}
		w.rebalance(&w.Topologies[upTo(len(w.Topologies))-1], o)
	default:
		w.kill(w.Topologies[upTo(len(w.Topologies))-1].ID)
	}
}

func TestRoundProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		even, settings := rapid.Bool().Draw(t, "even"), conf.Map{}
		if even {
			settings["storm.scheduler"] = evenScheduler
		}
		w := newWorld(settings)
		for step := 0; step < 60; {
			for range rapid.IntRange(1, 4).Draw(t, "events") {
				w.disturb(t, step)
				step++
			}
			for rounds := 1; len(w.checkedRound(t, even).Assignments) > 0; rounds++ {
				if rounds > 2 {
					t.Fatal("the rounds do not come to rest")
				}
			}
		}
	})
}

func (w *world) checkedRound(t *rapid.T, even bool) Result {
	before := w.Snapshot
	before.Topologies = slices.Clone(w.Topologies)
	dump := func() string {
		text := fmt.Sprint(before.Blacklist, before.Supervisors)
		for _, old := range before.Topologies {
			text += fmt.Sprint(old.Assignment, old.Dead, old.Base.ComponentExecutors)
		}
		return text
	}
	given, r := dump(), w.round()
	if dump() != given {
		t.Fatal("the round modified its snapshot")
	}
	reversed := before
	reversed.Topologies = slices.Clone(before.Topologies)
	slices.Reverse(reversed.Topologies)
	if again := w.planner.Round(reversed); !reflect.DeepEqual(r, again) {
		t.Fatalf("the same cluster gave %q and %q", describe(r), describe(again))
	}

	holders := map[assignment.Slot]string{}
	for _, topology := range slices.Concat(before.Topologies, w.Topologies) {
		for slot := range topology.Assignment.Workers() {
			if holder, ok := holders[slot]; ok && holder != topology.ID {
				t.Fatalf("%s and %s both have %v", holder, topology.ID, slot)
			}
			holders[slot] = topology.ID
		}
	}
	for i, old := range before.Topologies {
		w.checkPlacement(t, old, w.Topologies[i].Assignment, r.Status[old.ID], even)
	}
	return r
}

func (w *world) checkPlacement(t *rapid.T, old Topology, a *assignment.Assignment, status string, even bool) {
	offered := func(slot assignment.Slot) bool {
		s := w.Supervisors[slot.Node]
		return s != nil && slices.Contains(s.Meta, int64(slot.Port))
	}
	was, is := old.Assignment.Workers(), a.Workers()
	wanted, placed := old.Definition.Executors(old.Base.ComponentExecutors), slices.Concat(slices.Collect(maps.Values(is))...)
	whole := len(was) == int(old.Base.NumWorkers) && len(old.Assignment.Executors) == len(wanted)
	var healthy, pinned []assignment.Slot
	for slot := range was {
		switch alive := !old.Dead[slot] && !old.Afresh; {
		case alive && offered(slot):
			healthy = append(healthy, slot)
		case alive && w.Supervisors[slot.Node] == nil:
			pinned = append(pinned, slot)
		}
	}
	staying := pinned
	if even || whole && len(healthy)+len(pinned) == len(was) {
		staying = slices.Concat(pinned, healthy)
	}
	for _, slot := range staying {
		if e := was[slot][0]; !slices.Equal(was[slot], is[slot]) || a.Started[e] != old.Assignment.Started[e] {
			t.Fatalf("%s: the healthy worker on %v was disturbed", old.ID, slot)
		}
	}

	var sizes []int
	for slot, executors := range is {
		if slices.Contains(staying, slot) {
			continue
		}
		sizes = append(sizes, len(executors))
		if !offered(slot) || was[slot] == nil && w.Blacklist.Bars(a.Hosts[slot.Node]) {
			t.Fatalf("%s: %v is not on offer", old.ID, slot)
		}
	}
	switch {
	case slices.ContainsFunc(placed, func(e assignment.Executor) bool { return !slices.Contains(wanted, e) }):
		t.Fatalf("%s: placed %v of %v", old.ID, placed, wanted)
	case len(sizes) > 0 && len(placed) != len(wanted):
		t.Fatalf("%s: placed only %v of %v", old.ID, placed, wanted)
	case len(sizes) > 0 && a != old.Assignment && slices.Max(sizes)-slices.Min(sizes) > 1:
		t.Fatalf("%s: uneven split %v", old.ID, sizes)
	case len(is) > int(old.Base.NumWorkers) || (status == "") != (len(is) == int(old.Base.NumWorkers)):
		t.Fatalf("%s: %d of %d workers, and status %q", old.ID, len(is), old.Base.NumWorkers, status)
	}
}

func BenchmarkRound(b *testing.B) {
	for _, c := range []struct {
		name                               string
		running, added, workers, executors int
	}{
		{"1500 running, one of 100 workers added", 1500, 1, 100, 400},
		{"one of 50000 executors", 0, 1, 5000, 50_000},
		{"1500 of 34 executors at once", 0, 1500, 5, 34},
	} {
		b.Run(c.name, func(b *testing.B) {
			w := newWorld(nil)
			for i := range 2000 {
				w.join(fmt.Sprintf("%036d", i), fmt.Sprint("host", i), 4)
			}
			for i := range c.running {
				w.submit(fmt.Sprint("running", i), 5, 20)
			}
			w.round()
			for i := range c.added {
				w.submit(fmt.Sprint("added", i), c.workers, c.executors)
			}
			b.ReportAllocs()
			for b.Loop() {
				if r := w.planner.Round(w.Snapshot); len(r.Assignments) != c.added || len(r.Status) > 0 {
					b.Fatalf("%d assignments, and statuses %v", len(r.Assignments), r.Status)
				}
			}
		})
	}
}
