package upload

import (
	"context"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/blobstore"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// BeginDownload starts a session that serves the returned record's content to its end.
func (t *Transfers) BeginDownload(ctx context.Context, key string) (session string, record *blobstore.Record, err error) {
	if record, err = t.store.GetFor(ctx, key, blobstore.Read); err != nil {
		return "", nil, err
	}
	session, err = t.serve(ctx, record)
	return session, record, err
}

// BeginDownloadOf is BeginDownload for a revision in the key's history.
func (t *Transfers) BeginDownloadOf(ctx context.Context, key string, revision blobstore.Revision) (session string, record *blobstore.Record, err error) {
	if record, err = t.store.GetRevision(ctx, key, revision); err != nil {
		return "", nil, err
	}
	session, err = t.serve(ctx, record)
	return session, record, err
}

func (t *Transfers) serve(ctx context.Context, record *blobstore.Record) (session string, err error) {
	session = uuid.NewString()
	return session, t.downloads.begin(ctx, session, record.Key, func() (*blobsync.Reader, error) {
		return t.mirror.NewReader(record.Content), nil
	})
}

// NextChunk returns up to limit more bytes. An empty chunk or an error ends the session. The chunk is in a buffer from
// borrow, which may give less than it is asked for. It is asked only once a fetch has brought the bytes.
func (t *Transfers) NextChunk(ctx context.Context, session string, limit int, borrow func(context.Context, int) []byte) (chunk []byte, err error) {
	err = t.downloads.use(ctx, session, func(r *blobsync.Reader) (done bool, err error) {
		size := min(r.Left(), int64(limit))
		if _, err := r.Await(ctx, size); err != nil {
			return true, err
		}
		chunk, err = r.Next(ctx, borrow(ctx, int(size)))
		return len(chunk) == 0, err
	})
	return chunk, err
}
