package monitoring

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const twoCopies = `{"topology.min.replication.count": 2, "topology.max.replication.wait.time.sec": -1}`

// breakableDisk returns a storm.local.dir that can be made read-only. Where nothing can be mounted, its link is
// pointed at a file instead.
func breakableDisk(t *testing.T) (dir string, setBroken func(bool)) {
	if disk := testbed.NewDisk(t, 16<<20); disk != nil {
		return disk.Dir, disk.SetReadOnly
	}
	dir = filepath.Join(t.TempDir(), "local")
	targets := map[bool]string{false: t.TempDir(), true: os.DevNull}
	setBroken = func(broken bool) {
		drive.Must(t, errors.Join(os.Symlink(targets[broken], dir+".next"), os.Rename(dir+".next", dir)))
	}
	setBroken(false)
	return dir, setBroken
}

func TestLeaderWithAReadOnlyDiskSaysSoAndYields(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	dir, setBroken := breakableDisk(t)
	s := start(t, cluster, map[string]any{"storm.local.dir": dir})
	c := drive.DialLeader(t, s.Addr)
	c.Submit("old", "{}")

	setBroken(true)
	s.await("/readyz", http.StatusServiceUnavailable, "cannot write to "+dir)
	drive.Equal(t, "nimbo_disk_writable", s.metric("nimbo_disk_writable"), 0)
	c.Kill("old") // alone, it still leads
	c.AwaitStatus("old", "")

	other := start(t, cluster)
	id := drive.DialLeader(t, other.Addr).Submit("new", twoCopies)
	c.Get(drive.JarKey(id))
	other.await("/", http.StatusOK, "Nimbus "+s.Addr+" cannot take uploads")
	drive.Mentions(t, other.Run("status").Stdout, "Nimbus "+s.Addr+" cannot take uploads", "cannot write to "+dir)

	setBroken(false)
	s.await("/readyz", http.StatusOK, "ok")
	c.Put("key", []byte("content"))
	other.await("/", http.StatusOK, "in sync")
	drive.Equal(t, "terms", s.metric("nimbo_leader_terms_total")+other.metric("nimbo_leader_terms_total"), 2)
	for _, phrase := range []string{"cannot take uploads", "passing the lead", "the local disk works again"} {
		drive.Equal(t, phrase, strings.Count(s.Log(), phrase), 1)
	}
}

func TestSubmitToFullMirrorsGetsItsCopies(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	capped := map[string]any{"nimbo.mirror.max.size.mb": 1}
	c := drive.DialLeader(t, start(t, cluster, capped).Addr)
	follower := start(t, cluster, capped)
	for i := range 4 {
		c.Put(fmt.Sprint("cold-", i), append(drive.Noise(256<<10-1), byte(i)))
	}
	follower.awaitMetric("nimbo_mirror_bytes", 1<<20)

	id := c.SubmitJar("fits", c.PutJar(drive.Noise(600<<10)), twoCopies)
	// No mirror can hold this jar, so there is nothing to wait for.
	c.SubmitJar("too-large", c.PutJar(drive.Noise(2<<20)), twoCopies)
	c.Put("later", drive.Noise(900<<10))
	copies, err := c.GetBlobReplication(t.Context(), drive.JarKey(id))
	drive.Must(t, err)
	drive.Equal(t, "copies", copies, 2)
}

func TestSubmitThatWaitsForCopiesCanBeKilled(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	s := start(t, cluster)
	c := drive.DialLeader(t, s.Addr)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if strings.Contains(r.URL.Path, "/objects/") {
			return testbed.Fail
		}
		return testbed.Pass
	})
	start(t, cluster, map[string]any{"nimbo.s3.endpoint": proxy.Endpoint})
	testbed.Eventually(t, drive.Patience, "both mirrors", func() bool { return len(cluster.Znodes("/nimbo/members")) == 2 })

	submitter, jar := drive.Dial(t, s.Addr), c.PutJar(drive.Noise(100))
	submitted := make(chan error, 1)
	go func() { submitted <- submitter.SubmitTopology(t.Context(), "waits", jar, twoCopies, drive.WordCount()) }()
	c.AwaitStatus("waits", "ACTIVE")
	drive.Equal(t, "submits that have returned", len(submitted), 0)
	c.Kill("waits")
	testbed.Eventually(t, drive.Patience, "the submit to return", func() bool { return len(submitted) == 1 })
}
