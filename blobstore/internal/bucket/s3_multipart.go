package bucket

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

type s3Upload struct {
	s3       *s3
	name, id string
	method   method
	parts    partList
}

func (s *s3) Begin(ctx context.Context, name string) (Multipart, error) {
	m, err := s.methodForParts(ctx)
	if err != nil {
		return nil, describe(s, "begin upload of", name, err)
	}
	upload, err := s.begin(ctx, name, m)
	if err != nil {
		return nil, err
	}
	return upload, nil
}

func (s *s3) begin(ctx context.Context, name string, m method) (*s3Upload, error) {
	upload := &s3Upload{s3: s, name: name, method: m}
	options := minio.PutObjectOptions{ServerSideEncryption: s.sse}
	if m == byCRC32C {
		options.UserMetadata = map[string]string{"X-Amz-Checksum-Algorithm": "CRC32C"}
	}
	mayExist := false
	return upload, s.change(ctx, s.lanes.ends, "begin upload of", name, func(ctx context.Context, key string) (err error) {
		if mayExist {
			// A lost reply leaves an empty upload whose id nobody knows.
			_ = s.abort(ctx, key)
		}
		mayExist = true
		upload.id, err = s.client.NewMultipartUpload(ctx, s.bucket, key, options)
		return err
	})
}

func (u *s3Upload) Put(ctx context.Context, part Part) error {
	err := u.parts.put(part, func() (etag string, err error) {
		err = u.s3.retry(ctx, func(ctx context.Context) error {
			return u.s3.lanes.parts.run(ctx, func() (err error) {
				etag, err = u.method.write(ctx, u.partSender(part.Number), part.Body, part.CRC32C)
				return err
			})
		})
		return etag, err
	})
	return describe(u.s3, "write part of", u.name, err)
}

func (u *s3Upload) partSender(number int) sender {
	return func(ctx context.Context, body io.Reader, size int64, d digest) (string, error) {
		options := minio.PutObjectPartOptions{DisableContentSha256: true, Md5Base64: d.md5}
		if d.crc32c != "" {
			options.CustomHeader = http.Header{checksumHeader: {d.crc32c}}
		}
		stored, err := u.s3.client.PutObjectPart(ctx, u.s3.bucket, u.s3.prefix+u.name, u.id, number, body, size, options)
		return stored.ETag, err
	}
}

// A server may say nothing while it joins the parts. Some copy them, and Google's can take minutes for any size.
const (
	joinStalls = 15       // times the usual limit
	joinRate   = 20 << 20 // and as long again as copying takes, at so many bytes a second
)

func (u *s3Upload) Complete(ctx context.Context) error {
	const op = "complete upload of"
	stored, size, err := u.parts.whole()
	if err != nil {
		return describe(u.s3, op, u.name, err)
	}
	parts := make([]minio.CompletePart, len(stored))
	for i, part := range stored {
		parts[i] = minio.CompletePart{PartNumber: part.number, ETag: part.etag}
		if u.method == byCRC32C {
			parts[i].ChecksumCRC32C = encodeChecksum(part.crc32c)
		}
	}
	err = u.s3.change(ctx, u.s3.lanes.ends, op, u.name, func(ctx context.Context, key string) error {
		patient := withStallLimit(ctx, joinStalls*u.s3.stall+time.Duration(size/joinRate)*time.Second)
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
		if reply(err).Code == minio.NoSuchUpload { // rclone's word for none
			return uploads, nil
		} else if err != nil {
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
		byPrefix := s.listsUploadsByPrefix.value.Load()
		if err == nil && len(uploads) == 0 && byPrefix != nil && !*byPrefix && strings.HasSuffix(prefix, "/") {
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
	return s.change(ctx, s.lanes.removals, "abort uploads of", name, s.abort)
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
