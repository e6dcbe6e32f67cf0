package bucket

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

const checksumHeader = "X-Amz-Checksum-Crc32c"

func encodeChecksum(crc32c uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32c))
}

// requestBody returns a new reader for one attempt. An empty body is checked here, since nothing would read it.
func requestBody(ctx context.Context, body *io.SectionReader, crc32c uint32) (io.Reader, error) {
	checked := &checkedBody{ctx: ctx, body: body, want: crc32c}
	if body.Size() == 0 {
		_, err := io.Copy(io.Discard, checked)
		return checked, err
	}
	return checked, nil
}

func (s *s3) Put(ctx context.Context, name string, body *io.SectionReader, crc32c uint32) error {
	return s.do(ctx, "write", name, func(ctx context.Context, key string) error {
		return s.put(ctx, key, body, crc32c, minio.PutObjectOptions{})
	})
}

func (s *s3) put(ctx context.Context, key string, body *io.SectionReader, crc32c uint32, options minio.PutObjectOptions) error {
	data, err := requestBody(ctx, body, crc32c)
	if err != nil {
		return err
	}
	options.DisableContentSha256, options.ServerSideEncryption = true, s.sse
	options.UserMetadata = map[string]string{checksumHeader: encodeChecksum(crc32c)}
	_, err = s.client.PutObject(ctx, s.bucket, key, data, body.Size(), "", "", options)
	return err
}

func (s *s3) Create(ctx context.Context, name string, data []byte) error {
	return s.do(ctx, "create", name, func(ctx context.Context, key string) error {
		// Look first, because some servers ignore the condition.
		if _, err := s.head(ctx, key); err == nil {
			return final{ErrExists}
		} else if reply(err).Code != minio.NoSuchKey {
			return err
		}
		var ifAbsent minio.PutObjectOptions
		ifAbsent.SetMatchETagExcept("*")
		err := s.put(ctx, key, section(data), checksum(data), ifAbsent)
		switch reply(err).StatusCode {
		case http.StatusPreconditionFailed:
			return final{ErrExists}
		case http.StatusNotImplemented:
			return s.put(ctx, key, section(data), checksum(data), minio.PutObjectOptions{})
		}
		return err
	})
}

type s3Upload struct {
	s3       *s3
	name, id string
	parts    partList
}

func (s *s3) Begin(ctx context.Context, name string) (Multipart, error) {
	upload := &s3Upload{s3: s, name: name}
	options := minio.PutObjectOptions{ServerSideEncryption: s.sse, UserMetadata: map[string]string{"X-Amz-Checksum-Algorithm": "CRC32C"}}
	retried := false
	err := s.do(ctx, "begin upload of", name, func(ctx context.Context, key string) (err error) {
		if retried {
			// A lost reply leaves an empty upload whose id nobody knows.
			_ = s.abort(ctx, key)
		}
		retried = true
		upload.id, err = s.client.NewMultipartUpload(ctx, s.bucket, key, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	return upload, nil
}

func (u *s3Upload) Put(ctx context.Context, part Part) error {
	options := minio.PutObjectPartOptions{
		DisableContentSha256: true,
		CustomHeader:         http.Header{checksumHeader: {encodeChecksum(part.CRC32C)}},
	}
	err := u.parts.put(part, func() (etag string, err error) {
		err = u.s3.retry(ctx, func(ctx context.Context) error {
			data, err := requestBody(ctx, part.Body, part.CRC32C)
			if err != nil {
				return err
			}
			stored, err := u.s3.client.PutObjectPart(ctx, u.s3.bucket, u.s3.prefix+u.name, u.id, part.Number, data, part.Body.Size(), options)
			etag = stored.ETag
			return err
		})
		return etag, err
	})
	return describe(u.s3, "write part of", u.name, err)
}

// joinRate is the slowest that a server is expected to join parts, in bytes a second. Some copy them, in silence.
const joinRate = 20 << 20

func (u *s3Upload) Complete(ctx context.Context) error {
	const op = "complete upload of"
	stored, size, err := u.parts.whole()
	if err != nil {
		return describe(u.s3, op, u.name, err)
	}
	parts := make([]minio.CompletePart, len(stored))
	for i, part := range stored {
		parts[i] = minio.CompletePart{PartNumber: part.number, ETag: part.etag, ChecksumCRC32C: encodeChecksum(part.crc32c)}
	}
	err = u.s3.do(ctx, op, u.name, func(ctx context.Context, key string) error {
		patient := withStallLimit(ctx, u.s3.stall+time.Duration(size/joinRate)*time.Second)
		_, err := u.s3.client.CompleteMultipartUpload(patient, u.s3.bucket, key, u.id, parts, minio.PutObjectOptions{})
		if reply(err).Code != minio.NoSuchUpload {
			return err
		}
		// An earlier request may have succeeded and lost its reply.
		info, err := u.s3.head(ctx, key)
		if reply(err).Code == minio.NoSuchKey || (err == nil && info.Size != size) {
			return final{errAborted}
		}
		return err
	})
	if err != nil {
		return err
	}
	return u.s3.confirmUpload(ctx, u.name)
}

// uploads returns the unfinished uploads whose keys start with prefix.
func (s *s3) uploads(ctx context.Context, prefix string) ([]minio.ObjectMultipartInfo, error) {
	var uploads []minio.ObjectMultipartInfo
	for key, id := "", ""; ; {
		page, err := s.client.ListMultipartUploads(ctx, s.bucket, prefix, key, id, "", 1000)
		if err != nil {
			return nil, err
		}
		uploads = append(uploads, page.Uploads...)
		if !page.IsTruncated {
			return uploads, nil
		}
		if page.NextKeyMarker == key && page.NextUploadIDMarker == id {
			return nil, errors.New("the listing of uploads does not advance")
		}
		key, id = page.NextKeyMarker, page.NextUploadIDMarker
	}
}

func (s *s3) Unfinished(ctx context.Context, prefix string) ([]string, error) {
	var names []string
	err := s.retry(ctx, func(ctx context.Context) error {
		uploads, err := s.uploads(ctx, s.prefix+prefix)
		if err == nil && len(uploads) == 0 && strings.HasSuffix(prefix, "/") {
			// MinIO takes a prefix for a whole name. With none, it lists the uploads since its own start.
			uploads, _ = s.uploads(ctx, "")
		}
		for _, upload := range uploads {
			if name, ok := strings.CutPrefix(upload.Key, s.prefix); ok && strings.HasPrefix(name, prefix) && checkName(name) == nil {
				names = append(names, name)
			}
		}
		return err
	})
	slices.Sort(names)
	return slices.Compact(names), describe(s, "list uploads of", prefix, err)
}

func (s *s3) Abort(ctx context.Context, name string) error {
	return s.do(ctx, "abort uploads of", name, s.abort)
}

func (s *s3) abort(ctx context.Context, key string) error {
	uploads, err := s.uploads(ctx, key)
	if err != nil {
		return err
	}
	for _, upload := range uploads {
		if upload.Key != key {
			continue
		}
		if err := s.client.AbortMultipartUpload(ctx, s.bucket, key, upload.UploadID); err != nil && reply(err).Code != minio.NoSuchUpload {
			return err
		}
	}
	return nil
}
