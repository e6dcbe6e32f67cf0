package testbed

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

// TopologyClass is the main class in TopologyJar. See java/WordsTopology.java.
const TopologyClass = "WordsTopology"

// TopologyError is the message of the one error that the bolt reports.
const TopologyError = "an error on purpose"

// The jars in the directory of testJars.
const (
	topologiesJar = "words.jar"
	libraryJar    = "library.jar"
)

var testJars = shared(func(dir string) (string, error) {
	storm, err := findStorm()
	if err != nil {
		return "", err
	}
	javac, ok := jdkProgram("javac")
	if !ok {
		return "", missing("javac, to compile a Storm topology (needs a JDK)")
	}
	classes := filepath.Join(dir, "classes")
	if err := os.Mkdir(classes, 0o755); err != nil {
		return "", err
	}
	sources, err := filepath.Glob(filepath.Join(moduleRoot(), "internal", "test", "testbed", "java", "*.java"))
	if err != nil {
		return "", err
	}
	args := append([]string{"-proc:none", "-cp", storm.jars("lib"), "-d", classes}, sources...)
	// Java 8 classes run under Storm 1.2 too. A javac that lacks the option is too old or too new to need it.
	if build(exec.Command(javac, append([]string{"--release", "8"}, args...)...)) != nil {
		if err := build(exec.Command(javac, args...)); err != nil {
			return "", err
		}
	}

	const libraryClass = "ChainLibrary.class"
	library := filepath.Join(dir, "library")
	return dir, errors.Join(
		os.Mkdir(library, 0o755),
		os.Rename(filepath.Join(classes, libraryClass), filepath.Join(library, libraryClass)),
		writeJar(filepath.Join(dir, libraryJar), library),
		writeJar(filepath.Join(dir, topologiesJar), classes),
	)
})

func writeJar(path, classes string) error {
	var jar bytes.Buffer
	archive := zip.NewWriter(&jar)
	if err := errors.Join(archive.AddFS(os.DirFS(classes)), archive.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, jar.Bytes(), 0o644)
}

func testJar(t testing.TB, name string) string {
	t.Helper()
	dir, err := testJars()
	check(t, err)
	return filepath.Join(dir, name)
}

// TopologyJar returns the path of the test topology's jar.
func (s *StormInstall) TopologyJar(t testing.TB) string {
	t.Helper()
	return testJar(t, topologiesJar)
}

// A Topology is one submission of the test topology: a spout "words" that emits about 20 tuples a second, and a bolt
// "sink" with 2 executors and 4 tasks that acks them.
type Topology struct {
	Name    string
	Workers int
	BlobKey string // if set, a blob that every task reads through topology.blobstore.map
	Dir     string // where the tasks keep their status

	t   testing.TB
	jar string
}

// NewTopology prepares a topology of two workers. Call it before starting supervisors, so that their workers are gone
// by the time its directory is removed.
func (s *StormInstall) NewTopology(t testing.TB, name string) *Topology {
	t.Helper()
	return &Topology{Name: name, Workers: 2, Dir: t.TempDir(), t: t, jar: s.TopologyJar(t)}
}

// JarArgs returns the arguments with which storm or nimbo submits the topology, starting with "jar".
func (tp *Topology) JarArgs() []string {
	args := []string{"jar", tp.jar, TopologyClass, tp.Name, strconv.Itoa(tp.Workers), tp.Dir}
	if tp.BlobKey != "" {
		args = append(args, tp.BlobKey)
	}
	return args
}

// TaskStatus is what a task last said of itself. It rewrites that a few times a second while tuples flow.
type TaskStatus struct {
	Component string
	Task      int
	Pid       int   // of its worker
	Port      int   // of its worker
	Acked     int64 // since its worker started: tuples fully processed, for the spout; tuples acked, for the bolt
	Blob      []byte
	Time      time.Time
}

// Tasks returns the status of the component's tasks that have ever run, in order of id. "" selects both components.
func (tp *Topology) Tasks(component string) []TaskStatus {
	tp.t.Helper()
	entries, err := os.ReadDir(tp.Dir)
	check(tp.t, err)
	var tasks []TaskStatus
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		var task TaskStatus
		check(tp.t, json.Unmarshal([]byte(readText(filepath.Join(tp.Dir, entry.Name()))), &task))
		if component == "" || task.Component == component {
			tasks = append(tasks, task)
		}
	}
	slices.SortFunc(tasks, func(a, b TaskStatus) int { return a.Task - b.Task })
	return tasks
}

// Acked returns how many of the spout's tuples have been fully processed since its worker started.
func (tp *Topology) Acked() int64 {
	tp.t.Helper()
	var total int64
	for _, task := range tp.Tasks("words") {
		total += task.Acked
	}
	return total
}

// Pids returns the sorted process ids of the workers in which the tasks last ran.
func (tp *Topology) Pids() []int {
	tp.t.Helper()
	var pids []int
	for _, task := range tp.Tasks("") {
		pids = append(pids, task.Pid)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}
