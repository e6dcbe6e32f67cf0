package testbed

import (
	"fmt"
	"strings"
	"testing"
)

func TestNimboProcess(t *testing.T) {
	n := NewNimbo(t, Settings(t, ZooKeeper(t), AnyS3(t)))
	n.Start()
	if rss := n.PeakRSS(); rss < 1<<20 {
		t.Errorf("peak memory is %d bytes", rss)
	}
	n.Freeze()
	if status := readText(fmt.Sprintf("/proc/%d/status", n.Pid())); !strings.Contains(status, "(stopped)") {
		t.Errorf("status after Freeze:\n%s", status)
	}
	n.Thaw()
	n.Kill()
	n.Wipe()
	if n.Running() || n.Wait() != -1 || exists(n.Dir) {
		t.Fatalf("after Kill and Wipe: running %v, directory exists %v", n.Running(), exists(n.Dir))
	}

	n.Start()
	n.Terminate()
	if n.Running() || accepts(n.Addr) {
		t.Error("Nimbo outlived Terminate")
	}
}
