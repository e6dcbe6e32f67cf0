package api

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

// The calls that submit a topology or change one, and those that read back how its workers were tuned.

func (h handlers) SubmitTopology(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology) error {
	return h.SubmitTopologyWithOpts(ctx, name, jar, confJSON, code, nil)
}

func (handlers) SubmitTopologyWithOpts(ctx context.Context, name, jar, confJSON string, code *wire.StormTopology, options *wire.SubmitOptions) error {
	submission := leader.Submission{Name: name, Jar: jar, ConfJSON: confJSON, Code: code, Committed: func() { rpc.Unbuffer(ctx) }}
	if options != nil {
		submission.Inactive = options.InitialStatus == wire.TopologyInitialStatus_INACTIVE
		submission.Credentials = cmp.Or(options.Creds, &wire.Credentials{}).Creds
	}
	return do(ctx, name, func(c *call) error {
		t, err := c.term.Submissions.Submit(c.caller, submission)
		if err != nil || t.Deploy == nil || t.Deploy.Ticket != "" {
			return err
		}
		// A client without a ticket has no other way to learn the outcome.
		return c.term.Deploys.Await(ctx, t.Deploy)
	})
}

func (h handlers) KillTopology(ctx context.Context, name string) error {
	return h.KillTopologyWithOpts(ctx, name, nil)
}

func (handlers) KillTopologyWithOpts(ctx context.Context, name string, options *wire.KillOptions) error {
	wait := cmp.Or(options, &wire.KillOptions{}).WaitSecs
	return do(ctx, name, func(c *call) error { return c.term.Deploys.Kill(c.topology, wait) })
}

func (handlers) Activate(ctx context.Context, name string) error {
	return do(ctx, name, func(c *call) error { return c.term.Deploys.SetStatus(c.topology, wire.TopologyStatus_ACTIVE) })
}

func (handlers) Deactivate(ctx context.Context, name string) error {
	return do(ctx, name, func(c *call) error { return c.term.Deploys.SetStatus(c.topology, wire.TopologyStatus_INACTIVE) })
}

func (handlers) Rebalance(ctx context.Context, name string, options *wire.RebalanceOptions) error {
	options = cmp.Or(options, &wire.RebalanceOptions{})
	return do(ctx, name, func(c *call) error { return c.term.Changes.Rebalance(c.caller, c.topology, options) })
}

func (handlers) Debug(ctx context.Context, name, component string, enable bool, percent float64) error {
	return do(ctx, name, func(c *call) error { return c.term.Changes.Debug(c.topology, component, enable, percent) })
}

func (handlers) UploadNewCredentials(ctx context.Context, name string, credentials *wire.Credentials) error {
	credentials = cmp.Or(credentials, &wire.Credentials{})
	return do(ctx, name, func(c *call) error {
		// Workers act with these, so sharing a topology does not extend to them. Only an admin may speak for the owner.
		owner := cmp.Or(credentials.GetTopoOwner(), c.caller.User)
		if owner != c.caller.User && owner != c.caller.Principal && c.Policy.Confined(c.ctx, c.caller) {
			return fmt.Errorf("%w: %s may not upload credentials as %.100q", auth.ErrDenied, c.caller, owner)
		}
		return c.term.Credentials.Add(c.topology.ID, owner, credentials.Creds)
	})
}

func (handlers) SetLogConfig(ctx context.Context, id string, config *wire.LogConfig) error {
	levels := cmp.Or(config, &wire.LogConfig{}).NamedLoggerLevel
	return do(ctx, id, func(c *call) error { return c.term.Tuning.SetLogLevels(id, levels) })
}

func (handlers) GetLogConfig(ctx context.Context, id string) (*wire.LogConfig, error) {
	return answer(ctx, id, func(c *call) (*wire.LogConfig, error) { return c.State.LogConfig(c.ctx, id) })
}

func (handlers) SetWorkerProfiler(ctx context.Context, id string, request *wire.ProfileRequest) error {
	return do(ctx, id, func(c *call) error {
		if err := c.term.Tuning.CheckProfile(c.topology, request); err != nil {
			return err
		}
		return c.term.Tuning.Profile(id, request)
	})
}

func (handlers) GetComponentPendingProfileActions(ctx context.Context, id, component string, action wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	return answer(ctx, id, func(c *call) ([]*wire.ProfileRequest, error) {
		return c.State.ProfileRequests(c.ctx, c.topology, component, action)
	})
}
