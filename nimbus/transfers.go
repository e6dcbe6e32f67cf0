package nimbus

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

func (s *service) BeginCreateBlob(ctx context.Context, key string, settable *wire.SettableBlobMeta) (string, error) {
	return serveBlob(ctx, s, key, func() (string, error) {
		meta, err := metaFromWire(ctx, settable, blobstore.All)
		if err != nil {
			return "", err
		}
		return s.Transfers.BeginCreate(ctx, key, meta)
	})
}

func (s *service) BeginUpdateBlob(ctx context.Context, key string) (string, error) {
	return serveBlob(ctx, s, key, func() (string, error) { return s.Transfers.BeginUpdate(ctx, key) })
}

func (s *service) UploadBlobChunk(ctx context.Context, session string, chunk []byte) error {
	return s.do(ctx, "", func() error { return s.uploaded(chunk, s.Transfers.Append(ctx, session, chunk)) })
}

// uploaded counts a chunk unless err refused it, and returns err.
func (s *service) uploaded(chunk []byte, err error) error {
	if err == nil {
		s.Metrics.Uploaded.Add(float64(len(chunk)))
	}
	return err
}

func (s *service) FinishBlobUpload(ctx context.Context, session string) error {
	return s.do(ctx, s.Transfers.KeyOf(session), func() error { return s.Transfers.Finish(ctx, session) })
}

func (s *service) CancelBlobUpload(ctx context.Context, session string) error {
	return s.do(ctx, s.Transfers.KeyOf(session), func() error { return s.Transfers.Cancel(ctx, session) })
}

func (s *service) BeginBlobDownload(ctx context.Context, key string) (*wire.BeginDownloadResult_, error) {
	return serveBlob(ctx, s, key, func() (*wire.BeginDownloadResult_, error) {
		session, record, err := s.Transfers.BeginDownload(ctx, key)
		if err != nil {
			return nil, err
		}
		return &wire.BeginDownloadResult_{Session: session, Version: record.Version, DataSize: &record.Size}, nil
	})
}

func (s *service) DownloadBlobChunk(ctx context.Context, session string) ([]byte, error) {
	limit := max(min(s.Settings.MaxFrame, clientFrame)-chunkOverhead, 1)
	chunk, err := serve(ctx, s, "", func() ([]byte, error) { return s.Transfers.NextChunk(ctx, session, limit, rpc.Scratch) })
	s.Metrics.Downloaded.Add(float64(len(chunk)))
	return chunk, err
}

// BeginFileUpload works on any Nimbus, since the inbox is in the bucket.
func (s *service) BeginFileUpload(ctx context.Context) (string, error) {
	return serve(ctx, s, "", func() (string, error) { return s.Transfers.BeginJar(ctx) })
}

func (s *service) UploadChunk(ctx context.Context, location string, chunk []byte) error {
	return s.do(ctx, location, func() error { return s.uploaded(chunk, s.Transfers.AppendJar(ctx, location, chunk)) })
}

func (s *service) FinishFileUpload(ctx context.Context, location string) error {
	return s.do(ctx, location, func() error { return s.Transfers.FinishJar(ctx, location) })
}

// BeginFileDownload is Storm 1.x's way to read a blob.
func (s *service) BeginFileDownload(ctx context.Context, key string) (string, error) {
	return serveBlob(ctx, s, key, func() (string, error) {
		callOf(ctx).keyed = false
		session, _, err := s.Transfers.BeginDownload(ctx, key)
		return session, err
	})
}

func (s *service) DownloadChunk(ctx context.Context, session string) ([]byte, error) {
	return s.DownloadBlobChunk(ctx, session)
}
