package blobstore

import (
	"context"
	"errors"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// head is the store's latest revision. Every commit sets it on the condition that it has not changed since it was read.
type head struct {
	Revision
	// Horizon condemns what was replaced or deleted up to this revision: no new record may point at that content.
	Horizon Revision `json:"horizon"`

	version int32
}

func (h head) set() coord.Op { return coord.Set(headPath, toJSON(h), h.version) }

// readHead sees every commit that finished before the call.
func (s *Store) readHead(ctx context.Context) (head, error) {
	seen := s.newestSeen()
	if err := s.zk.Sync(ctx); err != nil {
		return head{}, err
	}
	node, err := s.zk.Get(ctx, headPath)
	if err != nil {
		return head{}, err
	}
	h := head{version: node.Version}
	if err := decodeJSON(headPath, node.Data, &h); err != nil {
		return h, err
	}
	s.noteHead(seen, h.Revision)
	return h, nil
}

// Head returns the latest revision, or the zero one if there is no store yet. It does not ask the bucket.
func (s *Store) Head(ctx context.Context) (Revision, error) {
	h, err := s.readHead(ctx)
	if errors.Is(err, coord.ErrNoNode) {
		return Revision{}, nil
	}
	return h.Revision, err
}

// Changed returns a channel that closes at the next commit, or earlier.
func (s *Store) Changed(ctx context.Context) (<-chan struct{}, error) {
	return s.zk.Watch(ctx, headPath)
}
