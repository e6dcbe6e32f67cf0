package api

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// observe adds to a topology what its workers have reported: their beats, and the errors of the given components or
// else of all.
func (c *call) observe(t *topology.Topology, errors wire.NumErrorsChoice, components ...string) (report.Observed, error) {
	o, err := c.observeBeats(t, "")
	if err != nil {
		return o, err
	}
	if components == nil && t.Definition != nil {
		for _, component := range t.Definition.Components() {
			if component.Tasks > 0 {
				components = append(components, component.ID)
			}
		}
	}
	if o.Errors, err = c.reports.Errors(c.ctx, t.ID, components, errors); err != nil {
		return o, err
	}
	replicas, err := c.replicas(t)
	o.Replicas = replicas[t.ID]
	return o, err
}

// observeBeats adds only the beats of the workers on one node, or on all if that is "".
func (c *call) observeBeats(t *topology.Topology, node string) (report.Observed, error) {
	o := report.Observed{Topology: t, Beats: map[assignment.Slot]*wire.ClusterWorkerHeartbeat{}}
	beats, err := c.reports.Beats(c.ctx, t, node)
	for slot, beat := range beats {
		o.Beats[slot] = beat.ClusterWorkerHeartbeat
	}
	return o, err
}

func (handlers) GetTopologyInfo(ctx context.Context, id string) (*wire.TopologyInfo, error) {
	return info(ctx, id, nil)
}

func (handlers) GetTopologyInfoWithOpts(ctx context.Context, id string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return info(ctx, id, options)
}

func (handlers) GetTopologyInfoByName(ctx context.Context, name string) (*wire.TopologyInfo, error) {
	return info(ctx, name, nil)
}

func (handlers) GetTopologyInfoByNameWithOpts(ctx context.Context, name string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return info(ctx, name, options)
}

func info(ctx context.Context, key string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return answer(ctx, key, func(c *call) (*wire.TopologyInfo, error) {
		o, err := c.observe(c.topology, cmp.Or(options, &wire.GetInfoOptions{}).GetNumErrChoice()) // all of them, if unset
		return report.Info(o, time.Now()), err
	})
}

func (handlers) GetTopologyPageInfo(ctx context.Context, id, window string, system bool) (*wire.TopologyPageInfo, error) {
	return answer(ctx, id, func(c *call) (*wire.TopologyPageInfo, error) {
		o, err := c.observe(c.topology, wire.NumErrorsChoice_ONE)
		return report.TopologyPage(o, c.Settings.Storm, window, system, time.Now()), err
	})
}

func (handlers) GetComponentPageInfo(ctx context.Context, id, component, window string, system bool) (*wire.ComponentPageInfo, error) {
	return answer(ctx, id, func(c *call) (*wire.ComponentPageInfo, error) {
		// Storm takes the id URL-encoded. One that names a component as it stands is not decoded again.
		if _, exact := c.topology.Definition.Component(component); !exact {
			if decoded, err := url.QueryUnescape(component); err == nil {
				component = decoded
			}
		}
		o, err := c.observe(c.topology, wire.NumErrorsChoice_ALL, component)
		return report.ComponentPage(o, component, window, system), err
	})
}

// GetSupervisorPageInfo describes the supervisor with the id, or without one all on the host.
func (handlers) GetSupervisorPageInfo(ctx context.Context, id, host string, system bool) (*wire.SupervisorPageInfo, error) {
	return answer(ctx, cmp.Or(id, host), func(c *call) (*wire.SupervisorPageInfo, error) {
		topologies, err := c.Role.Topologies().All(c.ctx)
		if err != nil {
			return nil, err
		}
		supervisors, err := c.supervisors(topologies)
		if err != nil {
			return nil, err
		}
		page := &wire.SupervisorPageInfo{SupervisorSummaries: []*wire.SupervisorSummary{}, WorkerSummaries: []*wire.WorkerSummary{}}
		for _, supervisor := range supervisors {
			if supervisor.SupervisorID != id && (id != "" || supervisor.Host != host) {
				continue
			}
			workers, err := c.workersOn(topologies, supervisor.SupervisorID, system)
			if err != nil {
				return nil, err
			}
			page.SupervisorSummaries = append(page.SupervisorSummaries, supervisor)
			page.WorkerSummaries = append(page.WorkerSummaries, workers...)
		}
		return page, nil
	})
}

// workersOn leaves out the workers of topologies that the caller may not read.
func (c *call) workersOn(topologies []*topology.Topology, node string, system bool) (workers []*wire.WorkerSummary, err error) {
	for _, t := range topologies {
		if t.Assignment == nil || t.Assignment.Hosts[node] == "" || !c.Policy.MayRead(c.ctx, c.caller, t) {
			continue
		}
		c.reports.Close() // the last topology's
		o, err := c.observeBeats(t, node)
		if _, tooLarge := limits.Of(err); err != nil && !tooLarge { // which costs only that topology's uptimes
			return nil, err
		}
		workers = append(workers, report.Workers(o, node, system)...)
	}
	return workers, nil
}

func (handlers) GetOwnerResourceSummaries(ctx context.Context, owner string) ([]*wire.OwnerResourceSummary, error) {
	return answer(ctx, owner, func(c *call) ([]*wire.OwnerResourceSummary, error) {
		topologies, err := c.Role.Topologies().All(c.ctx)
		return report.Owners(topologies, owner, c.Pools.Current()), err
	})
}

// GetTopologyHistory returns the assigned and the killed topologies whose logs the user may read; with no user, all.
// A caller who is confined gets its own whomever it names, since Storm's UI cannot take an error here.
func (handlers) GetTopologyHistory(ctx context.Context, user string) (*wire.TopologyHistoryInfo, error) {
	return answer(ctx, user, func(c *call) (*wire.TopologyHistoryInfo, error) {
		topologies, err := c.Role.Topologies().All(c.ctx)
		if err != nil {
			return nil, err
		}
		history, err := c.State.History(c.ctx)
		for _, t := range topologies {
			if t.Assignment != nil {
				history[t.ID] = state.PastOf(t, time.Now())
			}
		}
		reader := auth.Caller{Principal: user, User: user}
		confined := c.Policy.Confined(c.ctx, c.caller)
		if confined {
			reader = c.caller
		}
		if confined || user != "" && !c.Policy.IsAdmin(c.ctx, reader) {
			maps.DeleteFunc(history, func(_ string, p state.Past) bool { return !c.Policy.Member(c.ctx, reader, p.Users, p.Groups) })
		}
		return &wire.TopologyHistoryInfo{TopoIds: slices.Sorted(maps.Keys(history))}, err
	})
}
