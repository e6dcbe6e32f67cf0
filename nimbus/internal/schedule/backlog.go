package schedule

import (
	"fmt"
	"hash/fnv"

	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The work of a round is counted in steps of package pack, which take about a tenth of a microsecond each.
const (
	// fullSearch is for one topology on what is free, and briefSearch for each further attempt.
	fullSearch  = 400_000
	briefSearch = 20_000
	// roundBudget is what a round spends on searches and evictions before it leaves the rest to the next. It has one such
	// budget for topologies that have just come to lack workers, and another for those that have waited before.
	roundBudget = 500_000
)

// Backlog is what one round tells the next about topologies that did not fit, so that it need not search again while nothing
// has changed. The zero value is empty. It is never modified once a round has returned it.
type Backlog struct {
	cluster uint64            // a digest of the ledger and the order
	waiting map[string]waiter // by id
	// rebalances has the topologies that keep their old workers until their new ones fit.
	rebalances map[string]bool
}

type waiter struct {
	definition *topology.Definition
	unassigned int
	status     string // empty if its turn was put off
}

// digest sums up all that decides whether a request fits.
func (s *serving) digest() uint64 {
	h := fnv.New64a()
	for i := range s.first.stocks {
		stock := &s.first.stocks[i]
		_, _ = fmt.Fprint(h, stock.id, stock.barred, stock.drained, stock.free, len(stock.ports), len(stock.withheld))
	}
	for _, t := range s.ordered {
		_, _ = fmt.Fprint(h, t.ID, t.assigned(), t.Hold == nil, t.mayEvict())
	}
	return h.Sum64()
}

// knownFailure returns the status of a request that has failed on this very cluster, or "".
func (s *serving) knownFailure(pl *plan) string {
	w := s.Backlog.waiting[pl.ID]
	if pl.Standby || w.definition != pl.Definition || w.unassigned != len(pl.job.Unassigned) || s.Backlog.cluster != s.clusterDigest() {
		return ""
	}
	return w.status
}

// wait notes that a topology has not been placed.
func (s *serving) wait(pl *plan, status string) {
	backlog := &s.result.Backlog
	if backlog.waiting == nil {
		backlog.cluster = s.clusterDigest()
		backlog.waiting = map[string]waiter{}
		backlog.rebalances = map[string]bool{}
	}
	backlog.waiting[pl.ID] = waiter{definition: pl.Definition, unassigned: len(pl.job.Unassigned), status: status}
}
