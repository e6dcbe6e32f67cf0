package testbed

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var nimboBinary, crashBinary = binaryWith(""), binaryWith("crashpoints")

func binaryWith(tags string) func() (string, error) {
	return shared(func(dir string) (string, error) {
		return buildNimbo(moduleRoot(), dir, tags)
	})
}

// buildNimbo compiles the source tree into dir.
func buildNimbo(tree, dir, tags string) (path string, err error) {
	path = filepath.Join(dir, "nimbo")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-tags="+tags, "-o", path, "./cmd/nimbo")
	cmd.Dir = tree
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return path, build(cmd)
}

// Binary returns the path of a nimbo built from this tree as it ships, so without the race detector.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := nimboBinary()
	check(t, err)
	return path
}

// CrashBinary is Binary with crash points: it exits with status 86 at the one that NIMBO_CRASH_AT names.
func CrashBinary(t testing.TB) string {
	t.Helper()
	path, err := crashBinary()
	check(t, err)
	return path
}

// build runs a compiler, and puts its output in the error.
func build(cmd *exec.Cmd) error {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	err := spawn(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &output)
	}
	return nil
}

// Nimbo is a `nimbo nimbus` process, which can be started again after it ends.
type Nimbo struct {
	Addr     string         // its Thrift host:port
	Dir      string         // its storm.local.dir
	Config   string         // the path of its storm.yaml
	Env      []string       // added to its environment at each start
	Settings map[string]any // what a client or supervisor of its cluster needs

	t       testing.TB
	binary  string
	server  server
	peakRSS atomic.Int64
}

// NewNimbo prepares a Nimbo without starting it. Unless the settings say otherwise it has a free port on 127.0.0.1,
// itself as the only seed, a temporary directory and no HTTP server.
//
// Storm's seeds all share one port. To give its clients several Nimbos, set the same nimbus.thrift.port and
// nimbus.seeds on each, and a storm.local.hostname of 127.0.0.1, 127.0.0.2 and so on, which each then binds.
func NewNimbo(t testing.TB, settings map[string]any) *Nimbo {
	t.Helper()
	dir := t.TempDir()
	settings, host, port := withNimbus(t, settings)
	settings = With(map[string]any{
		"storm.local.hostname": host,
		"storm.local.dir":      filepath.Join(dir, "local"),
		"nimbo.bind.address":   host,
		"nimbo.http.address":   "",
	}, settings)
	config, err := writeConfig(dir, settings)
	check(t, err)

	n := &Nimbo{
		Addr:     net.JoinHostPort(host, strconv.Itoa(port)),
		Dir:      fmt.Sprint(settings["storm.local.dir"]),
		Config:   config,
		Env:      append(s3Env(), "STORM_CONF_DIR="+dir),
		Settings: clusterWide(settings),
		t:        t,
		binary:   Binary(t),
	}
	n.server.name, n.server.logPath = "Nimbo "+n.Addr, filepath.Join(dir, "nimbo.log")
	n.server.belongTo(t)
	return n
}

// UseBinary chooses the program for later starts and commands, which keep the same storm.yaml and directory. A process
// that is running carries on.
func (n *Nimbo) UseBinary(path string) { n.binary = path }

// Start runs Nimbo and waits until its port accepts connections. The test fails if it exits first.
func (n *Nimbo) Start() {
	n.t.Helper()
	n.Launch()
	check(n.t, n.server.await(func() bool { return accepts(n.Addr) }))
}

// Launch runs Nimbo without waiting, for a start that should fail or race with another.
func (n *Nimbo) Launch() {
	n.t.Helper()
	n.peakRSS.Store(0)
	check(n.t, n.server.start(n.Env, n.binary, "nimbus", "--config", n.Config))
}

// LaunchToCrash is Launch for one run of CrashBinary, which ends at the crash point.
func (n *Nimbo) LaunchToCrash(point string) {
	n.t.Helper()
	env := append([]string{"NIMBO_CRASH_AT=" + point}, n.Env...)
	check(n.t, n.server.start(env, CrashBinary(n.t), "nimbus", "--config", n.Config))
}

// Kill sends SIGKILL and waits for the process to end.
func (n *Nimbo) Kill() {
	n.sampleRSS()
	n.server.kill()
}

// Terminate sends SIGTERM and waits for the process to end.
func (n *Nimbo) Terminate() {
	n.t.Helper()
	n.sampleRSS()
	n.server.signal(syscall.SIGTERM)
	n.Thaw()
	n.Wait()
}

// Wait returns the exit code, or -1 after a fatal signal. The test fails if Nimbo keeps running.
func (n *Nimbo) Wait() int {
	n.t.Helper()
	Eventually(n.t, startTimeout, n.server.name+" to exit", func() bool { return !n.Running() })
	return n.server.wait()
}

// Freeze stops the process until Thaw, as a long pause of its machine would.
func (n *Nimbo) Freeze() {
	n.t.Helper()
	n.server.signal(syscall.SIGSTOP)
	// Threads stop one by one. Where there is no /proc to tell, there is nothing to wait for.
	Eventually(n.t, time.Minute, n.server.name+" to freeze", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", n.Pid()))
		for _, thread := range threads {
			if !strings.Contains(readText(thread), "(stopped)") {
				return false
			}
		}
		return true
	})
}

// Thaw resumes a frozen process.
func (n *Nimbo) Thaw() { n.server.signal(syscall.SIGCONT) }

// Wipe deletes Dir, as the loss of its disk would.
func (n *Nimbo) Wipe() {
	n.t.Helper()
	check(n.t, os.RemoveAll(n.Dir))
}

// Running reports whether the process is alive, frozen or not.
func (n *Nimbo) Running() bool { return n.server.running() }

// Pid returns the process id of the latest run.
func (n *Nimbo) Pid() int { return n.server.pid() }

// Log returns the output of every run so far.
func (n *Nimbo) Log() string { return readText(n.server.logPath) }

// PeakRSS returns the most memory, in bytes, that the latest run has had resident, up to its Kill or Terminate. It
// needs Linux, and skips the test elsewhere.
func (n *Nimbo) PeakRSS() int64 {
	n.t.Helper()
	if !exists("/proc/self/status") {
		skip(n.t, "Linux's /proc, to measure memory")
	}
	n.sampleRSS()
	if n.peakRSS.Load() == 0 {
		n.t.Fatalf("%s ended before its memory was measured", n.server.name)
	}
	return n.peakRSS.Load()
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// sampleRSS does not use the exit status's figure, which on Linux includes the memory of the process that forked.
func (n *Nimbo) sampleRSS() {
	if !n.Running() {
		return
	}
	if match := highWaterMark.FindStringSubmatch(readText(fmt.Sprintf("/proc/%d/status", n.Pid()))); match != nil {
		kib, _ := strconv.ParseInt(match[1], 10, 64)
		n.peakRSS.Store(kib << 10)
	}
}
