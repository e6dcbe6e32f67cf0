package nimbus

import (
	"context"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

func (s *service) SubmitTopology(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology) error {
	return s.SubmitTopologyWithOpts(ctx, name, jar, confJSON, code, nil)
}

func (s *service) SubmitTopologyWithOpts(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology, options *wire.SubmitOptions) error {
	submission := leader.Submission{Name: name, Jar: jar, ConfJSON: confJSON, Code: code}
	if options != nil {
		submission.Inactive, submission.Credentials = options.InitialStatus == wire.TopologyInitialStatus_INACTIVE, options.Creds
	}
	return s.asLeader(ctx, func(t *leader.Term) error { return t.Submit(submission) })
}

func (s *service) KillTopology(ctx context.Context, name string) error {
	return s.KillTopologyWithOpts(ctx, name, nil)
}

func (s *service) KillTopologyWithOpts(ctx context.Context, name string, options *wire.KillOptions) error {
	if options == nil {
		options = &wire.KillOptions{}
	}
	return s.asLeader(ctx, func(t *leader.Term) error { return t.Kill(name, options.WaitSecs) })
}

func (s *service) Activate(ctx context.Context, name string) error {
	return s.asLeader(ctx, func(t *leader.Term) error { return t.SetStatus(name, wire.TopologyStatus_ACTIVE) })
}

func (s *service) Deactivate(ctx context.Context, name string) error {
	return s.asLeader(ctx, func(t *leader.Term) error { return t.SetStatus(name, wire.TopologyStatus_INACTIVE) })
}

func (s *service) Rebalance(ctx context.Context, name string, options *wire.RebalanceOptions) error {
	if options == nil {
		options = &wire.RebalanceOptions{}
	}
	return s.asLeader(ctx, func(t *leader.Term) error { return t.Rebalance(name, options) })
}
