package report

import (
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestKeptSummariesAreThoseOfNow(t *testing.T) {
	var kept Summaries
	first := fixture(t).Topology
	changed := new(*first)
	changed.Assignment = nil
	changed.SchedStatus = "no free slots"
	for i, each := range []*topology.Topology{first, first, changed, changed} {
		at := now.Add(time.Duration(i) * time.Minute)
		got := kept.Of([]*topology.Topology{each}, map[string]int{each.ID: i}, at)
		equal(t, "the summary", got[0], Summary(each, i, at))
	}

	all := []*topology.Topology{first}
	again := testing.AllocsPerRun(10, func() { kept.Of(all, nil, now) })
	if anew := testing.AllocsPerRun(10, func() { Summary(first, 0, now) }); again > anew/2 {
		t.Errorf("a kept summary takes %v allocations, and a new one %v", again, anew)
	}
}

func BenchmarkSummaries(b *testing.B) {
	var all []*topology.Topology
	for range 1500 {
		all = append(all, fixture(b).Topology)
	}
	b.Run("anew", func(b *testing.B) {
		for b.Loop() {
			new(Summaries).Of(all, nil, now)
		}
	})
	b.Run("kept", func(b *testing.B) {
		var kept Summaries
		for b.Loop() {
			kept.Of(all, nil, now)
		}
	})
}
