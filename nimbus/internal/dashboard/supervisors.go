package dashboard

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const supervisorsPerPage = 50

// Hosts is what keeps new workers off some hosts.
type Hosts struct {
	Drained []string
	// Blacklisted is nil on a follower: the blacklist is only in the leader's memory.
	Blacklisted func(host string) bool
}

// supervisorRow is a supervisor that is live or still has workers, or else a drained host that has none and so no ID.
type supervisorRow struct {
	Host, ID, Version string
	// State is as `nimbo supervisors` has it. A follower says "live", since it cannot tell ready from blacklisted.
	State          string
	Live           bool
	Uptime         time.Duration
	Workers, Slots int
	Used, Offer    topology.Amounts
	Topologies     []*topology.Topology
	Undrain        string // a command, if its host is drained
}

type supervisorsData struct {
	Paging paging
	Rows   []*supervisorRow
	// The figures count all live supervisors, whatever the search. FreeSlots leaves out those of drained hosts.
	Live, Slots, FreeSlots, DrainedHosts int
	KnowsBlacklist                       bool
}

func (d *dashboard) supervisors(ctx context.Context, r request) (page, error) {
	source := d.source.Topologies()
	live, err := source.Supervisors(ctx)
	if err != nil {
		return page{}, err
	}
	topologies, err := source.All(ctx)
	if err != nil {
		return page{}, err
	}
	hosts, err := d.source.Hosts(ctx)
	if err != nil {
		return page{}, err
	}
	rows := withStates(supervisorRows(live, topologies), hosts)
	data := supervisorsData{Live: len(live), DrainedHosts: len(hosts.Drained), KnowsBlacklist: hosts.Blacklisted != nil}
	for _, row := range rows {
		data.Slots += row.Slots
		if !slices.Contains(hosts.Drained, row.Host) {
			data.FreeSlots += max(row.Slots-row.Workers, 0)
		}
	}
	matches := search(rows, r.param("q"), func(row *supervisorRow) string { return row.Host + " " + row.ID + " " + row.State })
	data.Rows, data.Paging = paginate(r, len(rows), matches, supervisorsPerPage)
	return page{template: "supervisors", Title: "Supervisors", Data: data}, nil
}

// supervisorRows returns those that are live or still have workers, in no order.
func supervisorRows(live map[string]*wire.SupervisorInfo, topologies []*topology.Topology) []*supervisorRow {
	byID := map[string]*supervisorRow{}
	for id, info := range live {
		byID[id] = &supervisorRow{
			Host: info.Hostname, ID: id, Version: info.GetVersion(), Live: true,
			Uptime: time.Duration(info.GetUptimeSecs()) * time.Second, Slots: len(info.Meta), Offer: topology.Offer(info),
		}
	}
	for _, t := range topologies {
		workers := t.Assignment.Workers()
		for slot := range workers {
			if byID[slot.Node] == nil {
				byID[slot.Node] = &supervisorRow{Host: t.Assignment.Hosts[slot.Node], ID: slot.Node}
			}
			byID[slot.Node].Workers++
		}
		for node, used := range t.Usage(workers) {
			if row := byID[node]; row != nil {
				row.Used.Add(used)
				row.Topologies = append(row.Topologies, t)
			}
		}
	}
	return slices.Collect(maps.Values(byID))
}

// withStates gives each row its state, adds the drained hosts that have no row, and sorts them by host.
func withStates(rows []*supervisorRow, hosts Hosts) []*supervisorRow {
	workers := map[string]int{} // by host
	for _, row := range rows {
		workers[row.Host] += row.Workers
	}
	drained := map[string]bool{}
	for _, host := range hosts.Drained {
		drained[host] = true
		if _, listed := workers[host]; !listed {
			rows = append(rows, &supervisorRow{Host: host})
		}
	}
	for _, row := range rows {
		switch {
		case drained[row.Host] && workers[row.Host] > 0:
			row.State = "draining"
		case drained[row.Host]:
			row.State = "drained"
		case !row.Live:
			row.State = "gone"
		case hosts.Blacklisted == nil:
			row.State = "live"
		case hosts.Blacklisted(row.Host):
			row.State = "blacklisted"
		default:
			row.State = "ready"
		}
		if drained[row.Host] {
			row.Undrain = hint.Command("undrain", row.Host)
		}
	}
	slices.SortFunc(rows, func(a, b *supervisorRow) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return rows
}

// A gauge is how much of something is taken.
type gauge struct {
	Label, Text string
	// Percent is at most 100. It means nothing unless the capacity is Known.
	Percent     int
	Known, Over bool
}

// Gauges returns its slots, CPU and memory.
func (s *supervisorRow) Gauges() []gauge {
	return []gauge{
		gaugeOf("Slots", float64(s.Workers), float64(s.Slots), func(n float64) string { return number(int(n)) }),
		gaugeOf("CPU", s.Used.CPU, s.Offer.CPU, func(percent float64) string { return number(int(percent)) + "%" }),
		gaugeOf("Memory", s.Used.Memory, s.Offer.Memory, func(mib float64) string { return size(int64(mib * (1 << 20))) }),
	}
}

func gaugeOf(label string, used, capacity float64, format func(float64) string) gauge {
	g := gauge{Label: label, Text: "–"}
	switch {
	case capacity > 0:
		g.Text = format(used) + " of " + format(capacity)
		g.Percent = int(min(100*used/capacity, 100))
		g.Known = true
		g.Over = used > capacity
	case used > 0:
		g.Text = format(used)
	}
	return g
}
