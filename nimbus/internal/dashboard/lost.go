package dashboard

import (
	"context"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/hint"
)

// lostAlerts names the blobs whose content a Nimbus has found missing or damaged in the bucket.
func (d *dashboard) lostAlerts(ctx context.Context) (alerts []alert, err error) {
	lost, err := d.source.Lost(ctx)
	if err != nil || len(lost) == 0 {
		return nil, err
	}
	records, err := d.source.Records(ctx)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r *blobstore.Record) bool { return !lost[r.Object] })
	named := slices.DeleteFunc(slices.Clone(records), (*blobstore.Record).Hidden)
	rows, err := d.rowsOf(ctx, named[:min(len(named), maxAlerts)], nil)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		alerts = append(alerts, row.LostAlert())
	}
	if more := len(records) - len(rows); more > 0 {
		detail := "It is missing or damaged for " + count(more, "key") + " that this page does not name. Nimbo’s own keys, such as those of releases, count too."
		alerts = append(alerts, newAlert("The bucket has lost content", detail, "List them all", "nimbo blobstore check --content"))
	}
	return alerts, nil
}

// LostAlert is for a blob that is Lost.
func (b blobRow) LostAlert() alert {
	const damage = "Its object is missing from the bucket, or damaged there"
	a := alert{Title: "The bucket has lost the content of blob", Key: b.Key}
	if len(b.Holders) > 0 {
		a.Detail = damage + ". Nimbus " + b.Holders[0] + " still has a copy."
		a.Advice = []advice{{"On that Nimbus’s host, upload the copy again", "nimbo blobstore check --content --repair"}}
		return a
	}
	a.Detail = damage + ", and no live Nimbus has a copy. It cannot be downloaded."
	a.Advice = []advice{
		{"Upload it again from a file of yours", hint.Command("blobstore update --file FILE", b.Key)},
		{"Or look for an earlier revision to restore", hint.Command("blobstore history", b.Key)},
	}
	return a
}
