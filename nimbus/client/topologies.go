package client

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Topology describes a topology that has been submitted and not yet removed.
type Topology struct {
	Name string
	// ID tells apart the submissions of one name.
	ID string
	// Status is ACTIVE, INACTIVE, REBALANCING or KILLED.
	Status string
	Owner  string
	// Workers, Executors and Tasks count what is assigned to supervisors.
	Workers, Executors, Tasks int
	Uptime                    time.Duration
}

// Topologies returns the cluster's topologies, sorted by name.
func (c *Client) Topologies(ctx context.Context) ([]Topology, error) {
	var summaries []*wire.TopologySummary
	err := c.call(ctx, func(nimbus *conn) (err error) {
		if summaries, err = nimbus.GetTopologySummaries(ctx); !unknownMethod(err) {
			return err
		}
		cluster, err := nimbus.GetClusterInfo(ctx) // older Storm releases have only this
		if err == nil {
			summaries = cluster.Topologies
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list topologies: %w", err)
	}
	topologies := make([]Topology, len(summaries))
	for i, s := range summaries {
		topologies[i] = Topology{
			Name: s.Name, ID: s.ID, Status: s.Status, Owner: s.GetOwner(),
			Workers: int(s.NumWorkers), Executors: int(s.NumExecutors), Tasks: int(s.NumTasks),
			Uptime: time.Duration(s.UptimeSecs) * time.Second,
		}
	}
	slices.SortFunc(topologies, func(a, b Topology) int { return cmp.Compare(a.Name, b.Name) })
	return topologies, nil
}

// DefaultWait makes [Client.Kill] wait for the topology's own message timeout.
const DefaultWait time.Duration = -1

// Kill stops the topology's spouts now, and has Nimbus remove it after wait, which is rounded up to whole seconds.
// It returns without waiting. It can fail with [ErrNotAlive] or [ErrUnconfirmed].
func (c *Client) Kill(ctx context.Context, name string, wait time.Duration) error {
	opts := &wire.KillOptions{}
	if wait != DefaultWait {
		if wait < 0 || wait > math.MaxInt32*time.Second {
			return about("kill", name, fmt.Errorf("the wait %v is out of range", wait))
		}
		opts.WaitSecs = new(int32((wait + time.Second - 1) / time.Second))
	}
	return about("kill", name, c.callOnce(ctx, func(nimbus *conn) error {
		return nimbus.KillTopologyWithOpts(ctx, name, opts)
	}))
}
