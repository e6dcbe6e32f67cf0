package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// takeoverWait is how long a call waits for a Nimbus that has won the election to read its state.
const takeoverWait = 10 * time.Second

// Role knows whether this Nimbus leads, and runs its terms.
type Role struct {
	parts    Parts
	registry *election.Registry

	mu      sync.Mutex
	term    *Term         // nil on a follower
	failure error         // why the latest attempt at a term failed, if it did
	changed chan struct{} // closed and replaced when either is set
}

// NewRole returns the Role of a follower.
func NewRole(parts Parts, registry *election.Registry) *Role {
	return &Role{parts: parts, registry: registry, changed: make(chan struct{})}
}

// Lead runs one term, for the Nimbus that owns the latch node.
func (r *Role) Lead(ctx context.Context, latch string) error {
	term, err := Begin(ctx, r.parts, latch)
	if err != nil {
		r.set(nil, err)
		return err
	}
	r.parts.Metrics.Terms.Inc()
	r.parts.Log.Info("leading")
	defer r.parts.Log.Info("no longer leading")
	r.set(term, nil)
	defer r.set(nil, nil)
	return term.Run()
}

func (r *Role) set(term *Term, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.term = term
	r.failure = failure
	r.changed = make(chan struct{})
}

func (r *Role) current() (*Term, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.term, r.changed
}

// Term returns the current term, or nil on a follower.
func (r *Role) Term() *Term {
	term, _ := r.current()
	return term
}

// Await returns the current term, or an error that names the leader or says why there is none.
func (r *Role) Await(ctx context.Context) (*Term, error) {
	timeout := time.After(takeoverWait)
	for {
		term, changed := r.current()
		if term != nil {
			return term, nil
		}
		if err := r.whyNotLeader(ctx); err != nil {
			return nil, err
		}
		select {
		case <-changed:
			continue
		case <-timeout:
		case <-ctx.Done():
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return nil, fmt.Errorf("%w yet: %w", ErrNotLeader, cmp.Or(r.failure, errors.New("it is still taking over")))
	}
}

// whyNotLeader names the leader, or says why none is known. It is nil if this Nimbus has won the election.
func (r *Role) whyNotLeader(ctx context.Context) error {
	if err := r.parts.Store.LastCheck(); errors.Is(err, blobstore.ErrMismatch) {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	other, self, err := r.registry.Leader(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	} else if !self {
		return fmt.Errorf("%w; %s:%d is", ErrNotLeader, other.Host, other.Port)
	}
	return nil
}

// Explain gives a call whose term ended under it the refusal that a later call gets.
func (r *Role) Explain(ctx context.Context, err error) error {
	if errors.Is(err, ErrNotLeader) {
		return cmp.Or(r.whyNotLeader(ctx), err)
	}
	return err
}

// Topologies returns where this Nimbus looks topologies up. A follower gives the leader's answers, more slowly.
func (r *Role) Topologies() topology.Source {
	if term := r.Term(); term != nil {
		return term.Topologies
	}
	return stored.Source{State: r.parts.State, Definitions: r.parts.Definitions}
}
