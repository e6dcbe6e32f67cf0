package dashboard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/hint"
)

const (
	listingWait = time.Minute
	maxHistory  = 100
)

var errListingLate = fmt.Errorf("the bucket’s records were not read within %s", span(listingWait))

type history struct {
	Changes []change // newest first
	Older   int      // that are not shown
	// Earlier is the newest record with other content than the key has now, and Restore the command that brings it back.
	Earlier *blobstore.Record
	Restore string
	Problem error
}

type change struct {
	*blobstore.Record
	What string
}

// withListing runs read, which lists the bucket's records, once no other page is doing so.
func (d *dashboard) withListing(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, listingWait, errListingLate)
	defer cancel()
	select {
	case d.listing <- struct{}{}:
		defer func() { <-d.listing }()
		return read(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (d *dashboard) history(ctx context.Context, key string) history {
	var records []*blobstore.Record
	err := d.withListing(ctx, func(ctx context.Context) (err error) {
		records, err = d.source.History(ctx, key)
		return err
	})
	if err != nil && !errors.Is(err, blobstore.ErrNotFound) {
		return history{Problem: err}
	}
	h := history{Older: max(len(records)-maxHistory, 0)}
	for i := len(records) - 1; i >= h.Older; i-- {
		r := records[i]
		h.Changes = append(h.Changes, change{r, whatHappened(r, records[:i])})
		if h.Earlier == nil && !r.Deleted && r.SHA256 != h.Changes[0].SHA256 {
			h.Earlier = r
			h.Restore = hint.Command("blobstore restore --revision "+r.Revision.String(), key)
		}
	}
	return h
}

// whatHappened describes a commit. A record holds only the state after it, so it is compared with the key's earlier
// records, which are oldest first.
func whatHappened(r *blobstore.Record, earlier []*blobstore.Record) string {
	switch {
	case r.Deleted:
		return "Deleted"
	case len(earlier) == 0 && r.Previous == nil: // an older Nimbo wrote it
		return "Created or changed"
	case len(earlier) == 0 && *r.Previous == blobstore.Revision{}:
		return "Created"
	case len(earlier) == 0:
		return "Changed; earlier records are no longer kept"
	}
	last := earlier[len(earlier)-1]
	if r.Object == last.Object {
		return whatChangedInMeta(last.Meta, r.Meta)
	}
	// An upload makes a new object, and a restore goes back to an old one.
	for i := len(earlier) - 1; i >= 0; i-- {
		if earlier[i].Object == r.Object {
			return "Restored from " + earlier[i].Revision.String()
		}
	}
	switch {
	case last.Deleted:
		return "Created"
	case last.SHA256 == r.SHA256:
		return "Same content uploaded again"
	}
	return "Content changed"
}

func whatChangedInMeta(before, after blobstore.Meta) string {
	acl := !reflect.DeepEqual(before.ACL, after.ACL) && len(before.ACL)+len(after.ACL) > 0
	replication := before.Replication != after.Replication
	switch {
	case acl && replication:
		return "ACL and replication changed"
	case acl:
		return "ACL changed"
	case replication && after.Replication > 0:
		return fmt.Sprint("Replication changed to ", after.Replication)
	case replication:
		return "Replication changed to the default"
	}
	return "Written again, with no change"
}
