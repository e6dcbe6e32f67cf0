package bucket

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var listedObject = regexp.MustCompile(`(?s)<Contents>.*?</Contents>`)

// relisting opens a bucket that has change applied to the objects of each listing.
func relisting(t *testing.T, change func(objects [][]byte) [][]byte) *s3 {
	return tampered(t, playing(t, testbed.Quirks{}), func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err != nil || !r.URL.Query().Has("list-type") {
			return response, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		objects := bytes.Join(change(listedObject.FindAll(body, -1)), nil)
		body = bytes.Replace(listedObject.ReplaceAll(body, nil), []byte("</ListBucketResult>"), append(objects, "</ListBucketResult>"...), 1)
		changed := *response
		changed.Body = io.NopCloser(bytes.NewReader(body))
		return &changed, err
	})
}

func TestLaggingListingIsRefused(t *testing.T) {
	lagging := relisting(t, func(objects [][]byte) [][]byte { return objects[:len(objects)-1] })
	wantError(t, Vet(t.Context(), lagging), ErrUnfit, durable, "not listed as soon as")
}

func TestEveryStorePassesItsProbe(t *testing.T) {
	for store, newBucket := range stores() {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			b, err := Open(newBucket(t))
			must(t, err)
			last := ""
			Probe(t.Context(), b, partSize, func(request string, err error) {
				last = request
				if err != nil {
					t.Errorf("%s: %v", request, err)
				}
			})
			if !strings.HasPrefix(last, "verify objects by") {
				t.Errorf("the probe ended with %q", last)
			}
			t.Log(last)
			must(t, Learn(t.Context(), b))
			wantNames(t, b, "", "")
			wantUnfinished(t, b, ProbesPrefix)
		})
	}
}

// Only a store that cannot list by prefix is asked for the whole bucket's.
func TestUploadsAreListedUnderOurPrefix(t *testing.T) {
	all := stores()
	for store, wholeBucket := range map[string]bool{"minio": true, "versity": false, "seaweedfs": false} {
		t.Run(store, func(t *testing.T) {
			config := all[store](t)
			var prefixes sync.Map
			b := tampered(t, config, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				if query := r.URL.Query(); r.Method == http.MethodGet && query.Has("uploads") {
					prefixes.Store(query.Get("prefix"), true)
				}
				return next.RoundTrip(r)
			})
			must(t, Learn(t.Context(), b))
			wantUnfinished(t, b, "objects/")
			_, err := b.Begin(t.Context(), "objects/left")
			must(t, err)
			wantUnfinished(t, b, "objects/", "objects/left")
			if _, asked := prefixes.Load(""); asked != wholeBucket {
				t.Errorf("asked for the uploads of the whole bucket: %v, want %v", asked, wholeBucket)
			}
		})
	}
}
