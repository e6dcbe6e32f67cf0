package monitoring

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func TestLogIsQuietWhenAllIsWell(t *testing.T) {
	t.Parallel()
	s := start(t, drive.NewCluster(t), map[string]any{"nimbo.log.format": "json", "nimbus.code.sync.freq.secs": 1, "nimbo.store.retention.secs": 0})
	c := drive.DialLeader(t, s.Addr)
	for i := range 10 {
		key := strconv.Itoa(i)
		c.Put(key, []byte("content"))
		c.Get(key)
		drive.Must(t, c.DeleteBlob(t.Context(), key))
	}
	s.awaitMetric("nimbo_collected_objects_total", 10)
	c.Submit("words", "{}")
	s.awaitMetric("nimbo_topologies_in_trouble", 1) // for want of a supervisor
	s.Terminate()

	var messages []string
	for line := range strings.Lines(s.Log()) {
		var event map[string]any
		drive.Must(t, json.Unmarshal([]byte(line), &event))
		messages = append(messages, event["msg"].(string))
		if event["msg"] == "topology submitted" {
			drive.Equal(t, "status", event["status"], "ACTIVE")
		}
	}
	slices.Sort(messages)
	drive.Equal(t, "messages", messages,
		[]string{"health changed", "leading", "listening on " + s.Addr, "no longer leading", "serving HTTP", "stopping", "topology submitted"})
}

func TestClientsCannotForgeLogLines(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		s := start(t, drive.NewCluster(t), map[string]any{
			"nimbo.log.format": format, "nimbus.authorizer": "org.apache.storm.security.auth.authorizer.DenyAuthorizer",
		})
		_, err := drive.Dial(t, s.Addr).IsTopologyNameAllowed(t.Context(), "x\"}\nforged\r\x1b[2J")
		drive.Throws[error](t, err, "denied")
		drive.Equal(t, "denials", s.metric(`nimbo_calls_total{method="isTopologyNameAllowed",outcome="denied"}`), 1)
		drive.Mentions(t, s.Log(), `x\"}\nforged\r`)
		if strings.Contains(s.Log(), "\nforged") || strings.ContainsAny(s.Log(), "\r\x1b") {
			t.Errorf("the %s log has a client's control characters:\n%q", format, s.Log())
		}
	}
}

func TestLevelAndLastWords(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n := cluster.Nimbo(map[string]any{
		"nimbo.log.format": "json", "nimbo.log.level": "warn", "nimbo.http.address": "127.0.0.1:0", "nimbo.store.url": "s3://absent/store",
	})
	n.Launch()
	drive.Equal(t, "exit status", n.Wait(), 1)
	var only struct{ Level, Error string }
	drive.Must(t, json.Unmarshal([]byte(n.Log()), &only))
	drive.Equal(t, "level", only.Level, "ERROR")
	drive.Mentions(t, only.Error, "does not exist")
}
