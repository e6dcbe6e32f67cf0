package blobstore

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func throttledSite(t *testing.T) (*site, *testbed.S3Proxy) {
	site := realSite(t)
	proxy := testbed.NewS3Proxy(t, testbed.AnyS3(t))
	site.settings.Store.Endpoint = proxy.Endpoint
	return site, proxy
}

func TestThrottlingIsRiddenOut(t *testing.T) {
	t.Parallel()
	// Each step is where 4 s of SlowDown begin, which is longer than the bucket's own retries last.
	steps := map[string]func(*http.Request) bool{
		"begin":    func(r *http.Request) bool { return r.URL.Query().Has("uploads") },
		"part":     func(r *http.Request) bool { return r.URL.Query().Get("partNumber") == "2" },
		"complete": func(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Query().Has("uploadId") },
		"record":   func(r *http.Request) bool { return strings.Contains(r.URL.Path, recordsPrefix) },
	}
	data := noise(partSize + 100)
	var cases sync.WaitGroup // not t.Parallel, whose few places these would fill while they only wait
	for step, reached := range steps {
		cases.Go(func() {
			t.Run(step, func(t *testing.T) {
				site, proxy := throttledSite(t)
				s := site.open()
				var mu sync.Mutex
				var began time.Time
				proxy.Intercept(func(r *http.Request) testbed.Fault {
					mu.Lock()
					defer mu.Unlock()
					if began.IsZero() && reached(r) {
						began = time.Now()
					}
					if time.Since(began) < 4*time.Second {
						return testbed.SlowDown
					}
					return testbed.Pass
				})
				_, err := writing(t, s, data).Create(t.Context(), "large", Meta{})
				ok(t, err)
				wantBlob(t, s, "large", string(data))
				wantCounts(t, s, 1, 1)
				if began.IsZero() {
					t.Error("nothing was throttled")
				}
			})
		})
	}
	cases.Wait()
}

func TestThrottlingEndsWithTheClientsPatience(t *testing.T) {
	t.Parallel()
	site, proxy := throttledSite(t)
	site.settings.SocketTimeout = time.Second
	s := site.open()
	proxy.Intercept(func(*http.Request) testbed.Fault { return testbed.SlowDown })
	_, err := writing(t, s, []byte("text")).Create(t.Context(), "small", Meta{})
	wantError(t, err, bucket.ErrUnavailable, "SlowDown")
}
