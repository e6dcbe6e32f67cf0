package report

import (
	"sync/atomic"
	"time"
	"weak"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Summaries describes all topologies time after time, and adds up each one's workers and resources only once. It relies on a
// change making a new Topology, and keeps none of them in memory. The zero value is ready for concurrent use.
type Summaries struct {
	last atomic.Pointer[summaryByTopology] // never modified
}

type summaryByTopology map[weak.Pointer[topology.Topology]]*sums

// sums is what has been added up for one topology.
type sums struct {
	summary *wire.TopologySummary
	usage   map[string]topology.Amounts // by node
}

func (s *Summaries) sumsOf(topologies []*topology.Topology) []*sums {
	var last summaryByTopology
	if p := s.last.Load(); p != nil {
		last = *p
	}
	next := make(summaryByTopology, len(topologies))
	all := make([]*sums, len(topologies))
	for i, t := range topologies {
		key := weak.Make(t)
		if all[i] = last[key]; all[i] == nil {
			all[i] = &sums{summary: Summary(t, 0, time.Time{}), usage: t.Usage(t.Assignment.Workers())}
		}
		next[key] = all[i]
	}
	s.last.Store(&next)
	return all
}

// Of returns the Summary of each of all topologies. Replicas is by id.
func (s *Summaries) Of(topologies []*topology.Topology, replicas map[string]int, now time.Time) []*wire.TopologySummary {
	summaries := make([]*wire.TopologySummary, len(topologies))
	for i, known := range s.sumsOf(topologies) {
		summaries[i] = new(*known.summary)
		summaries[i].UptimeSecs = uptime(topologies[i], now)
		summaries[i].ReplicationCount = new(int32(replicas[topologies[i].ID]))
	}
	return summaries
}

// Used returns what all topologies take of each node.
func (s *Summaries) Used(topologies []*topology.Topology) map[string]topology.Amounts {
	used := map[string]topology.Amounts{}
	for _, known := range s.sumsOf(topologies) {
		for node, amounts := range known.usage {
			sum := used[node]
			sum.Add(amounts)
			used[node] = sum
		}
	}
	return used
}
