package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const (
	nimbos, zooKeepers = 3, 3
	supervisors        = 2

	session   = 6 * time.Second
	retention = 2 * time.Second
	leaseTime = 4 * time.Second
	// patience bounds each wait for a healthy cluster.
	patience = 3 * time.Minute
)

type cluster struct {
	*drive.Cluster
	t           *testing.T
	binary      string
	nodes       []*node
	supervisors []*drive.Supervisor
	peerProxies []*testbed.Proxy // see proxyPeers
	injected    tally            // faults
	lostReplies tally
}

// A node is a Nimbo with the proxies through which it alone reaches the servers.
type node struct {
	*testbed.Nimbo
	zk  []*testbed.Proxy
	tap *commitTap
	s3  *testbed.S3Proxy
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, Cluster: drive.NewClusterOn(t, testbed.NewEnsemble(t, zooKeepers), testbed.AnyS3(t)), binary: testbed.Binary(t)}
	for range nimbos {
		n := &node{s3: testbed.NewS3Proxy(t, c.S3), tap: &commitTap{lost: &c.lostReplies}}
		var servers []string
		for _, addr := range c.ZooKeeper.Addrs() {
			proxy := testbed.NewProxy(t, n.tap.listen(t, addr))
			n.zk, servers = append(n.zk, proxy), append(servers, proxy.Addr())
		}
		n.Nimbo = c.Nimbo(map[string]any{
			"storm.zookeeper.servers":          servers,
			"storm.zookeeper.session.timeout":  int(session.Milliseconds()),
			"nimbo.s3.endpoint":                n.s3.Endpoint,
			"nimbo.store.retention.secs":       int(retention.Seconds()),
			"nimbo.releases.keep":              keptReleases,
			"nimbus.blobstore.expiration.secs": int(leaseTime.Seconds()),
			"nimbus.file.copy.expiration.secs": int(leaseTime.Seconds()),
			"nimbus.inbox.jar.expiration.secs": 2,
			"nimbus.cleanup.inbox.freq.secs":   1,
			"nimbus.code.sync.freq.secs":       10,
			"nimbus.monitor.freq.secs":         2,

			"nimbus.topology.blobstore.deletion.delay.ms": int(retention.Milliseconds()),
		})
		c.nodes = append(c.nodes, n)
	}
	c.proxyPeers()
	t.Cleanup(c.checkLogs)

	// The first Nimbo initialises the store, so that it owns it and `recover` can use its storm.yaml.
	c.nodes[0].Start()
	drive.DialLeader(t, c.nodes[0].Addr).Close()
	c.start()
	c.startSupervisors()
	testbed.CrashBinary(t) // so that no fault waits for the compiler
	return c
}

// startSupervisors gives each supervisor slots for all topologies, so that a blacklisted one changes no size.
func (c *cluster) startSupervisors() {
	var seeds []string
	for _, n := range c.nodes {
		seeds = append(seeds, n.Addr)
	}
	for i := range supervisors {
		config := drive.SupervisorConfig{ID: fmt.Sprint("supervisor", i), Seeds: seeds, Slots: 80, Poll: 2 * time.Second}
		c.supervisors = append(c.supervisors, drive.StartSupervisor(c.t, c.ZK, config))
	}
}

// start runs the Nimbos that are not running.
func (c *cluster) start() {
	for _, n := range c.nodes {
		if !n.Running() {
			n.Start()
		}
	}
	c.awaitHealth()
}

// awaitHealth waits until every Nimbo has joined, one leads, and no upload or commit is under way.
func (c *cluster) awaitHealth() {
	c.await("a healthy cluster", func() error {
		var status struct {
			Store    struct{ Uploads, Uncopied int }
			Nimbuses []struct{ Mirror *struct{} }
		}
		out, err := c.run(c.nodes[0], "status", "--json")
		if err != nil {
			return err
		}
		drive.Must(c.t, json.Unmarshal(out, &status))
		joined := 0
		for _, n := range status.Nimbuses {
			if n.Mirror != nil {
				joined++
			}
		}
		if joined != nimbos || status.Store.Uploads+status.Store.Uncopied > 0 {
			return fmt.Errorf("the status is %s", out)
		}
		return nil
	})
}

// awaitManifests waits until the bucket has each topology's latest state.
func (c *cluster) awaitManifests() {
	c.await("the manifests to catch up", func() error {
		if stale := c.StaleManifests(); stale != nil {
			return fmt.Errorf("those of %v differ from ZooKeeper", stale)
		}
		return nil
	})
	c.awaitHealth()
}

// await repeats try until it succeeds, and otherwise ends the test with its last error.
func (c *cluster) await(what string, try func() error) {
	c.t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up after %v waiting for %s: %v", patience, what, err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// run runs a nimbo command through a node's proxies. Its error has all that the command printed.
func (c *cluster) run(n *node, args ...string) (stdout []byte, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.binary, append(args, "--config", n.Config)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), n.Env...), &stderr
	if stdout, err = cmd.Output(); err != nil {
		err = fmt.Errorf("nimbo %s: %w\n%s%s", strings.Join(args, " "), err, stdout, &stderr)
	}
	return stdout, err
}

// mustRun repeats a command, which a loaded machine can keep from reaching ZooKeeper. It does not repeat one that has
// printed a finding.
func (c *cluster) mustRun(args ...string) {
	c.t.Helper()
	c.await("nimbo "+strings.Join(args, " "), func() error {
		findings, err := c.run(c.nodes[0], args...)
		if len(findings) > 0 {
			c.t.Errorf("nimbo %s found:\n%s", strings.Join(args, " "), findings)
			return nil
		}
		return err
	})
}

func (c *cluster) checkContent() { c.mustRun("blobstore", "check", "--content") }

func (c *cluster) loseAllButTheBucket() {
	for _, n := range c.nodes {
		n.Kill()
		n.Wipe()
	}
	for i := range zooKeepers {
		c.ZooKeeper.Stop(i)
	}
	c.ZooKeeper.Wipe()
	for i := range zooKeepers {
		c.ZooKeeper.Start(i)
	}
}

// checkLogs looks for what no fault excuses, and keeps the logs of a failed test.
func (c *cluster) checkLogs() {
	for i, n := range c.nodes {
		for line := range strings.Lines(n.Log()) {
			if strings.Contains(line, "panic:") || strings.Contains(line, "not a pair") {
				c.t.Errorf("Nimbo %d logged: %s", i, line)
				break
			}
		}
	}
	for i, n := range c.nodes {
		if c.t.Failed() {
			drive.Must(c.t, os.WriteFile(filepath.Join(c.t.ArtifactDir(), fmt.Sprintf("nimbo%d.log", i)), []byte(n.Log()), 0o644))
		}
	}
}
