package api

import (
	"context"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Nimbo's own calls about blobs and their past. The store checks the ACLs, and the replies hold its records as they are.

func (handlers) NimboListBlobs(ctx context.Context, from string, limit int32) (string, error) {
	return answerJSON(ctx, "", func(c *call) ([]*blobstore.Record, error) {
		snapshot, err := c.Store.Snapshot(c.ctx)
		if err != nil {
			return nil, err
		}
		return snapshot.Readable(c.ctx, from, min(int(limit), listPage)), nil
	})
}

func (handlers) NimboListDeleted(ctx context.Context) (string, error) {
	return answerJSON(ctx, "", func(c *call) ([]blobstore.Deletion, error) { return c.Store.Deleted(c.ctx) })
}

func (handlers) NimboGetHistory(ctx context.Context, key string) (string, error) {
	return answerJSON(ctx, key, func(c *call) ([]*blobstore.Record, error) { return c.Store.History(c.ctx, key) })
}

func (handlers) NimboBeginDownload(ctx context.Context, key, revision string) (*wire.BeginDownloadResult_, error) {
	return answer(ctx, key, func(c *call) (*wire.BeginDownloadResult_, error) {
		parsed, err := blobstore.ParseRevision(revision)
		if err != nil {
			return nil, err
		}
		session, record, err := c.Transfers.BeginDownloadOf(c.ctx, key, parsed)
		if err != nil {
			return nil, err
		}
		return &wire.BeginDownloadResult_{Session: session, Version: record.Version, DataSize: &record.Size}, nil
	})
}

// restorePlan is what a client passes to nimboRestore. With it, the call can be repeated.
type restorePlan struct {
	To   *blobstore.Record `json:"to"`
	AsOf string            `json:"as_of"`
}

// NimboPlanRestore takes an empty revision for the one that undoes the latest overwrite or delete.
func (handlers) NimboPlanRestore(ctx context.Context, key, revision string) (string, error) {
	return answerJSON(ctx, key, func(c *call) (plan restorePlan, err error) {
		var parsed blobstore.Revision
		if revision != "" {
			if parsed, err = blobstore.ParseRevision(revision); err != nil {
				return plan, err
			}
		}
		head, err := c.Store.Head(c.ctx)
		if err != nil {
			return plan, err
		}
		plan.AsOf = head.String()
		plan.To, err = c.Store.Restore(c.ctx, key, parsed, true)
		return plan, err
	})
}

func (handlers) NimboRestore(ctx context.Context, key, revision, asOf string) error {
	return do(ctx, key, func(c *call) error {
		to, err := blobstore.ParseRevision(revision)
		if err != nil {
			return err
		}
		head, err := blobstore.ParseRevision(asOf)
		if err != nil {
			return err
		}
		return c.Store.RestoreOnce(c.ctx, key, to, head)
	})
}
