package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/loop"
)

// readPatience is how long one read waits out an outage of the bucket. A supervisor waits ten minutes for a reply, but
// remembers a failed download until it restarts.
const readPatience = 5 * time.Minute

// ReadRange returns length bytes of the content from offset on, straight from the bucket. It does not verify them.
func (s *Store) ReadRange(ctx context.Context, content Content, offset, length int64) io.ReadCloser {
	return &rangeReader{ctx: ctx, bucket: s.bucket, name: objectName(content.Object), offset: offset, left: length}
}

// Copy writes the content to w, straight from the bucket. If it ends with ErrCorrupt, w has been given wrong bytes.
func (s *Store) Copy(ctx context.Context, w io.Writer, content Content) error {
	body := s.ReadRange(ctx, content, 0, content.Size)
	defer body.Close()
	found, err := Describe(io.TeeReader(body, w))
	if err == nil && found.SHA256 != content.SHA256 {
		return fmt.Errorf("%w: %s has the wrong SHA-256", ErrCorrupt, objectName(content.Object))
	}
	return err
}

type rangeReader struct {
	ctx          context.Context
	bucket       bucket.Bucket
	name         string
	offset, left int64
	body         io.ReadCloser
}

func (r *rangeReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	deadline := time.Now().Add(readPatience)
	retries := loop.Backoff{First: 250 * time.Millisecond, Longest: 4 * time.Second}
	for {
		n, err := r.readOnce(p)
		r.offset, r.left = r.offset+int64(n), r.left-int64(n)
		if err != nil {
			_ = r.Close()
		}
		switch {
		case n > 0 || err == nil:
			return n, nil
		case errors.Is(err, bucket.ErrNotFound):
			return 0, fmt.Errorf("%w: %s is not in %s", ErrCorrupt, r.name, r.bucket)
		case !errors.Is(err, bucket.ErrUnavailable) || time.Now().After(deadline) || !retries.Wait(r.ctx):
			return 0, err
		}
	}
}

func (r *rangeReader) readOnce(p []byte) (int, error) {
	if r.body == nil {
		body, err := r.bucket.Get(r.ctx, r.name, r.offset, r.left)
		if err != nil {
			return 0, err
		}
		r.body = body
	}
	return r.body.Read(p)
}

func (r *rangeReader) Close() error {
	if r.body == nil {
		return nil
	}
	defer func() { r.body = nil }()
	return r.body.Close()
}
