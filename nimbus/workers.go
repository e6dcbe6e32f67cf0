package nimbus

import (
	"context"
	"errors"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

// The calls that supervisors make, and those that tune or probe running workers.

func (s *service) GetSupervisorAssignments(ctx context.Context, node string) (*wire.SupervisorAssignments, error) {
	term, err := s.leading(ctx)
	if err != nil {
		return nil, err
	}
	return term.AssignmentsOf(ctx, node)
}

// SendSupervisorWorkerHeartbeats has no effect on a follower.
func (s *service) SendSupervisorWorkerHeartbeats(_ context.Context, beats *wire.SupervisorWorkerHeartbeats) error {
	if term, _ := s.currentTerm(); term != nil && beats != nil {
		term.Heartbeats(beats.SupervisorID, beats.WorkerHeartbeats...)
	}
	return nil
}

func (s *service) SendSupervisorWorkerHeartbeat(_ context.Context, beat *wire.SupervisorWorkerHeartbeat) error {
	if term, _ := s.currentTerm(); term != nil && beat != nil {
		term.Heartbeats("", beat)
	}
	return nil
}

// ProcessWorkerMetrics discards them. Storm keeps them in a local database that no call reads.
func (*service) ProcessWorkerMetrics(context.Context, *wire.WorkerMetrics) error { return nil }

func (s *service) Debug(ctx context.Context, name, component string, enable bool, percent float64) error {
	return s.asLeader(ctx, func(t *leader.Term) error { return t.Debug(name, component, enable, percent) })
}

func (s *service) UploadNewCredentials(ctx context.Context, name string, credentials *wire.Credentials) error {
	err := s.asLeader(ctx, func(t *leader.Term) error { return t.AddCredentials(name, credentials) })
	if errors.Is(err, leader.ErrNotOwner) {
		return &wire.AuthorizationException{Msg: err.Error()}
	}
	return err
}

// The remaining calls declare no exception, so their errors go out as plain text.

func (s *service) SetLogConfig(ctx context.Context, id string, config *wire.LogConfig) error {
	term, err := s.leading(ctx)
	if err != nil || config == nil {
		return err
	}
	return term.SetLogLevels(id, config.NamedLoggerLevel)
}

func (s *service) GetLogConfig(ctx context.Context, id string) (*wire.LogConfig, error) {
	if _, err := s.source().ByID(ctx, id); err != nil {
		return nil, err
	}
	return s.State.LogConfig(ctx, id)
}

func (s *service) SetWorkerProfiler(ctx context.Context, id string, request *wire.ProfileRequest) error {
	term, err := s.leading(ctx)
	if err != nil {
		return err
	}
	return term.Profile(id, request)
}

func (s *service) GetComponentPendingProfileActions(ctx context.Context, id, component string, action wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	t, err := s.source().ByID(ctx, id)
	if err == nil {
		err = t.Defined()
	}
	if err != nil {
		return nil, err
	}
	return s.State.ProfileRequests(ctx, t, component, action)
}
