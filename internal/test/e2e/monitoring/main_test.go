package monitoring

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// site is a Nimbo that serves HTTP.
type site struct {
	*testbed.Nimbo
	t   *testing.T
	url string
}

func start(t *testing.T, cluster *drive.Cluster, overrides ...map[string]any) *site {
	t.Helper()
	address := fmt.Sprintf("127.0.0.1:%d", testbed.FreePort(t))
	s := &site{cluster.Nimbo(testbed.With(map[string]any{"nimbo.http.address": address}, overrides...)), t, "http://" + address}
	s.Start()
	return s
}

// startBehindProxies returns a Nimbo whose ZooKeeper and S3 can be cut off.
func startBehindProxies(t *testing.T, cluster *drive.Cluster) (s *site, zk, s3 *testbed.Proxy) {
	t.Helper()
	zk = testbed.NewProxy(t, cluster.ZooKeeper.Addrs()[0])
	s3 = testbed.NewProxy(t, strings.TrimPrefix(cluster.S3.Endpoint, "http://"))
	return start(t, cluster, map[string]any{"storm.zookeeper.servers": []string{zk.Addr()}, "nimbo.s3.endpoint": "http://" + s3.Addr()}), zk, s3
}

// request sends a Host header of its own unless host is empty.
func (s *site) request(method, path, host string) (status int, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil)
	drive.Must(s.t, err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	drive.Must(s.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	drive.Must(s.t, err)
	return response.StatusCode, string(data)
}

// get expects a status, and returns the body.
func (s *site) get(path string, want int) string {
	s.t.Helper()
	status, body := s.request(http.MethodGet, path, "")
	if status != want {
		s.t.Errorf("GET %s: status %d, want %d:\n%.2000s", path, status, want, body)
	}
	return body
}

// await waits until a path has the status and the phrase.
func (s *site) await(path string, want int, phrase string) {
	s.t.Helper()
	testbed.Eventually(s.t, drive.Patience, fmt.Sprintf("%s to answer %d with %q", path, want, phrase), func() bool {
		status, body := s.request(http.MethodGet, path, "")
		return status == want && strings.Contains(body, phrase)
	})
}

// metric returns the value of a series, which is 0 if there is none yet.
func (s *site) metric(series string) float64 {
	s.t.Helper()
	for line := range strings.Lines(s.get("/metrics", http.StatusOK)) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			drive.Must(s.t, err)
			return value
		}
	}
	return 0
}

func (s *site) awaitMetric(series string, want float64) {
	s.t.Helper()
	testbed.Eventually(s.t, drive.Patience, fmt.Sprint(series, " to be ", want), func() bool { return s.metric(series) == want })
}
