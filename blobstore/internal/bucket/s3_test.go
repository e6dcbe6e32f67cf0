package bucket

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestOpenRefusesBadSettings(t *testing.T) {
	for setting, configs := range map[string][]Config{
		"nimbo.store.url": {
			{}, {URL: "/var/lib"}, {URL: "file://relative/dir"}, {URL: "file:dir"}, {URL: "s3://"}, {URL: "s3://host:9000/bucket"},
			{URL: "s3://bucket/a//b"}, {URL: "s3://bucket/a?b"}, {URL: "s3://key:hunter2@bucket"}, {URL: "s3://bucket/%zz"},
		},
		"nimbo.s3.endpoint": {
			{URL: "s3://bucket", Endpoint: "127.0.0.1:9000"}, {URL: "s3://bucket", Endpoint: "http://127.0.0.1/bucket"},
			{URL: "s3://bucket", Endpoint: "http://key:hunter2@127.0.0.1"},
		},
		"nimbo.s3.region": {{URL: "s3://bucket", Endpoint: "http://127.0.0.1", Region: "US East"}},
	} {
		for _, config := range configs {
			_, err := Open(config)
			wantError(t, err, ErrMisconfigured, setting)
			if strings.Contains(fmt.Sprint(err), "hunter2") {
				t.Errorf("%q shows a secret", err)
			}
		}
	}
}

func eachServer(t *testing.T, test func(*testing.T, *testbed.S3)) {
	for name, start := range servers {
		t.Run(name, func(t *testing.T) { test(t, start(t)) })
	}
}

func TestWrongBucketOrCredentials(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.S3) {
		for _, region := range []string{"", "us-east-1"} {
			b := open(t, Config{URL: "s3://absent/x", Endpoint: server.Endpoint, Region: region})
			wantEveryCallFails(t, b, ErrMisconfigured, "nimbo.store.url", `"absent"`)
		}
		config := Config{URL: "s3://" + server.NewBucket(t), Endpoint: server.Endpoint}
		for _, variable := range []string{"AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"} {
			t.Setenv(variable, "wrong")
			wantEveryCallFails(t, open(t, config), ErrMisconfigured, variable)
		}
	})
}

// MinIO accepts any region unless it is given one.
func TestWrongRegion(t *testing.T) {
	server := testbed.Versity(t)
	config := Config{URL: "s3://" + server.NewBucket(t), Endpoint: server.Endpoint}
	t.Setenv("AWS_REGION", "eu-west-3")
	wantEveryCallFails(t, open(t, config), ErrMisconfigured, "nimbo.s3.region", "eu-west-3, from AWS_REGION", "us-east-1")
	config.Region = "us-east-1"
	wantAbsent(t, open(t, config), "format.json")
}

// mock serves on loopback until the test ends, and returns its URL.
func mock(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func openAt(t *testing.T, endpoint string) *s3 {
	return open(t, Config{URL: "s3://bucket", Endpoint: endpoint, Region: "us-east-1"}).(*s3)
}

func TestWrongEndpoint(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	web := mock(t, http.NotFound)
	for endpoint, cause := range map[string]string{
		untrusted.URL:                            "not trusted",
		web:                                      "does not answer like S3",
		strings.Replace(web, "http", "https", 1): "does not speak TLS",
		strings.Replace(untrusted.URL, "https", "http", 1): "HTTPS server",
	} {
		_, err := openAt(t, endpoint).Get(t.Context(), "format.json", 0, -1)
		wantError(t, err, ErrMisconfigured, "nimbo.s3.endpoint", cause)
	}
	_, err := openAt(t, fmt.Sprint("http://127.0.0.1:", testbed.FreePort(t))).Get(t.Context(), "format.json", 0, -1)
	wantError(t, err, ErrUnavailable, "refused")
}

func proxied(t *testing.T, server *testbed.S3) (*s3, *testbed.S3Proxy) {
	proxy := testbed.NewS3Proxy(t, server)
	return open(t, Config{URL: "s3://" + server.NewBucket(t) + "/p", Endpoint: proxy.Endpoint, Region: "us-east-1"}).(*s3), proxy
}

// inject applies the faults, in order, to the next requests that have the method.
func inject(proxy *testbed.S3Proxy, method string, faults ...testbed.Fault) {
	var seen atomic.Int32
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == method {
			if n := int(seen.Add(1)); n <= len(faults) {
				return faults[n-1]
			}
		}
		return testbed.Pass
	})
}

func TestWritesSurviveFaults(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.S3) {
		b, proxy := proxied(t, server)
		ctx, data := t.Context(), random(200_000)
		inject(proxy, http.MethodPut, testbed.Fail, testbed.DropReply)
		must(t, WriteAll(ctx, b, "whole", data))
		wantContent(t, b, "whole", data)

		inject(proxy, http.MethodPut, testbed.DropReply)
		wantError(t, b.Create(ctx, "created", data), ErrExists)
		wantContent(t, b, "created", data)

		inject(proxy, http.MethodPost, testbed.DropReply)
		upload, err := b.Begin(ctx, "parts")
		must(t, err)
		inject(proxy, http.MethodPut, testbed.DropReply, testbed.Fail)
		must(t, upload.Put(ctx, partOf(data, 1)))
		inject(proxy, http.MethodPost, testbed.Fail, testbed.DropReply)
		must(t, upload.Complete(ctx))
		wantContent(t, b, "parts", data)
		wantUnfinished(t, b, "parts")

		inject(proxy, http.MethodDelete, testbed.DropReply, testbed.Fail)
		must(t, b.Delete(ctx, "whole"))
		wantAbsent(t, b, "whole")
	})
}

func TestRetriesAreBounded(t *testing.T) {
	b, proxy := proxied(t, testbed.AnyS3(t))
	proxy.Intercept(func(*http.Request) testbed.Fault { return testbed.Fail })
	wantError(t, WriteAll(t.Context(), b, "a", nil), ErrUnavailable, "injected fault")
	if got := proxy.Requests(); got != maxAttempts {
		t.Errorf("made %d requests, want %d", got, maxAttempts)
	}
	wantEveryCallFails(t, b, ErrUnavailable)
}

func TestReadResumes(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.S3) {
		b, proxy := proxied(t, server)
		ctx, data := t.Context(), random(1<<20)
		must(t, WriteAll(ctx, b, "a", data))

		before := proxy.BytesRead()
		inject(proxy, http.MethodGet, testbed.CutBody, testbed.Fail, testbed.CutBody, testbed.CutBody, testbed.CutBody)
		if got, err := read(ctx, b, "a", 10, 1_000_000); err != nil || !bytes.Equal(got, data[10:1_000_010]) {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
		if got := proxy.BytesRead() - before; got != 1_000_000 {
			t.Errorf("fetched %d bytes for a range of 1000000", got)
		}

		inject(proxy, http.MethodGet, slices.Repeat([]testbed.Fault{testbed.CutBody}, 100)...)
		_, err := read(ctx, b, "a", 0, 16)
		wantError(t, err, ErrUnavailable, "broke at byte 15")

		inject(proxy, http.MethodGet, testbed.CutBody)
		body, err := b.Get(ctx, "a", 0, -1)
		must(t, err)
		defer body.Close()
		must(t, WriteAll(ctx, b, "a", make([]byte, len(data))))
		_, err = io.ReadAll(body)
		wantError(t, err, ErrUnavailable, "replaced")
	})
}

func TestListResumesAcrossPages(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *testbed.S3{"in name order": testbed.AnyS3, "in another": testbed.Rclone} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, proxy := proxied(t, start(t))
			want := make([]string, 1010)
			var group errgroup.Group
			group.SetLimit(64)
			for i := range slices.Backward(want) {
				want[i] = fmt.Sprintf("records/%04d", i)
				group.Go(func() error { return WriteAll(t.Context(), b, want[i], nil) })
			}
			must(t, group.Wait())
			inject(proxy, http.MethodGet, testbed.CutBody, testbed.Pass, testbed.CutBody, testbed.Fail)
			wantNames(t, b, "records/", "", want...)
			wantNames(t, b, "records/", "records/0999g", want[1000:]...)
		})
	}
}

func serveObject(w http.ResponseWriter, r *http.Request, content string) {
	w.Header().Set("ETag", `"1"`)
	http.ServeContent(w, r, "", time.Now(), strings.NewReader(content))
}

func TestSilentServer(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	b := openAt(t, mock(t, func(http.ResponseWriter, *http.Request) { <-release }))

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := b.Get(ctx, "a", 0, -1)
	wantError(t, err, context.DeadlineExceeded)

	b.stall = 50 * time.Millisecond
	_, err = b.Get(t.Context(), "a", 0, -1)
	wantError(t, err, ErrUnavailable, "no byte moved")
	wantError(t, WriteAll(t.Context(), b, "a", random(16<<20)), ErrUnavailable, "no byte moved")
}

func TestStalledBodyResumesAndSlowReaderDoesNot(t *testing.T) {
	var requests atomic.Int32
	b := openAt(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 1 {
			serveObject(w, r, strings.Repeat("x", 100_000))
			return
		}
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Length", "100000")
		_, _ = io.WriteString(w, "x")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	b.stall = 500 * time.Millisecond
	body, err := b.Get(t.Context(), "a", 0, -1)
	must(t, err)
	defer body.Close()
	_, err = io.CopyN(io.Discard, body, 10)
	must(t, err)
	time.Sleep(2 * b.stall)
	if n, err := io.Copy(io.Discard, body); n != 99_990 || err != nil || requests.Load() != 2 {
		t.Errorf("read %d more bytes, %v, in %d requests; want 99990 in 2", n, err, requests.Load())
	}
}

func TestCreateConditions(t *testing.T) {
	for status, want := range map[int]error{http.StatusNotImplemented: nil, http.StatusPreconditionFailed: ErrExists} {
		var stored atomic.Bool
		b := openAt(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method != http.MethodPut:
				http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
			case r.Header.Get("If-None-Match") == "*":
				w.WriteHeader(status)
			default:
				stored.Store(true)
			}
		}))
		b.objectMethod.value.Store(new(byCRC32C))
		if err := b.Create(t.Context(), "a", []byte("a")); want != nil {
			wantError(t, err, want)
		} else {
			must(t, err)
		}
		if stored.Load() != (want == nil) {
			t.Errorf("after status %d, stored = %v", status, stored.Load())
		}
	}
}
