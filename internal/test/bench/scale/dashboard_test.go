package scale

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// BenchmarkDashboard times pages, to their last byte, on the store of BenchmarkManyBlobs. Each is a median of 9.
func BenchmarkDashboard(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		s := newFilledStore(b, 100_000/divisor)
		began := time.Now()
		s.nimbo.Launch()
		s.awaitLeader()
		s.awaitPass(began.Truncate(time.Second))
		for _, page := range []struct{ unit, path, phrase string }{
			{"overview-ms", "/", "all is well"},
			{"last-page-ms", "/blobs?page=9999", blobKey(s.count - 1)},
			{"by-size-ms", "/blobs?sort=size", blobKey(0)},
			{"search-ms", "/blobs?q=BLOB+0077", blobKey(77)},
			{"history-ms", "/blob?key=" + blobKey(77), "Created"},
			{"metrics-ms", "/metrics", "nimbo_leader 1"},
		} {
			var took timings
			for range 9 {
				began := time.Now()
				response, err := http.Get("http://" + s.http + page.path)
				drive.Must(b, err)
				body, err := io.ReadAll(response.Body)
				drive.Must(b, err)
				drive.Must(b, response.Body.Close())
				took.since(began)
				drive.Mentions(b, string(body), page.phrase)
			}
			b.ReportMetric(took.median(), page.unit)
		}
	})
}
