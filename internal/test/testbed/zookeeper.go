package testbed

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// An Ensemble is one or more ZooKeeper servers, numbered from 0.
type Ensemble struct {
	t         testing.TB // nil when shared
	java      string
	classpath string
	jvm       []string // further options
	nodes     []*zkNode
}

type zkNode struct {
	server
	dir  string
	port int
}

// data holds all that the node has stored, and neither its id nor its configuration.
func (n *zkNode) data() string { return filepath.Join(n.dir, "version-2") }

const (
	defaultTiming = "tickTime=2000\ninitLimit=10\nsyncLimit=5\n"
	quickTiming   = "tickTime=100\nminSessionTimeout=500\nmaxSessionTimeout=60000\n"
)

var sharedZooKeeper = shared(func(dir string) (*Ensemble, error) {
	e, err := newEnsemble(dir, 1, quickTiming)
	if err != nil {
		return nil, err
	}
	atExit.add(e.nodes[0].kill)
	return e, e.start(e.nodes...)
})

// ZooKeeper returns the server that this process's tests share, each under its own Root. It grants sessions of 500 ms
// to 60 s, and cannot be stopped.
func ZooKeeper(t testing.TB) *Ensemble {
	t.Helper()
	e, err := sharedZooKeeper()
	check(t, err)
	e.nodes[0].showOnFailure(t)
	return e
}

var roots atomic.Int64

// Root returns a ZooKeeper path, such as /t12, that no other test uses. It does not create it.
func Root(testing.TB) string { return fmt.Sprintf("/t%d", roots.Add(1)) }

// NewEnsemble starts n servers for this test alone, with ZooKeeper's usual timing: sessions of 4 to 40 s.
func NewEnsemble(t testing.TB, n int) *Ensemble {
	t.Helper()
	return ownEnsemble(t, n, nil)
}

func ownEnsemble(t testing.TB, n int, jvmOptions []string) *Ensemble {
	t.Helper()
	e, err := newEnsemble(t.TempDir(), n, defaultTiming)
	check(t, err)
	e.t, e.jvm = t, jvmOptions
	for _, node := range e.nodes {
		node.belongTo(t)
	}
	check(t, e.start(e.nodes...))
	return e
}

func newEnsemble(dir string, n int, timing string) (*Ensemble, error) {
	java, hasJava := jdkProgram("java")
	home, hasJars := installed("zookeeper")
	if !hasJava || !hasJars {
		return nil, missing("ZooKeeper (needs Java, then `make tools`)")
	}
	e := &Ensemble{java: java, classpath: filepath.Join(home, "lib", "*")}
	config := timing + "maxClientCnxns=0\nadmin.enableServer=false\n4lw.commands.whitelist=*\n"
	for id := 1; id <= n; id++ {
		var ports [3]int // for clients, for followers and for elections
		for i := range ports {
			var err error
			if ports[i], err = reservePort(); err != nil {
				return nil, err
			}
		}
		node := &zkNode{dir: filepath.Join(dir, fmt.Sprintf("zookeeper%d", id-1)), port: ports[0]}
		node.name, node.logPath = fmt.Sprintf("ZooKeeper %d", id-1), node.dir+".log"
		e.nodes = append(e.nodes, node)
		if n > 1 {
			config += fmt.Sprintf("server.%d=%s:%d\n", id, address(ports[1]), ports[2])
		}
	}
	for i, node := range e.nodes {
		if err := node.configure(i+1, config); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (n *zkNode) configure(id int, common string) error {
	if err := os.MkdirAll(n.dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(n.dir, "myid"), []byte(strconv.Itoa(id)), 0o644); err != nil {
		return err
	}
	// ZooKeeper reads this file as Latin-1 with Java's escapes.
	dir := strings.Trim(strconv.QuoteToASCII(n.dir), `"`)
	own := fmt.Sprintf("dataDir=%s\nclientPortAddress=%s\nclientPort=%d\n", dir, loopback, n.port)
	return os.WriteFile(filepath.Join(n.dir, "zoo.cfg"), []byte(common+own), 0o644)
}

// start runs the nodes and, if that makes a majority, waits until every running node serves.
func (e *Ensemble) start(nodes ...*zkNode) error {
	for _, n := range nodes {
		args := slices.Concat(quickJVM, e.jvm, []string{
			"-Xmx512m", "-cp", e.classpath,
			"-Dzookeeper.forceSync=no", // tests kill processes, not the machine
			"-Dzookeeper.enforceQuota=true",
			"-Dzookeeper.preAllocSize=1024",
			"-Dzookeeper.jmx.log4j.disable=true",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(n.dir, "zoo.cfg"),
		})
		if err := n.start(nil, e.java, args...); err != nil {
			return err
		}
	}
	up := slices.DeleteFunc(slices.Clone(e.nodes), func(n *zkNode) bool { return !n.running() })
	quorum := len(up) > len(e.nodes)/2
	for _, n := range nodes {
		if !slices.Contains(up, n) {
			up = append(up, n) // it has already exited, which await reports
		}
	}
	for _, n := range up {
		err := n.await(func() bool {
			status := n.status()
			return strings.Contains(status, "Mode: ") || !quorum && status != ""
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// status is the reply to ZooKeeper's srvr command, or empty if there is none.
func (n *zkNode) status() string {
	conn, err := net.DialTimeout("tcp", address(n.port), time.Second)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

// Addrs returns each server's host:port.
func (e *Ensemble) Addrs() []string {
	addrs := make([]string, len(e.nodes))
	for i, n := range e.nodes {
		addrs[i] = address(n.port)
	}
	return addrs
}

// Stop kills server i.
func (e *Ensemble) Stop(i int) {
	private(e.t, "NewEnsemble")
	e.nodes[i].kill()
}

// Start runs server i again on the same port. It returns once the ensemble serves or, without a majority, once the
// server answers.
func (e *Ensemble) Start(i int) {
	private(e.t, "NewEnsemble").Helper()
	check(e.t, e.start(e.nodes[i]))
}

// Wipe deletes all data. Every server must be stopped.
func (e *Ensemble) Wipe() {
	e.eachStopped(func(_ string, n *zkNode) error { return os.RemoveAll(n.data()) })
}

// Snapshot copies all data into a directory for Restore. Every server must be stopped.
func (e *Ensemble) Snapshot() string {
	snapshot := private(e.t, "NewEnsemble").TempDir()
	e.eachStopped(func(name string, n *zkNode) error {
		return os.CopyFS(filepath.Join(snapshot, name), os.DirFS(n.data()))
	})
	return snapshot
}

// Restore replaces all data with a Snapshot. Every server must be stopped.
func (e *Ensemble) Restore(snapshot string) {
	e.Wipe()
	e.eachStopped(func(name string, n *zkNode) error {
		return os.CopyFS(n.data(), os.DirFS(filepath.Join(snapshot, name)))
	})
}

func (e *Ensemble) eachStopped(do func(name string, n *zkNode) error) {
	t := private(e.t, "NewEnsemble")
	t.Helper()
	for i, n := range e.nodes {
		if n.running() {
			t.Fatalf("%s is running: stop it before touching its data", n.name)
		}
		check(t, do(strconv.Itoa(i), n))
	}
}

// private returns the test that owns a server. A shared one has none, and must not be disturbed.
func private(owner testing.TB, constructor string) testing.TB {
	if owner == nil {
		panic("testbed: other tests share this server; get your own from " + constructor)
	}
	return owner
}
