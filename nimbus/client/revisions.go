package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// The methods in this file need a Nimbo, and can fail with [ErrUnsupported].

// detailsPage is how many blobs one call describes.
const detailsPage = 500

// A BlobRevision is a key's state after one change. As JSON it is the store's record.
type BlobRevision struct {
	BlobInfo
	// Revision is a name such as "1.42".
	Revision string
	Time     time.Time
	// Deleted is set if the change was a delete, which has no content, version or ACL.
	Deleted bool
	Size    int64
	SHA256  string

	record json.RawMessage
}

// MarshalJSON returns the record that r was read from.
func (r BlobRevision) MarshalJSON() ([]byte, error) { return r.record.MarshalJSON() }

// UnmarshalJSON reads a record.
func (r *BlobRevision) UnmarshalJSON(data []byte) error {
	var record struct {
		Key, SHA256   string
		Revision      struct{ Generation, Sequence int64 }
		Size, Version int64
		Replication   int
		Deleted       bool
		Time          time.Time
		ACL           []struct {
			User   bool
			Name   string
			Rights Rights
		}
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return err
	}
	*r = BlobRevision{
		BlobInfo: BlobInfo{Key: record.Key, Version: record.Version, ReplicationFactor: max(record.Replication, 0)},
		Revision: fmt.Sprint(record.Revision.Generation, ".", record.Revision.Sequence),
		Time:     record.Time, Deleted: record.Deleted, Size: record.Size, SHA256: record.SHA256,
	}
	for _, entry := range record.ACL {
		r.ACL = append(r.ACL, Grant{Everyone: !entry.User, User: entry.Name, Rights: entry.Rights})
	}
	return r.record.UnmarshalJSON(data)
}

// A DeletedBlob can still be restored.
type DeletedBlob struct {
	// Last is its revision from before the delete.
	Last BlobRevision `json:"last"`
	Time time.Time    `json:"time"`
	// Until is the end of the retention time, after which it may go at any moment.
	Until time.Time `json:"until"`
}

// ListDetails returns the current revision of each blob that the caller may read, in key order.
func (c *Client) ListDetails(ctx context.Context) (all []BlobRevision, _ error) {
	for from := ""; ; from = all[len(all)-1].Key + "\x00" {
		page, err := c.detailsFrom(ctx, from, detailsPage)
		if err != nil {
			return nil, fmt.Errorf("list blobs: %w", err)
		}
		if len(page) == 0 {
			return all, nil
		}
		all = append(all, page...)
	}
}

// Details returns a blob's current revision, or fails with [ErrNotFound].
func (c *Client) Details(ctx context.Context, key string) (BlobRevision, error) {
	page, err := c.detailsFrom(ctx, key, 1)
	if err == nil && len(page) == 1 && page[0].Key == key {
		return page[0], nil
	}
	if err == nil {
		_, err = c.Replication(ctx, key) // which needs the same right, and tells a missing key from a denied one
		err = errors.Unwrap(err)
	}
	return BlobRevision{}, about("stat", key, cmp.Or(err, ErrNotFound))
}

func (c *Client) detailsFrom(ctx context.Context, from string, limit int32) ([]BlobRevision, error) {
	return ask[[]BlobRevision](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboListBlobs(ctx, from, limit) })
}

// ListDeleted returns the deleted blobs that the caller could read, in key order.
func (c *Client) ListDeleted(ctx context.Context) (deleted []DeletedBlob, err error) {
	deleted, err = ask[[]DeletedBlob](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboListDeleted(ctx) })
	if err != nil {
		return nil, fmt.Errorf("list deleted blobs: %w", err)
	}
	return deleted, nil
}

// History returns the key's revisions that are kept and that the caller may read, oldest first. It fails with [ErrNotFound]
// if the key has none.
func (c *Client) History(ctx context.Context, key string) (history []BlobRevision, err error) {
	history, err = ask[[]BlobRevision](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboGetHistory(ctx, key) })
	return history, about("list the history of", key, err)
}

// DownloadRevision is [Client.Download] for one of the revisions in a key's history.
func (c *Client) DownloadRevision(ctx context.Context, key, revision string, w io.Writer) (int64, error) {
	return c.download(ctx, key, w, func(nimbus *conn) (*wire.BeginDownloadResult_, error) {
		begun, err := nimbus.NimboBeginDownload(ctx, key, revision)
		return begun, own(err)
	})
}

// RestoreOptions say what [Client.Restore] does. The zero value undoes the latest overwrite or delete.
type RestoreOptions struct {
	Revision string
	// DryRun only finds the revision.
	DryRun bool
}

// Restore gives a key the content of an earlier revision again, and returns that revision. It chooses the revision first, so
// it can repeat the change after a lost reply without undoing it. After [ErrUnconfirmed] the caller can do the same, by
// naming the returned revision.
func (c *Client) Restore(ctx context.Context, key string, opts RestoreOptions) (BlobRevision, error) {
	type restorePlan struct {
		To   BlobRevision
		AsOf string `json:"as_of"`
	}
	plan, err := ask[restorePlan](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboPlanRestore(ctx, key, opts.Revision) })
	if err != nil || opts.DryRun {
		return plan.To, about("restore", key, err)
	}
	var doubt error // about an attempt that may have taken effect
	err = c.call(ctx, func(nimbus *conn) error {
		err := own(nimbus.NimboRestore(ctx, key, plan.To.Revision, plan.AsOf))
		if f, ok := errors.AsType[final](unconfirmed(err)); ok {
			doubt = f.error
		}
		return err
	})
	if err != nil {
		err = cmp.Or(doubt, err)
	}
	return plan.To, about("restore", key, err)
}
