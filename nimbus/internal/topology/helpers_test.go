package topology

import (
	"testing"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t fataler, text string) conf.Map {
	t.Helper()
	if text == "" {
		return conf.Map{}
	}
	c, err := conf.ParseJSON([]byte(text))
	if err != nil {
		t.Fatalf("parse %s: %v", text, err)
	}
	return c
}

// clusterWith returns the Storm defaults that matter here, overlaid by text.
func clusterWith(t fataler, text string) conf.Map {
	t.Helper()
	return parse(t, `{
		"topology.workers": 1, "topology.acker.executors": null, "topology.eventlogger.executors": 0,
		"topology.message.timeout.secs": 30, "worker.max.timeout.secs": 600,
		"topology.worker.max.heap.size.mb": 768.0, "storm.worker.min.cpu.pcore.percent": 0.0,
		"topology.component.resources.onheap.memory.mb": 128.0,
		"topology.component.resources.offheap.memory.mb": 0.0,
		"topology.component.cpu.pcore.percent": 10.0
	}`).With(parse(t, text))
}

func bolt(hint int32, jsonConf string) *wire.Bolt {
	return &wire.Bolt{
		BoltObject: &wire.ComponentObject{SerializedJava: []byte{1}},
		Common:     &wire.ComponentCommon{Inputs: inputs{}, Streams: streams{}, ParallelismHint: &hint, JSONConf: &jsonConf},
	}
}

func from(component, stream string, g *wire.Grouping) inputs {
	return inputs{{ComponentId: component, StreamId: stream}: g}
}

// submission has a spout "words" with one task feeding a bolt "sink" with two.
func submission(confJSON string) Submission {
	words, sink := bolt(1, ""), bolt(2, "")
	words.Common.Streams["default"] = emits("word", "n")
	sink.Common.Inputs = from("words", "default", &wire.Grouping{Fields: []string{"word"}})
	if confJSON == "" {
		confJSON = "{}"
	}
	return Submission{
		ID: "count-1-1700000000", Name: "count", ConfJSON: confJSON, OSUser: "storm",
		Code: &wire.StormTopology{
			Spouts:      map[string]*wire.SpoutSpec{"words": {SpoutObject: words.BoltObject, Common: words.Common}},
			Bolts:       map[string]*wire.Bolt{"sink": sink},
			StateSpouts: map[string]*wire.StateSpoutSpec{},
		},
	}
}

type edit = func(*Submission)

func sink(s *Submission) *wire.ComponentCommon { return s.Code.Bolts["sink"].Common }

func sinkConf(text string) edit { return func(s *Submission) { sink(s).JSONConf = &text } }

func sinkInput(component, stream string, g *wire.Grouping) edit {
	return func(s *Submission) { sink(s).Inputs = from(component, stream, g) }
}

func sinkHint(n int32) edit { return func(s *Submission) { sink(s).ParallelismHint = &n } }

func version(v string) edit { return func(s *Submission) { s.Code.StormVersion = &v } }

func try(t fataler, cluster, confJSON string, edits ...edit) (*Definition, error) {
	t.Helper()
	s := submission(confJSON)
	for _, e := range edits {
		if e != nil {
			e(&s)
		}
	}
	return Prepare(clusterWith(t, cluster), s)
}

func prepared(t fataler, cluster, confJSON string, edits ...edit) *Definition {
	t.Helper()
	topology, err := try(t, cluster, confJSON, edits...)
	if err != nil {
		t.Fatalf("Prepare: %v", err)
	}
	return topology
}

// reloaded returns the topology as another Nimbus would read it from its blobs.
func reloaded(t testing.TB, topology *Definition) *Definition {
	t.Helper()
	data, err := wire.Marshal(topology.Code)
	if err != nil {
		t.Fatal(err)
	}
	code := new(wire.StormTopology)
	if err := wire.Unmarshal(data, code); err != nil {
		t.Fatal(err)
	}
	again, err := New(topology.ID, parse(t, string(topology.Conf.JSON())), code)
	if err != nil {
		t.Fatal(err)
	}
	return again
}
