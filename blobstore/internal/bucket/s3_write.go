package bucket

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

func (s *s3) Put(ctx context.Context, name string, body *io.SectionReader, crc32c uint32) error {
	m, err := s.methodForObjects(ctx)
	if err != nil {
		return describe(s, "write", name, err)
	}
	return s.change(ctx, s.lanes.forObject(body.Size()), "write", name, func(ctx context.Context, _ string) error {
		_, err := m.write(ctx, s.objectSender(name, false), body, crc32c)
		return err
	})
}

func (s *s3) objectSender(name string, ifAbsent bool) sender {
	return func(ctx context.Context, body io.Reader, size int64, d digest) (string, error) {
		options := minio.PutObjectOptions{DisableContentSha256: true, ServerSideEncryption: s.sse}
		if d.crc32c != "" {
			options.UserMetadata = map[string]string{checksumHeader: d.crc32c}
		}
		if ifAbsent {
			options.SetMatchETagExcept("*")
		}
		stored, err := s.client.PutObject(ctx, s.bucket, s.prefix+name, body, size, d.md5, "", options)
		return stored.ETag, err
	}
}

func (s *s3) Create(ctx context.Context, name string, data []byte) error {
	m, err := s.methodForObjects(ctx)
	if err != nil {
		return describe(s, "create", name, err)
	}
	put := func(ctx context.Context, ifAbsent bool) error {
		_, err := m.write(ctx, s.objectSender(name, ifAbsent), section(data), checksum(data))
		return err
	}
	damaged := false // the name holds what an earlier attempt left
	return s.do(ctx, "create", name, func(ctx context.Context, key string) (err error) {
		defer func() { damaged = damaged || errors.Is(err, errWrongETag) }()
		if damaged {
			return put(ctx, false)
		}
		// Look first, because some servers ignore the condition, and others refuse it.
		if _, err := s.head(ctx, key); err == nil {
			return final{ErrExists}
		} else if reply(err).Code != minio.NoSuchKey {
			return err
		}
		switch err := put(ctx, true); {
		case reply(err).StatusCode == http.StatusPreconditionFailed:
			return final{ErrExists}
		case err != nil && errors.As(s.classify(err), new(refusal)):
			return put(ctx, false)
		default:
			return err
		}
	})
}
