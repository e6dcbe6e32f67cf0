package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// This file has the servers as they run in production, for measuring: without quickJVM, and with their syncs to disk.

// UseBinary makes Binary, and so every Nimbo, a prebuilt program. Call it before any test uses one.
func UseBinary(path string) {
	nimboBinary = func() (string, error) { return path, nil }
}

// ProductionZooKeeper starts one server for this test alone, with zkServer.sh's heap. It syncs each write to disk.
func ProductionZooKeeper(t testing.TB) *Ensemble {
	t.Helper()
	e, err := newEnsemble(t.TempDir(), 1, defaultTiming)
	check(t, err)
	n := e.nodes[0]
	n.belongTo(t)
	check(t, n.start(nil, e.java, "-Xmx1000m", "-cp", e.classpath, "-Dzookeeper.jmx.log4j.disable=true",
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(n.dir, "zoo.cfg")))
	check(t, n.await(func() bool { return strings.Contains(n.status(), "Mode: ") }))
	return e
}

// Version returns the version that the first server reports.
func (e *Ensemble) Version() string {
	version, _, _ := strings.Cut(strings.TrimPrefix(e.nodes[0].status(), "Zookeeper version: "), "-")
	return version
}

// NewMinIO is NewS3 for MinIO only. The server frees a deleted object's space within seconds, not minutes.
func NewMinIO(t testing.TB) *S3 {
	t.Helper()
	s, err := newMinIO(t.TempDir())
	check(t, err)
	s.t, s.env = t, append(s.env, "MINIO_API_DELETE_CLEANUP_INTERVAL=2s")
	s.server.belongTo(t)
	s.Start()
	return s
}

// Program returns the path of the server's executable.
func (s *S3) Program() string { return s.argv[0] }

// ProductionNimbus prepares Storm's own Nimbus without starting it. It has the JVM options that bin/storm gives it by
// default, but is run without that script, which starts several JVMs of its own first.
func (s *StormInstall) ProductionNimbus(t testing.TB, settings map[string]any) *Daemon {
	t.Helper()
	dir := t.TempDir()
	settings, host, port := withNimbus(t, settings)
	d := &Daemon{Addr: host + ":" + strconv.Itoa(port), Dir: filepath.Join(dir, "local"), Settings: clusterWide(settings), t: t}
	d.argv = append(s.jvm(t, dir, With(settings, map[string]any{
		"storm.local.hostname":               host,
		"storm.local.dir":                    d.Dir,
		"storm.metricstore.rocksdb.location": filepath.Join(dir, "metrics"),
	})),
		"-server", "-Xmx1024m", "-Djava.deserialization.disabled=true", "-Ddaemon.name=nimbus", "-Dlogfile.name=nimbus.log",
		"-Dlog4j.configurationFile="+filepath.Join(s.Home, "log4j2", "cluster.xml"),
		"-cp", classpath(s.jars("lib"), dir), "org.apache.storm."+mainClasses["nimbus"])
	d.ready = func() bool { return accepts(d.Addr) }
	d.server.name, d.server.logPath = "Storm's nimbus "+d.Addr, filepath.Join(dir, "nimbus.out")
	d.server.moreLogs = []string{filepath.Join(dir, "nimbus.log")}
	d.server.belongTo(t)
	return d
}

// Launch runs a ProductionNimbus without waiting for it.
func (d *Daemon) Launch() {
	d.t.Helper()
	check(d.t, d.server.start(d.env, d.argv[0], d.argv[1:]...))
}

// jvm writes the settings into dir, which also takes the logs, and returns the start of a Java command line.
func (s *StormInstall) jvm(t testing.TB, dir string, settings map[string]any) []string {
	t.Helper()
	config, err := writeConfig(dir, settings)
	check(t, err)
	return []string{s.java, "-Dstorm.home=" + s.Home, "-Dstorm.conf.file=" + config, "-Dstorm.log.dir=" + dir}
}

// Java returns the path of the java that runs the installation.
func (s *StormInstall) Java() string { return s.java }

// Compile compiles a Java source file against the installation, and returns the directory of its classes.
func (s *StormInstall) Compile(t testing.TB, source string) (classes string) {
	t.Helper()
	javac, ok := jdkProgram("javac")
	if !ok {
		check(t, missing("javac, to compile a client of Storm's (needs a JDK)"))
	}
	classes = t.TempDir()
	check(t, build(exec.Command(javac, "-proc:none", "-cp", s.jars("lib"), "-d", classes, source)))
	return classes
}

// StartJava runs a compiled class until the test ends, with the JVM's default options and the settings as its
// storm.yaml. It returns the program's standard input and output.
func (s *StormInstall) StartJava(t testing.TB, settings map[string]any, classes, class string) (stdin, stdout *os.File) {
	t.Helper()
	dir := t.TempDir()
	argv := append(s.jvm(t, dir, settings), "-cp", classpath(s.jars("lib"), classes, dir), class)
	output := &server{name: class, logPath: filepath.Join(dir, class+".log")}
	output.showOnFailure(t)
	log, err := os.Create(output.logPath)
	check(t, err)
	defer log.Close()
	itsIn, stdin, err := os.Pipe()
	check(t, err)
	defer itsIn.Close()
	stdout, itsOut, err := os.Pipe()
	check(t, err)
	defer itsOut.Close()

	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = itsIn, itsOut, log
	check(t, spawn(cmd))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		stdin.Close()
		stdout.Close()
	})
	return stdin, stdout
}
