package api

import (
	"context"

	"github.com/nimbo-project/nimbo/nimbus/client"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func (handlers) NimboGetHealth(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(c *call) (client.Condition, error) { return conditionOf(c.topology), nil })
}

func (handlers) NimboDescribe(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(c *call) (client.Description, error) {
		return client.Description{Condition: conditionOf(c.topology)}, nil
	})
}

func (handlers) NimboHoldTicket(ctx context.Context, ticket string) (string, error) {
	return answerJSON(ctx, "", func(c *call) ([]*client.Deploy, error) { return nil, nil })
}

func conditionOf(t *topology.Topology) client.Condition {
	return client.Condition{Name: t.Base.Name, ID: t.ID, Status: t.Base.Status.String(), Health: healthOf(t.Health), Deploy: deployOf(t.Deploy)}
}

func healthOf(h topology.Health) client.Health {
	return client.Health{State: string(h.State), Reason: h.Reason, Since: h.Since}
}

func deployOf(d *topology.Deploy) *client.Deploy {
	if d == nil {
		return nil
	}
	deploy := &client.Deploy{
		Name: d.Name, Old: d.Old, New: d.New, Phase: string(d.Phase()), StopFirst: d.StopFirst, Reason: d.Reason, LastError: d.LastError,
	}
	for _, step := range d.Steps {
		deploy.Steps = append(deploy.Steps, client.DeployStep{Phase: string(step.Phase), Time: step.Time, Text: step.Text})
	}
	return deploy
}
