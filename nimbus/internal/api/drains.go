package api

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/client"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// NimboListSupervisors shows every slot that is in use, and what runs there only if the caller may read that topology.
func (handlers) NimboListSupervisors(ctx context.Context) (string, error) {
	return answerJSON(ctx, "", func(c *call) ([]*client.Supervisor, error) {
		live, err := c.term.Topologies.Supervisors(c.ctx)
		if err != nil {
			return nil, err
		}
		topologies, err := c.term.Topologies.All(c.ctx)
		readable := map[string]bool{}
		for _, t := range topologies {
			readable[t.ID] = c.Policy.MayRead(c.ctx, c.caller, t)
		}
		all := withDrains(supervisorsOf(live, topologies), c.term.Scheduler)
		for _, s := range all {
			for i, w := range s.Workers {
				if !readable[w.TopologyID] {
					s.Workers[i] = client.SupervisorWorker{Port: w.Port, Stuck: w.Stuck}
				}
			}
		}
		return all, err
	})
}

func (handlers) NimboSetDrained(ctx context.Context, host string, drained bool) error {
	return do(ctx, host, func(c *call) error { return c.term.Scheduler.SetDrained(c.ctx, host, drained) })
}

// supervisorsOf returns those that are live or still have workers, in no order.
func supervisorsOf(live map[string]*wire.SupervisorInfo, topologies []*topology.Topology) []*client.Supervisor {
	byID := map[string]*client.Supervisor{}
	for id, info := range live {
		byID[id] = &client.Supervisor{
			Host: info.Hostname, ID: id, Live: true, Version: info.GetVersion(), UptimeSecs: info.GetUptimeSecs(), Slots: len(info.Meta),
			Workers: []client.SupervisorWorker{},
		}
	}
	for _, t := range topologies {
		for slot := range t.Assignment.Workers() {
			s := cmp.Or(byID[slot.Node], &client.Supervisor{Host: t.Assignment.Hosts[slot.Node], ID: slot.Node})
			s.Workers = append(s.Workers, client.SupervisorWorker{Port: slot.Port, Topology: t.Base.Name, TopologyID: t.ID})
			byID[slot.Node] = s
		}
	}
	return slices.AppendSeq([]*client.Supervisor{}, maps.Values(byID))
}

// withDrains gives each supervisor its state, adds the drained hosts that have none, and sorts them.
func withDrains(all []*client.Supervisor, scheduler *leader.Scheduler) []*client.Supervisor {
	workers := map[string]int{} // by host
	for _, s := range all {
		workers[s.Host] += len(s.Workers)
	}
	for _, host := range scheduler.DrainedHosts() {
		if _, listed := workers[host]; !listed {
			all = append(all, &client.Supervisor{Host: host, Workers: []client.SupervisorWorker{}})
		}
	}
	waits := scheduler.Waits()
	for _, s := range all {
		slices.SortFunc(s.Workers, func(a, b client.SupervisorWorker) int { return cmp.Compare(a.Port, b.Port) })
		switch drained := scheduler.Drained(s.Host); {
		case drained && workers[s.Host] > 0:
			s.State = client.SupervisorDraining
			for i := range s.Workers {
				w := &s.Workers[i]
				wait := waits[assignment.Slot{Node: s.ID, Port: w.Port}]
				w.Waiting = cmp.Or(wait.Reason, "it is about to move")
				w.Stuck = wait.Stuck
			}
		case drained:
			s.State = client.SupervisorDrained
		case !s.Live:
			s.State = client.SupervisorGone
		case scheduler.Blacklisted(s.Host):
			s.State = client.SupervisorBlacklisted
		default:
			s.State = client.SupervisorReady
		}
	}
	slices.SortFunc(all, func(a, b *client.Supervisor) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return all
}
