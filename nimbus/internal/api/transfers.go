package api

import (
	"context"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// A Java client disconnects on a reply over its nimbus.thrift.max_buffer_size. We cannot learn its value, so chunks
	// fit both ours and the default.
	clientFrame   = 1 << 20
	chunkOverhead = 37
)

func (handlers) BeginCreateBlob(ctx context.Context, key string, settable *wire.SettableBlobMeta) (string, error) {
	return answer(ctx, key, func(c *call) (string, error) {
		meta, err := c.metaFromWire(settable, blobstore.All)
		if err != nil {
			return "", err
		}
		return c.Transfers.BeginCreate(c.ctx, key, meta)
	})
}

func (handlers) BeginUpdateBlob(ctx context.Context, key string) (string, error) {
	return answer(ctx, key, func(c *call) (string, error) { return c.Transfers.BeginUpdate(c.ctx, key) })
}

func (handlers) UploadBlobChunk(ctx context.Context, session string, chunk []byte) error {
	return do(ctx, "", func(c *call) error { return c.uploaded(chunk, c.Transfers.Append(c.ctx, session, chunk)) })
}

// uploaded counts a chunk unless err refused it, and returns err.
func (c *call) uploaded(chunk []byte, err error) error {
	if err == nil {
		c.Metrics.Uploaded.Add(float64(len(chunk)))
	}
	return err
}

func (handlers) FinishBlobUpload(ctx context.Context, session string) error {
	return do(ctx, "", func(c *call) error {
		*c.subject = c.Transfers.KeyOf(session)
		return c.Transfers.Finish(c.ctx, session)
	})
}

func (handlers) CancelBlobUpload(ctx context.Context, session string) error {
	return do(ctx, "", func(c *call) error {
		*c.subject = c.Transfers.KeyOf(session)
		return c.Transfers.Cancel(c.ctx, session)
	})
}

func (handlers) BeginBlobDownload(ctx context.Context, key string) (*wire.BeginDownloadResult_, error) {
	return answer(ctx, key, func(c *call) (*wire.BeginDownloadResult_, error) {
		session, record, err := c.Transfers.BeginDownload(c.ctx, key)
		if err != nil {
			return nil, err
		}
		return &wire.BeginDownloadResult_{Session: session, Version: record.Version, DataSize: &record.Size}, nil
	})
}

func (handlers) DownloadBlobChunk(ctx context.Context, session string) ([]byte, error) {
	return answer(ctx, "", func(c *call) ([]byte, error) {
		limit := max(min(c.Settings.MaxFrame, clientFrame)-chunkOverhead, 1)
		key := c.Transfers.KeyOf(session)
		chunk, err := c.Transfers.NextChunk(c.ctx, session, limit, rpc.Scratch)
		if err == nil && len(chunk) == 0 && c.term != nil {
			c.term.Delivery.Downloaded(key)
		}
		c.Metrics.Downloaded.Add(float64(len(chunk)))
		return chunk, err
	})
}

// BeginFileUpload works on any Nimbus, since the inbox is in the bucket.
func (handlers) BeginFileUpload(ctx context.Context) (string, error) {
	return answer(ctx, "", func(c *call) (string, error) { return c.Transfers.BeginJar(c.ctx) })
}

func (handlers) UploadChunk(ctx context.Context, location string, chunk []byte) error {
	return do(ctx, location, func(c *call) error { return c.uploaded(chunk, c.Transfers.AppendJar(c.ctx, location, chunk)) })
}

func (handlers) FinishFileUpload(ctx context.Context, location string) error {
	return do(ctx, location, func(c *call) error { return c.Transfers.FinishJar(c.ctx, location) })
}

// BeginFileDownload is Storm 1.x's way to read a blob.
func (handlers) BeginFileDownload(ctx context.Context, key string) (string, error) {
	return answer(ctx, key, func(c *call) (string, error) {
		session, _, err := c.Transfers.BeginDownload(c.ctx, key)
		return session, err
	})
}

func (h handlers) DownloadChunk(ctx context.Context, session string) ([]byte, error) {
	return h.DownloadBlobChunk(ctx, session)
}
