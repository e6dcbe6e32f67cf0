package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func listingError(ctx context.Context, b Bucket) error {
	for _, err := range b.List(ctx, "", "") {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestEndlessRepliesAreCutOff(t *testing.T) {
	t.Parallel()
	for status, c := range map[int]struct {
		limit int64
		says  string
	}{
		http.StatusOK:        {maxDocument, "over the limit of 16 MiB"},
		http.StatusForbidden: {maxErrorBody, ""},
	} {
		b := openAt(t, mock(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			for _, err := io.WriteString(w, "<a>"); err == nil; {
				_, err = w.Write(make([]byte, 64<<10))
			}
		}))
		r, err := b.routeIn(defaultRegion)
		must(t, err)
		request, err := http.NewRequestWithContext(context.WithValue(t.Context(), routeKey{}, r), http.MethodGet, "https://store.invalid/bucket/?list-type=2", nil)
		must(t, err)
		response, err := router{b}.RoundTrip(request)
		must(t, err)
		n, err := io.Copy(io.Discard, io.LimitReader(response.Body, 2*maxDocument))
		must(t, response.Body.Close())
		if n != c.limit || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("status %d: read %d bytes, and then %v", status, n, err)
		}
	}
}

func TestListingThatGoesInCirclesEnds(t *testing.T) {
	t.Parallel()
	var pages atomic.Int32
	b := openAt(t, mock(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>"+
			"<Contents><Key>a%d</Key></Contents></ListBucketResult>", pages.Add(1)%3)
	}))
	b.startAfterIsSafe.value.Store(new(true))
	wantError(t, listingError(t.Context(), b), ErrUnavailable, "does not advance")
}

func TestNowIsTheDateOfTheLatestReply(t *testing.T) {
	t.Parallel()
	date := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	b := openAt(t, mock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", date.Format(http.TimeFormat))
		_, _ = io.WriteString(w, "<ListBucketResult></ListBucketResult>")
	}))
	before := b.Now()
	must(t, listingError(t.Context(), b))
	if !before.IsZero() || !b.Now().Equal(date) {
		t.Errorf("the time was %v, and is %v", before, b.Now())
	}
}

func TestSlowUploadsAreBoundedAndLeaveRoomForASmallOne(t *testing.T) {
	t.Parallel()
	const width, uploads = 2, 6
	ctx := t.Context()
	b, proxy := proxied(t, testbed.AnyS3(t))
	b.lanes.parts = make(lane, width)
	b.lanes.large = make(lane, width)
	b.lanes.removals = make(lane, width)
	var held, excess atomic.Int32
	release := make(chan struct{})
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if strings.Contains(r.URL.Path, "/slow") && r.Method != http.MethodPost {
			if held.Add(1) > 3*width {
				excess.Add(1)
			}
			<-release
			held.Add(-1)
		}
		return testbed.Pass
	})
	data := random(smallBody + 1)
	var slow sync.WaitGroup
	errs := make(chan error, 3*uploads)
	for i := range uploads {
		upload, err := b.Begin(ctx, fmt.Sprint("slow-parts-", i))
		must(t, err)
		slow.Go(func() { errs <- upload.Put(ctx, Part{Number: 1, Body: section(data), CRC32C: checksum(data)}) })
		slow.Go(func() { errs <- WriteAll(ctx, b, fmt.Sprint("slow-whole-", i), data) })
		slow.Go(func() { errs <- b.Delete(ctx, fmt.Sprint("slow-abandoned-", i)) })
	}
	testbed.Eventually(t, time.Minute, "the lanes to fill", func() bool { return held.Load() >= 3*width })
	must(t, WriteAll(ctx, b, "small", data[:smallBody]))
	wantContent(t, b, "small", data[:smallBody])

	close(release)
	slow.Wait()
	for range 3 * uploads {
		must(t, <-errs)
	}
	if excess.Load() > 0 {
		t.Errorf("%d requests went beyond their lanes", excess.Load())
	}
}
