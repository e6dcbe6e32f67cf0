package topology

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// TestMain fixes the seed of the properties, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func javaOrder(a, b string) int {
	return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b)))
}

var ids = rapid.StringOfN(rapid.RuneFrom([]rune("Za_é\ud7ff\ue000\uffff\U00010000\U0010ffff")), 0, 3, -1)

func TestComponentsSortByUTF16(t *testing.T) {
	var got []string
	for _, c := range prepared(t, "", consumers(10, 1), addBolt("Split"), addBolt("\uff21"), addBolt("😀")).Components() {
		got = append(got, c.ID)
	}
	want := words("Split", ackerID, "__metrics_C", "__metrics_C#10")
	for i := 2; i < 10; i++ {
		want = append(want, fmt.Sprint("__metrics_C#", i))
	}
	if want = append(want, systemID, "sink", "words", "😀", "\uff21"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		if a, b := ids.Draw(t, "a"), ids.Draw(t, "b"); compareUTF16(a, b) != javaOrder(a, b) {
			t.Fatalf("compareUTF16(%q, %q) = %d", a, b, compareUTF16(a, b))
		}
	})
}

func drawTopology(t *rapid.T) (topology *Definition, tasks map[string]int) {
	user := ids.Filter(func(id string) bool { return !isSystem(id) })
	tasks = rapid.MapOfN(user, rapid.IntRange(0, 20), 0, 8).Draw(t, "tasks")
	ackers := rapid.IntRange(0, 4).Draw(t, "ackers")
	topology = prepared(t, "", fmt.Sprintf(`{"topology.acker.executors":%d}`, ackers), func(s *Submission) {
		for id, n := range tasks {
			s.Code.Bolts[id] = bolt(1, fmt.Sprintf(`{"topology.tasks":%d}`, n))
		}
	})
	tasks["words"], tasks["sink"], tasks[ackerID], tasks[systemID] = 1, 2, ackers, 0
	return topology, tasks
}

func TestNumberingMatchesATaskTable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology, tasks := drawTopology(t)
		var table []string
		for _, id := range slices.SortedFunc(slices.Values(sortedKeys(tasks)), javaOrder) {
			if c, ok := topology.Component(id); !ok || c.FirstTask != len(table)+1 || c.Tasks != tasks[id] || c.Spout != (id == "words") {
				t.Fatalf("Component(%q) = %+v, %v", id, c, ok)
			}
			table = append(table, slices.Repeat([]string{id}, tasks[id])...)
		}
		if _, ok := topology.Component("nope"); ok || topology.Tasks() != len(table) {
			t.Fatalf("%d tasks, want %d; an unknown id is found: %v", topology.Tasks(), len(table), ok)
		}
		for task := -1; task <= len(table)+1; task++ {
			c, ok := topology.ComponentOf(task)
			if ok != (task >= 1 && task <= len(table)) || ok && c.ID != table[task-1] {
				t.Fatalf("ComponentOf(%d) = %q, %v", task, c.ID, ok)
			}
		}
	})
}

func TestExecutorsPartitionTheTasks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology, tasks := drawTopology(t)
		counts := map[string]int32{}
		for _, id := range sortedKeys(tasks) {
			counts[id] = rapid.Int32Range(1, 25).Draw(t, "count")
		}
		next, sizes := 1, map[string][]int{}
		for _, e := range topology.Executors(counts) {
			first, _ := topology.ComponentOf(e.Start)
			last, _ := topology.ComponentOf(e.End)
			if e.Start != next || e.End < e.Start || first.ID != last.ID {
				t.Fatalf("executor %v, after task %d, spans %q to %q", e, next-1, first.ID, last.ID)
			}
			next, sizes[first.ID] = e.End+1, append(sizes[first.ID], e.End-e.Start+1)
		}
		if next != topology.Tasks()+1 {
			t.Fatalf("the executors end at task %d of %d", next-1, topology.Tasks())
		}
		for id, s := range sizes {
			slices.Reverse(s)
			if len(s) != min(tasks[id], int(counts[id])) || !slices.IsSorted(s) || s[len(s)-1]-s[0] > 1 {
				t.Fatalf("%d tasks over %d executors give, last first, %v", tasks[id], counts[id], s)
			}
		}
	})
}

func TestExecutorsTakeStorm1IDsAndSkipTheUncounted(t *testing.T) {
	got := prepared(t, "", consumers(1, 7)).Executors(map[string]int32{"__metricsC": 3, "sink": -1, "gone": 2})
	if want := []assignment.Executor{{Start: 2, End: 4}, {Start: 5, End: 6}, {Start: 7, End: 8}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
