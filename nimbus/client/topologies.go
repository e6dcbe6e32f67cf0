package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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

// topologyID finds the id of the topology that now has this name.
func (n *conn) topologyID(ctx context.Context, name string) (string, error) {
	summary, err := n.GetTopologySummaryByName(ctx, name)
	if err == nil {
		return summary.ID, nil
	} else if !unknownMethod(err) {
		return "", err
	}
	cluster, err := n.GetClusterInfo(ctx) // older Storm releases have only this
	if err != nil {
		return "", err
	}
	for _, summary := range cluster.Topologies {
		if summary.Name == name {
			return summary.ID, nil
		}
	}
	return "", ErrNotAlive
}

func (c *Client) topologyInfo(ctx context.Context, name string, errs wire.NumErrorsChoice) (info *wire.TopologyInfo, err error) {
	err = c.call(ctx, func(nimbus *conn) error {
		id, err := nimbus.topologyID(ctx, name)
		if err == nil {
			info, err = nimbus.GetTopologyInfoWithOpts(ctx, id, &wire.GetInfoOptions{NumErrChoice: &errs})
		}
		return err
	})
	return info, err
}

// Component describes a spout or bolt, or one that Storm adds, such as "__acker".
type Component struct {
	ID        string
	Executors int
	// Emitted and Transferred count tuples by stream. They sum what each executor last reported of the time since it
	// started, so they fall when a worker restarts.
	Emitted, Transferred map[string]int64
}

// Components returns those of the topology's components that have executors on supervisors, sorted by id. It can fail
// with [ErrNotAlive].
func (c *Client) Components(ctx context.Context, name string) ([]Component, error) {
	info, err := c.topologyInfo(ctx, name, wire.NumErrorsChoice_NONE)
	if err != nil {
		return nil, about("list the components of", name, err)
	}
	byID := map[string]Component{}
	for _, executor := range info.Executors {
		component, ok := byID[executor.ComponentID]
		if !ok {
			component = Component{ID: executor.ComponentID, Emitted: map[string]int64{}, Transferred: map[string]int64{}}
		}
		component.Executors++
		if stats := executor.Stats; stats != nil {
			addAllTime(component.Emitted, stats.Emitted)
			addAllTime(component.Transferred, stats.Transferred)
		}
		byID[component.ID] = component
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b Component) int { return cmp.Compare(a.ID, b.ID) }), nil
}

func addAllTime(sums map[string]int64, windows map[string]map[string]int64) {
	for stream, count := range windows[":all-time"] {
		sums[stream] += count
	}
}

// LastErrors returns the text of the latest error of each component that has reported one, by component id. It can
// fail with [ErrNotAlive].
func (c *Client) LastErrors(ctx context.Context, name string) (map[string]string, error) {
	info, err := c.topologyInfo(ctx, name, wire.NumErrorsChoice_ONE)
	if err != nil {
		return nil, about("get the errors of", name, err)
	}
	texts := map[string]string{}
	for component, errs := range info.Errors {
		if len(errs) > 0 {
			texts[component] = errs[0].Error
		}
	}
	return texts, nil
}
