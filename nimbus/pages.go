package nimbus

import (
	"context"
	"maps"
	"net/url"
	"os/user"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
)

// observe adds to a topology what its workers have reported: their beats, and the errors of the given components or
// else of all.
func (s *service) observe(ctx context.Context, t *cluster.Topology, errors wire.NumErrorsChoice, components ...string) (report.Observed, error) {
	o := report.Observed{Topology: t, Beats: map[assignment.Slot]*wire.ClusterWorkerHeartbeat{}}
	beats, err := s.State.Beats(ctx, t)
	if err != nil {
		return o, err
	}
	for slot, beat := range beats {
		o.Beats[slot] = beat.ClusterWorkerHeartbeat
	}
	if components == nil && t.Definition != nil {
		for _, c := range t.Components() {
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
	return s.info(ctx, s.source().ByID, id, nil)
}

func (s *service) GetTopologyInfoWithOpts(ctx context.Context, id string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return s.info(ctx, s.source().ByID, id, options)
}

func (s *service) GetTopologyInfoByName(ctx context.Context, name string) (*wire.TopologyInfo, error) {
	return s.info(ctx, s.source().ByName, name, nil)
}

func (s *service) GetTopologyInfoByNameWithOpts(ctx context.Context, name string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return s.info(ctx, s.source().ByName, name, options)
}

func (s *service) info(ctx context.Context, find lookup, key string, options *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	t, err := find(ctx, key)
	if err != nil {
		return nil, topologyError(err)
	}
	choice := wire.NumErrorsChoice_ALL
	if options != nil {
		choice = options.GetNumErrChoice()
	}
	o, err := s.observe(ctx, t, choice)
	if err != nil {
		return nil, err
	}
	return report.Info(o, time.Now()), nil
}

func (s *service) GetTopologyPageInfo(ctx context.Context, id, window string, system bool) (*wire.TopologyPageInfo, error) {
	t, err := s.source().ByID(ctx, id)
	if err != nil {
		return nil, topologyError(err)
	}
	o, err := s.observe(ctx, t, wire.NumErrorsChoice_ONE)
	if err != nil {
		return nil, err
	}
	return report.TopologyPage(o, s.Settings.Storm, window, system, time.Now()), nil
}

func (s *service) GetComponentPageInfo(ctx context.Context, id, component, window string, system bool) (*wire.ComponentPageInfo, error) {
	t, err := defined(ctx, s.source().ByID, id)
	if err != nil {
		return nil, err
	}
	// Storm takes the id URL-encoded. One that names a component as it stands is not decoded again.
	if _, exact := t.Component(component); !exact {
		if decoded, err := url.QueryUnescape(component); err == nil {
			component = decoded
		}
	}
	o, err := s.observe(ctx, t, wire.NumErrorsChoice_ALL, component)
	if err != nil {
		return nil, err
	}
	return report.ComponentPage(o, component, window, system), nil
}

// GetSupervisorPageInfo describes the supervisor with the id, or without one all on the host.
func (s *service) GetSupervisorPageInfo(ctx context.Context, id, host string, system bool) (*wire.SupervisorPageInfo, error) {
	supervisors, err := s.supervisors(ctx)
	if err != nil {
		return nil, err
	}
	topologies, err := s.source().All(ctx)
	if err != nil {
		return nil, err
	}
	page := &wire.SupervisorPageInfo{SupervisorSummaries: []*wire.SupervisorSummary{}, WorkerSummaries: []*wire.WorkerSummary{}}
	for _, supervisor := range supervisors {
		if supervisor.SupervisorID != id && (id != "" || supervisor.Host != host) {
			continue
		}
		page.SupervisorSummaries = append(page.SupervisorSummaries, supervisor)
		for _, t := range topologies {
			if t.Assignment == nil || t.Assignment.Hosts[supervisor.SupervisorID] == "" {
				continue
			}
			o, err := s.observe(ctx, t, wire.NumErrorsChoice_NONE)
			if err != nil {
				return nil, err
			}
			page.WorkerSummaries = append(page.WorkerSummaries, report.Workers(o, supervisor.SupervisorID, system)...)
		}
	}
	return page, nil
}

func (s *service) GetOwnerResourceSummaries(ctx context.Context, owner string) ([]*wire.OwnerResourceSummary, error) {
	topologies, err := s.source().All(ctx)
	return report.Owners(topologies, owner), err
}

// GetTopologyHistory returns the assigned and the killed topologies whose logs the user may read; with no user, all.
func (s *service) GetTopologyHistory(ctx context.Context, name string) (*wire.TopologyHistoryInfo, error) {
	topologies, err := s.source().All(ctx)
	if err != nil {
		return nil, err
	}
	history, err := s.State.History(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range topologies {
		if t.Assignment != nil {
			history[t.ID] = cluster.PastOf(t, time.Now())
		}
	}
	groups := groupsOf(name)
	admins := cluster.Past{Users: s.Settings.Storm.Strings("nimbus.admins"), Groups: s.Settings.Storm.Strings("nimbus.admins.groups")}
	if name != "" && !admins.Admits(name, groups) {
		maps.DeleteFunc(history, func(_ string, past cluster.Past) bool { return !past.Admits(name, groups) })
	}
	return &wire.TopologyHistoryInfo{TopoIds: slices.Sorted(maps.Keys(history))}, nil
}

// groupsOf returns the groups that this machine knows a user to be in.
func groupsOf(name string) (groups []string) {
	u, err := user.Lookup(name)
	if err != nil {
		return nil
	}
	ids, _ := u.GroupIds()
	for _, id := range ids {
		if group, err := user.LookupGroupId(id); err == nil {
			groups = append(groups, group.Name)
		}
	}
	return groups
}
