package api

import (
	"cmp"
	"context"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// The calls that supervisors and workers make.

func (handlers) GetSupervisorAssignments(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	return answer(ctx, node, func(c *call) (*wire.SupervisorAssignments, error) { return c.term.Delivery.AssignmentsOf(c.ctx, node) })
}

// SendSupervisorWorkerHeartbeats has no effect on a follower.
func (handlers) SendSupervisorWorkerHeartbeats(ctx context.Context, beats *wire.SupervisorWorkerHeartbeats) error {
	beats = cmp.Or(beats, &wire.SupervisorWorkerHeartbeats{})
	return do(ctx, beats.SupervisorID, func(c *call) error {
		if c.term != nil {
			c.term.Liveness.Heartbeats(beats.SupervisorID, beats.WorkerHeartbeats...)
		}
		return nil
	})
}

// SendSupervisorWorkerHeartbeat has no effect on a follower, or for a topology that has ended.
func (handlers) SendSupervisorWorkerHeartbeat(ctx context.Context, beat *wire.SupervisorWorkerHeartbeat) error {
	beat = cmp.Or(beat, &wire.SupervisorWorkerHeartbeat{})
	return do(ctx, beat.StormID, func(c *call) error {
		if c.topology != nil {
			c.term.Liveness.Heartbeats("", beat)
		}
		return nil
	})
}

// ProcessWorkerMetrics discards them. Storm keeps them in a local database that no call reads.
func (handlers) ProcessWorkerMetrics(ctx context.Context, _ *wire.WorkerMetrics) error {
	return do(ctx, "", func(*call) error { return nil })
}
