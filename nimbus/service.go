package nimbus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// takeoverWait is how long a call waits for a Nimbus that has won the election to read its state.
const takeoverWait = 10 * time.Second

// service implements wire.Nimbus. Its handlers only translate between Thrift and the parts that do the work.
type service struct {
	leader.Parts
	latchZK  coord.Client
	latch    *cluster.Latch
	registry *cluster.Registry
	started  time.Time

	mu          sync.Mutex
	term        *leader.Term  // nil on a follower
	termChanged chan struct{} // closed and replaced when term is
}

func newService(parts leader.Parts, latchZK coord.Client) *service {
	s := &service{Parts: parts, latchZK: latchZK, started: time.Now(), termChanged: make(chan struct{})}
	self := &wire.NimbusSummary{
		Host: parts.Settings.Host, Port: int32(parts.Settings.Port), TlsPort: new(int32(0)),
		UptimeSecs: int32(s.started.Unix()), Version: wire.StormVersion,
	}
	s.latch = cluster.NewLatch(latchZK, self, parts.Log)
	s.registry = cluster.NewRegistry(parts.ZK, s.latch, self, parts.Log)
	return s
}

// lead runs one term.
func (s *service) lead(ctx context.Context, latchNode string) error {
	term, err := leader.Begin(ctx, s.Parts, latchNode)
	if err != nil {
		return err
	}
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
	other, self, err := s.registry.Leader(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", leader.ErrNotLeader, err)
	} else if !self {
		return nil, fmt.Errorf("%w; %s:%d is", leader.ErrNotLeader, other.Host, other.Port)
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

// asLeader runs a change on the leader's term.
func (s *service) asLeader(ctx context.Context, change func(*leader.Term) error) error {
	term, err := s.leading(ctx)
	if err != nil {
		return err
	}
	return topologyError(change(term))
}

// source returns where this Nimbus looks topologies up. A follower gives the same answers as the leader, more slowly.
func (s *service) source() cluster.Source {
	if term, _ := s.currentTerm(); term != nil {
		return term
	}
	return s.State
}

// topologyError returns the exception that Storm declares for err. The generated code does not look inside wrapped errors.
func topologyError(err error) error {
	if e, ok := errors.AsType[*cluster.NotAliveError](err); ok {
		return &wire.NotAliveException{Msg: e.Name}
	}
	if e, ok := errors.AsType[*leader.AlreadyAliveError](err); ok {
		return &wire.AlreadyAliveException{Msg: e.Error()}
	}
	if e, ok := errors.AsType[*topology.InvalidError](err); ok {
		return &wire.InvalidTopologyException{Msg: e.Msg}
	}
	return err
}
