package nimbus

import (
	"cmp"
	"context"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

var byID, byName lookup = cluster.Source.ByID, cluster.Source.ByName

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
		return term.Submit(submission)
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
