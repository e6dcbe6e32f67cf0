package bench

import (
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const (
	idleLeadIn = 75 * time.Second // for a minute after a write, each Nimbo also compares the commit log with the store
	idleWindow = time.Minute
	idleCycle  = 10 * time.Second // at which a Nimbo checks the store

	month               = 30 * 24 * time.Hour
	collectionsPerMonth = float64(month / (10 * time.Minute))
)

// BenchmarkIdleRequests counts, by kind, the requests that a cluster with one topology makes of its store while nothing
// happens. Three clusters run at once: one Nimbo and two on default settings, and one that collects every second. What
// the third asks beyond the first is the cost of its collections.
func BenchmarkIdleRequests(b *testing.B) {
	one := startIdleCluster(b, 1, nil)
	two := startIdleCluster(b, 2, nil)
	httpAddr := fmt.Sprintf("127.0.0.1:%d", testbed.FreePort(b))
	collecting := startIdleCluster(b, 1, map[string]any{"nimbo.store.retention.secs": 4, "nimbo.http.address": httpAddr})
	time.Sleep(idleLeadIn)

	for b.Loop() {
		one.take()
		two.take()
		collecting.take()
		before := collections(b, httpAddr)
		time.Sleep(idleWindow)
		ofOne := one.take()
		ofTwo := two.take()
		ofCollecting := collecting.take()
		ran := collections(b, httpAddr) - before

		for kind := range ofCollecting {
			each := math.Round((ofCollecting[kind] - ofOne[kind]) / ran)
			b.ReportMetric(each, kind+"/collection")
			b.ReportMetric(perMonth(ofOne[kind])+each*collectionsPerMonth, kind+"/month-of-one")
			b.ReportMetric(perMonth(ofTwo[kind])+each*collectionsPerMonth, kind+"/month-of-two")
		}
		b.Logf("in %v, one Nimbo: %v; two: %v; one with %v collections: %v", idleWindow, ofOne, ofTwo, ran, ofCollecting)
	}
}

// perMonth scales up a window's count. It rounds to whole requests a cycle, since the window's ends can cut one.
func perMonth(count float64) float64 {
	return math.Round(count/float64(idleWindow/idleCycle)) * float64(month/idleCycle)
}

// requestCounts counts requests by the kinds that stores bill.
type requestCounts struct {
	mu     sync.Mutex
	byKind map[string]float64
}

func (c *requestCounts) count(r *http.Request) testbed.Fault {
	kind := r.Method
	if query := r.URL.Query(); r.Method == http.MethodGet && (query.Has("list-type") || query.Has("uploads")) {
		kind = "LIST"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byKind[kind]++
	return testbed.Pass
}

// take returns the counts since it was last called.
func (c *requestCounts) take() map[string]float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := maps.Clone(c.byKind)
	clear(c.byKind)
	return counts
}

func startIdleCluster(b *testing.B, nimbos int, settings map[string]any) *requestCounts {
	cluster := drive.NewClusterOn(b, testbed.ZooKeeper(b), testbed.MinIO(b))
	counts := &requestCounts{byKind: map[string]float64{}}
	proxy := testbed.NewS3Proxy(b, cluster.S3)
	proxy.Intercept(counts.count)
	cluster.Settings["nimbo.s3.endpoint"] = proxy.Endpoint
	first, leader := cluster.Leader(settings)
	drive.StartSupervisor(b, cluster.ZK, drive.SupervisorConfig{ID: "node", Seeds: []string{first.Addr}})
	for range nimbos - 1 {
		cluster.Nimbo(settings).Start()
	}
	leader.Submit("idle", "{}")
	return counts
}

var collectionCount = regexp.MustCompile(`(?m)^nimbo_collection_duration_seconds_count (\d+)$`)

// collections returns how many collections a Nimbo has run.
func collections(b *testing.B, httpAddr string) float64 {
	resp, err := http.Get("http://" + httpAddr + "/metrics")
	drive.Must(b, err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	drive.Must(b, err)
	match := collectionCount.FindSubmatch(page)
	if match == nil {
		b.Fatal("no count of collections among the metrics")
	}
	count, err := strconv.ParseFloat(string(match[1]), 64)
	drive.Must(b, err)
	return count
}
