package schedule

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/heap"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

func TestAssignmentThatCannotFitIsNeverBuilt(t *testing.T) {
	w := newWorld(nil)
	w.join("a", "a", 50)
	w.submit("many-executors", 1, 990_000)
	w.submit("long-names", 40, 40)
	overrides := fmt.Sprintf(`{"topology.component.resources.map": {%q: 1}}`, strings.Repeat("x", 1<<20))
	w.rebalance(w.find("long-names"), &wire.RebalanceOptions{TopologyConfOverrides: &overrides})
	w.submit("small", 1, 1)

	var r Result
	if spent := heap.Allocated(func() { r = w.round() }); spent > 1<<20 {
		t.Errorf("the round allocated %d bytes", spent)
	}
	for _, id := range []string{"many-executors", "long-names"} {
		if !strings.Contains(r.Status[id], ErrTooLarge.Error()) {
			t.Errorf("%s has the status %q", id, r.Status[id])
		}
	}
	if len(r.Assignments) != 1 || r.Assignments["small"] == nil {
		t.Errorf("got %q", describe(r))
	}
}

func TestAssignmentsTogetherKeepWithinMemory(t *testing.T) {
	w := newWorld(nil)
	w.planner.memory = 4 << 20
	w.join("a", "a", 5)
	w.submit("first", 1, 5000)
	w.submit("second", 1, 5000)
	w.submit("small", 1, 100)
	r := w.round()
	if r.Assignments["first"] == nil || r.Assignments["small"] == nil || !strings.Contains(r.Status["second"], "over the limit of 3.0 MiB") {
		t.Fatalf("%d assignments, and the statuses %q", len(r.Assignments), r.Status)
	}

	w.planner.memory = 0
	w.find("first").Dead = map[assignment.Slot]bool{{Node: "a", Port: 1}: true}
	if w.round().Assignments["first"] == nil {
		t.Error("a running topology was not repaired")
	}

	w.planner.memory = 4 << 20
	w.kill("first")
	if r := w.round(); r.Assignments["second"] == nil {
		t.Errorf("with room again: %q", r.Status)
	}
}
