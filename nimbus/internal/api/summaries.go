package api

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func (handlers) GetLeader(ctx context.Context) (*wire.NimbusSummary, error) {
	return answer(ctx, "", func(c *call) (*wire.NimbusSummary, error) {
		summary, _, err := c.Registry.Leader(c.ctx)
		return summary, err
	})
}

func (handlers) GetNimbusConf(ctx context.Context) (string, error) {
	return answer(ctx, "", func(c *call) (string, error) { return string(c.Settings.Storm.WithoutSecrets().JSON()), nil })
}

func (handlers) GetClusterInfo(ctx context.Context) (*wire.ClusterSummary, error) {
	return answer(ctx, "", func(c *call) (_ *wire.ClusterSummary, err error) {
		// Storm 1.0's clients find the leader here, so an election gets its moment to end. Others want the rest regardless.
		_, _, _ = c.Registry.Leader(c.ctx)
		info := &wire.ClusterSummary{NimbusUptimeSecs: new(int32(time.Since(c.Started).Seconds()))}
		if info.Nimbuses, err = c.Registry.Nimbuses(c.ctx); err != nil {
			return nil, err
		}
		topologies, err := c.Role.Topologies().All(c.ctx)
		if err != nil {
			return nil, err
		}
		if info.Topologies, err = c.summaries(topologies); err != nil {
			return nil, err
		}
		info.Supervisors, err = c.supervisors(topologies)
		return info, err
	})
}

// supervisors describes them all, with what the topologies take of each.
func (c *call) supervisors(topologies []*topology.Topology) ([]*wire.SupervisorSummary, error) {
	all, err := c.Role.Topologies().Supervisors(c.ctx)
	summaries := make([]*wire.SupervisorSummary, 0, len(all))
	used := c.kept.Used(topologies)
	least := report.LeastUseful(c.Settings.Storm)
	for _, id := range slices.Sorted(maps.Keys(all)) {
		load := report.Load{Used: used[id], Least: least, Blacklisted: c.term != nil && c.term.Scheduler.Blacklisted(all[id].Hostname)}
		summaries = append(summaries, report.Supervisor(id, all[id], load))
	}
	return summaries, err
}

func (handlers) GetTopologySummaries(ctx context.Context) ([]*wire.TopologySummary, error) {
	return answer(ctx, "", func(c *call) ([]*wire.TopologySummary, error) {
		topologies, err := c.Role.Topologies().All(c.ctx)
		if err != nil {
			return nil, err
		}
		return c.summaries(topologies)
	})
}

func (c *call) summaries(topologies []*topology.Topology) ([]*wire.TopologySummary, error) {
	replicas, err := c.replicas(topologies...)
	summaries := c.kept.Of(topologies, replicas, time.Now())
	for i, summary := range summaries {
		c.withhold(summary, topologies[i])
	}
	return summaries, err
}

// withhold keeps only the first clause of the scheduler's status from a caller who may not read the topology. The rest can
// name its components, blobs and hosts.
func (c *call) withhold(summary *wire.TopologySummary, t *topology.Topology) {
	status := summary.GetSchedStatus()
	if end := endOfClause.FindStringIndex(status); end != nil && !c.Policy.MayRead(c.ctx, c.caller, t) {
		summary.SchedStatus = new(status[:end[0]])
	}
}

var endOfClause = regexp.MustCompile(`[.:;,] | "`)

func (handlers) GetTopologySummary(ctx context.Context, id string) (*wire.TopologySummary, error) {
	return summary(ctx, id)
}

func (handlers) GetTopologySummaryByName(ctx context.Context, name string) (*wire.TopologySummary, error) {
	return summary(ctx, name)
}

func summary(ctx context.Context, key string) (*wire.TopologySummary, error) {
	return answer(ctx, key, func(c *call) (*wire.TopologySummary, error) {
		replicas, err := c.replicas(c.topology)
		summary := report.Summary(c.topology, replicas[c.topology.ID], time.Now())
		c.withhold(summary, c.topology)
		return summary, err
	})
}

// replicas returns how many Nimbuses have each topology's code, by id.
func (c *call) replicas(topologies ...*topology.Topology) (map[string]int, error) {
	var ids []string
	var contents []blobstore.Content
	for _, t := range topologies {
		if t.Definition != nil {
			ids = append(ids, t.ID)
			contents = append(contents, c.Definitions.CodeBlob(t.ID))
		}
	}
	counts, _, err := c.Mirror.Replicas(c.ctx, contents...)
	byID := make(map[string]int, len(counts))
	for i, count := range counts {
		byID[ids[i]] = count
	}
	return byID, err
}

func (handlers) GetTopologyConf(ctx context.Context, id string) (string, error) {
	return answer(ctx, id, func(c *call) (string, error) { return string(c.topology.Conf().WithoutSecrets().JSON()), nil })
}

func (handlers) GetUserTopology(ctx context.Context, id string) (*wire.StormTopology, error) {
	return answer(ctx, id, func(c *call) (*wire.StormTopology, error) { return c.topology.Definition.Code, nil })
}

func (handlers) GetTopology(ctx context.Context, id string) (*wire.StormTopology, error) {
	return answer(ctx, id, func(c *call) (*wire.StormTopology, error) { return c.topology.Definition.System(), nil })
}

func (handlers) IsTopologyNameAllowed(ctx context.Context, name string) (bool, error) {
	return answer(ctx, name, func(c *call) (bool, error) {
		t, err := c.Role.Topologies().ByName(c.ctx, name)
		if topology.IsNotAlive(err) {
			return topology.CheckName(name) == nil, nil
		}
		// Storm's client gives up on false, so a submit that may turn out to be a deploy has to be let through.
		return err == nil && (t.Replaceable() || c.term != nil && c.term.Deploys.Expects(c.caller)), err
	})
}
