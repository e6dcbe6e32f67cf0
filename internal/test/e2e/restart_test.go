package e2e

import (
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func TestDevKeepsItsDataAcrossRestarts(t *testing.T) {
	t.Parallel()
	dir, data := t.TempDir(), drive.Noise(9*mib)
	c, kill := dev(t, dir)
	c.Put("weights", data)
	c.Put("gone", nil)
	drive.Must(t, c.DeleteBlob(t.Context(), "gone"))
	id, meta := c.Submit("counter", "{}"), c.Meta("weights")
	drive.Must(t, c.Send(c.Begin("unfinished"), data, drive.Chunk))
	kill()

	c, _ = dev(t, dir)
	drive.Equal(t, "keys", c.Keys(), append(drive.TopologyKeys(id), "weights"))
	drive.Equal(t, "metadata", c.Meta("weights"), meta)
	drive.SameBytes(t, "content", c.Get("weights"), data)
	drive.Equal(t, "status", c.Status("counter"), "ACTIVE")
}

func TestPendingKillSurvivesARestart(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader()
	c.Submit("soon", "{}")
	c.Submit("later", "{}")
	c.KillAfter("later", 3600)
	c.KillAfter("soon", 3)
	n.Kill()
	drive.Equal(t, "topologies in ZooKeeper at the crash", len(cluster.Znodes("/storms")), 2)

	n.Wipe()
	n.Start()
	c = drive.DialLeader(t, n.Addr)
	c.AwaitStatus("soon", "")
	drive.Equal(t, "status of the longer wait", c.Status("later"), "KILLED")
}

func TestBlobOutlivesTheDisk(t *testing.T) {
	t.Parallel()
	acrossAWipe(t, 20*mib+1)
}

// BenchmarkBlobOf2GiBAcrossAWipe reports Nimbo's peak resident memory, for which the target is under 150 MiB. It needs
// 4 GiB of disk.
func BenchmarkBlobOf2GiBAcrossAWipe(b *testing.B) {
	var up, down int64
	for b.Loop() {
		u, d := acrossAWipe(b, 2<<30)()
		up, down = max(up, u), max(down, d)
	}
	b.ReportMetric(float64(up)/mib, "upload-peak-MiB")
	b.ReportMetric(float64(down)/mib, "download-peak-MiB")
}

// acrossAWipe uploads a blob, crashes Nimbo, deletes its disk, and compares what it then serves. The result measures
// the peak memory of the two runs.
func acrossAWipe(t testing.TB, size int64) (peakRSS func() (upload, download int64)) {
	cluster := drive.NewCluster(t)
	first, _ := cluster.Leader()
	sent, received := sha256.New(), sha256.New()
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	drive.Must(t, dialClient(t, first.Addr).Create(t.Context(), "large", content, client.CreateOptions{}))
	first.Kill()
	first.Wipe()

	second, _ := cluster.Leader(map[string]any{"storm.local.dir": first.Dir})
	got, err := dialClient(t, second.Addr).Download(t.Context(), "large", received)
	drive.Must(t, err)
	drive.Equal(t, "size", got, size)
	drive.Equal(t, "SHA-256", received.Sum(nil), sent.Sum(nil))
	second.Terminate()
	return func() (int64, int64) { return first.PeakRSS(), second.PeakRSS() }
}
