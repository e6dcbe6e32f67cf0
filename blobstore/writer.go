package blobstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"math"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
)

const (
	partSize      = 8 << 20
	parallelParts = 4
	// maxBlobSize keeps a blob within S3's 10,000 parts.
	maxBlobSize  = 64 << 30
	abortTimeout = 30 * time.Second
)

// spoolFile is where a Writer keeps bytes until they are in the bucket. Writes append.
type spoolFile interface {
	io.Writer
	io.ReaderAt
}

// Writer uploads one blob. Nothing is visible until Create or Update succeeds. It is for one goroutine at a time.
type Writer struct {
	store  *Store
	spool  spoolFile
	ctx    context.Context
	fail   context.CancelCauseFunc
	object func() (string, error) // waits for the lease
	begin  func() (bucket.Multipart, error)

	size      int64
	sha       hash.Hash
	crc       uint32
	part      bucket.Part // the one being filled
	parts     sync.WaitGroup
	slots     chan struct{}
	committed bool
}

// NewWriter starts an upload through an empty spool, which has to stay open until the Writer is closed.
func (s *Store) NewWriter(spool spoolFile) *Writer {
	w := &Writer{
		store: s, spool: spool, sha: sha256.New(),
		part: bucket.Part{Number: 1}, slots: make(chan struct{}, parallelParts),
	}
	w.ctx, w.fail = context.WithCancelCause(context.Background())
	// Not cancelled with the upload: Close has to learn whether there is a lease to revoke.
	w.object = sync.OnceValues(func() (object string, err error) {
		err = s.rideOut(w.ctx, func() (err error) {
			object, err = s.takeLease(context.Background())
			return err
		})
		return object, err
	})
	w.begin = sync.OnceValues(func() (upload bucket.Multipart, err error) {
		object, err := w.object()
		if err != nil {
			return nil, err
		}
		err = s.rideOut(w.ctx, func() (err error) {
			upload, err = s.bucket.Begin(w.ctx, objectName(object))
			return err
		})
		return upload, err
	})
	go func() {
		if object, err := w.object(); err != nil {
			w.fail(err)
		} else {
			s.renewLease(w.ctx, object)
		}
	}()
	return w
}

// Write appends to the spool and never waits for the bucket. After a failure, here or in the background, the Writer
// returns that first error from every call.
func (w *Writer) Write(p []byte) (int, error) {
	if w.size+int64(len(p)) > maxBlobSize {
		w.fail(fmt.Errorf("the blob is over the limit of %d GiB", maxBlobSize>>30))
	} else if w.ctx.Err() == nil {
		if _, err := w.spool.Write(p); err != nil {
			w.fail(err)
		}
	}
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	w.sha.Write(p)
	w.crc = crc32.Update(w.crc, castagnoli, p)
	for rest := p; len(rest) > 0; {
		if w.size-w.part.Offset == partSize {
			w.sendPart()
		}
		n := min(int64(len(rest)), w.part.Offset+partSize-w.size)
		w.part.CRC32C = crc32.Update(w.part.CRC32C, castagnoli, rest[:n])
		w.size, rest = w.size+n, rest[n:]
	}
	return len(p), nil
}

// commitFile uploads content that needs no spool, and commits it.
func (s *Store) commitFile(ctx context.Context, file io.ReaderAt, c *change, next func(view, Content) (Record, error)) (*Record, error) {
	w := s.NewWriter(struct {
		io.Writer
		io.ReaderAt
	}{io.Discard, file})
	defer w.Close()
	defer context.AfterFunc(ctx, func() { w.fail(context.Cause(ctx)) })()
	if _, err := io.Copy(w, io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return nil, err
	}
	return w.commit(ctx, c, next)
}

// sendPart uploads the part being filled in the background, and starts the next.
func (w *Writer) sendPart() {
	part := w.part
	part.Body = io.NewSectionReader(w.spool, part.Offset, w.size-part.Offset)
	w.part = bucket.Part{Number: part.Number + 1, Offset: w.size}
	w.parts.Go(func() {
		w.slots <- struct{}{}
		defer func() { <-w.slots }()
		upload, err := w.begin()
		if err == nil && w.ctx.Err() == nil {
			err = w.store.rideOut(w.ctx, func() error { return upload.Put(w.ctx, part) })
		}
		if err != nil {
			w.fail(err)
		}
	})
}

// Create commits what was written as a new key.
func (w *Writer) Create(ctx context.Context, key string, meta Meta, conditions ...coord.Op) (*Record, error) {
	return w.commit(ctx, &change{key: key, conditions: conditions}, func(v view, content Content) (Record, error) {
		return created(key, v, content, meta)
	})
}

// Update commits what was written as the content of an existing key.
func (w *Writer) Update(ctx context.Context, key string, conditions ...coord.Op) (*Record, error) {
	return w.commit(ctx, &change{key: key, conditions: conditions}, func(v view, content Content) (Record, error) {
		if v.current == nil {
			return Record{}, notFound(key)
		}
		return v.current.withContent(content), v.current.ACL.Permit(ctx, key, Write)
	})
}

// commit completes c with the content.
func (w *Writer) commit(ctx context.Context, c *change, next func(view, Content) (Record, error)) (*Record, error) {
	if err := w.finish(ctx, c, next); err != nil {
		return nil, err
	}
	crashpoint.At("commit.uploaded")
	r, err := w.store.commit(ctx, c)
	return r, w.concluded(c.key, err)
}

// finish puts the last bytes in the bucket, and makes c trade the lease for a record of the content.
func (w *Writer) finish(ctx context.Context, c *change, next func(view, Content) (Record, error)) error {
	defer context.AfterFunc(ctx, func() { w.fail(context.Cause(ctx)) })()
	object, err := w.object()
	if err == nil {
		err = w.finishObject(object)
	}
	if err != nil {
		w.fail(err)
		return context.Cause(w.ctx)
	}
	content := Content{Object: object, Size: w.size, SHA256: hex.EncodeToString(w.sha.Sum(nil)), CRC32C: w.crc}
	c.conditions = append([]coord.Op{w.consumeLease()}, c.conditions...)
	c.next = func(v view) (Record, error) { return next(v, content) }
	return nil
}

func (w *Writer) consumeLease() coord.Op {
	object, _ := w.object()
	return coord.Delete(leasePath(object), coord.AnyVersion)
}

// concluded notes the outcome of the commit, and returns the error to report.
func (w *Writer) concluded(key string, err error) error {
	w.committed = err == nil
	if w.consumeLease().Caused(err) {
		return fmt.Errorf("the upload of %q has expired, since a collector found that its lease was not being renewed "+
			"(nimbus.blobstore.expiration.secs); send it again", key)
	}
	return err
}

func (w *Writer) finishObject(object string) error {
	if w.ctx.Err() != nil {
		return w.ctx.Err()
	}
	if w.part.Number == 1 {
		body := io.NewSectionReader(w.spool, 0, w.size)
		return w.store.rideOut(w.ctx, func() error { return w.store.bucket.Put(w.ctx, objectName(object), body, w.crc) })
	}
	w.sendPart()
	w.parts.Wait()
	upload, err := w.begin()
	if err = errors.Join(err, w.ctx.Err()); err != nil {
		return err
	}
	return w.store.rideOut(w.ctx, func() error { return upload.Complete(w.ctx) })
}

// Close ends the upload, and removes it from the bucket unless it was committed. What it cannot remove is collected later.
func (w *Writer) Close() error {
	w.fail(errors.New("the upload is closed"))
	w.parts.Wait()
	object, _ := w.object()
	if w.committed || object == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	return w.store.revoke(ctx, object, coord.AnyVersion)
}
