package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// flow is a topology's own components and the streams between them. Storm's system components are left out: each is
// joined to all the others.
type flow struct {
	Components []*component // the spouts first
	inputs     int
}

type component struct {
	ID               string
	Spout            bool
	Executors, Tasks int
	Inputs           []input // by source, then stream
}

type input struct{ From, Stream, Grouping string }

// flowOf is empty for a topology whose blobs cannot be read.
func flowOf(t *topology.Topology) (f flow) {
	if t.Definition == nil {
		return f
	}
	add := func(id string, inputs map[*wire.GlobalStreamId]*wire.Grouping) {
		defined, _ := t.Definition.Component(id)
		c := &component{ID: id, Spout: defined.Spout, Tasks: defined.Tasks, Executors: min(int(t.Base.ComponentExecutors[id]), defined.Tasks)}
		for from, grouping := range inputs {
			c.Inputs = append(c.Inputs, input{from.ComponentId, from.StreamId, nameOf(grouping)})
		}
		slices.SortFunc(c.Inputs, func(a, b input) int {
			return cmp.Or(strings.Compare(a.From, b.From), strings.Compare(a.Stream, b.Stream))
		})
		f.Components, f.inputs = append(f.Components, c), f.inputs+len(inputs)
	}
	for _, id := range slices.Sorted(maps.Keys(t.Definition.Code.Spouts)) {
		add(id, nil)
	}
	for _, id := range slices.Sorted(maps.Keys(t.Definition.Code.StateSpouts)) {
		add(id, nil)
	}
	for _, id := range slices.Sorted(maps.Keys(t.Definition.Code.Bolts)) {
		add(id, t.Definition.Code.Bolts[id].Common.Inputs)
	}
	return f
}

// nameOf leaves out a custom grouping's arguments, which could be secret.
func nameOf(g *wire.Grouping) string {
	switch {
	case len(g.Fields) > 0:
		return "by " + strings.Join(g.Fields, ", ")
	case g.Fields != nil: // Storm's way to say it
		return "global"
	case g.Shuffle != nil:
		return "shuffle"
	case g.LocalOrShuffle != nil:
		return "local or shuffle"
	case g.All != nil:
		return "all"
	case g.Direct != nil:
		return "direct"
	case g.None != nil:
		return "none"
	}
	return "custom"
}
