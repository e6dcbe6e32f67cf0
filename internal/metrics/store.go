package metrics

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Store is the metrics of a blob store.
type Store struct {
	set
	Collections                      Task
	CollectedObjects, CollectedBytes prometheus.Counter
	// Limits is here because every part of a Nimbus can reach its store.
	Limits *Limits

	requests *prometheus.CounterVec
	latency  *prometheus.HistogramVec
}

// NewStore returns metrics at zero.
func NewStore() *Store {
	s := newSet()
	return &Store{
		set:              s,
		Collections:      s.task("collection", "collections"),
		CollectedObjects: s.counter("collected_objects_total", "Objects that collection removed from the bucket."),
		CollectedBytes:   s.counter("collected_bytes_total", "Bytes that collection removed from the bucket."),
		Limits:           s.limits(),
		requests:         s.counters("s3_requests_total", "Requests to S3, retries included.", "method", "code"),
		latency:          s.timers("s3_request_duration_seconds", "Time until the headers of S3's reply.", "method"),
	}
}

// MeasureS3 returns a transport that counts and times the requests of next.
func (s *Store) MeasureS3(next http.RoundTripper) http.RoundTripper { return measuredS3{s, next} }

type measuredS3 struct {
	*Store
	next http.RoundTripper
}

func (m measuredS3) RoundTrip(request *http.Request) (*http.Response, error) {
	began := time.Now()
	response, err := m.next.RoundTrip(request)
	code := "error"
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
	} else if errors.Is(context.Cause(request.Context()), context.Canceled) {
		code = "canceled"
	}
	m.requests.WithLabelValues(request.Method, code).Inc()
	m.latency.WithLabelValues(request.Method).Observe(time.Since(began).Seconds())
	return response, err
}
