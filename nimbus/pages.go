package nimbus

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// observe adds to a topology what its workers have reported: their beats, and the errors of the given components or
// else of all.
func (s *service) observe(ctx context.Context, t *topology.Topology, errors wire.NumErrorsChoice, components ...string) (report.Observed, error) {
	o := report.Observed{Topology: t, Beats: map[assignment.Slot]*wire.ClusterWorkerHeartbeat{}}
	beats, err := s.State.Beats(ctx, t)
	if err != nil {
		return o, err
	}
	for slot, beat := range beats {
		o.Beats[slot] = beat.ClusterWorkerHeartbeat
	}
	if components == nil && t.Definition != nil {
		for _, c := range t.Definition.Components() {
			if c.Tasks > 0 {
				components = append(components, c.ID)
			}
		}
	}
	if o.Errors, err = s.State.Errors(ctx, t.ID, components, errors); err != nil {
		return o, err
	}
	replicas, err := s.replicas(ctx, t)
	o.Replicas = replicas[t.ID]
	return o, err
}

func (s *service) GetTopologyInfo(ctx context.Context, id string) (*wire.TopologyInfo, error) {
	return s.info(ctx, byID, id, nil)
}

func (s *service) GetTopologyInfoWithOpts(ctx context.Context, id string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return s.info(ctx, byID, id, options)
}

func (s *service) GetTopologyInfoByName(ctx context.Context, name string) (*wire.TopologyInfo, error) {
	return s.info(ctx, byName, name, nil)
}

func (s *service) GetTopologyInfoByNameWithOpts(ctx context.Context, name string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return s.info(ctx, byName, name, options)
}

func (s *service) info(ctx context.Context, find lookup, key string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return serveOn(ctx, s, find, key, func(t *topology.Topology) (*wire.TopologyInfo, error) {
		o, err := s.observe(ctx, t, cmp.Or(options, &wire.GetInfoOptions{}).GetNumErrChoice()) // all of them, if unset
		return report.Info(o, time.Now()), err
	})
}

func (s *service) GetTopologyPageInfo(ctx context.Context, id, window string, system bool) (*wire.TopologyPageInfo, error) {
	return serveOn(ctx, s, byID, id, func(t *topology.Topology) (*wire.TopologyPageInfo, error) {
		o, err := s.observe(ctx, t, wire.NumErrorsChoice_ONE)
		return report.TopologyPage(o, s.Settings.Storm, window, system, time.Now()), err
	})
}

func (s *service) GetComponentPageInfo(ctx context.Context, id, component, window string, system bool) (*wire.ComponentPageInfo, error) {
	return serveDefined(ctx, s, id, func(t *topology.Topology) (*wire.ComponentPageInfo, error) {
		// Storm takes the id URL-encoded. One that names a component as it stands is not decoded again.
		if _, exact := t.Definition.Component(component); !exact {
			if decoded, err := url.QueryUnescape(component); err == nil {
				component = decoded
			}
		}
		o, err := s.observe(ctx, t, wire.NumErrorsChoice_ALL, component)
		return report.ComponentPage(o, component, window, system), err
	})
}

// GetSupervisorPageInfo describes the supervisor with the id, or without one all on the host.
func (s *service) GetSupervisorPageInfo(ctx context.Context, id, host string, system bool) (*wire.SupervisorPageInfo, error) {
	return serve(ctx, s, cmp.Or(id, host), func() (*wire.SupervisorPageInfo, error) {
		supervisors, err := s.supervisors(ctx)
		if err != nil {
			return nil, err
		}
		page := &wire.SupervisorPageInfo{SupervisorSummaries: []*wire.SupervisorSummary{}, WorkerSummaries: []*wire.WorkerSummary{}}
		for _, supervisor := range supervisors {
			if supervisor.SupervisorID != id && (id != "" || supervisor.Host != host) {
				continue
			}
			workers, err := s.workersOn(ctx, supervisor.SupervisorID, system)
			if err != nil {
				return nil, err
			}
			page.SupervisorSummaries, page.WorkerSummaries = append(page.SupervisorSummaries, supervisor), append(page.WorkerSummaries, workers...)
		}
		return page, nil
	})
}

// workersOn leaves out the components of topologies that the caller may not read.
func (s *service) workersOn(ctx context.Context, node string, system bool) (workers []*wire.WorkerSummary, err error) {
	topologies, err := s.source().All(ctx)
	for _, t := range topologies {
		if t.Assignment == nil || t.Assignment.Hosts[node] == "" {
			continue
		}
		o, err := s.observe(ctx, t, wire.NumErrorsChoice_NONE)
		if err != nil {
			return nil, err
		}
		denied := s.policy.Authorize(ctx, callOf(ctx).caller, "getTopology", t) != nil
		for _, worker := range report.Workers(o, node, system) {
			if workers = append(workers, worker); denied {
				worker.ComponentToNumTasks = map[string]int64{}
			}
		}
	}
	return workers, err
}

func (s *service) GetOwnerResourceSummaries(ctx context.Context, owner string) ([]*wire.OwnerResourceSummary, error) {
	return serve(ctx, s, owner, func() ([]*wire.OwnerResourceSummary, error) {
		topologies, err := s.source().All(ctx)
		return report.Owners(topologies, owner), err
	})
}

// GetTopologyHistory returns the assigned and the killed topologies whose logs the user may read; with no user, all.
func (s *service) GetTopologyHistory(ctx context.Context, user string) (*wire.TopologyHistoryInfo, error) {
	return serve(ctx, s, user, func() (*wire.TopologyHistoryInfo, error) {
		topologies, err := s.source().All(ctx)
		if err != nil {
			return nil, err
		}
		history, err := s.State.History(ctx)
		for _, t := range topologies {
			if t.Assignment != nil {
				history[t.ID] = state.PastOf(t, time.Now())
			}
		}
		if reader := (auth.Caller{Principal: user, User: user}); user != "" && !s.policy.IsAdmin(ctx, reader) {
			maps.DeleteFunc(history, func(_ string, p state.Past) bool { return !s.policy.Member(ctx, reader, p.Users, p.Groups) })
		}
		return &wire.TopologyHistoryInfo{TopoIds: slices.Sorted(maps.Keys(history))}, err
	})
}
