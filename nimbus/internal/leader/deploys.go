package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	lookInterval = 200 * time.Millisecond
	// rememberFor is the least time for which a ticket finds a deploy that has ended.
	rememberFor = 10 * time.Minute
	// ticketLife is how long after a command was last heard of its caller is told that names in use are allowed.
	ticketLife = 10 * time.Second
	// longestAwait is just under the time for which Storm's client waits for a reply.
	longestAwait = 9 * time.Minute
)

var errNoDeploy = errors.New("no deploy is under way")

// Deploys carries each deploy to its end, whatever becomes of the client that began it.
type Deploys struct {
	fence     *fence
	table     *Table
	changes   *Changes
	health    *Health
	scheduler *Scheduler

	mu       sync.Mutex
	rollouts map[string]*rollout  // by the new version's id
	tickets  map[string]time.Time // when each user last held one
}

// rollout is one deploy in the leader's hands.
type rollout struct {
	deploy atomic.Pointer[topology.Deploy]
	ended  chan struct{}
	// expires is when it may be forgotten, and zero until it has ended. It needs the lock of Deploys.
	expires time.Time

	mu            sync.Mutex // held during a step
	since, steady time.Time  // see lifecycle.Rollout
}

// follow takes charge of a stored deploy whose versions are in the table, unless it has done so already.
func (ds *Deploys) follow(d *topology.Deploy) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.rollouts[d.New] != nil {
		return
	}
	r := &rollout{ended: make(chan struct{})}
	r.deploy.Store(d)
	ds.rollouts[d.New] = r
	ds.fence.spawn(func() {
		ctx := ds.fence.ctx
		loop.Until(ctx, ds.fence.log, "deploying topology "+d.New, func(ctx context.Context) error { return ds.run(ctx, r) })
		close(r.ended)
		ds.mu.Lock()
		defer ds.mu.Unlock()
		r.expires = time.Now().Add(rememberFor)
		maps.DeleteFunc(ds.rollouts, func(_ string, r *rollout) bool { return !r.expires.IsZero() && time.Now().After(r.expires) })
	})
}

// resume takes up the deploys that earlier leaders have left.
func (ds *Deploys) resume() {
	for _, e := range ds.table.entries() {
		if d := e.now.Load().Deploy; d != nil {
			ds.follow(d)
		}
	}
}

// run looks at a deploy again and again, until it has ended.
func (ds *Deploys) run(ctx context.Context, r *rollout) error {
	for before := r.deploy.Load(); before.UnderWay(); before = r.deploy.Load() {
		outcome, err := ds.step(r, ds.look(ctx, before))
		switch {
		case errors.Is(err, errNoDeploy):
		case err != nil:
			return err
		case outcome.Deploy == before:
			wait := lookInterval
			if !outcome.Timer.IsZero() {
				wait = min(wait, time.Until(outcome.Timer))
			}
			if !loop.Sleep(ctx, wait) {
				return context.Cause(ctx)
			}
		case outcome.Deploy.Phase() == topology.DeployFinishing: // so that a deploy that is done can be recovered
			ds.awaitManifests(before)
		}
	}
	return nil
}

// awaitManifests takes the new version first. If both have been killed and a recovery finds only one of them so, it had
// better bring back the one that had proved itself.
func (ds *Deploys) awaitManifests(d *topology.Deploy) {
	for _, id := range []string{d.New, d.Old} {
		if e := ds.table.findOrRemoved(id); e != nil {
			ds.changes.manifests.await(e)
		}
	}
}

func (ds *Deploys) find(d *topology.Deploy) *rollout {
	if d == nil {
		return nil
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.rollouts[d.New]
}

// command applies a client's event to the deploy of a topology that had the name when the client asked. It is errNoDeploy
// if there is none.
func (ds *Deploys) command(t *topology.Topology, event lifecycle.DeployEvent) (*topology.Deploy, error) {
	r := ds.find(t.Deploy)
	if r == nil || t.Base.Name != t.Deploy.Name {
		return nil, errNoDeploy
	}
	outcome, err := ds.step(r, event)
	if err != nil {
		return nil, err
	}
	crashpoint.At("manifest.behind")
	ds.awaitManifests(outcome.Deploy)
	return outcome.Deploy, nil
}

// SetStatus activates or deactivates a topology's spouts. During a deploy that holds for whichever version will serve.
func (ds *Deploys) SetStatus(t *topology.Topology, status wire.TopologyStatus) error {
	if _, err := ds.command(t, lifecycle.Switch{To: status}); !errors.Is(err, errNoDeploy) {
		return err
	}
	return ds.changes.SetStatus(t.ID, status)
}

// Kill is Changes.Kill, but ends both versions of a name that is being deployed.
func (ds *Deploys) Kill(t *topology.Topology, waitSecs *int32) error {
	if _, err := ds.command(t, ds.changes.killEvent(t, waitSecs)); !errors.Is(err, errNoDeploy) {
		return err
	}
	return ds.changes.Kill(t, waitSecs)
}

// TurnBack gives up the new version of a name's deploy, and returns the deploy. The reason is a sentence with no full stop.
func (ds *Deploys) TurnBack(name, reason string) (*topology.Deploy, error) {
	t, err := ds.table.ByName(ds.fence.ctx, name)
	if err != nil {
		return nil, err
	}
	return ds.command(t, lifecycle.TurnBack{Reason: reason})
}

// Await returns when a deploy has ended, with an error unless it has succeeded. It gives up before Storm's client would.
func (ds *Deploys) Await(ctx context.Context, d *topology.Deploy) error {
	if r := ds.find(d); r != nil {
		select {
		case <-r.ended:
		case <-ctx.Done():
		case <-time.After(longestAwait):
		}
		d = r.deploy.Load()
	}
	switch {
	case d.Succeeded():
		return nil
	case d.Reason != "":
		return &topology.InvalidError{Msg: strings.TrimSpace(fmt.Sprintf("the deploy of %s has failed. %s. %s", d.New, d.Reason, d.LastError))}
	}
	return fmt.Errorf("cannot wait any longer for the deploy of %s, whose phase is %q; it goes on by itself, and `nimbo describe` shows how it ends",
		d.New, d.Phase())
}

// HoldTicket returns the caller's deploys that have the ticket, oldest first. It also notes that the caller is deploying.
func (ds *Deploys) HoldTicket(caller auth.Caller, ticket string) (deploys []*topology.Deploy) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	for user, held := range ds.tickets {
		if time.Since(held) > ticketLife {
			delete(ds.tickets, user)
		}
	}
	ds.tickets[caller.User] = time.Now()
	for _, r := range ds.rollouts {
		if d := r.deploy.Load(); d.Ticket == ticket && d.User == caller.User && ticket != "" {
			deploys = append(deploys, d)
		}
	}
	slices.SortFunc(deploys, func(a, b *topology.Deploy) int { return a.Steps[0].Time.Compare(b.Steps[0].Time) })
	return deploys
}

// Expects reports whether the caller holds a ticket. Storm's client asks whether a name is allowed, and says no more.
func (ds *Deploys) Expects(caller auth.Caller) bool {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return time.Since(ds.tickets[caller.User]) <= ticketLife
}
