package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// A page of the longest keys fits a client's frame.
	listPage = 1000
	// listCursor starts a listing's session, which is the last key of the page before. Nothing is kept between pages.
	listCursor = "after:"
)

func (handlers) GetBlobMeta(ctx context.Context, key string) (*wire.ReadableBlobMeta, error) {
	return answer(ctx, key, func(c *call) (*wire.ReadableBlobMeta, error) {
		record, err := c.Store.GetFor(c.ctx, key, blobstore.All)
		if err != nil {
			return nil, err
		}
		return &wire.ReadableBlobMeta{Settable: blobmeta.ToWire(record.Meta), Version: record.Version}, nil
	})
}

func (handlers) IsRemoteBlobExists(ctx context.Context, key string) (bool, error) {
	return answer(ctx, key, func(c *call) (bool, error) {
		_, err := c.Store.GetFor(c.ctx, key, blobstore.All)
		if errors.Is(err, blobstore.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	})
}

func (handlers) SetBlobMeta(ctx context.Context, key string, settable *wire.SettableBlobMeta) error {
	return do(ctx, key, func(c *call) error {
		_, err := c.Store.SetMeta(c.ctx, key, func(old blobstore.Meta) (blobstore.Meta, error) {
			if err := old.ACL.Permit(c.ctx, key, blobstore.Admin); err != nil {
				return old, err
			}
			return c.metaFromWire(settable, blobstore.Admin)
		})
		return err
	})
}

func (handlers) DeleteBlob(ctx context.Context, key string) error {
	return do(ctx, key, func(c *call) error { return c.Guard.Delete(c.ctx, key) })
}

func (handlers) ListBlobs(ctx context.Context, session string) (*wire.ListBlobsResult_, error) {
	return answer(ctx, "", func(c *call) (*wire.ListBlobsResult_, error) {
		after, ok := strings.CutPrefix(session, listCursor)
		if !ok && session != "" {
			return nil, fmt.Errorf("unknown listing session %.80q: begin with an empty one", session)
		}
		keys, err := c.Store.List(c.ctx, after, listPage)
		if len(keys) > 0 {
			after = keys[len(keys)-1]
		}
		return &wire.ListBlobsResult_{Keys: keys, Session: listCursor + after}, err
	})
}

func (handlers) GetBlobReplication(ctx context.Context, key string) (int32, error) {
	return answer(ctx, key, func(c *call) (int32, error) {
		record, err := c.Store.GetFor(c.ctx, key, blobstore.Read)
		if err != nil {
			return 0, err
		}
		counts, _, err := c.Mirror.Replicas(c.ctx, record.Content)
		if err != nil {
			return 0, err
		}
		return int32(counts[0]), nil
	})
}

func (handlers) UpdateBlobReplication(ctx context.Context, key string, factor int32) (int32, error) {
	return answer(ctx, key, func(c *call) (int32, error) {
		if factor <= 0 {
			factor = int32(c.Settings.Store.Replication)
		}
		_, err := c.Store.SetMeta(c.ctx, key, func(meta blobstore.Meta) (blobstore.Meta, error) {
			meta.Replication = factor
			return meta, nil
		})
		return factor, err
	})
}

// CreateStateInZookeeper has nothing left to do: finishing an upload has put its state there.
func (handlers) CreateStateInZookeeper(ctx context.Context, key string) error {
	return do(ctx, key, func(*call) error { return nil })
}

func (c *call) metaFromWire(settable *wire.SettableBlobMeta, guaranteed blobstore.Rights) (blobstore.Meta, error) {
	meta, err := blobmeta.FromWire(settable)
	if err == nil {
		meta.ACL, err = meta.ACL.Normalize(c.caller.User, guaranteed)
	}
	return meta, err
}
