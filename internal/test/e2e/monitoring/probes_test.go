package monitoring

import (
	"net/http"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func TestProbesThroughOutages(t *testing.T) {
	t.Parallel()
	s, zk, s3 := startBehindProxies(t, drive.NewCluster(t))
	drive.DialLeader(t, s.Addr)
	s.await("/readyz", http.StatusOK, "ok")
	s.awaitMetric("nimbo_store_writable", 1)

	s3.Cut()
	s.awaitMetric("nimbo_store_writable", 0)
	s.get("/readyz", http.StatusOK)
	if s.metric(`nimbo_s3_requests_total{code="error",method="GET"}`) == 0 {
		t.Error("no failed request was counted")
	}

	zk.Cut()
	s.await("/readyz", http.StatusServiceUnavailable, "not ready: ZooKeeper is unavailable")
	s.get("/healthz", http.StatusOK)
	s.awaitMetric("nimbo_leader", 0)
	drive.Equal(t, "nimbo_ready", s.metric("nimbo_ready"), 0)

	zk.Heal()
	s3.Heal()
	s.await("/readyz", http.StatusOK, "ok")
	s.awaitMetric("nimbo_store_writable", 1)
}

func TestMismatchIsUnready(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	s := start(t, cluster)
	s.awaitMetric("nimbo_store_writable", 1)
	drive.Must(t, cluster.S3.Client().RemoveObject(t.Context(), cluster.Bucket, cluster.Prefix+"format.json", minio.RemoveObjectOptions{}))
	s.await("/readyz", http.StatusServiceUnavailable, "not a pair")
	drive.Mentions(t, s.get("/", http.StatusOK), "Blobs cannot be written", "not a pair", s.Addr)
	s.get("/healthz", http.StatusOK)
}

func TestOnlyReadsAreServed(t *testing.T) {
	t.Parallel()
	s := start(t, drive.NewCluster(t))
	s.await("/readyz", http.StatusOK, "ok")
	for _, path := range []string{"/healthz", "/readyz", "/metrics", "/", "/static/style.css"} {
		for method, want := range map[string]int{"HEAD": 200, "POST": 405, "PUT": 405, "DELETE": 405} {
			status, _ := s.request(method, path, "")
			drive.Equal(t, method+" "+path, status, want)
		}
	}
}

func TestAddressInUse(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	second := cluster.Nimbo(map[string]any{"nimbo.http.address": strings.TrimPrefix(start(t, cluster).url, "http://")})
	second.Launch()
	drive.Equal(t, "exit status", second.Wait(), 1)
	drive.Mentions(t, second.Log(), "nimbo.http.address", "address already in use")
}
