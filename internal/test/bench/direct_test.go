package bench

import (
	"bytes"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// MinIO's ceilings move bytes from and to memory, in parts of this size and this many at a time.
const (
	partSize = 8 << 20
	parallel = 4
)

func (s *session) getRanges() []float64 {
	key, got := s.name(), make([]byte, len(s.big.data))
	s.put(key, s.big)
	defer s.checkAndRemove(s.bucket, key, s.big)
	quiet()
	return repeat(1, func() float64 {
		clear(got)
		took := s.readRanges(s.bucket, key, got)
		drive.SameBytes(s.t, "the ranges", got, s.big.data)
		return s.big.rate(took)
	})
}

func (s *session) putParts() []float64 {
	return repeat(1, func() float64 { return s.big.rate(s.putAndRemove(s.big, 1)) })
}

func (s *session) putSmall() []float64 {
	return repeat(1, func() float64 { return inMillis(s.putAndRemove(s.small, scaled(smallBatch))) })
}

// putAndRemove returns the median time that n objects took to put.
func (s *session) putAndRemove(c *content, n int) time.Duration {
	keys, times := s.manyNames(n), make([]time.Duration, n)
	quiet()
	for i, key := range keys {
		times[i] = s.put(key, c)
	}
	for _, key := range keys {
		s.checkAndRemove(s.bucket, key, c)
	}
	return median(times)
}

func (s *session) put(key string, c *content) time.Duration {
	options := minio.PutObjectOptions{PartSize: partSize, NumThreads: parallel, DisableContentSha256: true}
	began := time.Now()
	_, err := s.s3.Client().PutObject(s.t.Context(), s.bucket, key, bytes.NewReader(c.data), int64(len(c.data)), options)
	drive.Must(s.t, err)
	return time.Since(began)
}

// readRanges fills into from the start of an object.
func (s *session) readRanges(bucket, key string, into []byte) time.Duration {
	group, ctx := errgroup.WithContext(s.t.Context())
	group.SetLimit(parallel)
	began := time.Now()
	for from := 0; from < len(into); from += partSize {
		group.Go(func() error {
			to := min(from+partSize, len(into))
			var options minio.GetObjectOptions
			if err := options.SetRange(int64(from), int64(to-1)); err != nil {
				return err
			}
			body, _, _, err := minio.Core{Client: s.s3.Client()}.GetObject(ctx, bucket, key, options)
			if err != nil {
				return err
			}
			defer body.Close()
			_, err = io.ReadFull(body, into[from:to])
			return err
		})
	}
	drive.Must(s.t, group.Wait())
	return time.Since(began)
}
