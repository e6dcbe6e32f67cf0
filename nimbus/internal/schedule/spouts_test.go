package schedule

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// STORM-3709, STORM-1044.
func TestStatusSaysThatNoSpoutCanRun(t *testing.T) {
	object := &wire.ComponentObject{SerializedJava: []byte{1}}
	spout := func(hint int32) *wire.SpoutSpec {
		return &wire.SpoutSpec{SpoutObject: object, Common: &wire.ComponentCommon{ParallelismHint: &hint}}
	}
	const none = "Has no input: no spout can run, because it has none"
	for name, c := range map[string]struct {
		spouts map[string]*wire.SpoutSpec
		ports  int
		want   string
	}{
		"no spout":       {nil, 1, none},
		"parallelism 0":  {map[string]*wire.SpoutSpec{"s": spout(0)}, 1, "Has no input: no spout can run, because each has a parallelism of 0"},
		"one of two":     {map[string]*wire.SpoutSpec{"s": spout(0), "t": spout(1)}, 1, ""},
		"and no workers": {nil, 0, none + ". Has 0 of 1 workers, and 2 of 2 executors are not running: no slot is free"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(nil)
			w.join("a", "a", c.ports)
			code := &wire.StormTopology{Spouts: c.spouts, Bolts: map[string]*wire.Bolt{"b": {BoltObject: object, Common: &wire.ComponentCommon{}}}}
			d := must(topology.Prepare(w.settings.Storm, topology.Submission{ID: "t", Name: "t", ConfJSON: "{}", Code: code}))
			w.Topologies = []Topology{{Topology: &topology.Topology{ID: "t", Base: d.Base(w.Now, wire.TopologyStatus_ACTIVE), Definition: d}}}
			for range 2 { // before it is placed, and after
				if got := w.round().Status["t"]; got != c.want {
					t.Errorf("the status is %q, want %q", got, c.want)
				}
			}
			if placed := w.find("t").Assignment != nil; placed != (c.ports > 0) {
				t.Errorf("it has an assignment: %v", placed)
			}
		})
	}
}
