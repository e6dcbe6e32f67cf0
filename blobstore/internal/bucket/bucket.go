// Package bucket keeps named, immutable objects in an S3 bucket or a directory.
//
// Names are slash-separated paths of printable ASCII under the store's prefix. No segment starts with a dot, and no
// object's name may be the directory of another. A write is visible to every read and listing once it returns.
//
// No call blocks for ever: it retries transient faults for a few seconds, gives up on a stalled server, and returns the
// context's error soon after the context ends.
package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"
)

var (
	// ErrNotFound means that the bucket is there and the object is not.
	ErrNotFound = errors.New("no such object")
	// ErrExists means that Create found the name taken.
	ErrExists = errors.New("object already exists")
	// ErrUnavailable marks a fault that may heal: the network, a 5xx reply, throttling, a timeout, a full disk.
	ErrUnavailable = errors.New("store unavailable")
	// ErrMisconfigured marks a fault that needs an operator. The message names the setting or credential at fault.
	ErrMisconfigured = errors.New("store misconfigured")
	// ErrCorrupt marks a body that does not match its checksum, or an object shorter than the range asked for.
	ErrCorrupt = errors.New("corrupt data")
)

// Config holds the settings nimbo.store.url and nimbo.s3.*.
type Config struct {
	URL      string // s3://bucket/prefix or file:///dir
	Endpoint string // empty to take it from the AWS environment, or else for Amazon's
	Region   string // empty to take it from the AWS environment, or else from the bucket

	Addressing string // "path" or "virtual"; empty or "auto" for what the endpoint is known to take
	CAFile     string // the authorities to trust; empty for the system's
	Encryption string // "sse-s3" or "sse-kms"; empty for the bucket's default
	KMSKeyID   string // empty for the server's default key

	// Log, if set, hears of failed renewals of credentials.
	Log *slog.Logger
	// Measure, if set, wraps the transport of S3's requests.
	Measure func(http.RoundTripper) http.RoundTripper
}

// Entry describes an object.
type Entry struct {
	Name     string
	Size     int64
	Modified time.Time // by the store's clock, to the second at worst
}

// Part is one piece of a multipart upload. S3 wants at least 5 MiB in all parts but the last.
type Part struct {
	Number int   // from 1
	Offset int64 // within the object
	Body   *io.SectionReader
	CRC32C uint32 // of the bytes as first received; a body that differs is refused with ErrCorrupt
}

// Bucket is safe for concurrent use, also by several processes. Bodies are read whole, whatever their position.
type Bucket interface {
	// Put stores body atomically and durably, or refuses it with ErrCorrupt if its checksum differs.
	Put(ctx context.Context, name string, body *io.SectionReader, crc32c uint32) error
	// Create stores data only if name is absent. ErrExists may report our own write after a lost reply, and racing
	// calls can all succeed on a server without conditional writes, so the caller reads back.
	Create(ctx context.Context, name string, data []byte) error
	// Get reads length bytes from offset, or to the end if length is negative. It reports at once a missing object,
	// or one too short for the range. The reader resumes a broken transfer, fails rather than end early, and stops
	// when ctx ends.
	Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
	// Stat describes an object.
	Stat(ctx context.Context, name string) (Entry, error)
	// CheckEncryption fails unless an object is encrypted as one written now would be: in the same way, with the same key.
	CheckEncryption(ctx context.Context, name string) error
	// List yields the objects that start with prefix and sort above after, in any order and some perhaps twice. An error
	// is the last item. After is no object's name, and unless it is empty, objects in deeper directories may be missed.
	List(ctx context.Context, prefix, after string) iter.Seq2[Entry, error]
	// Delete removes an object. It succeeds if there is none.
	Delete(ctx context.Context, name string) error
	// Begin starts an upload, which holds storage until it is completed or aborted. It may discard other
	// unfinished uploads of the same name.
	Begin(ctx context.Context, name string) (Multipart, error)
	// Unfinished returns, sorted, the names with unfinished uploads. An exact name always works. On some servers a
	// shorter prefix finds nothing, or only after Learn. In a directory, a Put that is running or that crashed counts too.
	Unfinished(ctx context.Context, prefix string) ([]string, error)
	// Abort discards every unfinished upload of name, and leaves a finished object alone.
	Abort(ctx context.Context, name string) error
	// Now returns a recent time by the clock of Entry.Modified, which is never ahead of it. It makes no request, and is
	// zero if no reply has told the time.
	Now() time.Time
	// String returns the store's URL, for messages.
	String() string
}

// Multipart is an upload in parts. Its object does not exist until Complete.
type Multipart interface {
	// Put stores a part. Different parts may go concurrently and in any order, and a part may be sent again.
	Put(ctx context.Context, part Part) error
	// Complete joins the parts, of which there is at least one, into a durable object. It may be called again.
	Complete(ctx context.Context) error
}

// Open checks the settings and returns their bucket. It makes no network call, and creates the directory of a
// file:// store.
func Open(config Config) (Bucket, error) {
	u, err := url.Parse(config.URL)
	switch {
	case err != nil:
		return nil, misconfigured("nimbo.store.url is not a URL: %w", errors.Unwrap(err))
	case u.User != nil:
		return nil, misconfigured("nimbo.store.url must not hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case strings.ContainsAny(config.URL, "?#"):
		return nil, misconfigured("nimbo.store.url must have no query or fragment; in a path, write ? as %%3F and # as %%23")
	case u.Scheme == "file":
		return openDirectory(u)
	case u.Scheme == "s3":
		return openS3(u, config)
	}
	return nil, misconfigured("nimbo.store.url is %q; want s3://bucket/prefix or file:///dir", config.URL)
}

// maxSmallObject bounds the objects that are read into memory.
const maxSmallObject = 1 << 20

// ReadAll returns an object of at most 1 MiB. A larger one is ErrCorrupt.
func ReadAll(ctx context.Context, b Bucket, name string) ([]byte, error) {
	body, err := b.Get(ctx, name, 0, -1)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(io.LimitReader(body, maxSmallObject+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSmallObject {
		return nil, describe(b, "read", name, fmt.Errorf("%w: the object is larger than 1 MiB", ErrCorrupt))
	}
	return data, nil
}

// WriteAll stores data under name.
func WriteAll(ctx context.Context, b Bucket, name string, data []byte) error {
	return b.Put(ctx, name, section(data), checksum(data))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// maxName leaves room for a random tag in a file name of 255 bytes.
const maxName = 220

// checkName accepts the names that mean the same to a file system and to every S3 server.
func checkName(name string) error {
	if len(url.PathEscape(name)) > maxName {
		return errors.New("invalid object name: too long")
	}
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "" || segment[0] == '.' {
			return errors.New("invalid object name: a segment is empty or starts with a dot")
		}
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' }) {
		return errors.New("invalid object name: it has a backslash or is not printable ASCII")
	}
	return nil
}

// span returns how many bytes a Get yields from an object of the given size.
func span(size, offset, length int64) (int64, error) {
	switch {
	case offset < 0:
		return 0, fmt.Errorf("negative offset %d", offset)
	case offset > size || length > size-offset:
		return 0, fmt.Errorf("%w: the object has %d bytes, want at least %d", ErrCorrupt, size, offset+max(length, 0))
	case length < 0:
		return size - offset, nil
	}
	return length, nil
}

func misconfigured(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrMisconfigured, fmt.Errorf(format, args...))
}

// describe adds the operation and the object to err, which may be nil.
func describe(b Bucket, op, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s/%s: %w", op, b, name, err)
}
