package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// defaultPriority is Storm's. A lower number goes first.
const defaultPriority = 29

// A claim is one topology in its owner's queue.
type claim struct {
	Topology
	priority int
	requests pack.Amounts
}

// compareClaims puts the higher priority first, and then the older topology.
func compareClaims(a, b *claim) int {
	return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.Base.GetLaunchTimeSecs(), b.Base.GetLaunchTimeSecs()), cmp.Compare(a.ID, b.ID))
}

// A queue is one user's topologies that have not been ordered yet.
type queue struct {
	claims []*claim
	// over is the requests of those that have, less the user's guarantee.
	over pack.Amounts
	// byAge is set once the FIFO strategy has found the guarantee used up.
	byAge bool
}

// order returns all topologies that can be read, running or not, the most deserving first. Only a later one can be evicted
// for an earlier one. A deploy's understudy comes last and counts for nobody, so that it costs no other topology its place.
func (s *serving) order() (ordered []Topology) {
	queues, understudies := s.queues()
	scored := len(s.ledger.resources)
	if !s.weighsGeneric {
		scored = pack.Memory + 1
	}
	left := slices.Clone(s.ledger.capacity[:scored])
	for len(queues) > 0 {
		best, lowest := 0, math.Inf(1)
		for i, q := range queues {
			score := s.score(q, left)
			if score < lowest || score == lowest && compareClaims(q.claims[0], queues[best].claims[0]) < 0 {
				best = i
				lowest = score
			}
		}
		q := queues[best]
		next := q.claims[0]
		ordered = append(ordered, next.Topology)
		q.over.Add(next.requests, 1)
		left.Add(next.requests[:scored], -1)
		if q.claims = q.claims[1:]; len(q.claims) == 0 {
			queues = slices.Delete(queues, best, best+1)
		}
	}
	return append(ordered, understudies...)
}

func (s *serving) queues() (queues []*queue, understudies []Topology) {
	byUser := map[string]*queue{}
	for _, t := range s.Topologies {
		if t.Definition == nil || t.Base == nil {
			continue
		}
		if t.understudy() {
			understudies = append(understudies, t)
			continue
		}
		user := t.Base.GetOwner()
		if byUser[user] == nil {
			byUser[user] = &queue{}
			for _, name := range s.ledger.resources {
				byUser[user].over = append(byUser[user].over, -s.Pools[user][name])
			}
		}
		const key = "topology.priority"
		c := &claim{Topology: t, priority: defaultPriority}
		if priority, ok := t.Definition.Setting(s.cluster, key).Int(key); ok {
			c.priority = priority
		}
		c.requests = s.ledger.amounts(topology.AmountsOf(t.Definition.Requested(t.Base.ComponentExecutors)))
		byUser[user].claims = append(byUser[user].claims, c)
	}
	for _, user := range slices.Sorted(maps.Keys(byUser)) {
		slices.SortFunc(byUser[user].claims, compareClaims)
		queues = append(queues, byUser[user])
	}
	slices.SortFunc(understudies, compareTurns)
	return queues, understudies
}

// score says how far a user's next topology would take them over their guarantee, as a share of the capacity that is left.
// The worst resource counts. Under FIFO, a user who is not within the guarantee scores the age of their youngest topology.
func (s *serving) score(q *queue, left pack.Amounts) float64 {
	score := math.Inf(1)
	if left[pack.CPU] > 0 && left[pack.Memory] > 0 {
		score = math.Inf(-1)
		for r, capacity := range left {
			if capacity > 0 {
				score = max(score, (q.over[r]+q.claims[0].requests[r])/capacity)
			}
		}
	}
	if !s.youngestFirst || score < 0 {
		return score
	}
	if !q.byAge {
		q.byAge = true
		slices.SortFunc(q.claims, func(a, b *claim) int {
			return cmp.Or(cmp.Compare(b.Base.GetLaunchTimeSecs(), a.Base.GetLaunchTimeSecs()), cmp.Compare(a.ID, b.ID))
		})
	}
	return math.MaxInt32 - float64(q.claims[0].Base.GetLaunchTimeSecs()) // in the order of age, and not negative
}
