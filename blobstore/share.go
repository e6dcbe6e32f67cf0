package blobstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// If the bucket already has an object with an upload's bytes, the upload shares that object, called its twin, instead of
// writing another. Three conditions make that safe:
//
//   - The twin is read back and compared with the upload, byte for byte. So it is neither missing nor damaged, and nobody
//     gets content that they have not sent.
//   - The twin is encrypted as a new object would be.
//   - The commit requires that some key still points at the twin, so the collector cannot have deleted it.
//
// If any of them fails, the upload is written as a new object.

const blockSize = 128 << 10

var (
	errDiffers  = errors.New("the object has other bytes")
	errTwinGone = errors.New("the key no longer has that object")

	blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}
)

// firstTwin returns the first of the contents that turns out to be the upload's, or nil. It compares parts as they arrive,
// so unless they differ it returns only after the last.
func (w *Writer) firstTwin(candidates []Content) *Content {
	for _, c := range candidates {
		if !w.compared[c.Object] && w.equals(c) {
			return &c
		}
		w.compared[c.Object] = true
	}
	return nil
}

func (w *Writer) equals(c Content) bool {
	group, ctx := errgroup.WithContext(w.ctx)
	group.SetLimit(parallelParts)
	group.Go(func() error { return w.store.bucket.CheckEncryption(ctx, objectName(c.Object)) })
	for part := range w.parts.all(ctx) {
		group.Go(func() error { return w.comparePart(ctx, c, part) })
	}
	return group.Wait() == nil && w.ctx.Err() == nil && w.size == c.Size && w.crc == c.CRC32C
}

func (w *Writer) comparePart(ctx context.Context, c Content, part bucket.Part) error {
	length := part.Body.Size()
	if end := part.Offset + length; end > c.Size {
		return errDiffers
	} else if end == c.Size {
		length = -1 // to see that the object ends there too
	}
	stored, err := w.store.bucket.Get(ctx, objectName(c.Object), part.Offset, length)
	if err != nil {
		return err
	}
	defer stored.Close()
	theirs := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(theirs)
	err = eachBlock(part.Body, func(ours []byte) error {
		if _, err := io.ReadFull(stored, theirs[:len(ours)]); err != nil {
			return err
		}
		if !bytes.Equal(ours, theirs[:len(ours)]) {
			return errDiffers
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(stored, theirs[:1]); !errors.Is(err, io.EOF) {
		return errDiffers
	}
	return nil
}

// eachBlock passes a body to use, a piece at a time. It leaves the body's position alone.
func eachBlock(body *io.SectionReader, use func([]byte) error) error {
	block := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(block)
	for offset := int64(0); offset < body.Size(); offset += blockSize {
		piece := block[:min(blockSize, body.Size()-offset)]
		if n, err := body.ReadAt(piece, offset); n < len(piece) {
			return err
		}
		if err := use(piece); err != nil {
			return err
		}
	}
	return nil
}

// share commits c with the upload's twin. It is errTwinGone, and has changed nothing, if there is none or no key has it.
func (w *Writer) share(ctx context.Context, c change, next func(view, Content) (Record, error)) (*Record, error) {
	content := w.content("")
	twin := w.earlyTwin()
	written := twin == nil && w.inParts() // its lease then stays, so that Close removes the parts
	if twin == nil {
		twin = w.firstTwin(distinctContents(w.store.twins.likeWhole(content)))
	}
	if _, err := w.object(); twin == nil || err != nil {
		return nil, errTwinGone
	}
	content.Object = twin.Object
	content.SHA256 = twin.SHA256
	if !written {
		c.conditions = append([]coord.Op{w.consumeLease()}, c.conditions...)
	}
	c.next = func(v view) (Record, error) {
		if v.source == nil || v.source.Object != content.Object {
			return Record{}, errTwinGone
		}
		return next(v, content)
	}
	for _, holder := range w.store.twins.likeWhole(content) {
		if holder.Object != content.Object {
			continue
		}
		attempt := c
		attempt.source = holder.Key
		if r, err := w.store.commit(ctx, &attempt); !errors.Is(err, errTwinGone) {
			err = w.concluded(c.key, err)
			w.committed = w.committed && !written
			return r, err
		}
		w.store.twins.replace(holder, nil)
	}
	return nil, errTwinGone
}
