package schedule

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// playDedicated makes random things happen, and checks the cluster whenever the rounds have come to rest.
func playDedicated(t *rapid.T, settings conf.Map, check func(w *world)) {
	w := newWorld(settings)
	upTo := func(n int) int { return rapid.IntRange(1, n).Draw(t, "n") }
	for step := range 40 {
		switch upTo(6) {
		case 1:
			w.drain(fmt.Sprint("h", upTo(3)-1), upTo(2) == 1)
		case 2:
			options := conf.Map{"workers": upTo(4), "executors": upTo(6), "user": []string{"ann", "bo"}[upTo(2)-1]}
			if upTo(2) == 1 {
				options["machines"] = upTo(2)
			}
			w.submitWith(fmt.Sprint("t", step), options)
		default:
			w.disturb(t, step)
		}
		w.Now = w.Now.Add(time.Second)
		for rounds := 0; w.checkedWrites(t); rounds++ {
			if rounds > 20 {
				t.Fatalf("the rounds do not come to rest: %q", describe(w.round()))
			}
		}
		check(w)
	}
}

// checkedWrites runs a round, and reports whether another has to follow.
func (w *world) checkedWrites(t *rapid.T) bool {
	clear(w.unsteady)
	w.observe()
	before := w.Snapshot
	before.Topologies = slices.Clone(w.Topologies)
	r := w.round()
	slices.Reverse(before.Topologies)
	if again := w.planner.Round(before); !reflect.DeepEqual(r, again) {
		t.Fatalf("the same cluster gave %q and %q", describe(r), describe(again))
	}
	for id, status := range r.Status {
		if strings.Contains(status, "internal error") {
			t.Fatalf("%s: %s", id, status)
		}
	}
	holders := map[assignment.Slot]string{}
	for _, old := range before.Topologies {
		for slot := range old.Assignment.Workers() {
			holders[slot] = old.ID
		}
	}
	for id, a := range r.Assignments {
		for slot := range a.Workers() {
			if holder := holders[slot]; holder != "" && holder != id && !slices.Contains(r.Evictions[id], holder) {
				t.Fatalf("%s takes %v from %s: %q", id, slot, holder, describe(r))
			}
			holders[slot] = id
		}
	}
	return len(r.Assignments) > 0 || r.Again
}

// tenants returns how many workers each topology has on each machine.
func (w *world) tenants(machine func(a *assignment.Assignment, node string) string) (byTopology, byMachine map[string]map[string]int) {
	byTopology, byMachine = map[string]map[string]int{}, map[string]map[string]int{}
	for _, t := range w.Topologies {
		byTopology[t.ID] = map[string]int{}
		for slot := range t.Assignment.Workers() {
			name := machine(t.Assignment, slot.Node)
			if byMachine[name] == nil {
				byMachine[name] = map[string]int{}
			}
			byTopology[t.ID][name]++
			byMachine[name][t.ID]++
		}
	}
	return byTopology, byMachine
}

// pinned reports whether a worker has outlived its supervisor, and so cannot give up executors.
func (w *world) pinned(t Topology) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(t.Assignment.Workers())), func(slot assignment.Slot) bool { return w.Supervisors[slot.Node] == nil })
}

func checkShares(t *rapid.T, top Topology, shares map[string]int, machines int) {
	executors := len(top.Definition.Executors(top.Base.ComponentExecutors))
	workers := min(int(top.Base.NumWorkers), executors)
	counts := slices.Collect(maps.Values(shares))
	if len(shares) != min(machines, workers) || len(top.Assignment.Workers()) != workers || len(top.Assignment.Executors) != executors ||
		slices.Max(counts)-slices.Min(counts) > 1 {
		t.Fatalf("%s has %v for %d workers on %d machines, and the status %q", top.ID, shares, workers, machines, top.SchedStatus)
	}
}

func TestIsolationProperties(t *testing.T) {
	machines := map[string]any{}
	for step := 0; step < 40; step += 2 {
		machines[fmt.Sprint("t", step)] = 1 + step/2%2
	}
	settings := conf.Map{"storm.scheduler": "org.apache.storm.scheduler.IsolationScheduler", "isolation.scheduler.machines": machines}
	rapid.Check(t, func(t *rapid.T) {
		playDedicated(t, settings, func(w *world) {
			byTopology, byHost := w.tenants(func(a *assignment.Assignment, node string) string { return a.Hosts[node] })
			for _, top := range w.Topologies {
				hosts, isolated := machines[top.ID].(int)
				for host := range byTopology[top.ID] {
					if isolated && (len(byHost[host]) > 1 || len(byTopology[top.ID]) > hosts) {
						t.Fatalf("%s is on %v, and %s has %v", top.ID, byTopology[top.ID], host, byHost[host])
					}
				}
				if isolated && !strings.Contains(top.SchedStatus, "isolation.scheduler.machines") && !w.pinned(top) {
					checkShares(t, top, byTopology[top.ID], hosts)
				}
			}
		})
	})
}

func TestMultitenantProperties(t *testing.T) {
	const allowance = 3
	settings := conf.Map{
		"storm.scheduler":                  "org.apache.storm.scheduler.multitenant.MultitenantScheduler",
		"multitenant.scheduler.user.pools": map[string]any{"ann": allowance},
	}
	rapid.Check(t, func(t *rapid.T) {
		playDedicated(t, settings, func(w *world) {
			byTopology, byNode := w.tenants(func(_ *assignment.Assignment, node string) string { return node })
			used := 0
			for _, top := range w.Topologies {
				if top.Base.GetOwner() != "ann" {
					continue
				}
				for node := range byTopology[top.ID] {
					if used++; len(byNode[node]) > 1 || used > allowance {
						t.Fatalf("the nodes have %v", byNode)
					}
				}
				if machines, exact := top.Conf().Int("topology.isolate.machines"); exact && isContent.MatchString(top.SchedStatus) && !w.pinned(top) {
					checkShares(t, top, byTopology[top.ID], machines)
				}
			}
		})
	})
}
