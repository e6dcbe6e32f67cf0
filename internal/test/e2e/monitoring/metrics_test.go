package monitoring

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestMetricsFollowTheWork(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	s := start(t, cluster, map[string]any{"nimbo.store.retention.secs": 0})
	c := drive.DialLeader(t, s.Addr)
	follower := start(t, cluster)

	c.Put("private-key", drive.Noise(1000))
	c.Get("private-key")
	c.Get("private-key")
	c.Meta("private-key")
	_, err := c.GetBlobMeta(t.Context(), "private-absent")
	drive.Throws[*wire.KeyNotFoundException](t, err)
	_, err = c.GetBlobMeta(t.Context(), "private\"}\nforged 1")
	drive.Throws[error](t, err, "invalid blob key")
	for series, want := range map[string]float64{
		`nimbo_calls_total{method="getBlobMeta",outcome="ok"}`:       1,
		`nimbo_calls_total{method="getBlobMeta",outcome="rejected"}`: 1,
		`nimbo_calls_total{method="getBlobMeta",outcome="failed"}`:   1,
		`nimbo_call_duration_seconds_count{method="getBlobMeta"}`:    3,

		"nimbo_uploaded_bytes_total": 1000, "nimbo_downloaded_bytes_total": 2000,
		"nimbo_leader": 1, "nimbo_ready": 1, "nimbo_oldest_uncopied_record_age_seconds": 0,
	} {
		drive.Equal(t, series, s.metric(series), want)
	}
	follower.awaitMetric("nimbo_mirror_bytes", 1000)
	drive.Equal(t, "the follower leads", follower.metric("nimbo_leader"), 0)

	drive.Must(t, c.DeleteBlob(t.Context(), "private-key"))
	s.awaitMetric("nimbo_collected_bytes_total", 1000)

	c.Submit("private-name", "{}")
	s.awaitMetric("nimbo_topologies_in_trouble", 1)
	drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{s.Addr}})
	s.awaitMetric("nimbo_topologies_in_trouble", 0)
	for _, series := range []string{
		"nimbo_topologies", "nimbo_supervisors", "nimbo_assignments_total", "nimbo_leader_terms_total", "nimbo_sync_age_seconds",
		"nimbo_scheduling_duration_seconds_count", "nimbo_collection_duration_seconds_count", `nimbo_s3_requests_total{code="200",method="PUT"}`,
	} {
		if s.metric(series) <= 0 {
			t.Errorf("%s is not positive", series)
		}
	}

	all := s.get("/metrics", http.StatusOK)
	if strings.Contains(all, "private") {
		t.Error("a client's text is in the metrics")
	}
	manual, err := os.ReadFile("../../../../docs/monitoring.md")
	drive.Must(t, err)
	// The limits' counters appear only when something reaches a limit.
	atLimits := func(name string) bool { return strings.HasPrefix(name, "nimbo_limit_") }
	drive.Equal(t, "metrics in the manual", slices.DeleteFunc(names(`(?m)^\| .(nimbo_\w+)`, string(manual)), atLimits),
		slices.DeleteFunc(names(`# TYPE (nimbo_\w+)`, all), atLimits))
}

func names(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return found
}

func TestRecordThatTheBucketRefusesAges(t *testing.T) {
	t.Parallel()
	const age = "nimbo_oldest_uncopied_record_age_seconds"
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	s := start(t, cluster, map[string]any{"nimbo.s3.endpoint": proxy.Endpoint, "nimbo.store.retention.secs": 1})
	c := drive.DialLeader(t, s.Addr)
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/records/") {
			return testbed.Fail
		}
		return testbed.Pass
	})
	drive.Throws[error](t, c.TryPut("key", []byte("content")))
	testbed.Eventually(t, drive.Patience, "the record to age", func() bool { return s.metric(age) > 1 })
	proxy.Intercept(func(*http.Request) testbed.Fault { return testbed.Pass })
	s.awaitMetric(age, 0)
}
