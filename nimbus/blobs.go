package nimbus

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// A page of the longest keys fits a client's frame.
	listPage = 1000
	// listCursor starts a listing's session, which is the last key of the page before. Nothing is kept between pages.
	listCursor = "after:"
)

var errInUse = errors.New("is in use")

// serveBlob is serve for a call about a key.
func serveBlob[T any](ctx context.Context, s *service, key string, handle func() (T, error)) (T, error) {
	callOf(ctx).keyed = true
	return serve(ctx, s, key, func() (result T, err error) {
		if err := blobstore.CheckKey(key); err != nil {
			return result, err
		}
		return handle()
	})
}

func (s *service) GetBlobMeta(ctx context.Context, key string) (*wire.ReadableBlobMeta, error) {
	return serveBlob(ctx, s, key, func() (*wire.ReadableBlobMeta, error) {
		record, err := s.Store.GetFor(ctx, key, blobstore.All)
		if err != nil {
			return nil, err
		}
		return &wire.ReadableBlobMeta{Settable: blobmeta.ToWire(record.Meta), Version: record.Version}, nil
	})
}

func (s *service) IsRemoteBlobExists(ctx context.Context, key string) (bool, error) {
	return serveBlob(ctx, s, key, func() (bool, error) {
		_, err := s.Store.GetFor(ctx, key, blobstore.All)
		if errors.Is(err, blobstore.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	})
}

func (s *service) SetBlobMeta(ctx context.Context, key string, settable *wire.SettableBlobMeta) error {
	_, err := serveBlob(ctx, s, key, func() (*blobstore.Record, error) {
		return s.Store.SetMeta(ctx, key, func(old blobstore.Meta) (blobstore.Meta, error) {
			if err := old.ACL.Permit(ctx, key, blobstore.Admin); err != nil {
				return old, err
			}
			return metaFromWire(ctx, settable, blobstore.Admin)
		})
	})
	return err
}

func (s *service) DeleteBlob(ctx context.Context, key string) error {
	_, err := serveBlob(ctx, s, key, func() (any, error) {
		if err := s.checkUnused(ctx, key); err != nil {
			return nil, err
		}
		return nil, s.Store.Delete(ctx, key)
	})
	return err
}

// checkUnused refuses a key that a topology needs, in any status.
func (s *service) checkUnused(ctx context.Context, key string) error {
	topologies, err := s.source().All(ctx)
	if err != nil {
		return err
	}
	owner, _ := topology.IDOfKey(key)
	for _, t := range topologies {
		if t.ID == owner || t.Base.Name == owner || t.Needs(key) {
			return fmt.Errorf("blob %s %w by topology %s", key, errInUse, t.ID)
		}
	}
	return nil
}

func (s *service) ListBlobs(ctx context.Context, session string) (*wire.ListBlobsResult_, error) {
	return serve(ctx, s, "", func() (*wire.ListBlobsResult_, error) {
		after, ok := strings.CutPrefix(session, listCursor)
		if !ok && session != "" {
			return nil, fmt.Errorf("unknown listing session %.80q: begin with an empty one", session)
		}
		keys, err := s.Store.List(ctx, after, listPage)
		if len(keys) > 0 {
			after = keys[len(keys)-1]
		}
		return &wire.ListBlobsResult_{Keys: keys, Session: listCursor + after}, err
	})
}

func (s *service) GetBlobReplication(ctx context.Context, key string) (int32, error) {
	return serveBlob(ctx, s, key, func() (int32, error) {
		record, err := s.Store.GetFor(ctx, key, blobstore.Read)
		if err != nil {
			return 0, err
		}
		counts, _, err := s.Mirror.Replicas(ctx, record.Content)
		if err != nil {
			return 0, err
		}
		return int32(counts[0]), nil
	})
}

func (s *service) UpdateBlobReplication(ctx context.Context, key string, factor int32) (int32, error) {
	if factor <= 0 {
		factor = int32(s.Settings.Store.Replication)
	}
	return serveBlob(ctx, s, key, func() (int32, error) {
		_, err := s.Store.SetMeta(ctx, key, func(meta blobstore.Meta) (blobstore.Meta, error) {
			meta.Replication = factor
			return meta, nil
		})
		return factor, err
	})
}

// CreateStateInZookeeper has nothing left to do: finishing an upload has put its state there.
func (s *service) CreateStateInZookeeper(ctx context.Context, key string) error {
	return s.do(ctx, key, func() error { return blobstore.CheckKey(key) })
}

func metaFromWire(ctx context.Context, settable *wire.SettableBlobMeta, guaranteed blobstore.Rights) (blobstore.Meta, error) {
	meta, err := blobmeta.FromWire(settable)
	if err == nil {
		meta.ACL, err = meta.ACL.Normalize(blobstore.CallerOf(ctx).Name, guaranteed)
	}
	return meta, err
}
