package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/client"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func (handlers) NimboGetHealth(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(c *call) (client.Condition, error) { return conditionOf(c.topology), nil })
}

func (handlers) NimboDescribe(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(c *call) (d client.Description, err error) {
		t := c.topology
		d = client.Description{Condition: conditionOf(t), Owner: t.Base.GetOwner(), Submitted: unixTime(t.Base.GetLaunchTimeSecs())}
		if d.Workers, err = c.workers(); err != nil {
			return d, err
		}
		if d.Errors, err = c.lastErrors(); err != nil {
			return d, err
		}
		d.Blobs, err = c.blobs()
		return d, err
	})
}

func (handlers) NimboHoldTicket(ctx context.Context, ticket string) (string, error) {
	return answerJSON(ctx, "", func(c *call) ([]*client.Deploy, error) {
		deploys := []*client.Deploy{}
		for _, d := range c.term.Deploys.HoldTicket(c.caller, ticket) {
			deploys = append(deploys, deployOf(d))
		}
		return deploys, nil
	})
}

func (c *call) workers() ([]client.Worker, error) {
	evidence, err := c.term.Health.Evidence(c.topology.ID)
	workers := make([]client.Worker, len(evidence.Workers))
	for i, w := range evidence.Workers {
		workers[i] = client.Worker{
			Host: w.Host, Port: w.Slot.Port, Supervisor: w.Slot.Node, Executors: w.Executors,
			Health: healthOf(evidence.WorkerHealth(&w)), Restarts: w.Restarts, Heard: w.Heard.UTC(),
		}
	}
	return workers, err
}

func (c *call) lastErrors() ([]client.ComponentError, error) {
	last, err := c.reports.LastErrors(c.ctx, c.topology)
	errs := []client.ComponentError{}
	for _, component := range slices.Sorted(maps.Keys(last)) {
		e := last[component]
		errs = append(errs, client.ComponentError{
			Component: component, Time: unixTime(e.ErrorTimeSecs), Host: e.GetHost(), Port: int(e.GetPort()), Text: e.Error,
		})
	}
	return errs, err
}

// blobs tells the sizes whatever the blobs' ACLs. The caller may read the topology, whose conf and code name them.
func (c *call) blobs() (blobs []client.TopologyBlob, err error) {
	for _, key := range c.topology.Keys() {
		record, err := c.Store.Get(blobstore.As(c.ctx, auth.Nimbus.OnBlobs()), key)
		switch {
		case stored.Damaged(err):
			blobs = append(blobs, client.TopologyBlob{Key: key, Missing: true})
		case err != nil:
			return nil, err
		default:
			blobs = append(blobs, client.TopologyBlob{Key: key, Size: record.Size})
		}
	}
	return blobs, nil
}

func unixTime(secs int32) time.Time { return time.Unix(int64(secs), 0).UTC() }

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
