package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	probeContent = "A test of Nimbo's permissions, which is safe to delete.\n"
	// tidyTimeout is how long a probe goes on removing what it wrote after its context has ended.
	tidyTimeout = 5 * time.Second
)

// Probe makes each kind of request that Nimbo needs of S3, on the unused name, and reports how each went. A refusal
// names the IAM action. Any other failure ends the probe, as the rest would only repeat it. Nothing is written that
// could not be removed again, so some requests go unreported after a refusal. A directory has no requests.
func Probe(ctx context.Context, b Bucket, name string, report func(request string, err error)) {
	s, ok := b.(*s3)
	if !ok {
		return
	}
	p := &probe{s3: s, name: name, report: report}
	listed := p.try(ctx, "list objects", "s3:ListBucket", p.list)
	removable := p.try(ctx, "delete an object", "s3:DeleteObject", p.remove)
	if removable {
		defer p.tidy(ctx, "s3:DeleteObject", p.remove)
	}
	written := removable && p.try(ctx, "write an object", "s3:PutObject", p.write)
	switch {
	case written:
		if p.try(ctx, "read an object", "s3:GetObject", p.read(0, len(probeContent))) {
			p.try(ctx, "read a range", "s3:GetObject", p.read(2, 6))
		}
	case listed: // without that right, AWS refuses to say that an object is missing
		p.try(ctx, "read an object", "s3:GetObject", p.readMissing)
	}
	uploadsListed := p.try(ctx, "list multipart uploads", "s3:ListBucketMultipartUploads", p.listUploads)
	if p.try(ctx, "abort a multipart upload", "s3:AbortMultipartUpload", p.abortMissing) && written && uploadsListed {
		defer p.tidy(ctx, "s3:AbortMultipartUpload", p.abortAll)
		if p.try(ctx, "begin a multipart upload", "s3:PutObject", p.begin) {
			p.try(ctx, "complete a multipart upload", "s3:PutObject", p.upload)
		}
	}
}

type probe struct {
	*s3
	name   string
	report func(request string, err error)
	broken bool
}

// try reports whether the request was made and succeeded.
func (p *probe) try(ctx context.Context, request, action string, do func(context.Context) error) bool {
	if p.broken {
		return false
	}
	err := do(ctx)
	p.broken = err != nil && !errors.As(err, new(denial))
	p.report(request, explain(action, err))
	return err == nil
}

// explain blames a denial on the IAM action.
func explain(action string, err error) error {
	if d, denied := errors.AsType[denial](err); denied {
		return fmt.Errorf("allow %s for the credentials from %s (%s)", action, d.credentials, d.said)
	}
	return err
}

// tidy also follows a write that failed, which may have happened all the same.
func (p *probe) tidy(ctx context.Context, action string, remove func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	if err := remove(ctx); err != nil {
		p.report("remove the probe", fmt.Errorf("it may be left behind: %w", explain(action, err)))
	}
}

func (p *probe) list(ctx context.Context) error {
	for _, err := range p.List(ctx, p.name, "") {
		return err
	}
	return nil
}

func (p *probe) remove(ctx context.Context) error { return p.Delete(ctx, p.name) }

func (p *probe) write(ctx context.Context) error {
	return WriteAll(ctx, p.s3, p.name, []byte(probeContent))
}

func (p *probe) read(from, to int) func(context.Context) error {
	return func(ctx context.Context) error {
		length := int64(to - from)
		if from == 0 {
			length = -1 // so that the request has no range
		}
		body, err := p.Get(ctx, p.name, int64(from), length)
		if err != nil {
			return err
		}
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, maxSmallObject))
		if err == nil && !bytes.Equal(data, []byte(probeContent[from:to])) {
			err = describe(p.s3, "read", p.name, fmt.Errorf("%w: these are not the bytes that were written", ErrCorrupt))
		}
		return err
	}
}

func (p *probe) readMissing(ctx context.Context) error {
	if _, err := ReadAll(ctx, p.s3, p.name); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

func (p *probe) listUploads(ctx context.Context) error {
	_, err := p.Unfinished(ctx, p.name)
	return err
}

// abortMissing learns of a refusal before there is an upload to leave behind.
func (p *probe) abortMissing(ctx context.Context) error {
	return p.do(ctx, "abort an upload of", p.name, func(ctx context.Context, key string) error {
		err := p.client.AbortMultipartUpload(ctx, p.bucket, key, "none")
		if status := reply(err).StatusCode; status == http.StatusNotFound || status == http.StatusBadRequest {
			return nil
		}
		return err
	})
}

// begin leaves an upload for tidy to find and abort, as the collector would.
func (p *probe) begin(ctx context.Context) error {
	_, err := p.Begin(ctx, p.name)
	return err
}

func (p *probe) abortAll(ctx context.Context) error { return p.Abort(ctx, p.name) }

func (p *probe) upload(ctx context.Context) error {
	upload, err := p.Begin(ctx, p.name)
	if err != nil {
		return err
	}
	data := []byte(probeContent)
	if err := upload.Put(ctx, Part{Number: 1, Body: section(data), CRC32C: checksum(data)}); err != nil {
		return err
	}
	return upload.Complete(ctx)
}
