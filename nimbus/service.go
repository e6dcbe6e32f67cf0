package nimbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// takeoverWait is how long a call waits for a Nimbus that has won the election to read its state.
const takeoverWait = 10 * time.Second

// service implements wire.Nimbus. Its handlers only translate between Thrift and the parts that do the work.
type service struct {
	leader.Parts
	policy   *auth.Policy
	access   *accessLog
	latchZK  coord.Client
	latch    *election.Latch
	registry *election.Registry
	started  time.Time
	unready  atomic.Pointer[string] // see setUnready
	// handedOver is set before serving begins, if it is known by then that no Java Nimbus stands in the way.
	handedOver bool

	mu          sync.Mutex
	term        *leader.Term  // nil on a follower
	termChanged chan struct{} // closed and replaced when term is
}

func newService(parts leader.Parts, latchZK coord.Client) (s *service, err error) {
	s = &service{Parts: parts, latchZK: latchZK, started: time.Now(), termChanged: make(chan struct{})}
	s.Metrics = metrics.NewNimbus(parts.Store.Metrics())
	s.addGauges()
	s.setUnready("it is starting")
	if s.policy, err = auth.New(parts.Settings.Storm); err != nil {
		return nil, err
	}
	if s.access, err = openAccessLog(parts.Settings.AccessLog, parts.Log); err != nil {
		return nil, err
	}
	tlsPort, _ := parts.Settings.Storm.Int("nimbus.thrift.tls.port")
	self := &wire.NimbusSummary{
		Host: parts.Settings.Host, Port: int32(parts.Settings.Port), TlsPort: new(int32(tlsPort)),
		UptimeSecs: int32(s.started.Unix()), Version: wire.StormVersion,
	}
	s.latch = election.NewLatch(latchZK, self, parts.Log)
	s.registry = election.NewRegistry(parts.ZK, s.latch, self, parts.Log)
	return s, nil
}

// lead runs one term.
func (s *service) lead(ctx context.Context, latchNode string) error {
	term, err := leader.Begin(ctx, s.Parts, latchNode)
	if err != nil {
		return err
	}
	s.Metrics.Terms.Inc()
	s.Log.Info("leading")
	defer s.Log.Info("no longer leading")
	s.setTerm(term)
	defer s.setTerm(nil)
	return term.Run()
}

func (s *service) setTerm(term *leader.Term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.termChanged)
	s.term, s.termChanged = term, make(chan struct{})
}

func (s *service) currentTerm() (*leader.Term, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term, s.termChanged
}

// leading returns the current term, or an error that names the leader.
func (s *service) leading(ctx context.Context) (*leader.Term, error) {
	term, changed := s.currentTerm()
	if term != nil {
		return term, nil
	}
	if err := s.whyNotLeader(ctx); err != nil {
		return nil, err
	}
	select {
	case <-changed:
	case <-time.After(takeoverWait):
	case <-ctx.Done():
	}
	if term, _ = s.currentTerm(); term == nil {
		return nil, fmt.Errorf("%w yet: it is still taking over", leader.ErrNotLeader)
	}
	return term, nil
}

// whyNotLeader names the leader, or says why none is known. It is nil if this Nimbus has won the election.
func (s *service) whyNotLeader(ctx context.Context) error {
	other, self, err := s.registry.Leader(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", leader.ErrNotLeader, err)
	} else if !self {
		return fmt.Errorf("%w; %s:%d is", leader.ErrNotLeader, other.Host, other.Port)
	}
	return nil
}

// explain gives a call whose term ended under it the refusal that a later call gets.
func (s *service) explain(ctx context.Context, err error) error {
	if errors.Is(err, leader.ErrNotLeader) {
		return cmp.Or(s.whyNotLeader(ctx), err)
	}
	return err
}

// source returns where this Nimbus looks topologies up. A follower gives the same answers as the leader, more slowly.
func (s *service) source() topology.Source {
	if term, _ := s.currentTerm(); term != nil {
		return term
	}
	return stored.Source{State: s.State, Definitions: s.Definitions}
}
