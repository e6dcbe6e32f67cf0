package upload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// spool is the mirror's file for an upload.
type spool interface {
	io.WriteCloser
	io.ReaderAt
	Commit(func() (*blobstore.Record, error)) (*blobstore.Record, error)
}

// upload is a blob on its way in. It stands between its writer and its spool, to make room there.
type upload struct {
	transfers *Transfers
	key       string
	meta      *blobstore.Meta // nil for an update
	spool     spool
	writer    *blobstore.Writer
	err       error        // the first failure
	size      atomic.Int64 // of the spool
	closed    bool

	freed, tidied sync.Once
}

func (t *Transfers) newUpload(key string, meta *blobstore.Meta) (*upload, error) {
	u := &upload{transfers: t, key: key, meta: meta}
	err := t.withRoom(nil, func() (err error) {
		u.spool, err = t.newSpool()
		return err
	})
	if err != nil {
		return nil, err
	}
	u.writer = t.store.NewWriter(u)
	return u, nil
}

func (u *upload) Write(p []byte) (written int, err error) {
	if u.closed {
		return 0, errors.New("the upload is closed")
	}
	err = u.transfers.withRoom(u, func() error {
		n, err := u.spool.Write(p[written:])
		written += n
		return err
	})
	u.size.Add(int64(written))
	return written, err
}

func (u *upload) ReadAt(p []byte, offset int64) (int, error) { return u.spool.ReadAt(p, offset) }

func (u *upload) commit(ctx context.Context, conditions ...coord.Op) (*blobstore.Record, error) {
	return u.spool.Commit(func() (*blobstore.Record, error) {
		if u.meta == nil {
			return u.writer.Update(ctx, u.key, conditions...)
		}
		return u.writer.Create(ctx, u.key, *u.meta, conditions...)
	})
}

// free gives up the disk space and the descriptor, without waiting for the bucket or ZooKeeper as closing the writer does.
func (u *upload) free() {
	u.freed.Do(func() {
		u.closed = true
		_, _ = u.writer.Write(nil) // which fails, and so cancels the parts that are reading the spool
		_ = u.spool.Close()
		u.size.Store(0)
	})
}

// tidy removes an unfinished upload from the bucket.
func (u *upload) tidy() {
	u.tidied.Do(func() {
		if err := u.writer.Close(); err != nil {
			u.transfers.log.Debug("leaving an unfinished upload to the collector", "key", u.key, "error", err)
		}
	})
}

// BeginCreate starts the upload of a new blob. The key is not reserved: of two that race, the first to finish wins.
func (t *Transfers) BeginCreate(ctx context.Context, key string, meta blobstore.Meta) (session string, err error) {
	if _, err := t.store.Get(ctx, key); err == nil {
		return "", fmt.Errorf("%w: %q", blobstore.ErrExists, key)
	} else if !errors.Is(err, blobstore.ErrNotFound) {
		return "", err
	}
	return t.begin(ctx, key, &meta)
}

// BeginUpdate starts the upload of new content for a blob.
func (t *Transfers) BeginUpdate(ctx context.Context, key string) (session string, err error) {
	if _, err := t.store.GetFor(ctx, key, blobstore.Write); err != nil {
		return "", err
	}
	return t.begin(ctx, key, nil)
}

func (t *Transfers) begin(ctx context.Context, key string, meta *blobstore.Meta) (string, error) {
	session := uuid.NewString()
	return session, t.blobs.begin(ctx, session, key, func() (*upload, error) { return t.newUpload(key, meta) })
}

// KeyOf returns the key that a session uploads or downloads, or "" if there is no such session.
func (t *Transfers) KeyOf(session string) string {
	if s := t.blobs.find(session); s != nil {
		return s.key
	}
	if s := t.downloads.find(session); s != nil {
		return s.key
	}
	return ""
}

// Append adds a chunk to a blob. It does not keep the slice.
func (t *Transfers) Append(ctx context.Context, session string, chunk []byte) error {
	return t.appendTo(ctx, &t.blobs, session, chunk)
}

// Finish makes a blob visible and durable.
func (t *Transfers) Finish(ctx context.Context, session string) error {
	return t.finish(ctx, &t.blobs, session)
}

// Cancel discards a blob's upload.
func (t *Transfers) Cancel(ctx context.Context, session string) error {
	err := t.blobs.use(ctx, session, func(*upload) (bool, error) { return true, nil })
	if errors.Is(err, errReclaimed) { // or the failure of the client's cancel would hide the cause
		return nil
	}
	return err
}

func (t *Transfers) appendTo(ctx context.Context, table *sessions[*upload], session string, chunk []byte) error {
	return t.step(ctx, table, session, func(u *upload) (bool, error) {
		_, err := u.writer.Write(chunk)
		return false, err
	})
}

func (t *Transfers) finish(ctx context.Context, table *sessions[*upload], session string) error {
	return t.step(ctx, table, session, func(u *upload) (bool, error) {
		_, err := u.commit(ctx)
		if errors.Is(err, blobstore.ErrExists) && t.raceIsMoot(ctx, u) {
			err = nil
		}
		return err == nil, err
	})
}

// raceIsMoot reports whether an upload that has lost its key to another may count as done. Storm's client names an
// artifact's key after the artifact, so two submits can bring the same one at once. Nothing of the winner's blob changes.
func (t *Transfers) raceIsMoot(ctx context.Context, u *upload) bool {
	if !strings.HasPrefix(u.key, "dep-") {
		return false
	}
	winner, err := t.store.GetFor(ctx, u.key, blobstore.Read)
	if err != nil || winner.Size != u.size.Load() {
		return false
	}
	own, err := blobstore.Describe(io.NewSectionReader(u.spool, 0, winner.Size))
	return err == nil && own.SHA256 == winner.SHA256 && t.store.MakeDurable(ctx, winner) == nil
}

// step runs one call of an upload. A failed upload gives its disk space back, but its session stays and repeats the
// error. Otherwise the client's cancel would fail too, and hide the cause.
func (t *Transfers) step(ctx context.Context, table *sessions[*upload], session string, f func(*upload) (done bool, err error)) error {
	return table.use(ctx, session, func(u *upload) (done bool, err error) {
		if u.err != nil {
			return false, u.err
		}
		if done, u.err = f(u); u.err != nil {
			u.free()
			table.release(u)
		}
		return done, u.err
	})
}

// Put stores data in one step: as a new blob with meta, or as the content of an existing one when meta is nil.
func (t *Transfers) Put(ctx context.Context, key string, data []byte, meta *blobstore.Meta, conditions ...coord.Op) (*blobstore.Record, error) {
	u, err := t.newUpload(key, meta)
	if err != nil {
		return nil, err
	}
	defer u.tidy()
	defer u.free()
	if _, err := u.writer.Write(data); err != nil {
		return nil, err
	}
	return u.commit(ctx, conditions...)
}
