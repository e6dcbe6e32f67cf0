package dashboard

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const blobsPerPage = 50

// orders has the orders of a list of blobs other than by key, which is how they come.
var orders = map[string]func(a, b *blobstore.Record) int{
	"size": func(a, b *blobstore.Record) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), strings.Compare(a.Key, b.Key))
	},
	"changed": func(a, b *blobstore.Record) int { return b.Revision.Compare(a.Revision) },
}

type blobRow struct {
	*blobstore.Record
	Holders []string
	Factor  int
	Lacking []struct{} // one for each further Nimbus that should hold it
	Users   []*topology.Topology
	// Lost is set if a Nimbus has found its content missing or damaged in the bucket.
	Lost bool
}

// visibleRecords leaves out the store's own keys. That of an anonymous user's jar is all it takes to submit the jar.
func (d *dashboard) visibleRecords(ctx context.Context) ([]*blobstore.Record, error) {
	records, err := d.source.Records(ctx)
	return slices.DeleteFunc(records, (*blobstore.Record).Hidden), err
}

func find(records []*blobstore.Record, key string) *blobstore.Record {
	if i, ok := slices.BinarySearchFunc(records, key, func(r *blobstore.Record, key string) int { return strings.Compare(r.Key, key) }); ok {
		return records[i]
	}
	return nil
}

func (d *dashboard) rowsOf(ctx context.Context, records []*blobstore.Record, topologies []*topology.Topology) ([]blobRow, error) {
	var contents []blobstore.Content
	for _, r := range records {
		contents = append(contents, r.Content)
	}
	holders, live, err := d.source.Holders(ctx, contents...)
	if err != nil {
		return nil, err
	}
	lost, err := d.source.Lost(ctx)
	if err != nil {
		return nil, err
	}
	users := map[string][]*topology.Topology{}
	for _, t := range topologies {
		for _, key := range t.Keys() {
			users[key] = append(users[key], t)
		}
	}
	rows := make([]blobRow, len(records))
	for i, r := range records {
		factor := cmp.Or(max(int(r.Replication), 0), d.settings.Store.Replication)
		lacking := make([]struct{}, max(min(factor, live)-len(holders[i]), 0))
		rows[i] = blobRow{Record: r, Holders: holders[i], Factor: factor, Lacking: lacking, Users: users[r.Key], Lost: lost[r.Object]}
	}
	return rows, nil
}

// rowsWithUsers is rowsOf for a page that has not read the topologies.
func (d *dashboard) rowsWithUsers(ctx context.Context, records ...*blobstore.Record) ([]blobRow, error) {
	topologies, err := d.source.Topologies().All(ctx)
	if err != nil {
		return nil, err
	}
	return d.rowsOf(ctx, records, topologies)
}

type blobsData struct {
	Paging paging
	Bytes  int64 // of the matches
	Rows   []blobRow
	// Deleted is set on the first page of a search. It is slow in a large store, so it sends the page so far before it begins.
	Deleted func() deletedList
}

func (d *dashboard) blobs(ctx context.Context, r request) (page, error) {
	records, err := d.visibleRecords(ctx)
	if err != nil {
		return page{}, err
	}
	matches := search(records, r.param("q"), func(r *blobstore.Record) string { return r.Key })
	if order := orders[r.param("sort")]; order != nil {
		slices.SortFunc(matches, order)
	}
	shown, paging := paginate(r, len(records), matches, blobsPerPage)
	rows, err := d.rowsWithUsers(ctx, shown...)
	data := blobsData{Paging: paging, Bytes: totalsOf(matches).Bytes, Rows: rows}
	if paging.Query != "" && paging.Number == 1 {
		data.Deleted = func() deletedList {
			_ = r.flush() // a client that has gone ends the context too
			return d.deletedMatches(r, deletedInSearch)
		}
	}
	return page{template: "blobs", Title: "Blobs", Data: data}, err
}
