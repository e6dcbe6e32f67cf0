package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	overviewTopologies = 3
	overviewBlobs      = 5
)

type overviewData struct {
	Tally tally
	// Troubled has the first of the topologies in trouble, and MoreTroubled counts the rest.
	Troubled     []topologyCard
	MoreTroubled int
	// UnknownReason is that of the first topology whose health is unknown.
	UnknownReason string

	Alerts    []alert
	Store     blobstore.Status
	Retention time.Duration
	Nimbuses  []nimbusRow

	// Blobs is nil if they cannot be listed.
	Blobs                  *blobTotals
	Recent                 []blobRow
	Topologies             []topologyCard
	TopologyCount, Workers int
}

type blobTotals struct {
	Count int
	Bytes int64
}

type nimbusRow struct {
	status.Peer
	Uptime time.Duration
	Behind int // commits that its mirror has yet to look at
	Held   int // the percentage of its copies, present and missing, that are present
}

// overview shows what it can: only ZooKeeper is indispensable.
func (d *dashboard) overview(ctx context.Context, _ request) (page, error) {
	cluster, err := d.source.Status(ctx)
	if err != nil {
		return page{}, err
	}
	store, nimbuses := cluster.Store, cluster.Nimbuses
	topologies, err := d.source.Topologies().All(ctx)
	if err != nil {
		return page{}, err
	}
	data := overviewData{Store: store, Retention: d.settings.Store.Retention, TopologyCount: len(topologies)}
	for _, n := range nimbuses {
		data.Nimbuses = append(data.Nimbuses, rowOfNimbus(n, store.Head))
	}
	for _, t := range topologies {
		data.Workers += len(t.Assignment.Workers())
	}
	data.addVerdicts(topologies)

	records, err := d.visibleRecords(ctx)
	if err == nil {
		data.Blobs = totalsOf(records)
		slices.SortFunc(records, orders["changed"])
		data.Recent, err = d.rowsOf(ctx, records[:min(len(records), overviewBlobs)], topologies)
	}
	var lost []alert
	if err == nil {
		lost, err = d.lostAlerts(ctx)
	}
	data.Alerts = slices.Concat(storeAlerts(cluster, err), lost, nimbusAlerts(nimbuses), findingAlerts(cluster.Topologies))
	return page{template: "overview", Title: "Overview", Data: data}, nil
}

func (o *overviewData) addVerdicts(topologies []*topology.Topology) {
	topologies = worstFirst(topologies)
	o.Tally = tallyOf(topologies)
	o.Topologies = cardsOf(topologies[:min(len(topologies), overviewTopologies)])
	o.Troubled = o.Topologies[:min(o.Tally.Trouble, overviewTopologies)]
	o.MoreTroubled = o.Tally.Trouble - len(o.Troubled)
	if o.Tally.Unknown > 0 {
		o.UnknownReason = topologies[o.Tally.Trouble].Health.Reason
	}
}

func totalsOf(records []*blobstore.Record) *blobTotals {
	totals := &blobTotals{Count: len(records)}
	for _, r := range records {
		totals.Bytes += r.Size
	}
	return totals
}

func rowOfNimbus(n status.Peer, head blobstore.Revision) nimbusRow {
	row := nimbusRow{Peer: n, Uptime: time.Duration(n.UptimeSecs) * time.Second, Held: 100}
	if m := n.Mirror; m != nil {
		row.Behind = int(max(head.Sequence-m.Revision.Sequence, 0))
		if m.Missing > 0 {
			row.Held = 100 * m.Copies / (m.Copies + m.Missing)
		}
	}
	return row
}
