package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	blobsPerPage = 50
	historyWait  = time.Minute
	maxHistory   = 100
)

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
		rows[i] = blobRow{Record: r, Holders: holders[i], Factor: factor, Lacking: lacking, Users: users[r.Key]}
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
	return page{template: "blobs", Title: "Blobs", Data: blobsData{paging, totalsOf(matches).Bytes, rows}}, err
}

type blobData struct {
	Key       string
	Blob      *blobRow // nil if the key has none
	Retention time.Duration
	// History is slow in a large store, so it sends the page so far before it begins.
	History func() history
}

// blob also serves a key that has been deleted, for its history.
func (d *dashboard) blob(ctx context.Context, r request) (page, error) {
	key := r.param("key")
	if err := blobstore.CheckKey(key); err != nil {
		return notFound("No such blob", err), nil
	}
	records, err := d.source.Records(ctx)
	if err != nil {
		return page{}, err
	}
	data := blobData{Key: key, Retention: d.settings.Store.Retention, History: func() history {
		_ = r.flush() // a client that has gone ends the context too
		return d.history(r.Context(), key)
	}}
	if record := find(records, key); record != nil {
		rows, err := d.rowsWithUsers(ctx, record)
		if err != nil {
			return page{}, err
		}
		data.Blob = &rows[0]
	}
	return page{template: "blob", Title: key, Data: data}, nil
}

type history struct {
	Changes []change // newest first
	Older   int      // that are not shown
	Problem error
}

type change struct {
	*blobstore.Record
	What string
}

func (d *dashboard) history(ctx context.Context, key string) history {
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	select {
	case d.listing <- struct{}{}:
		defer func() { <-d.listing }()
	case <-ctx.Done():
		return history{Problem: fmt.Errorf("other histories were being read for %s", historyWait)}
	}
	records, err := d.source.History(ctx, key)
	if err != nil && !errors.Is(err, blobstore.ErrNotFound) {
		return history{Problem: err}
	}
	h := history{Older: max(len(records)-maxHistory, 0)}
	for i := len(records) - 1; i >= h.Older; i-- {
		what := "Content changed"
		switch r := records[i]; {
		case r.Deleted:
			what = "Deleted"
		case i == 0: // what came before may have been collected
			what = "Oldest kept"
		case records[i-1].Deleted:
			what = "Created"
		case records[i-1].SHA256 == r.SHA256:
			what = "Same content"
		}
		h.Changes = append(h.Changes, change{records[i], what})
	}
	return h
}
