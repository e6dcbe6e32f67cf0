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

type summaryByTopology map[weak.Pointer[topology.Topology]]*wire.TopologySummary

// Of returns the Summary of each topology. Replicas is by id.
func (s *Summaries) Of(topologies []*topology.Topology, replicas map[string]int, now time.Time) []*wire.TopologySummary {
	var last summaryByTopology
	if p := s.last.Load(); p != nil {
		last = *p
	}
	next := make(summaryByTopology, len(topologies))
	summaries := make([]*wire.TopologySummary, len(topologies))
	for i, t := range topologies {
		key := weak.Make(t)
		if known := last[key]; known != nil {
			summaries[i] = new(*known)
			summaries[i].UptimeSecs = uptime(t, now)
			summaries[i].ReplicationCount = new(int32(replicas[t.ID]))
		} else {
			summaries[i] = Summary(t, replicas[t.ID], now)
		}
		next[key] = summaries[i]
	}
	s.last.Store(&next)
	return summaries
}
