package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/hint"
)

const (
	// deletedInSearch is how many deleted blobs follow the results of a search.
	deletedInSearch = 10
	// deletionsAge is how long a listing is used again while there is no commit. A collection can end a deletion without one.
	deletionsAge = time.Minute
)

// deletions is one listing of the deleted keys. It is never modified.
type deletions struct {
	all    []blobstore.Deletion // the latest first
	head   blobstore.Revision
	listed time.Time
}

type deletedRow struct {
	blobstore.Deletion
	Restore string // a command
}

// Overdue reports whether the retention time is over, so that the next collection removes the content.
func (r deletedRow) Overdue() bool { return time.Now().After(r.Until) }

func rowOfDeletion(d blobstore.Deletion) deletedRow {
	return deletedRow{d, hint.Command("blobstore restore", d.Last.Key)}
}

type deletedList struct {
	Paging  paging
	Rows    []deletedRow
	Problem error
}

// allDeleted returns a slice that the caller owns. It lists the bucket only if its last answer may be out of date.
func (d *dashboard) allDeleted(ctx context.Context) (all []blobstore.Deletion, err error) {
	err = d.withListing(ctx, func(ctx context.Context) error {
		head, err := d.source.Head(ctx)
		if err != nil {
			return err
		}
		if head != d.deletions.head || time.Since(d.deletions.listed) > deletionsAge {
			found, err := d.source.Deleted(ctx)
			if err != nil {
				return err
			}
			slices.SortStableFunc(found, func(a, b blobstore.Deletion) int { return b.Time.Compare(a.Time) })
			d.deletions = deletions{all: found, head: head, listed: time.Now()}
		}
		all = slices.Clone(d.deletions.all)
		return nil
	})
	return all, err
}

// deletedMatches returns the requested page of the deleted blobs that match the request's search.
func (d *dashboard) deletedMatches(r request, size int) deletedList {
	all, err := d.allDeleted(r.Context())
	matches := search(all, r.param("q"), func(d blobstore.Deletion) string { return d.Last.Key })
	shown, paging := paginate(r, len(all), matches, size)
	list := deletedList{Paging: paging, Problem: err}
	for _, deletion := range shown {
		list.Rows = append(list.Rows, rowOfDeletion(deletion))
	}
	return list
}

func (d *dashboard) deleted(_ context.Context, r request) (page, error) {
	list := d.deletedMatches(r, blobsPerPage)
	return page{template: "deleted", Title: "Deleted blobs", Data: list}, list.Problem
}
