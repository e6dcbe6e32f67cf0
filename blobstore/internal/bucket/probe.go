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
	// requestTimeout is how long a probe waits for each small request, and uploadTimeout for the large one.
	requestTimeout = 15 * time.Second
	uploadTimeout  = 10 * time.Minute
)

// Probe makes each kind of request that Nimbo needs of S3, with parts of the given size, and reports how each went. A
// refusal names the IAM action. Any other failure ends the probe, as the rest would only repeat it. Nothing is written
// that could not be removed again, so some requests go unreported after a refusal. A directory has no requests.
func Probe(ctx context.Context, b Bucket, partSize int, report func(request string, err error)) {
	s, ok := b.(*s3)
	if !ok {
		return
	}
	p := &probe{s3: s, name: newProbeName(), report: report, timeout: requestTimeout}
	listed := p.try(ctx, "list objects", "s3:ListBucket", p.list)
	removable := p.try(ctx, "delete an object", "s3:DeleteObject", p.remove)
	if removable {
		defer p.tidy(ctx, "s3:DeleteObject", s.Delete)
	}
	written := removable && p.try(ctx, "write an object", "s3:PutObject", p.write)
	readable := written && p.try(ctx, "read an object", "s3:GetObject", p.read(0, len(probeContent)))
	switch {
	case readable:
		p.try(ctx, "read a range", "s3:GetObject", p.read(2, 6))
		p.try(ctx, "describe an object", "s3:GetObject", p.stat)
	case listed && !written: // without that right, AWS refuses to say that an object is missing
		p.try(ctx, "read an object", "s3:GetObject", p.readMissing)
	}
	if readable && listed {
		p.try(ctx, "create an object unless it exists", "s3:PutObject", p.create)
		p.try(ctx, "list objects from a given name", "s3:ListBucket", p.listAfter)
		p.try(ctx, "find new objects at once", "s3:ListBucket", s.tryConsistency)
	}
	uploadsListed := p.try(ctx, "list multipart uploads", "s3:ListBucketMultipartUploads", p.listUploads)
	if !p.try(ctx, "abort a multipart upload", "s3:AbortMultipartUpload", p.abortMissing) || !written || !uploadsListed {
		return
	}
	defer p.tidy(ctx, "s3:AbortMultipartUpload", s.Abort)
	p.timeout = uploadTimeout
	data := bytes.Repeat([]byte(probeContent), partSize/len(probeContent)+2)
	if p.try(ctx, "begin a multipart upload", "s3:PutObject", p.begin) &&
		p.try(ctx, "complete a multipart upload", "s3:PutObject", p.upload(data, partSize)) && readable &&
		p.try(ctx, "read a multipart upload back", "s3:GetObject", p.expect(data, 0, -1)) {
		report(fmt.Sprintf("verify objects by %s, and parts by %s", *s.objectMethod.value.Load(), *s.partMethod.value.Load()), nil)
	}
}

type probe struct {
	*s3
	name    string
	report  func(request string, err error)
	timeout time.Duration
	broken  bool
}

// try reports whether the request was made and succeeded.
func (p *probe) try(ctx context.Context, request, action string, do func(context.Context) error) bool {
	if p.broken {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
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

func (p *probe) tidy(ctx context.Context, action string, remove func(context.Context, string) error) {
	if err := tidy(ctx, p.name, remove); err != nil {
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
	length := int64(to - from)
	if from == 0 {
		length = -1 // so that the request has no range
	}
	return p.expect([]byte(probeContent[from:to]), int64(from), length)
}

func (p *probe) expect(want []byte, offset, length int64) func(context.Context) error {
	return func(ctx context.Context) error {
		body, err := p.Get(ctx, p.name, offset, length)
		if err != nil {
			return err
		}
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, int64(len(want))+1))
		if err == nil && !bytes.Equal(data, want) {
			err = describe(p.s3, "read", p.name, fmt.Errorf("%w: these are not the bytes that were written", ErrCorrupt))
		}
		return err
	}
}

func (p *probe) stat(ctx context.Context) error {
	_, err := p.Stat(ctx, p.name)
	return err
}

func (p *probe) create(ctx context.Context) error {
	if err := p.remove(ctx); err != nil {
		return err
	}
	if err := p.Create(ctx, p.name, []byte(probeContent)); !errors.Is(err, ErrExists) { // as after a lost reply
		return err
	}
	return nil
}

func (p *probe) listAfter(ctx context.Context) error {
	for entry, err := range p.List(ctx, ProbesPrefix, p.name[:len(p.name)-1]) {
		if err != nil || entry.Name == p.name {
			return err
		}
	}
	return errListingLags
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

func (p *probe) upload(data []byte, partSize int) func(context.Context) error {
	return func(ctx context.Context) error {
		upload, err := p.Begin(ctx, p.name)
		if err != nil {
			return err
		}
		for i, part := range [][]byte{data[:partSize], data[partSize:]} {
			if err := upload.Put(ctx, Part{Number: i + 1, Offset: int64(i * partSize), Body: section(part), CRC32C: checksum(part)}); err != nil {
				return err
			}
		}
		return upload.Complete(ctx)
	}
}
