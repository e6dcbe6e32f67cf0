package monitoring

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// TestDashboardInABrowser follows one cluster from empty to broken, since a browser is slow to start.
func TestDashboardInABrowser(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	cluster := drive.NewCluster(t)
	leader, zk, s3 := startBehindProxies(t, cluster)
	c := drive.DialLeader(t, leader.Addr)
	leader.await("/", http.StatusOK, "in sync")
	b.open(leader.url)
	b.shows("empty", "all is well", "No topologies yet", "No blobs yet")

	followers := []*site{start(t, cluster), start(t, cluster)}
	drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{leader.Addr}, Slots: 8})
	fill(t, c)
	for _, s := range append(followers, leader) {
		s.awaitMetric("nimbo_mirror_copies", 67) // 64 blobs and 3 manifests
	}
	followers[0].await("/", http.StatusOK, "all is well")
	browseBlobs(b, followers[0], leader.Addr, followers[0].Addr, followers[1].Addr)
	browseTopologies(b, followers[1])
	browseHostileNames(b, leader, c)
	followers[0].await("/", http.StatusOK, "1 topology in trouble") // it has 1 of its 3 workers

	s3.Cut()
	b.open(leader.url)
	b.shows("bucket-down", "Blobs cannot be written", "not writable", "stop-words.txt")
	drive.Equal(t, "the bucket's alert suggests", b.command(".alert:not(#trouble)"), "nimbo nimbus --check")
	drive.Mentions(t, fmt.Sprint(leader.Try("nimbus --check")), s3.Addr()) // it works beside a running Nimbus
	b.open(leader.url + "/blob?key=geoip.mmdb")
	b.shows("blob-bucket-down", "6.0 MiB", "The history cannot be read")
	zk.Cut()
	leader.await("/blobs", http.StatusServiceUnavailable, "not ready")
	b.open(leader.url)
	b.shows("zookeeper-down", "ZooKeeper is unavailable", zk.Addr())
	if strings.Contains(leader.Log()+followers[0].Log()+followers[1].Log(), "cannot render") {
		t.Error("a page broke off")
	}
}

func browseBlobs(b *browser, s *site, nimbuses ...string) {
	t := b.t
	b.open(s.url)
	b.shows("overview", append([]string{"leader", "67 copies", "every commit"}, nimbuses...)...)
	b.click(`header a[href=blobs]`)
	b.shows("blobs", "64 blobs", "1–50 of 64")
	b.click("a[rel=next]")
	drive.Equal(t, "keys on the last page", len(b.texts("td.key")), 14)
	b.click(`th a[href$=size]`)
	drive.Equal(t, "the largest", b.texts("td.key")[:2], []string{"geoip.mmdb", "fraud-model.onnx"})
	b.search("ONNX fraud")
	drive.Equal(t, "matches", b.texts("td.key"), []string{"fraud-model.onnx"})
	b.click("td.key a")
	b.shows("blob", "4.0 MiB", "3.0 MiB", "Content changed", "everybody: read, write, admin")
	drive.Equal(t, "holders", b.texts("#holders .key"), slices.Sorted(slices.Values(nimbuses)))
	drive.Equal(t, "users", b.texts("#users a"), []string{"fraud-detection"})
}

func browseTopologies(b *browser, s *site) {
	t := b.t
	b.open(s.url + "/topologies")
	b.shows("topologies", "clickstream", "4 workers", "word-count")
	b.click(`a[href*=fraud]`)
	b.shows("topology", "8 executors", "by card", "suspect", "geoip.mmdb")
	drive.Equal(t, "nodes", b.texts(".node .name"), []string{"payments", "rules", "alerts", "enrich", "ledger", "retry", "score"})
	drive.Equal(t, "edges", len(b.texts(".edge")), 7)
	drive.Equal(t, "edges that close a cycle", b.texts(".edge:has(.back) title"), []string{"retry → enrich: stream default, shuffle"})
	if strings.Contains(evaluate[string](b, "document.documentElement.outerHTML"), "hunter2") {
		t.Error("the page shows a password")
	}
}

func browseHostileNames(b *browser, s *site, c *drive.Client) {
	const markup = `"'><img src=x onerror=alert(1)></svg></title><script>alert(2)</script>`
	const name = `<marquee onstart='a'>"&page=2#%41`
	t, key := b.t, "javascript:alert 鍵 "+strings.Repeat("w", 200)
	session, err := c.BeginCreateBlob(t.Context(), key, &wire.SettableBlobMeta{
		Acl: []*wire.AccessControl{{Type: wire.AccessControlType_USER, Name: new(markup), Access: 1}},
	})
	drive.Must(t, err)
	drive.Must(t, c.FinishBlobUpload(t.Context(), session))
	submit(t, c, "hostile", fmt.Sprintf(`{"topology.workers":3,"topology.blobstore.map":{%q:{}}}`, key),
		map[string]int32{markup: 1, name: 2, "漢字のボルト": 1},
		stream{markup, markup, name, by(markup)}, stream{name, "again", name, shuffle}, stream{name, "default", "漢字のボルト", shuffle})

	b.open(s.url + "/topologies")
	b.search("hostile")
	b.click("a.topology")
	b.shows("hostile-topology", markup, name)
	b.click(`#blobs a[href*=javascript]`)
	b.shows("hostile-blob", key, "user "+markup)
	b.open(s.url + "/blobs?sort=" + url.QueryEscape(markup) + "&q=" + url.QueryEscape(markup))
	b.shows("no-matches", "Nothing matches", markup)
	drive.Equal(t, "the search box", evaluate[string](b, `document.querySelector("input").value`), markup)
	b.open(s.url + "/topology?id=" + url.QueryEscape(markup))
	b.shows("no-such-topology", "No such topology", markup)
	b.open(s.url + "/blob?key=" + url.QueryEscape(name))
	b.shows("no-such-blob", "invalid blob key", "<marquee")

	drive.Must(t, c.DeleteBlob(t.Context(), "rates-day-00.csv"))
	b.open(s.url + "/blob?key=rates-day-00.csv")
	b.shows("deleted-blob", "It was deleted", "Deleted", "2.0 KiB", "nimbo blobstore restore rates-day-00.csv")
}

func TestDashboardAtItsLimits(t *testing.T) {
	t.Parallel()
	s := start(t, drive.NewCluster(t))
	c := drive.DialLeader(t, s.Addr)
	c.PutJar([]byte("a jar in the inbox"))
	drive.Mentions(t, s.get("/blobs", http.StatusOK), "No blobs yet")

	executors := map[string]int32{"0": 1}
	var chain []stream
	for i := range 600 {
		from, to := strconv.Itoa(i), strconv.Itoa(i+1)
		executors[to], chain = 1, append(chain, stream{from, "default", to, shuffle})
	}
	submit(t, c, "chain", "{}", executors, chain...)
	summary, err := c.GetTopologySummaryByName(t.Context(), "chain")
	drive.Must(t, err)
	drive.Mentions(t, s.get("/topology?id="+summary.ID, http.StatusOK), "Too large to draw", "the first 500", "</html>")
	for _, page := range []string{"-1", "0", "2", "99999999999999999999", "x"} {
		drive.Mentions(t, s.get("/topologies?page="+page, http.StatusOK), "601 components")
	}
	for _, path := range []string{
		"/topology", "/topology?id=..", "/blob", "/blob?key=a/b", "/static/", "/templates/blob.html",
		"/releases", "/releases?name=../x", "/topology?id=../x-1-1700000000",
	} {
		s.get(path, http.StatusNotFound)
	}
}

func TestEachDevHasItsOwnDashboard(t *testing.T) {
	t.Parallel()
	for range 2 {
		port := strconv.Itoa(testbed.FreePort(t))
		dev := exec.CommandContext(t.Context(), testbed.Binary(t), "dev", "--dir", t.TempDir(), "--port", port)
		banner, err := dev.StderrPipe()
		drive.Must(t, err)
		drive.Must(t, dev.Start())
		t.Cleanup(func() { _ = dev.Wait() })
		address, found := "", false
		for lines := bufio.NewScanner(banner); !found && lines.Scan(); {
			address, found = strings.CutPrefix(lines.Text(), "The dashboard is at ")
		}
		if !found {
			t.Fatal("nimbo dev ended without a banner")
		}
		(&site{t: t, url: address}).await("", http.StatusOK, "Seen from 127.0.0.1:"+port)
	}
}

func TestDashboardIsOffWhereCallsAreGuarded(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	authorizer := map[string]any{"nimbus.authorizer": "org.apache.storm.security.auth.authorizer.DenyAuthorizer"}
	for _, settings := range []map[string]any{authorizer, {"storm.blobstore.acl.validation.enabled": true}, {"nimbo.dashboard.enabled": false}} {
		s := start(t, cluster, settings)
		for _, path := range []string{"/", "/blobs", "/topology?id=x", "/killed", "/releases?name=x", "/deleted", "/supervisors"} {
			drive.Mentions(t, s.get(path, http.StatusNotFound), "nimbo.dashboard.enabled")
		}
		s.get("/metrics", http.StatusOK)
	}
	start(t, cluster, authorizer, map[string]any{"nimbo.dashboard.enabled": true}).await("/", http.StatusOK, "Overview")
}

func TestDashboardOnLoopbackRefusesForeignNames(t *testing.T) {
	t.Parallel()
	s := start(t, drive.NewCluster(t))
	s.await("/", http.StatusOK, "Overview")
	for host, want := range map[string]int{
		"localhost:8080": 200, "LOCALHOST": 200, "[::1]:6680": 200, "127.0.0.2": 200,
		"example.com": 403, "localhost.example.com:6680": 403, "127.0.0.1.example.com": 403,
	} {
		status, _ := s.request(http.MethodGet, "/blobs", host)
		drive.Equal(t, host, status, want)
	}
	status, _ := s.request(http.MethodGet, "/readyz", "example.com")
	drive.Equal(t, "a probe by name", status, http.StatusOK)
}
