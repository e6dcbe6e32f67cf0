package testbed

import (
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// A Daemon is one of Storm's Java daemons. They listen on every interface, so run them under MainIsolated.
type Daemon struct {
	Addr     string         // its Thrift or HTTP host:port
	Dir      string         // its storm.local.dir
	Settings map[string]any // of a Nimbus: what a client or supervisor of its cluster needs

	t         testing.TB
	server    server
	env, argv []string
	ready     func() bool
	runs      int
	groups    []int // the process group of each run, which the workers it launched are in too
}

// Supervisor starts a supervisor. Unless the settings say otherwise it has two slots on free ports, and small workers.
func (s *StormInstall) Supervisor(t testing.TB, settings map[string]any) *Daemon {
	t.Helper()
	settings = With(map[string]any{
		"supervisor.thrift.port": FreePort(t),
		"supervisor.slots.ports": []int{FreePort(t), FreePort(t)},
		"worker.childopts":       "-Xmx256m " + strings.Join(quickJVM, " "),
	}, settings)
	d := s.daemon(t, "supervisor", settings, fmt.Sprintf("%s:%v", loopback, settings["supervisor.thrift.port"]))
	if strings.HasPrefix(s.Version, "1.") { // its supervisors listen on no port, and buffer their log
		d.ready = func() bool { return exists(filepath.Join(d.Dir, "supervisor", "localstate")) }
	}
	d.Start()
	return d
}

// Nimbus starts Storm's own Nimbus, on a free port unless the settings give one.
func (s *StormInstall) Nimbus(t testing.TB, settings map[string]any) *Daemon {
	t.Helper()
	settings, host, port := withNimbus(t, settings)
	own := With(map[string]any{"storm.metricstore.rocksdb.location": t.TempDir()}, settings)
	d := s.daemon(t, "nimbus", own, net.JoinHostPort(host, strconv.Itoa(port)))
	d.Settings = clusterWide(settings)
	// It also opens its port for an instant early on, to see that it is free.
	d.ready = func() bool { return d.Logged("Starting nimbus server") && accepts(d.Addr) }
	d.Start()
	return d
}

// UI starts Storm's web UI. Only a full release has it, so without one the test is skipped, even in CI.
func (s *StormInstall) UI(t testing.TB, settings map[string]any) *Daemon {
	t.Helper()
	if !exists(filepath.Join(s.Home, "public")) {
		skip(t, "Storm's UI (needs a full release in STORM_HOME)")
	}
	settings = With(map[string]any{"ui.host": loopback, "ui.port": FreePort(t)}, settings)
	d := s.daemon(t, "ui", settings, fmt.Sprintf("%s:%v", loopback, settings["ui.port"]))
	d.Start()
	return d
}

func (s *StormInstall) daemon(t testing.TB, command string, settings map[string]any, addr string) *Daemon {
	t.Helper()
	dir := t.TempDir()
	settings = With(map[string]any{"storm.local.dir": filepath.Join(dir, "local")}, settings)
	env, argv, err := s.command(dir, settings, []string{command})
	check(t, err)

	d := &Daemon{Addr: addr, Dir: fmt.Sprint(settings["storm.local.dir"]), t: t, env: env, argv: argv}
	d.ready = func() bool { return accepts(addr) }
	d.server.name, d.server.logPath = "Storm's "+command+" "+addr, filepath.Join(dir, command+".out")
	d.server.moreLogs = []string{
		filepath.Join(dir, command+".log"),
		filepath.Join(dir, "workers-artifacts", "*", "*", "worker.log"),
	}
	d.server.showOnFailure(t)
	t.Cleanup(d.KillAll)
	return d
}

// Start runs the daemon again after Kill, with the same ports and directory.
func (d *Daemon) Start() {
	d.t.Helper()
	check(d.t, d.server.start(d.env, d.argv[0], d.argv[1:]...))
	d.runs++
	d.groups = append(d.groups, d.Pid())
	check(d.t, d.server.await(d.ready))
}

// Kill kills the daemon alone. A supervisor's workers carry on.
func (d *Daemon) Kill() { d.server.kill() }

// KillAll kills the daemon and every worker that it launched, as the loss of its machine would.
func (d *Daemon) KillAll() {
	d.Kill()
	for _, group := range d.groups {
		_ = syscall.Kill(-group, syscall.SIGKILL) // the group may be empty by now
		poll(reapTimeout, func() bool { return syscall.Kill(-group, 0) != nil })
	}
	d.groups = nil
}

// Running reports whether the daemon is alive.
func (d *Daemon) Running() bool { return d.server.running() }

// Pid returns the process id of the latest run.
func (d *Daemon) Pid() int { return d.server.pid() }

// Logged reports whether the latest run has logged a text that each run logs once.
func (d *Daemon) Logged(text string) bool { return strings.Count(d.Log(), text) >= d.runs }

// Log returns the daemon's output and log, followed by its workers' logs.
func (d *Daemon) Log() string {
	var all strings.Builder
	for _, path := range d.server.logs() {
		all.WriteString(readText(path))
	}
	return all.String()
}
