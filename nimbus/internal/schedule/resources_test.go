package schedule

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/problems"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A story is a resource-aware cluster to which random things happen, and the same cluster as the checker sees it.
type story struct {
	*testing.T
	*world
	problems.Generator
	problem problems.Problem
}

func TestRulesHoldWhateverHappens(t *testing.T) {
	evictions := 0
	for seed := range seeds(60) {
		s := story{T: t, world: worldOf(problems.Problem{}), Generator: problems.NewGenerator(seed)}
		for step := range 40 {
			s.happen(step)
			for rounds := 0; ; rounds++ {
				r := s.checkedRound(fmt.Sprintf("story %d, step %d", seed, step))
				if evictions += len(r.Evictions); len(r.Assignments) == 0 && !r.Again {
					break
				} else if rounds > 20 {
					t.Fatalf("story %d does not come to rest: %q", seed, describe(r))
				}
			}
		}
	}
	if evictions < 50 {
		t.Errorf("only %d evictions were tested", evictions)
	}
}

func (s *story) happen(step int) {
	s.Now = s.Now.Add(3 * time.Second)
	clear(s.unsteady)
	switch event := s.IntN(10); {
	case len(s.problem.Nodes) < 3 || event == 0:
		n := s.Node(fmt.Sprint("n", step))
		s.problem.Nodes = append(s.problem.Nodes, n)
		s.joinNode(n)
	case len(s.Topologies) == 0 || event < 5:
		t := s.Topology(fmt.Sprint("t", step), 3, 2)
		t.Conf["topology.priority"] = s.IntN(30)
		t.Conf["topology.submitter.user"] = fmt.Sprint("user", s.IntN(2))
		s.problem.Topologies = append(s.problem.Topologies, t)
		s.add(t)
	case event == 5:
		i := s.IntN(len(s.Topologies))
		s.kill(s.Topologies[i].ID)
		s.problem.Topologies = slices.Delete(s.problem.Topologies, i, i+1)
	case event == 6:
		s.Topologies[s.IntN(len(s.Topologies))].Afresh = true
	case event == 7:
		s.drain(s.problem.Nodes[s.IntN(len(s.problem.Nodes))].ID, s.IntN(2) == 0)
	default:
		s.do("dead", fmt.Sprint(s.problem.Nodes[s.IntN(len(s.problem.Nodes))].ID, ":", 1+s.IntN(2)), nil)
	}
}

func (s *story) checkedRound(when string) Result {
	must := func(err error) {
		if err != nil {
			s.Fatalf("%s: %v", when, err)
		}
	}
	if len(s.Drained) > 0 {
		s.observe()
	}
	snapshot := s.Snapshot
	snapshot.Topologies = slices.Clone(s.Topologies)
	before, r := s.solution(), s.round()
	after := s.solution()
	must(s.problem.Check(after))
	must(s.problem.CheckAlone(before, after))
	slices.Reverse(snapshot.Topologies)
	if again := s.planner.Round(snapshot); !reflect.DeepEqual(r, again) {
		must(fmt.Errorf("the same cluster gave %q and %q", describe(r), describe(again)))
	}

	// Any write may fail, so each has to be safe with no other but the evictions for it.
	evicted := map[string]bool{}
	for _, id := range append(sortedKeys(r.Assignments), sortedKeys(r.Evictions)...) {
		alone := maps.Clone(before)
		alone[id] = after[id]
		for _, victim := range r.Evictions[id] {
			evicted[victim] = true
			delete(alone, victim)
		}
		must(s.problem.Check(alone))
	}
	for i, t := range s.problem.Topologies {
		old := snapshot.Topologies[len(snapshot.Topologies)-1-i]
		must(s.checkTopology(t, old, r, before, after, evicted[t.ID]))
	}
	return r
}

func (s *story) checkTopology(t problems.Topology, old Topology, r Result, before, after problems.Solution, evicted bool) error {
	has := func(workers []problems.Worker, w problems.Worker) bool {
		return slices.ContainsFunc(workers, func(other problems.Worker) bool { return reflect.DeepEqual(w, other) })
	}
	rebalancing := old.Afresh || strings.Contains(old.SchedStatus, "its rebalance fits")
	for _, w := range before[t.ID] {
		if !has(after[t.ID], w) && !evicted && !rebalancing && !s.Drained[w.Node] && !old.Dead[slotNamed(fmt.Sprint(w.Node, ":", w.Port))] {
			return fmt.Errorf("the healthy worker %v of %s was disturbed: %q, after %q", w, t.ID, describe(r), old.SchedStatus)
		}
	}
	grew := slices.ContainsFunc(after[t.ID], func(w problems.Worker) bool { return !has(before[t.ID], w) })
	status := r.Status[t.ID]
	switch {
	case grew && !t.Whole(after), evicted && len(after[t.ID]) > 0:
		return fmt.Errorf("%s is placed in part", t.ID)
	case !r.PutOff[t.ID] && !rebalancing && t.Whole(after) != isContent.MatchString(status):
		return fmt.Errorf("%s has the workers %v, and the status %q", t.ID, after[t.ID], status)
	case len(r.Assignments) > 0 || len(s.Drained) > 0 || len(s.problem.Nodes) > 4:
	case len(after[t.ID]) == 0 && !r.PutOff[t.ID] && s.problem.Fits(t, after):
		return fmt.Errorf("%s fits, and has the status %q", t.ID, status)
	}
	// An eviction is needed if the topology would not fit with any one victim left in place.
	for _, spared := range r.Evictions[t.ID] {
		left := maps.Clone(after)
		left[spared] = before[spared]
		delete(left, t.ID)
		if len(before[t.ID]) == 0 && len(s.Drained) == 0 && len(s.problem.Nodes) <= 4 && len(r.Assignments) == len(r.Evictions[t.ID])+1 && s.problem.Fits(t, left) {
			return fmt.Errorf("%s need not have evicted %s", t.ID, spared)
		}
	}
	return nil
}

func TestTakeoverOfAResourceAwareClusterMovesNothing(t *testing.T) {
	w := worldOf(problems.NewGenerator(1).Cluster(20, 4, 200, false))
	w.round()
	w.Backlog = Backlog{}
	for _, topology := range w.Topologies {
		topology.SchedStatus = ""
		topology.Base.NumWorkers = 1000
		topology.Assignment.SharedOffHeap["n00000"] = 0
	}
	for _, supervisor := range w.Supervisors {
		supervisor.ResourcesMap = map[string]float64{"supervisor.cpu.capacity": 1}
	}
	if r := w.round(); len(r.Assignments) > 0 || r.Status["t0000"] != "Fully Scheduled" {
		t.Errorf("the takeover gave %q", describe(r))
	}
}

// hardProblem has topologies that pass every quick test, and that no search could rule out in time. Each needs 15,010% CPU
// in even amounts, and a node of 1,001% can give only 1,000% of that.
func hardProblem(topologies int) (p problems.Problem) {
	for i := range 15 {
		p.Nodes = append(p.Nodes, problems.Node{ID: fmt.Sprint("n", i), Slots: 4, CPU: 1001, Memory: 1 << 20})
	}
	for i := range topologies {
		t := problems.Topology{ID: fmt.Sprint("hard", i), Conf: map[string]any{"topology.priority": 0}, Components: map[string]problems.Component{}}
		for c := range 30 {
			cpu := 2 * float64(110+c)
			t.Components[fmt.Sprint("c", c)] = problems.Component{Executors: 2, Request: map[string]float64{problems.CPU: cpu, problems.Heap: 1}}
		}
		t.Components["rest"] = problems.Component{Executors: 1, Request: map[string]float64{problems.CPU: 70, problems.Heap: 1}}
		p.Topologies = append(p.Topologies, t)
	}
	return p
}

func TestHardProblemsTakeTurnsAndAreNotSearchedTwice(t *testing.T) {
	w := worldOf(hardProblem(5))
	w.submitWith("easy", map[string]any{"executors": 1, "cpu": 0})
	r := w.round()
	if r.Assignments["easy"] == nil || !r.Again || len(r.PutOff) == 0 {
		t.Fatalf("the first round gave %q", describe(r))
	}
	for rounds := 0; r.Again || len(r.Assignments) > 0; rounds++ {
		if r = w.round(); rounds > 10 {
			t.Fatal("the searches do not end")
		}
	}
	for i := range 5 {
		if id := fmt.Sprint("hard", i); !strings.HasPrefix(r.Status[id], "Scheduling took too long for "+id) {
			t.Errorf("%s has the status %q", id, r.Status[id])
		}
	}
	if again := w.round(); again.Again || !maps.Equal(again.Status, r.Status) {
		t.Errorf("with nothing changed, a round gave %q", describe(again))
	}
}

func TestTopologyWithNoSpoutIsNotPlacedByResources(t *testing.T) {
	w := worldOf(problems.Problem{Nodes: []problems.Node{{ID: "a", Slots: 1, CPU: 100, Memory: 1024}}})
	w.submit("t", 1, 1)
	w.find("t").Definition.Code.Spouts = map[string]*wire.SpoutSpec{}
	if r := w.round(); len(r.Assignments) > 0 || !strings.HasPrefix(r.Status["t"], "Status: FAIL_INVALID_TOPOLOGY. Has no input") {
		t.Errorf("got %q", describe(r))
	}
}
