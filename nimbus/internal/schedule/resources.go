package schedule

import (
	"slices"
	"strings"
	"sync"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack"
)

// How the resource-aware scheduler's statuses begin. These are Storm's words, which scripts match.
const (
	placedBy     = "Running - Fully Scheduled by "
	complete     = "Fully Scheduled"
	noRoom       = "Not enough resources to schedule after evicting lower priority topologies. The cause: "
	tooLong      = "Scheduling took too long for "
	unsuccessful = "Unsuccessful in scheduling - "
	impossible   = "Status: FAIL_OTHER. The cause: "
	noSpout      = "Status: FAIL_INVALID_TOPOLOGY"
)

// resourceAware is the policy of Storm's ResourceAwareScheduler.
type resourceAware struct {
	cluster conf.Map
	racks   options.Racks
	// youngestFirst and weighsGeneric are the FIFO and the generic priority strategy.
	youngestFirst, weighsGeneric bool
}

func newResourceAware(settings *conf.Settings) *resourceAware {
	class := settings.Storm.String("resource.aware.scheduler.priority.strategy")
	return &resourceAware{
		cluster: settings.Storm, racks: settings.Options.Scheduling.Racks,
		youngestFirst: strings.HasSuffix(class, ".FIFOSchedulingPriorityStrategy"),
		weighsGeneric: strings.HasSuffix(class, ".GenericResourceAwareSchedulingPriorityStrategy"),
	}
}

// serving is the resource-aware policy at work in one round.
type serving struct {
	*resourceAware
	*round
	// first is the ledger as the round found it, and ledger has the placements entered.
	first, ledger *ledger
	holdings      map[string]holding
	ordered       []Topology
	clusterDigest func() uint64
	// placements become assignments at the end, so until then they can be made again in another order.
	placements []*placement
	// victims is the index in ordered of the first topology that has been evicted, or else its length.
	victims int
	// spent is the steps of the turn under way, and budgets what earlier turns have spent, by whether they had waited before.
	spent   int
	budgets map[bool]int

	// These are by stock, for offer.
	nodes  []pack.Node
	ports  [][]int
	others []int // workers of other topologies
}

func (ra *resourceAware) serve(r *round) {
	var wanting, draining []*plan
	for _, t := range r.movable {
		pl := r.planned[t.ID]
		if pl != nil && r.Drains(t.Assignment) {
			draining = append(draining, pl)
		}
		if pl != nil && (len(pl.job.Unassigned) > 0 || len(t.Definition.Code.Spouts) == 0) {
			wanting = append(wanting, pl)
			continue
		}
		r.announce(t.ID, runningStatus(t))
		if pl != nil {
			r.guard(t, func() { r.assign(pl, pl.job.Survivors) }) // a host may have been renamed
		}
	}
	if len(wanting)+len(draining) == 0 {
		return
	}
	s := &serving{resourceAware: ra, round: r, budgets: map[bool]int{}}
	s.first, s.holdings = newLedger(r, ra.racks)
	s.ledger = s.first.clone()
	s.ordered = s.order()
	s.victims = len(s.ordered)
	s.clusterDigest = sync.OnceValue(s.digest)
	s.serveAll(wanting)
	for _, pl := range draining {
		r.guard(pl.Topology, func() { s.drain(pl) })
	}
}

// runningStatus keeps what this leader said when it placed the topology.
func runningStatus(t Topology) string {
	if strings.HasPrefix(t.SchedStatus, placedBy) {
		status, _, _ := strings.Cut(t.SchedStatus, ". ")
		return status
	}
	return complete
}

// serveAll gives the plans their turns. The versions of a deploy have a first go at what is free.
func (s *serving) serveAll(wanting []*plan) {
	due := map[string]*plan{}
	for _, pl := range wanting {
		due[pl.ID] = pl
		if pl.Deploying {
			s.guard(pl.Topology, func() {
				if s.goFirst(pl) {
					delete(due, pl.ID)
				}
			})
		}
	}
	for i, t := range s.ordered {
		if pl := due[t.ID]; pl != nil && !s.changed(t.ID) {
			_, waited := s.Backlog.waiting[t.ID]
			s.spent = s.budgets[waited]
			s.guard(t, func() { s.turn(pl, i) })
			s.budgets[waited] = s.spent
		}
	}
	for _, p := range s.placements {
		s.guard(p.Topology, func() {
			s.announce(p.ID, placedBy+p.name)
			s.adopt(p)
		})
	}
}

func (s *serving) goFirst(pl *plan) bool {
	q, err := s.newRequest(pl, pl.job.Survivors, pl.job.Unassigned)
	if err != nil || len(pl.Definition.Code.Spouts) == 0 {
		return false
	}
	p, err := s.fit(attempt{request: q, ledger: s.ledger})
	if err == nil {
		s.accept(p)
		s.freeing = true // for it may be the one to evict, once it has its assignment
	}
	return err == nil
}

func (s *serving) accept(p *placement) {
	s.ledger.take(p)
	s.placements = append(s.placements, p)
	s.freeing = s.freeing || len(p.own) > 0
}

// adopt makes a placement the topology's assignment, and lifts the bars that it has resorted to.
func (s *serving) adopt(p *placement, reasons ...string) {
	for _, site := range p.sites {
		s.free().release(s.ledger.stocks[site.Node].host)
	}
	s.assign(p.plan, slices.Concat(p.survivors, p.workers), reasons...)
}

// drain finds room for the executors of a worker that is due to leave a drained host. It evicts nobody.
func (s *serving) drain(pl *plan) {
	nowhere := ""
	if i := s.dueToLeave(pl); i >= 0 && len(pl.job.Unassigned) == 0 {
		q, err := s.newRequest(pl, slices.Delete(slices.Clone(pl.job.Survivors), i, i+1), pl.job.Survivors[i].Executors)
		var p *placement
		if err == nil {
			p, err = s.fit(attempt{request: q, ledger: s.ledger, leaving: true, steps: briefSearch})
		}
		if err != nil {
			nowhere = "no other host has room for it: " + strings.TrimPrefix(err.Error(), noRoom)
		} else {
			s.ledger.take(p)
			s.adopt(p, hostDrained)
		}
	}
	s.explainWaitsOf(pl, nowhere)
}
