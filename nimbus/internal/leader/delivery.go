package leader

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Pushes and polls both replace a supervisor's whole view, and it kills the workers that are not in it. So each follows
// a fresh check that this Term still leads, and that the store is a pair.
//
// A stock supervisor halts if it is given a topology whose blobs are missing, or loses one before it has the conf.

const (
	// fetchWait is the longest that a kill or rebalance waits for a supervisor to fetch a topology.
	fetchWait = 10 * time.Second
	// storeWait is how long a supervisor is given to put a download in its place.
	storeWait = time.Second
	// reportWait is how long after its first poll a supervisor is waited for to say which workers it runs.
	reportWait = 5 * time.Second
)

var errNoReport = errors.New("a topology of this supervisor lacks blobs, and the supervisor has yet to report whether it runs it")

// Delivery gives supervisors their assignments.
type Delivery struct {
	fence  *fence
	pushes *pushes
	opened chan struct{} // closed after the Term's first round, before which a recovered topology has no assignment
	open   func()

	mu       sync.Mutex
	handouts map[string]*handout            // by topology id
	hosted   map[string]map[string]*handout // by supervisor and topology id
	reported map[string]time.Time           // when each supervisor first sent heartbeats
	latest   map[string]time.Time           // when each last did
	refused  map[string]time.Time           // the supervisors whose view was withheld, and when each first polled in vain
}

// handout is how far a topology's assignment has reached its supervisors.
type handout struct {
	assignment *assignment.Assignment
	lacksBlobs bool
	withdrawn  bool               // it is about to end, so a supervisor that does not have it yet is not to get it
	receipts   map[string]receipt // by supervisor
	// handed counts the supervisors that this Term has given it to, and confs and codes the downloads of those blobs.
	handed, confs, codes int
	lastDownload         time.Time
}

// receipt says that a supervisor has an assignment.
type receipt struct {
	fetching time.Time // since when; zero once it has reported a worker
	presumed bool      // an earlier leader may or may not have given it
}

func newDelivery(f *fence, supervisors *supervisors, options rpc.Options, m *metrics.Nimbus) *Delivery {
	d := &Delivery{
		fence: f, opened: make(chan struct{}),
		handouts: map[string]*handout{}, hosted: map[string]map[string]*handout{},
		reported: map[string]time.Time{}, latest: map[string]time.Time{}, refused: map[string]time.Time{},
	}
	d.open = sync.OnceFunc(func() { close(d.opened) })
	d.pushes = newPushes(f, supervisors, options, m, d.viewOf)
	return d
}

// AssignmentsOf answers a supervisor's poll for one node.
func (d *Delivery) AssignmentsOf(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	daemon := daemonOf(node)
	view, err := d.viewOf(ctx, daemon)
	if errors.Is(err, errNoReport) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.refused[daemon] = cmp.Or(d.refused[daemon], time.Now())
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(view.StormAssignment, func(_ string, a *assignment.Assignment) bool {
		_, used := a.Hosts[node]
		return !used
	})
	return view, nil
}

// viewOf returns the assignments that use any node of a supervisor, and takes them as received.
func (d *Delivery) viewOf(ctx context.Context, daemon string) (*wire.SupervisorAssignments, error) {
	select {
	case <-d.opened:
	case <-d.fence.ctx.Done():
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := d.fence.confirm(ctx); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.awaitsReport(daemon) {
		if _, refused := d.refused[daemon]; !refused {
			d.refused[daemon] = time.Time{}
		}
		return nil, errNoReport
	}
	view := &wire.SupervisorAssignments{StormAssignment: map[string]*assignment.Assignment{}}
	for id, h := range d.hosted[daemon] {
		if h.handTo(daemon) {
			view.StormAssignment[id] = h.assignment
		}
	}
	return view, nil
}

// awaitsReport needs the lock.
func (d *Delivery) awaitsReport(daemon string) bool {
	if polled := d.refused[daemon]; !d.reported[daemon].IsZero() || !polled.IsZero() && time.Since(polled) > reportWait {
		return false
	}
	for _, h := range d.hosted[daemon] {
		if h.lacksBlobs && h.receipts[daemon].presumed {
			return true
		}
	}
	return false
}

// handTo reports whether a supervisor may have the assignment, and if so notes that it does.
func (h *handout) handTo(daemon string) bool {
	r, received := h.receipts[daemon]
	switch {
	case h.lacksBlobs:
		return received && !r.presumed
	case h.withdrawn:
		return received
	case !received:
		r.fetching = time.Now()
		h.handed++
	}
	h.receipts[daemon] = receipt{fetching: r.fetching}
	return true
}

// inherit takes a topology as ZooKeeper has it, and pushes nothing.
func (d *Delivery) inherit(s *snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := &handout{lacksBlobs: s.lacksBlobs(), receipts: map[string]receipt{}}
	d.handouts[s.ID] = h
	d.host(s.ID, h, s.Assignment)
	if s.Assignment == nil {
		return
	}
	now := time.Now()
	for executor, slot := range s.Assignment.Executors {
		daemon := daemonOf(slot.Node)
		started := time.Unix(min(s.Assignment.Started[executor], now.Unix()), 0)
		if !started.Before(h.receipts[daemon].fetching) {
			h.receipts[daemon] = receipt{fetching: started, presumed: true}
		}
	}
}

// update takes a topology's latest state, and pushes to the supervisors that it concerns.
func (d *Delivery) update(s *snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.handouts[s.ID]
	before := *h
	h.lacksBlobs = s.lacksBlobs()
	h.withdrawn = h.withdrawn && s.phase != lifecycle.Steady
	next := s.Assignment
	if s.phase == lifecycle.Removed {
		next = nil
		delete(d.handouts, s.ID)
	}
	if next != before.assignment || before.lacksBlobs && !h.lacksBlobs || before.withdrawn && !h.withdrawn {
		d.pushes.start(d.host(s.ID, h, next))
	}
}

// host updates which supervisors run a topology, and returns a node of each that is concerned. It needs the lock.
func (d *Delivery) host(id string, h *handout, next *assignment.Assignment) (nodes map[string]string) {
	nodes = map[string]string{}
	for node := range nodesOf(h.assignment) {
		daemon := daemonOf(node)
		nodes[daemon] = node
		delete(d.hosted[daemon], id)
		if len(d.hosted[daemon]) == 0 {
			delete(d.hosted, daemon)
		}
	}
	for node := range nodesOf(next) {
		daemon := daemonOf(node)
		nodes[daemon] = node
		if d.hosted[daemon] == nil {
			d.hosted[daemon] = map[string]*handout{}
		}
		d.hosted[daemon][id] = h
	}
	h.assignment = next
	maps.DeleteFunc(h.receipts, func(daemon string, _ receipt) bool { return d.hosted[daemon][id] == nil })
	return nodes
}

func nodesOf(a *assignment.Assignment) map[string]string {
	if a == nil {
		return nil
	}
	return a.Hosts
}

// reports notes which topologies a supervisor has workers of.
func (d *Delivery) reports(daemon string, beats []*wire.SupervisorWorkerHeartbeat, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hosted[daemon] == nil {
		return
	}
	for _, beat := range beats {
		if h := d.hosted[daemon][beat.StormID]; h != nil {
			h.receipts[daemon] = receipt{}
		}
	}
	if d.reported[daemon].IsZero() {
		d.reported[daemon] = now
	}
	d.latest[daemon] = now
	if _, refused := d.refused[daemon]; refused {
		delete(d.refused, daemon)
		d.pushes.start(map[string]string{daemon: daemon})
	}
}

// firstReports returns when each supervisor first reported to this Term.
func (d *Delivery) firstReports() map[string]time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.reported)
}

// lastReport returns when a supervisor last reported to this Term, or zero.
func (d *Delivery) lastReport(daemon string) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.latest[daemon]
}

// Downloaded notes that a blob has been served to its end.
func (d *Delivery) Downloaded(key string) {
	id, _ := topology.IDOfKey(key)
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.handouts[id]
	switch {
	case h == nil:
	case key == topology.ConfKey(id):
		h.confs++
		h.lastDownload = time.Now()
	case key == topology.CodeKey(id):
		h.codes++
		h.lastDownload = time.Now()
	}
}

// withdraw keeps a topology from further supervisors until its kill or rebalance has ended. It reports whether one that
// has it may still be fetching it.
func (d *Delivery) withdraw(id string) (held bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.handouts[id]
	if h == nil {
		return false
	}
	h.withdrawn = true
	fetching := 0
	for _, r := range h.receipts {
		if time.Since(r.fetching) < fetchWait {
			fetching++
		}
	}
	served := fetching <= h.handed && min(h.confs, h.codes) >= h.handed && time.Since(h.lastDownload) > storeWait
	return fetching > 0 && !served
}
