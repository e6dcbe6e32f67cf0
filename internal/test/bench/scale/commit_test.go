package scale

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

const (
	// commitWindow is a multiple of the period of Nimbo's checks, so that each window has as many of them.
	commitWindow = 20 * time.Second
	// commitPace leaves each commit its own passes of the sync and of the leader.
	commitPace = 250 * time.Millisecond
)

// BenchmarkOneCommit measures Nimbo's processor time for one commit and the sync after it, on the store of
// BenchmarkManyBlobs with 1, 10,000 and 100,000 blobs. Each figure is taken over 20 s, with up to four commits a second.
//
//	idle-cpu-ms/s  with no commit. The checks of a file:// bucket read its whole directory, where S3 would not
//	create-cpu-ms  for a new blob of 1 KiB, less what is spent when idle
//	delete-cpu-ms  the same for a delete
func BenchmarkOneCommit(b *testing.B) {
	atSize(b, "one", 100_000, oneCommit)
	atBothSizes(b, oneCommit)
}

func oneCommit(b *testing.B, divisor int) {
	s := newFilledStore(b, 100_000/divisor)
	began := time.Now()
	s.nimbo.Launch()
	s.awaitLeader()
	s.awaitPass(began.Truncate(time.Second))
	c := drive.Dial(b, s.nimbo.Addr)
	testbed.Eventually(b, drive.Patience, "the work of a new term to end", func() bool {
		return s.cpuDuring(func() { time.Sleep(2 * time.Second) }) < 40*time.Millisecond
	})

	idle := s.cpuDuring(func() { time.Sleep(commitWindow) })
	b.ReportMetric(idle.Seconds()*1000/commitWindow.Seconds(), "idle-cpu-ms/s")
	// measure commits until the window ends or it has made the most, and returns how many that was.
	measure := func(unit string, most int, commit func(i int) (copies int)) (commits int) {
		cpu := s.cpuDuring(func() {
			start := time.Now()
			for ; commits < most && time.Since(start) < commitWindow; commits++ {
				s.awaitCopies(commit(s.count + commits))
				time.Sleep(time.Until(start.Add(time.Duration(commits+1) * commitPace)))
			}
			time.Sleep(time.Until(start.Add(commitWindow)))
		})
		b.ReportMetric((cpu-idle).Seconds()*1000/float64(commits), unit)
		return commits
	}
	created := measure("create-cpu-ms", int(commitWindow/commitPace), func(i int) int {
		c.Put(blobKey(i), blobContent(i))
		return i + 1
	})
	measure("delete-cpu-ms", created, func(i int) int {
		drive.Must(b, c.DeleteBlob(b.Context(), blobKey(i)))
		return 2*s.count + created - i - 1
	})
}

func (s *filledStore) cpuDuring(f func()) time.Duration {
	before, _ := usage(s.b, s.nimbo.Pid())
	f()
	after, _ := usage(s.b, s.nimbo.Pid())
	return after - before
}

// awaitCopies waits until a sync pass has counted that many.
func (s *filledStore) awaitCopies(copies int) {
	testbed.Eventually(s.b, drive.Patience, fmt.Sprint(copies, " copies"), func() bool {
		members, err := blobsync.Members(s.b.Context(), s.zk)
		drive.Must(s.b, err)
		return len(members) == 1 && members[0].Copies == copies
	})
}

// BenchmarkUndo runs `nimbo blobstore history` and `restore` on a key that has had 200 updates, in a bucket of 20,000 other
// blobs that are older than the retention time. Each figure is for the whole command, which also checks the store.
//
//	history-*  its S3 requests, and its time: a median of 5
//	undo-*     the same for undoing the last update
func BenchmarkUndo(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		const updates = 200
		cluster, proxy := newProxiedCluster(b)
		nimbo, c := cluster.Leader(map[string]any{"nimbo.store.retention.secs": 1})
		c.Put("undone", blobContent(-1))
		clients := dialMany(b, nimbo.Addr, 16)
		rate(b, len(clients), 20_000/divisor, func(client, i int) error { return clients[client].TryPut(blobKey(i), blobContent(i)) })
		testbed.Eventually(b, drive.Patience, "the log to be trimmed", func() bool { return len(cluster.Znodes("/nimbo/log")) == 0 })
		nimbo.Terminate()
		nimbo.Run("blobstore gc")

		nimbo, c = cluster.Leader()
		for i := range updates {
			c.Update("undone", blobContent(-2-i))
		}
		nimbo.Terminate() // so that every request is the command's
		measure := func(name string, command func()) {
			var took timings
			before := proxy.Requests()
			for range 5 {
				began := time.Now()
				command()
				took.since(began)
			}
			b.ReportMetric(float64(proxy.Requests()-before)/5, name+"-requests")
			b.ReportMetric(took.median(), name+"-ms")
		}
		measure("history", func() {
			drive.Equal(b, "revisions", strings.Count(nimbo.Run("blobstore history", "undone", "--json").Stdout, `"operation"`), updates+1)
		})
		measure("undo", func() { nimbo.Run("blobstore restore", "undone") })

		_, c = cluster.Leader()
		drive.SameBytes(b, "the blob after an odd number of undos", c.Get("undone"), blobContent(-updates))
	})
}
