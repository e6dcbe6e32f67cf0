package bucket

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"github.com/minio/minio-go/v7"
)

// maxResumes is how often one Read reopens an object without getting a byte.
const maxResumes = 2

// objectReader reads a range of one version of an object, over as many requests as it takes.
type objectReader struct {
	ctx          context.Context
	s3           *s3
	name, etag   string
	offset, left int64 // left is negative until the object's size is known
	body         io.ReadCloser
	err          error // final
}

func (s *s3) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	r := &objectReader{ctx: ctx, s3: s, name: name, offset: offset, left: length, body: http.NoBody}
	if err := s.do(ctx, "read", name, r.open); err != nil {
		return nil, err
	}
	return r, nil
}

// open requests the bytes that are left.
func (r *objectReader) open(ctx context.Context, key string) error {
	last := r.offset + r.left - 1
	if r.offset < 0 || r.left == 0 || (r.left > 0 && last < 0) {
		return r.openEmpty(ctx, key)
	}
	var options minio.GetObjectOptions
	if r.left > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", r.offset, last))
	} else if r.offset > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	body, info, header, err := r.s3.client.GetObject(ctx, r.s3.bucket, key, options)
	if reply(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return r.openEmpty(ctx, key)
	} else if err != nil {
		return err
	}
	if err := r.accept(info, header.Get("Content-Range")); err != nil {
		_ = body.Close()
		return err
	}
	r.body = body
	return nil
}

// openEmpty settles the ranges that HTTP cannot serve: each is either empty or outside the object.
func (r *objectReader) openEmpty(ctx context.Context, key string) error {
	info, err := r.s3.head(ctx, key)
	if err != nil {
		return err
	}
	left, err := span(info.Size, r.offset, r.left)
	if err != nil {
		return final{err}
	} else if left > 0 {
		return fmt.Errorf("%w: %s refused a range that the object has", ErrUnavailable, r.s3.endpoint)
	}
	r.left = 0
	return nil
}

// accept checks that a reply holds the right bytes of the same object as before.
func (r *objectReader) accept(info minio.ObjectInfo, contentRange string) error {
	if r.etag != "" && info.ETag != r.etag {
		return final{fmt.Errorf("%w: the object was replaced while it was being read", ErrUnavailable)}
	}
	first, last, size := int64(0), int64(0), info.Size
	if contentRange != "" {
		if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size); err != nil {
			size = -1
		}
	}
	if size < 0 {
		return unfit(rightBytes, "%s sent an object without its size", r.s3.where())
	}
	left, err := span(size, r.offset, r.left)
	if err != nil {
		return final{err}
	}
	if first != r.offset && left > 0 {
		return unfit(rightBytes, "%s answered a read from byte %d with the range %q", r.s3.where(), r.offset, contentRange)
	}
	r.etag, r.left = info.ETag, left
	return nil
}

func (r *objectReader) Read(p []byte) (int, error) {
	for resumes := 0; r.err == nil; resumes++ {
		if r.left == 0 {
			return 0, io.EOF
		}
		if err := r.ctx.Err(); err != nil { // the body would go on yielding what the socket has buffered
			return 0, describe(r.s3, "read", r.name, err)
		}
		n, err := r.body.Read(p[:min(int64(len(p)), r.left)])
		r.offset += int64(n)
		r.left -= int64(n)
		if n > 0 || err == nil {
			return n, nil // a broken body fails again at the next Read
		}
		_ = r.body.Close()
		switch {
		case r.ctx.Err() != nil:
			r.err = describe(r.s3, "read", r.name, r.ctx.Err())
		case resumes == maxResumes:
			// The cause is only quoted: it is often an EOF, which must not pass for the end of the object.
			err = fmt.Errorf("%w: the transfer broke at byte %d: %s", ErrUnavailable, r.offset, err.Error())
			r.err = describe(r.s3, "read", r.name, err)
		default:
			r.err = r.s3.do(r.ctx, "resume reading", r.name, r.open)
		}
	}
	return 0, r.err
}

func (r *objectReader) Close() error {
	r.err = fs.ErrClosed
	return r.body.Close()
}
