package nimbus

import (
	"cmp"
	"context"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The calls that supervisors and workers make.

func (s *service) GetSupervisorAssignments(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	return serve(ctx, s, node, func() (*wire.SupervisorAssignments, error) {
		term, err := s.leading(ctx)
		if err != nil {
			return nil, err
		}
		assignments, err := term.AssignmentsOf(ctx, node)
		return assignments, s.explain(ctx, err)
	})
}

// SendSupervisorWorkerHeartbeats has no effect on a follower.
func (s *service) SendSupervisorWorkerHeartbeats(ctx context.Context, beats *wire.SupervisorWorkerHeartbeats) error {
	beats = cmp.Or(beats, &wire.SupervisorWorkerHeartbeats{})
	return s.do(ctx, beats.SupervisorID, func() error {
		if term, _ := s.currentTerm(); term != nil {
			term.Heartbeats(beats.SupervisorID, beats.WorkerHeartbeats...)
		}
		return nil
	})
}

// SendSupervisorWorkerHeartbeat has no effect on a follower, or for a topology that has ended.
func (s *service) SendSupervisorWorkerHeartbeat(ctx context.Context, beat *wire.SupervisorWorkerHeartbeat) error {
	beat = cmp.Or(beat, &wire.SupervisorWorkerHeartbeat{})
	term, _ := s.currentTerm()
	ifLive := func(_ topology.Source, ctx context.Context, id string) (t *topology.Topology, _ error) {
		if term != nil {
			t, _ = term.ByID(ctx, id)
		}
		return t, nil
	}
	_, err := serveOn(ctx, s, ifLive, beat.StormID, func(t *topology.Topology) (struct{}, error) {
		if t != nil {
			term.Heartbeats("", beat)
		}
		return struct{}{}, nil
	})
	return err
}

// ProcessWorkerMetrics discards them. Storm keeps them in a local database that no call reads.
func (s *service) ProcessWorkerMetrics(ctx context.Context, _ *wire.WorkerMetrics) error {
	return s.do(ctx, "", func() error { return nil })
}
