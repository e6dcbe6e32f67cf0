package e2e

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// forTheCollector is what an upload leaves in ZooKeeper when an outage stops it from cleaning up.
var forTheCollector = []string{"/nimbo/leases/", "/nimbo/revoked/"}

// A link puts a proxy between Nimbo and one of its servers. It returns the settings that use the proxy.
type link func(*testing.T, *drive.Cluster) (*testbed.Proxy, map[string]any)

func s3Link(t *testing.T, cluster *drive.Cluster) (*testbed.Proxy, map[string]any) {
	proxy := testbed.NewProxy(t, strings.TrimPrefix(cluster.S3.Endpoint, "http://"))
	return proxy, map[string]any{"nimbo.s3.endpoint": "http://" + proxy.Addr()}
}

func zooKeeperLink(t *testing.T, cluster *drive.Cluster) (*testbed.Proxy, map[string]any) {
	proxy := testbed.NewProxy(t, cluster.ZooKeeper.Addrs()[0])
	// Calls wait for a new connection until this timeout has passed since the last one was lost.
	return proxy, map[string]any{"storm.zookeeper.servers": []string{proxy.Addr()}, "storm.zookeeper.connection.timeout": 1000}
}

func onEachLink(t *testing.T, test func(*testing.T, link)) {
	t.Parallel()
	for name, link := range map[string]link{"S3": s3Link, "ZooKeeper": zooKeeperLink} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, link)
		})
	}
}

// heals ends an outage, and checks that the same process then does all of its work on the same connection.
func heals(t *testing.T, proxy *testbed.Proxy, c *drive.Client) {
	t.Helper()
	proxy.Heal()
	testbed.Eventually(t, drive.Patience, "Nimbo to store again", func() bool {
		err := c.TryPut("after", []byte("healed"))
		if errors.Is(err, rpc.ErrBroken) {
			t.Fatal(err)
		}
		return err == nil
	})
	drive.SameBytes(t, "content", c.Get("after"), []byte("healed"))
	testbed.Eventually(t, drive.Patience, "Nimbo to lead", c.Leads)
	c.Submit("after", "{}")
}

func TestServerUnreachableAtStartUp(t *testing.T) {
	onEachLink(t, func(t *testing.T, link link) {
		cluster := drive.NewCluster(t)
		proxy, settings := link(t, cluster)
		proxy.Cut()
		n := cluster.Nimbo(settings)
		n.Start()
		c := drive.Dial(t, n.Addr)

		drive.Throws[undeclared](t, c.TryPut("during", []byte("lost")), "unavailable", proxy.Addr())
		drive.Equal(t, "objects", len(cluster.Objects("")), 0)
		heals(t, proxy, c)
		drive.Equal(t, "the failed blob exists", exists(t, c, "during"), false)
	})
}

// Clients that keep trying through an outage have their own checks of the store under way when the bucket comes back.
// Those must not stand in for the check that creates the store.
func TestFirstStartCompletesWhileClientsKeepCalling(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy, settings := s3Link(t, cluster)
	proxy.Cut()
	n := cluster.Nimbo(settings)
	n.Start()
	c := drive.Dial(t, n.Addr)
	drive.Throws[undeclared](t, c.TryPut("early", nil), "unavailable")

	proxy.Heal()
	proxy.Delay(20 * time.Millisecond)
	for deadline := time.Now().Add(drive.Patience); ; {
		err := c.TryPut("early", nil)
		if err == nil {
			return
		} else if errors.Is(err, rpc.ErrBroken) || time.Now().After(deadline) {
			t.Fatalf("Nimbo did not create its store: %v", err)
		}
	}
}

func TestServerLostWhileServing(t *testing.T) {
	onEachLink(t, func(t *testing.T, link link) {
		cluster := drive.NewCluster(t)
		proxy, settings := link(t, cluster)
		_, c := cluster.Leader(settings)
		c.Put("kept", []byte("content"))
		c.Submit("running", "{}")
		unchanged := cluster.Unchanged(forTheCollector...)

		proxy.Cut()
		drive.Throws[undeclared](t, c.TryPut("during", []byte("lost")), "unavailable")
		drive.Throws[undeclared](t, c.TryUpdate("kept", []byte("lost")), "unavailable", proxy.Addr())
		unchanged()

		heals(t, proxy, c)
		drive.SameBytes(t, "the blob whose update failed", c.Get("kept"), []byte("content"))
		drive.Equal(t, "the failed blob exists", exists(t, c, "during"), false)
		drive.Equal(t, "status", c.Status("running"), "ACTIVE")
	})
}

func TestLocalCopiesAreServedWithoutS3(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy, settings := s3Link(t, cluster)
	n, c := cluster.Leader(settings)
	id := c.Submit("running", "{}")
	jar := c.Get(drive.JarKey(id))
	n.Terminate()

	proxy.Cut()
	n.Start()
	c = drive.DialLeader(t, n.Addr)
	drive.Equal(t, "status", c.Status("running"), "ACTIVE")
	drive.SameBytes(t, "jar", c.Get(drive.JarKey(id)), jar)
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n := cluster.Nimbo()
	drive.Must(t, os.Mkdir(n.Dir, 0o700))
	onSmallDisk := []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=12m tmpfs "$0" && exec "$@"`, n.Dir}
	if output, err := exec.Command(onSmallDisk[0], slices.Concat(onSmallDisk[1:], []string{"true"})...).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small disk in a namespace: %v %s", err, output)
	}
	serve(t, n.Addr, n.Env, slices.Concat(onSmallDisk, []string{testbed.Binary(t), "nimbus", "--config", n.Config})...)
	c := drive.DialLeader(t, n.Addr)
	kept, large := drive.Noise(2*mib), drive.Noise(13*mib)
	c.Put("kept", kept)
	unchanged := cluster.Unchanged()

	drive.Throws[undeclared](t, c.TryPut("large", large), "no space left", n.Dir)
	drive.Throws[undeclared](t, c.TryUpdate("kept", large), "no space left", n.Dir)
	unchanged()
	drive.SameBytes(t, "the blob whose update failed", c.Get("kept"), kept)
	testbed.Eventually(t, drive.Patience, "the failed uploads' space to come back", func() bool {
		return c.TryPut("fits", large[:11*mib]) == nil
	})
}
