package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// chunkSize leaves half of a Java Nimbus's 1 MiB request buffer to its other clients, who share it.
	chunkSize = 511 << 10
	// chunkAge is when a chunk from a slow reader is sent unfilled, so that the session does not expire.
	chunkAge = time.Second
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// CreateOptions are the settings of a new blob. The zero value takes the cluster's defaults.
type CreateOptions struct {
	// ACL says who else may use the blob.
	ACL ACL
	// ReplicationFactor is how many Nimbuses should keep a copy, or zero for the cluster's default.
	ReplicationFactor int
}

// Create stores all of content as a new blob, or fails with [ErrExists].
//
// If ctx ends or content fails, the upload is cancelled and that first error is returned. Create does not wait for a
// Read that is blocked when ctx ends. If the leader is lost, the upload starts again, provided that content is an
// [io.Seeker]. After [ErrUnconfirmed] it is unknown whether the blob was stored. After any other error it was not,
// unless the error says that only announcing it to the other Nimbuses failed.
func (c *Client) Create(ctx context.Context, key string, content io.Reader, opts CreateOptions) error {
	if err := checkFactor(opts.ReplicationFactor); err != nil {
		return about("create", key, err)
	}
	return about("create", key, c.upload(ctx, key, &source{reader: content}, func(nimbus *conn) (string, error) {
		return nimbus.BeginCreateBlob(ctx, key, opts.toWire())
	}))
}

func (opts CreateOptions) toWire() *wire.SettableBlobMeta {
	meta := &wire.SettableBlobMeta{Acl: opts.ACL.toWire()}
	if opts.ReplicationFactor > 0 {
		meta.ReplicationFactor = new(int32(opts.ReplicationFactor))
	}
	return meta
}

// Put updates the blob, or creates it with the options if there is none, and reports which. It handles failures as
// [Client.Create] does. If another client creates or deletes the key meanwhile, it starts again, provided that content is an [io.Seeker].
func (c *Client) Put(ctx context.Context, key string, content io.Reader, opts CreateOptions) (created bool, err error) {
	const attempts = 5
	if err := checkFactor(opts.ReplicationFactor); err != nil {
		return false, about("put", key, err)
	}
	src := &source{reader: content}
	for range attempts {
		err = c.upload(ctx, key, src, func(nimbus *conn) (string, error) {
			session, err := nimbus.BeginUpdateBlob(ctx, key)
			if created = errors.Is(translate(err), ErrNotFound); created {
				return nimbus.BeginCreateBlob(ctx, key, opts.toWire())
			}
			return session, err
		})
		if raced := errors.Is(err, ErrExists) || errors.Is(err, ErrNotFound); !raced || !src.rewind() {
			break
		}
	}
	return created, about("put", key, err)
}

// Update replaces the content of a blob, or fails with [ErrNotFound]. Readers get the old content until it succeeds.
// It handles failures as [Client.Create] does.
func (c *Client) Update(ctx context.Context, key string, content io.Reader) error {
	return about("update", key, c.upload(ctx, key, &source{reader: content}, func(nimbus *conn) (string, error) {
		return nimbus.BeginUpdateBlob(ctx, key)
	}))
}

func (c *Client) upload(ctx context.Context, key string, src *source, begin func(*conn) (string, error)) error {
	attempt := func(nimbus *conn) error {
		session, err := begin(nimbus)
		if err != nil {
			return err
		}
		if err := src.send(ctx, nimbus, session); err != nil {
			// A session that cannot be cancelled expires.
			_ = c.insist(ctx, nimbus, func(ctx context.Context, n *conn) error { return n.CancelBlobUpload(ctx, session) })
			if leaderLost(err) && ctx.Err() == nil && !src.rewind() {
				return final{translate(err)}
			}
			return err
		}
		// A Java Nimbus tells the others about new content only on this call.
		err = c.insist(ctx, nimbus, func(ctx context.Context, n *conn) error { return n.CreateStateInZookeeper(ctx, key) })
		if err != nil {
			return final{fmt.Errorf("the content is stored, but announcing it failed: %s", describe(err))}
		}
		return nil
	}
	return c.retry(ctx, &src.furthest, func() error { return c.withLeader(ctx, attempt) })
}

// insist makes a short call to this very Nimbus, even if ctx has ended or the connection is broken.
func (c *Client) insist(ctx context.Context, nimbus *conn, op func(context.Context, *conn) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quickTimeout)
	defer cancel()
	if err := op(ctx, nimbus); err == nil || nimbus.rpc.Err() == nil {
		return err
	}
	fresh, err := c.connect(ctx, nimbus.address)
	if err != nil {
		return err
	}
	defer fresh.close()
	return op(ctx, fresh)
}

// A source is the content of an upload, across its attempts.
type source struct {
	reader   io.Reader
	consumed int64 // in this attempt
	furthest int64 // the most that any attempt has delivered
}

// send uploads the rest of the content and finishes the session.
func (s *source) send(ctx context.Context, nimbus *conn, session string) error {
	buf := chunks.Get().(*[chunkSize]byte)
	defer func() {
		if ctx.Err() == nil { // otherwise a Read may still be writing to it
			chunks.Put(buf)
		}
	}()
	for last := false; !last; {
		n, err := s.next(ctx, buf[:])
		if last = err == io.EOF; err != nil && !last { //nolint:errorlint // Only a bare EOF is a clean end.
			return final{err}
		}
		s.consumed += int64(n)
		if n > 0 {
			if err := nimbus.UploadBlobChunk(ctx, session, buf[:n]); err != nil {
				return err
			}
		}
		s.furthest = max(s.furthest, s.consumed)
	}
	return unfinished(nimbus.FinishBlobUpload(ctx, session))
}

// next reads a chunk. It returns when ctx ends, even if the reader does not.
func (s *source) next(ctx context.Context, buf []byte) (int, error) {
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		for start := time.Now(); err == nil && n < len(buf) && (n == 0 || time.Since(start) < chunkAge); {
			var read int
			read, err = s.reader.Read(buf[n:])
			n += read
			if ctx.Err() != nil {
				err = ctx.Err()
			}
		}
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// rewind goes back to where the upload began, and reports whether it could.
func (s *source) rewind() bool {
	if s.consumed > 0 {
		seeker, ok := s.reader.(io.Seeker)
		if !ok {
			return false
		}
		if _, err := seeker.Seek(-s.consumed, io.SeekCurrent); err != nil {
			return false
		}
	}
	s.consumed = 0
	return true
}
