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
	session = uuid.NewString()
	return session, record, t.downloads.begin(ctx, session, key, func() (*blobsync.Reader, error) {
		return t.mirror.NewReader(record.Content), nil
	})
}

// NextChunk returns the next bytes, in a buffer that it asks for with the number of bytes left. An empty chunk or an
// error ends the session.
func (t *Transfers) NextChunk(ctx context.Context, session string, buffer func(left int64) []byte) (chunk []byte, err error) {
	chunk = []byte{}
	err = t.downloads.use(ctx, session, func(r *blobsync.Reader) (done bool, err error) {
		if r.Left() > 0 {
			chunk, err = r.Next(ctx, buffer(r.Left()))
		}
		return len(chunk) == 0, err
	})
	return chunk, err
}
