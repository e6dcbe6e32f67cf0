package nimbus

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func (s *service) GetLeader(ctx context.Context) (*wire.NimbusSummary, error) {
	return serve(ctx, s, "", func() (*wire.NimbusSummary, error) {
		summary, _, err := s.registry.Leader(ctx)
		return summary, err
	})
}

func (s *service) GetNimbusConf(ctx context.Context) (string, error) {
	return serve(ctx, s, "", func() (string, error) { return string(s.Settings.Storm.WithoutSecrets().JSON()), nil })
}

func (s *service) GetClusterInfo(ctx context.Context) (*wire.ClusterSummary, error) {
	return serve(ctx, s, "", func() (_ *wire.ClusterSummary, err error) {
		// Storm 1.0's clients find the leader here, so an election gets its moment to end. Others want the rest regardless.
		_, _, _ = s.registry.Leader(ctx)
		info := &wire.ClusterSummary{NimbusUptimeSecs: new(int32(time.Since(s.started).Seconds()))}
		if info.Nimbuses, err = s.registry.Nimbuses(ctx); err != nil {
			return nil, err
		}
		if info.Topologies, err = s.summaries(ctx); err != nil {
			return nil, err
		}
		info.Supervisors, err = s.supervisors(ctx)
		return info, err
	})
}

func (s *service) supervisors(ctx context.Context) ([]*wire.SupervisorSummary, error) {
	all, err := s.source().Supervisors(ctx)
	term, _ := s.currentTerm()
	summaries := make([]*wire.SupervisorSummary, 0, len(all))
	for _, id := range slices.Sorted(maps.Keys(all)) {
		summaries = append(summaries, report.Supervisor(id, all[id], term != nil && term.Blacklisted(all[id].Hostname)))
	}
	return summaries, err
}

func (s *service) GetTopologySummaries(ctx context.Context) ([]*wire.TopologySummary, error) {
	return serve(ctx, s, "", func() ([]*wire.TopologySummary, error) { return s.summaries(ctx) })
}

func (s *service) summaries(ctx context.Context) ([]*wire.TopologySummary, error) {
	topologies, err := s.source().All(ctx)
	if err != nil {
		return nil, err
	}
	replicas, err := s.replicas(ctx, topologies...)
	summaries := make([]*wire.TopologySummary, len(topologies))
	for i, t := range topologies {
		summaries[i] = report.Summary(t, replicas[t.ID], time.Now())
	}
	return summaries, err
}

func (s *service) GetTopologySummary(ctx context.Context, id string) (*wire.TopologySummary, error) {
	return s.summary(ctx, byID, id)
}

func (s *service) GetTopologySummaryByName(ctx context.Context, name string) (*wire.TopologySummary, error) {
	return s.summary(ctx, byName, name)
}

func (s *service) summary(ctx context.Context, find lookup, key string) (*wire.TopologySummary, error) {
	return serveOn(ctx, s, find, key, func(t *topology.Topology) (*wire.TopologySummary, error) {
		replicas, err := s.replicas(ctx, t)
		return report.Summary(t, replicas[t.ID], time.Now()), err
	})
}

// replicas returns how many Nimbuses have each topology's code, by id.
func (s *service) replicas(ctx context.Context, topologies ...*topology.Topology) (map[string]int, error) {
	var ids []string
	var contents []blobstore.Content
	for _, t := range topologies {
		if t.Definition != nil {
			ids, contents = append(ids, t.ID), append(contents, s.Definitions.CodeBlob(t.ID))
		}
	}
	counts, _, err := s.Mirror.Replicas(ctx, contents...)
	byID := make(map[string]int, len(counts))
	for i, count := range counts {
		byID[ids[i]] = count
	}
	return byID, err
}

func (s *service) GetTopologyConf(ctx context.Context, id string) (string, error) {
	return serveDefined(ctx, s, id, func(t *topology.Topology) (string, error) { return string(t.Conf().WithoutSecrets().JSON()), nil })
}

func (s *service) GetUserTopology(ctx context.Context, id string) (*wire.StormTopology, error) {
	return serveDefined(ctx, s, id, func(t *topology.Topology) (*wire.StormTopology, error) { return t.Definition.Code, nil })
}

func (s *service) GetTopology(ctx context.Context, id string) (*wire.StormTopology, error) {
	return serveDefined(ctx, s, id, func(t *topology.Topology) (*wire.StormTopology, error) { return t.Definition.System(), nil })
}

func (s *service) IsTopologyNameAllowed(ctx context.Context, name string) (bool, error) {
	return serve(ctx, s, name, func() (bool, error) {
		_, err := s.source().ByName(ctx, name)
		if topology.IsNotAlive(err) {
			return topology.CheckName(name) == nil, nil
		}
		return false, err
	})
}
