package dashboard

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
)

type blobData struct {
	Key  string
	Blob *blobRow // nil if the key has none
	// Deleted is set if the key has no blob, and can be restored.
	Deleted   *deletedRow
	Retention time.Duration
	// History is slow in a large store, so it sends the page so far before it begins.
	History func() history
}

func (d *dashboard) blob(ctx context.Context, r request) (page, error) {
	key := r.param("key")
	if err := blobstore.CheckKey(key); err != nil {
		return notFound("No such blob", key, err.Error()), nil
	}
	records, err := d.source.Records(ctx)
	if err != nil {
		return page{}, err
	}
	record := find(records, key)
	if record == nil {
		return d.absentBlob(r.Context(), key), nil
	}
	rows, err := d.rowsWithUsers(ctx, record)
	if err != nil {
		return page{}, err
	}
	data := blobData{Key: key, Blob: &rows[0], Retention: d.settings.Store.Retention, History: func() history {
		_ = r.flush() // a client that has gone ends the context too
		return d.history(r.Context(), key)
	}}
	return page{template: "blob", Title: key, Data: data}, nil
}

// absentBlob reads the history first, since only that tells a deleted key from an unknown one.
func (d *dashboard) absentBlob(ctx context.Context, key string) page {
	h := d.history(ctx, key)
	retention := d.settings.Store.Retention
	if h.Problem == nil && len(h.Changes) == 0 {
		return notFound("No such blob", key, "No blob has this key, and none that had it can still be restored.")
	}
	data := blobData{Key: key, Retention: retention, History: func() history { return h }}
	if h.Earlier != nil && h.Changes[0].Deleted {
		deleted := h.Changes[0].Time
		data.Deleted = new(rowOfDeletion(blobstore.Deletion{Last: h.Earlier, Time: deleted, Until: deleted.Add(retention)}))
	}
	return page{template: "blob", Title: key, Data: data}
}
