package bucket

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// tampered opens a bucket whose signed requests pass through tamper on their way out.
func tampered(t *testing.T, config Config, tamper func(*http.Request, http.RoundTripper) (*http.Response, error)) *s3 {
	config.Measure = func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) { return tamper(r, next) })
	}
	b, err := Open(config)
	must(t, err)
	return b.(*s3)
}

// flipping damages the bodies of the next writes, for as many as flips counts. It leaves the trials alone.
func flipping(t *testing.T, config Config, flips *atomic.Int32) *s3 {
	return tampered(t, config, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodPut && !strings.Contains(r.URL.Path, ProbesPrefix) && flips.Add(-1) >= 0 {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				return nil, err
			}
			body[len(body)/2] ^= 1
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		return next.RoundTrip(r)
	})
}

func TestFlippedBitIsNeverAcknowledged(t *testing.T) {
	data := random(100_000)
	writes := map[string]func(*testing.T, Bucket, string) error{
		"put":    func(t *testing.T, b Bucket, name string) error { return WriteAll(t.Context(), b, name, data) },
		"create": func(t *testing.T, b Bucket, name string) error { return b.Create(t.Context(), name, data) },
		"part": func(t *testing.T, b Bucket, name string) error {
			upload, err := b.Begin(t.Context(), name)
			must(t, err)
			if err := upload.Put(t.Context(), partOf(data, 1)); err != nil {
				return err
			}
			return upload.Complete(t.Context())
		},
	}
	for store, newBucket := range stores() {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			var flips atomic.Int32
			b := flipping(t, newBucket(t), &flips)
			b.backoff /= 15
			for kind, write := range writes {
				flips.Store(1)
				must(t, write(t, b, kind))
				if flips.Load() >= 0 {
					t.Errorf("%s: the damaged bytes were not sent again", kind)
				}
				wantContent(t, b, kind, data)

				flips.Store(1000)
				wantError(t, write(t, b, kind+"-always"), ErrUnavailable)
			}
		})
	}
}

func wantMethods(t *testing.T, b *s3, objects, parts method) {
	t.Helper()
	must(t, Learn(t.Context(), b))
	must(t, Vet(t.Context(), b))
	if o, p := *b.objectMethod.value.Load(), *b.partMethod.value.Load(); o != objects || p != parts {
		t.Errorf("objects are verified by %s and parts by %s, want %s and %s", o, p, objects, parts)
	}
	wantNames(t, b, "", "")
	wantUnfinished(t, b, ProbesPrefix)
}

func TestMD5IsUsedOnlyWhereCRC32CFails(t *testing.T) {
	all := stores()
	for store, want := range map[string][2]method{
		"minio": {byCRC32C, byCRC32C}, "versity": {byCRC32C, byCRC32C}, "r2": {byCRC32C, byCRC32C},
		"gcs": {byContentMD5, byContentMD5}, "oss": {byContentMD5, byContentMD5}, "b2": {byContentMD5, byContentMD5},
	} {
		t.Run(store, func(t *testing.T) { wantMethods(t, open(t, all[store](t)).(*s3), want[0], want[1]) })
	}
	t.Run("only completions refuse it", func(t *testing.T) {
		config := playing(t, testbed.Quirks{PartChecksum: testbed.Providers["gcs"].PartChecksum})
		wantMethods(t, open(t, config).(*s3), byCRC32C, byContentMD5)
	})
}

func TestChecksumsWhenRequired(t *testing.T) {
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
	b := tampered(t, playing(t, testbed.Quirks{}), func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		for name := range r.Header {
			if strings.Contains(name, "Checksum") {
				t.Errorf("%s %s has %s", r.Method, r.URL, name)
			}
		}
		return next.RoundTrip(r)
	})
	wantMethods(t, b, byContentMD5, byContentMD5)
}

func TestStoreThatIgnoresEveryChecksum(t *testing.T) {
	deaf := func(etag string) *s3 {
		config := playing(t, testbed.Quirks{IgnoresChecksums: true})
		b := tampered(t, config, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			r.Header.Del("Content-Md5")
			response, err := next.RoundTrip(r)
			if err == nil && r.Method == http.MethodPut && etag != "" {
				response.Header.Set("ETag", etag)
			}
			return response, err
		})
		b.backoff /= 100
		return b
	}
	wantMethods(t, deaf(""), byETag, byETag)

	b := deaf(`"opaque"`)
	wantError(t, Learn(t.Context(), b), ErrUnfit, rightBytes, "wrong checksum")
	wantError(t, WriteAll(t.Context(), b, "a", []byte("a")), ErrUnfit, rightBytes)
	wantNames(t, b, "", "")
}

func TestThePartsChecksumsGiveThatOfTheWhole(t *testing.T) {
	data := bytes.Repeat([]byte("parts of a blob "), 1000)
	for _, size := range []int{1, 7, 4096, len(data)} {
		var sum uint32
		for piece := range slices.Chunk(data[:min(9*size, len(data))], size) {
			sum = Part{Body: section(piece), CRC32C: checksum(piece)}.ExtendCRC32C(sum)
		}
		sum = Part{Body: section(nil)}.ExtendCRC32C(sum)
		if want := checksum(data[:min(9*size, len(data))]); sum != want {
			t.Errorf("parts of %d bytes give %08x, want %08x", size, sum, want)
		}
	}
}
