package nimbus

import (
	"cmp"
	"context"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The calls that submit a topology or change one, and those that read back how its workers were tuned.

func (s *service) SubmitTopology(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology) error {
	return s.SubmitTopologyWithOpts(ctx, name, jar, confJSON, code, nil)
}

func (s *service) SubmitTopologyWithOpts(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology, options *wire.SubmitOptions) error {
	submission := leader.Submission{Name: name, Jar: jar, ConfJSON: confJSON, Code: code, Caller: blobstore.CallerOf(ctx)}
	if options != nil {
		submission.Inactive = options.InitialStatus == wire.TopologyInitialStatus_INACTIVE
		submission.Credentials = cmp.Or(options.Creds, &wire.Credentials{}).Creds
	}
	return s.do(ctx, name, func() error {
		term, err := s.leading(ctx)
		if err != nil {
			return err
		}
		return s.explain(ctx, term.Submit(submission))
	})
}

func (s *service) KillTopology(ctx context.Context, name string) error {
	return s.KillTopologyWithOpts(ctx, name, nil)
}

func (s *service) KillTopologyWithOpts(ctx context.Context, name string, options *wire.KillOptions) error {
	wait := cmp.Or(options, &wire.KillOptions{}).WaitSecs
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error { return t.Kill(id, wait) })
}

func (s *service) Activate(ctx context.Context, name string) error {
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error { return t.SetStatus(id, wire.TopologyStatus_ACTIVE) })
}

func (s *service) Deactivate(ctx context.Context, name string) error {
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error { return t.SetStatus(id, wire.TopologyStatus_INACTIVE) })
}

func (s *service) Rebalance(ctx context.Context, name string, options *wire.RebalanceOptions) error {
	return s.change(ctx, byName, name, func(t *leader.Term, id string) error {
		return t.Rebalance(id, cmp.Or(options, &wire.RebalanceOptions{}), blobstore.CallerOf(ctx))
	})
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
	return serveOn(ctx, s, byID, id, func(*topology.Topology) (*wire.LogConfig, error) { return s.State.LogConfig(ctx, id) })
}

func (s *service) SetWorkerProfiler(ctx context.Context, id string, request *wire.ProfileRequest) error {
	return s.change(ctx, byID, id, func(t *leader.Term, id string) error { return t.Profile(id, request) })
}

func (s *service) GetComponentPendingProfileActions(ctx context.Context, id, component string, action wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	return serveDefined(ctx, s, id, func(t *topology.Topology) ([]*wire.ProfileRequest, error) {
		return s.State.ProfileRequests(ctx, t, component, action)
	})
}
