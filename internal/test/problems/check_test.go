package problems

import (
	"strings"
	"testing"
)

func TestCheckFindsEachBrokenRule(t *testing.T) {
	together := []Worker{{"n", 1, []int{1, 2, 3}}}
	apart := []Worker{{"n", 1, []int{1, 2}}, {"n", 2, []int{3}}}
	for want, c := range map[string]struct {
		change  func(n *Node, conf map[string]any)
		workers []Worker
	}{
		"":                     {func(*Node, map[string]any) {}, apart},
		"of cpu.pcore.percent": {func(_ *Node, conf map[string]any) { conf[keyMinCPU] = 51.0 }, apart},
		"of memory":            {func(n *Node, _ map[string]any) { n.Memory-- }, apart},
		"of gpu":               {func(n *Node, _ map[string]any) { n.Generic = nil }, apart},
		"its heap is 310":      {func(_ *Node, conf map[string]any) { conf[keyHeapCap] = 309.0 }, together},
		"b and a":              {func(_ *Node, conf map[string]any) { conf[keyOneComponent] = true }, together},
		"a and a":              {func(_ *Node, conf map[string]any) { conf[keyConstraints] = []any{[]any{"a", "a"}} }, apart},
		"more than 1 of a":     {func(_ *Node, conf map[string]any) { conf[keySpread] = []any{"a"} }, apart},
		"no slot":              {func(n *Node, _ map[string]any) { n.Slots = 1 }, apart},
		"placed twice":         {func(*Node, map[string]any) {}, []Worker{{"n", 1, []int{1}}, {"n", 2, []int{1}}}},
		"has workers of":       {func(*Node, map[string]any) {}, []Worker{{"n", 1, []int{1}}, {"n", 1, []int{2}}}},
	} {
		node := Node{ID: "n", Slots: 2, CPU: 100, Memory: 300 + 2*(10+20) + 40, Generic: map[string]float64{"gpu": 1}}
		topology := Topology{
			ID: "t", Conf: map[string]any{keyHeapCap: 768.0, keyStrategy: strategies + solver},
			Components: map[string]Component{
				"a": {Executors: 2, Request: request(10, 100, 0), Shared: []string{"r"}},
				"b": {Executors: 1, Request: map[string]float64{Heap: 100, "gpu": 1}, Shared: []string{"r"}},
			},
			Shared: map[string]Region{"r": {Heap: 10, OffHeapWorker: 20, OffHeapNode: 40}},
		}
		c.change(&node, topology.Conf)
		err := Problem{[]Node{node}, []Topology{topology}}.Check(Solution{"t": c.workers})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
