package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// s3 uses minio-go for single requests only. Its retries and resumption are ours, because the library's can hang on a
// stalled server and end a listing quietly.
type s3 struct {
	client     *minio.Core
	transport  http.RoundTripper // below the router
	keys       *keychain
	env        environment
	addressing string
	bucket     string
	prefix     string             // empty, or ending in a slash
	endpoint   string             // for messages
	sse        encrypt.ServerSide // may be nil
	stall      time.Duration
	backoff    time.Duration // before the first retry
	lanes      lanes
	date       atomic.Pointer[time.Time] // of the latest reply
	// latestEncryption is nil until an object has been written.
	latestEncryption atomic.Pointer[encryption]

	route                    learned[route]
	objectMethod, partMethod learned[method]
	startAfterIsSafe         learned[bool]
	listsUploadsByPrefix     learned[bool]
}

const maxKey = 1024

func openS3(u *url.URL, config Config) (_ Bucket, err error) {
	if err := s3utils.CheckValidBucketName(u.Host); err != nil || u.Port() != "" {
		return nil, misconfigured("nimbo.store.url is %q, which has no valid bucket name; want s3://bucket/prefix, "+
			"with the server's address in nimbo.s3.endpoint", config.URL)
	}
	s := &s3{addressing: config.Addressing, bucket: u.Host, stall: 20 * time.Second, backoff: 150 * time.Millisecond, lanes: newLanes()}
	if s.prefix, err = parsePrefix(u.Path); err != nil {
		return nil, err
	}
	if s.env, s.keys, err = loadEnvironment(config); err != nil {
		return nil, err
	}
	if s.env.endpoint.value == "" {
		s.env.endpoint.origin = "nimbo.s3.endpoint"
	}
	r, err := s.routeIn(cmp.Or(s.env.region.value, defaultRegion))
	if err == nil {
		err = checkKind(s.bucket, r.endpoint, s.env.endpoint.origin)
	}
	if err != nil {
		return nil, err
	}
	s.endpoint = r.endpoint.String()
	if s.env.endpoint.value == "" && s.env.region.value == "" {
		s.endpoint = globalEndpoint
	}
	if s.sse, err = encryptionOf(config); err != nil {
		return nil, err
	}
	transport, err := newTransport(s.env.caFile)
	if err != nil {
		return nil, err
	}
	if config.Measure != nil {
		transport = config.Measure(transport)
	}
	s.transport = encryptionGuard{next: transport, latest: &s.latestEncryption}
	s.client, err = s.newClient(defaultRegion)
	return s, err
}

func parsePrefix(path string) (string, error) {
	prefix := strings.Trim(path, "/")
	if prefix == "" {
		return "", nil
	}
	for segment := range strings.SplitSeq(prefix, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return "", misconfigured(`the prefix in nimbo.store.url has an empty, "." or ".." segment: %q`, prefix)
		}
	}
	if len(prefix) >= maxKey-maxName {
		return "", misconfigured("the prefix in nimbo.store.url must be shorter than %d bytes", maxKey-maxName)
	}
	return prefix + "/", nil
}

func (s *s3) String() string { return strings.TrimSuffix("s3://"+s.bucket+"/"+s.prefix, "/") }

func (s *s3) Now() time.Time { return *cmp.Or(s.date.Load(), new(time.Time)) }

// change is do for an operation that waits for its turn in a lane.
func (s *s3) change(ctx context.Context, l lane, op, name string, attempt func(ctx context.Context, key string) error) error {
	return s.do(ctx, op, name, func(ctx context.Context, key string) error {
		return l.run(ctx, func() error { return attempt(ctx, key) })
	})
}

// do retries one operation on a name, to which it passes the object's key.
func (s *s3) do(ctx context.Context, op, name string, attempt func(ctx context.Context, key string) error) error {
	err := checkName(name)
	if err == nil {
		err = s.retry(ctx, func(ctx context.Context) error { return attempt(ctx, s.prefix+name) })
	}
	return describe(s, op, name, err)
}

func (s *s3) Stat(ctx context.Context, name string) (entry Entry, err error) {
	err = s.do(ctx, "stat", name, func(ctx context.Context, key string) error {
		info, err := s.head(ctx, key)
		if err == nil {
			entry = Entry{Name: name, Size: info.Size, Modified: info.LastModified}
		}
		return err
	})
	return entry, err
}

// head describes an object. A refusal of HEAD has no body to tell a missing object from a missing bucket, or a
// wrong key from a wrong region, so it is repeated as a GET.
func (s *s3) head(ctx context.Context, key string) (minio.ObjectInfo, error) {
	info, err := s.client.StatObject(ctx, s.bucket, key, minio.StatObjectOptions{})
	if status := reply(err).StatusCode; status < http.StatusMultipleChoices || status > http.StatusNotFound {
		return info, err
	}
	var first minio.GetObjectOptions
	first.Set("Range", "bytes=0-0")
	body, _, _, err := s.client.GetObject(ctx, s.bucket, key, first)
	if err == nil {
		_ = body.Close()
	} else if reply(err).StatusCode != http.StatusRequestedRangeNotSatisfiable {
		return info, err
	}
	return info, fmt.Errorf("%w: %s refused HEAD of an object that it serves", ErrUnavailable, s.endpoint)
}

func (s *s3) Delete(ctx context.Context, name string) error {
	err := s.change(ctx, s.lanes.removals, "delete", name, func(ctx context.Context, key string) error {
		return s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
