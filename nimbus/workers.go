package nimbus

import (
	"cmp"
	"context"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

// The calls that supervisors make, and those that tune or probe running workers.

func (s *service) GetSupervisorAssignments(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	return serve(ctx, s, node, func() (*wire.SupervisorAssignments, error) {
		term, err := s.leading(ctx)
		if err != nil {
			return nil, err
		}
		return term.AssignmentsOf(ctx, node)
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
	ifLive := func(_ cluster.Source, ctx context.Context, id string) (t *cluster.Topology, _ error) {
		if term != nil {
			t, _ = term.ByID(ctx, id)
		}
		return t, nil
	}
	_, err := serveOn(ctx, s, ifLive, beat.StormID, func(t *cluster.Topology) (struct{}, error) {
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

func (s *service) Debug(ctx context.Context, name, component string, enable bool, percent float64) error {
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error { return t.Debug(id, component, enable, percent) })
}

func (s *service) UploadNewCredentials(ctx context.Context, name string, credentials *wire.Credentials) error {
	credentials = cmp.Or(credentials, &wire.Credentials{})
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error {
		return t.AddCredentials(id, cmp.Or(credentials.GetTopoOwner(), callOf(ctx).caller.User), credentials.Creds)
	})
}

func (s *service) SetLogConfig(ctx context.Context, id string, config *wire.LogConfig) error {
	levels := cmp.Or(config, &wire.LogConfig{}).NamedLoggerLevel
	return s.change(ctx, byID, id, func(t *leader.Term, id string) error { return t.SetLogLevels(id, levels) })
}

func (s *service) GetLogConfig(ctx context.Context, id string) (*wire.LogConfig, error) {
	return serveOn(ctx, s, byID, id, func(*cluster.Topology) (*wire.LogConfig, error) { return s.State.LogConfig(ctx, id) })
}

func (s *service) SetWorkerProfiler(ctx context.Context, id string, request *wire.ProfileRequest) error {
	return s.change(ctx, byID, id, func(t *leader.Term, id string) error { return t.Profile(id, request) })
}

func (s *service) GetComponentPendingProfileActions(ctx context.Context, id, component string, action wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	return serveDefined(ctx, s, id, func(t *cluster.Topology) ([]*wire.ProfileRequest, error) {
		return s.State.ProfileRequests(ctx, t, component, action)
	})
}
