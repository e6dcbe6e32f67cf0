package blobstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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
	// earlyTwin returns the twin that the first part leads to, or nil.
	earlyTwin func() *Content
	// send puts the bytes in the bucket, all but the joining of the parts, and returns their SHA-256.
	send func() (string, error)

	// These do not change once the last part is in parts.
	size int64
	crc  uint32      // of the parts that have ended
	lead uint32      // of the first part, once a second has begun
	part bucket.Part // the one being filled

	parts      partLog
	sealed     bool
	compared   map[string]bool // the objects that are not its twin
	background sync.WaitGroup
	committed  bool
}

// NewWriter starts an upload through an empty spool, which has to stay open until the Writer is closed.
func (s *Store) NewWriter(spool spoolFile) *Writer {
	w := &Writer{store: s, spool: spool, part: bucket.Part{Number: 1}, compared: map[string]bool{}, earlyTwin: func() *Content { return nil }}
	w.send = sync.OnceValues(w.sendAndHash)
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

// Write appends to the spool, and waits neither for the bucket nor for hashing. After a failure, here or in the background, the Writer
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
	for rest := p; len(rest) > 0; {
		if w.size-w.part.Offset == partSize {
			w.nextPart()
		}
		n := min(int64(len(rest)), w.part.Offset+partSize-w.size)
		w.part.CRC32C = crc32.Update(w.part.CRC32C, castagnoli, rest[:n])
		w.size += n
		rest = rest[n:]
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

// nextPart ends the part being filled. After the first, the upload goes on in the background: it is compared with the
// objects that begin alike, and sent from when it has proved to be none of them.
func (w *Writer) nextPart() {
	if w.part.Number == 1 {
		w.lead = w.part.CRC32C
		w.earlyTwin = sync.OnceValue(func() *Content { return w.firstTwin(distinctContents(w.store.twins.likeLead(w.lead))) })
		w.background.Go(func() {
			if w.earlyTwin() == nil {
				_, _ = w.send() // which fails the Writer
			}
		})
	}
	w.endPart(false)
	w.part = bucket.Part{Number: w.part.Number + 1, Offset: w.size}
}

func (w *Writer) endPart(last bool) {
	part := w.part
	part.Body = io.NewSectionReader(w.spool, part.Offset, w.size-part.Offset)
	w.crc = part.ExtendCRC32C(w.crc)
	w.parts.add(part, last)
}

// seal says that no more will be written.
func (w *Writer) seal() {
	if !w.sealed {
		w.sealed = true
		w.endPart(true)
	}
}

// inParts reports whether a sealed upload is too large for one request.
func (w *Writer) inParts() bool { return w.part.Number > 1 }

// content describes a sealed upload, but for its SHA-256.
func (w *Writer) content(object string) Content {
	return Content{Object: object, Size: w.size, CRC32C: w.crc, LeadCRC32C: w.lead}
}

// sendAndHash follows the parts to the last. Both jobs read the spool, so neither delays the client or the other.
func (w *Writer) sendAndHash() (string, error) {
	sha := sha256.New()
	var jobs errgroup.Group
	jobs.SetLimit(1 + parallelParts)
	start := func(job func() error) {
		jobs.Go(func() error {
			if err := job(); err != nil {
				w.fail(err)
			}
			return nil
		})
	}
	start(func() error { return w.hashParts(sha) })
	for part := range w.parts.all(w.ctx) {
		start(func() error { return w.sendPart(part) })
	}
	_ = jobs.Wait()
	return hex.EncodeToString(sha.Sum(nil)), context.Cause(w.ctx)
}

// hashParts checks what it reads against the checksums of what was received, so the hash is never that of a damaged spool.
func (w *Writer) hashParts(sha io.Writer) error {
	for part := range w.parts.all(w.ctx) {
		var crc uint32
		err := eachBlock(part.Body, func(block []byte) error {
			crc = crc32.Update(crc, castagnoli, block)
			_, _ = sha.Write(block)
			return w.ctx.Err()
		})
		if err != nil {
			return fmt.Errorf("read the spool: %w", err)
		}
		if crc != part.CRC32C {
			return fmt.Errorf("%w: the spool has other bytes than were written to it", ErrCorrupt)
		}
	}
	return nil
}

func (w *Writer) sendPart(part bucket.Part) error {
	object, err := w.object()
	if err != nil {
		return err
	}
	if w.parts.isSingle() {
		return w.store.rideOut(w.ctx, func() error { return w.store.bucket.Put(w.ctx, objectName(object), part.Body, part.CRC32C) })
	}
	upload, err := w.begin()
	if err != nil {
		return err
	}
	return w.store.rideOut(w.ctx, func() error { return upload.Put(w.ctx, part) })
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
	w.seal()
	stop := context.AfterFunc(ctx, func() { w.fail(context.Cause(ctx)) })
	shared, err := w.share(ctx, *c, next)
	stop()
	if !errors.Is(err, errTwinGone) {
		return shared, err
	}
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
	w.seal()
	content, err := w.finishObject()
	if err != nil {
		w.fail(err)
		return context.Cause(w.ctx)
	}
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

func (w *Writer) finishObject() (Content, error) {
	sha, err := w.send()
	if err != nil {
		return Content{}, err
	}
	object, _ := w.object() // send has needed it
	content := w.content(object)
	content.SHA256 = sha
	if !w.inParts() {
		return content, nil
	}
	upload, _ := w.begin()
	return content, w.store.rideOut(w.ctx, func() error { return upload.Complete(w.ctx) })
}

// Close ends the upload, and removes it from the bucket unless it was committed. What it cannot remove is collected later.
func (w *Writer) Close() error {
	w.fail(errors.New("the upload is closed"))
	w.background.Wait()
	object, _ := w.object()
	if w.committed || object == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	return w.store.revoke(ctx, object, coord.AnyVersion)
}
