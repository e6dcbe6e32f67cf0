package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// s3 uses minio-go for single requests only. Its retries, resumption and credential chain are ours, because the
// library's can hang on a stalled server, end a listing quietly and fall back to anonymous access.
type s3 struct {
	client   *minio.Core
	keys     *keychain
	bucket   string
	prefix   string             // empty, or ending in a slash
	endpoint string             // for messages
	region   string             // for messages: the region and where it came from
	sse      encrypt.ServerSide // may be nil
	stall    time.Duration
	backoff  time.Duration // before the first retry
}

const (
	awsEndpoint = "https://s3.amazonaws.com"
	maxKey      = 1024
)

func openS3(u *url.URL, config Config) (Bucket, error) {
	if err := s3utils.CheckValidBucketName(u.Host); err != nil || u.Port() != "" {
		return nil, misconfigured("nimbo.store.url is %q, which has no valid bucket name; want s3://bucket/prefix, "+
			"with the server's address in nimbo.s3.endpoint", config.URL)
	}
	prefix, err := parsePrefix(u.Path)
	if err != nil {
		return nil, err
	}
	endpoint, err := parseEndpoint(cmp.Or(config.Endpoint, awsEndpoint))
	if err != nil {
		return nil, err
	}
	env, keys, err := loadEnvironment(config)
	region, origin := env.region.value, env.region.value+", from "+env.region.origin
	if err != nil {
		return nil, err
	}
	sse, err := encryptionOf(config)
	if err != nil {
		return nil, err
	}
	transport, err := newTransport(config.CAFile)
	if err != nil {
		return nil, err
	}
	if config.Measure != nil {
		transport = config.Measure(transport)
	}
	s := &s3{
		sse:      sse,
		keys:     keys,
		bucket:   u.Host,
		prefix:   prefix,
		endpoint: endpoint.String(),
		region:   origin,
		stall:    20 * time.Second,
		backoff:  150 * time.Millisecond,
	}
	s.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      s.keys.signing,
		Secure:     endpoint.Scheme == "https",
		Region:     region,
		Transport:  encryptionGuard{transport},
		MaxRetries: 1,
	})
	if err != nil {
		return nil, misconfigured("nimbo.s3.endpoint: %w", err)
	}
	// Like AWS's own clients: private endpoints and firewall rules often cover only the plain host names.
	s.client.SetS3EnableDualstack(false)
	return s, nil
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

func parseEndpoint(endpoint string) (*url.URL, error) {
	if strings.Contains(endpoint, "@") {
		return nil, misconfigured("nimbo.s3.endpoint must not hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	u, err := url.Parse(strings.TrimRight(endpoint, "/"))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.Path+u.RawQuery+u.Fragment != "" {
		return nil, misconfigured("nimbo.s3.endpoint is %q; want a URL without a path, such as http://127.0.0.1:9000", endpoint)
	}
	return u, nil
}

func (s *s3) String() string { return strings.TrimSuffix("s3://"+s.bucket+"/"+s.prefix, "/") }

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
	err := s.do(ctx, "delete", name, func(ctx context.Context, key string) error {
		return s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (s *s3) List(ctx context.Context, prefix, after string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for last := after; ; {
			start := last
			err := s.retry(ctx, func(ctx context.Context) error { return s.list(ctx, prefix, &last, yield) })
			if errors.Is(err, ErrUnavailable) && last != start {
				continue // a long listing that is moving gets a new set of attempts
			}
			if err != nil {
				yield(Entry{}, describe(s, "list", prefix, err))
			}
			return
		}
	}
}

// list yields the entries above last, and advances it so that another attempt carries on from there.
func (s *s3) list(ctx context.Context, prefix string, last *string, yield func(Entry, error) bool) error {
	options := minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true, FetchOwner: new(false)}
	// Servers disagree about a starting point outside the prefix, so none is ever sent.
	if *last > prefix {
		if !strings.HasPrefix(*last, prefix) {
			return nil
		}
		options.StartAfter = s.prefix + *last
	}
	for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
		if err := cmp.Or(object.Err, ctx.Err()); err != nil {
			return err
		}
		name := strings.TrimPrefix(object.Key, s.prefix)
		if checkName(name) != nil || name == *last {
			continue // such as the folder markers that consoles make
		}
		if name < *last {
			return misconfigured("the bucket in nimbo.store.url does not list in name order: %q came after %q", name, *last)
		}
		*last = name
		if !yield(Entry{Name: name, Size: object.Size, Modified: object.LastModified}, nil) {
			return nil
		}
	}
	return ctx.Err() // the library ends a cancelled listing as if it were complete
}
