package testbed

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestStormAlone runs the test topology with no Nimbo at all, which tells a broken installation from a broken Nimbo.
func TestStormAlone(t *testing.T) {
	if os.Getenv("NIMBO_TEST_STORM_ALONE") == "" {
		t.Skip("takes a minute and tests no code of Nimbo's; set NIMBO_TEST_STORM_ALONE=1")
	}
	storm := Storm(t)
	topology := storm.NewTopology(t, "alone")
	topology.BlobKey = "greeting"
	nimbus := storm.Nimbus(t, With(Settings(t, ZooKeeper(t), nil), map[string]any{"nimbus.monitor.freq.secs": 1}))
	supervisor := storm.Supervisor(t, nimbus.Settings)
	run := func(args ...string) string { return storm.MustRun(t, nimbus.Settings, args...) }

	_, stderr, code := storm.Run(t, nimbus.Settings, strings.NewReader("hello"), "blobstore", "create", "greeting")
	if code != 0 {
		t.Fatalf("blobstore create exited with code %d: %s", code, stderr)
	}
	run(append(topology.JarArgs(), "--jars", storm.TopologyJar(t))...)
	Eventually(t, 3*time.Minute, "acks", func() bool { return topology.Acked() > 40 })
	if len(topology.Pids()) != 2 || len(topology.Tasks("sink")) != 4 || string(topology.Tasks("sink")[0].Blob) != "hello" {
		t.Errorf("tasks = %+v", topology.Tasks(""))
	}
	if out := run("get-errors", "alone"); !strings.Contains(out, TopologyError) {
		t.Errorf("get-errors printed %s", out)
	}
	if out := run("list"); !strings.Contains(out, "ACTIVE") {
		t.Errorf("list printed %s", out)
	}
	t.Run("UI", func(t *testing.T) {
		resp, err := http.Get("http://" + storm.UI(t, nimbus.Settings).Addr + "/api/v1/topology/summary")
		check(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			t.Errorf("the UI answered %s", resp.Status)
		}
	})
	run("set_log_level", "alone", "-l", "ROOT=WARN:30")
	run("deactivate", "alone")
	run("activate", "alone")
	run("rebalance", "alone", "-w", "100")

	supervisor.KillAll()
	for _, pid := range topology.Pids() {
		if syscall.Kill(pid, 0) == nil {
			t.Errorf("worker %d outlived KillAll", pid)
		}
	}
	run("kill", "alone", "-w", "0")
}
