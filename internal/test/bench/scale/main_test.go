package scale

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) {
	if path := os.Getenv("NIMBO"); path != "" {
		testbed.UseBinary(path)
	}
	testbed.MainIsolated(m) // or the supervisors' closed connections would use up the machine's ports
}

const mib = 1 << 20

// atBothSizes runs measure with the number by which it has to divide its sizes.
func atBothSizes(b *testing.B, measure func(b *testing.B, divisor int)) {
	atSize(b, "tenth", 10, measure)
	atSize(b, "full", 1, measure)
}

func atSize(b *testing.B, name string, divisor int, measure func(b *testing.B, divisor int)) {
	b.Run(name, func(b *testing.B) {
		if b.N > 1 {
			b.Fatal("run this with -benchtime 1x")
		}
		if _, err := os.Stat("/proc/self/stat"); err != nil {
			b.Skip("needs Linux's /proc")
		}
		measure(b, divisor)
		b.ReportMetric(0, "ns/op") // hides it, since it would be mostly set-up
	})
}

func newCluster(b *testing.B) *drive.Cluster {
	return drive.NewClusterOn(b, testbed.NewEnsemble(b, 1), testbed.NewS3(b))
}

// newProxiedCluster has its Nimbos reach the bucket through a proxy.
func newProxiedCluster(b *testing.B) (*drive.Cluster, *testbed.S3Proxy) {
	cluster := newCluster(b)
	proxy := testbed.NewS3Proxy(b, cluster.S3)
	cluster.Settings["nimbo.s3.endpoint"] = proxy.Endpoint
	return cluster, proxy
}

func dialMany(b *testing.B, addr string, count int) (clients []*drive.Client) {
	for range count {
		clients = append(clients, drive.Dial(b, addr))
	}
	return clients
}

// together runs work on count goroutines, and returns the time until the last has finished.
func together(b *testing.B, count int, work func(i int) error) time.Duration {
	b.Helper()
	var group errgroup.Group
	began := time.Now()
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	drive.Must(b, group.Wait())
	return time.Since(began)
}

// rate has each of the clients do its share of the numbered jobs in turn, and returns the jobs done in a second.
func rate(b *testing.B, clients, jobs int, do func(client, job int) error) float64 {
	b.Helper()
	took := together(b, clients, func(client int) (err error) {
		for job := client; job < jobs && err == nil; job += clients {
			err = do(client, job)
		}
		return err
	})
	return float64(jobs) / took.Seconds()
}

// await is testbed.Eventually for a wait that is being timed: it does not back off.
func await(b *testing.B, what string, cond func() bool) {
	b.Helper()
	for began := time.Now(); !cond(); time.Sleep(time.Millisecond) {
		if time.Since(began) > drive.Patience {
			b.Fatalf("gave up after %v waiting for %s", drive.Patience, what)
		}
	}
}

type timings []time.Duration

func (t *timings) since(began time.Time) { *t = append(*t, time.Since(began)) }

// quantile is in milliseconds.
func (t timings) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(t))[int(q*float64(len(t)-1))].Seconds() * 1000
}

func (t timings) median() float64 { return t.quantile(0.5) }
func (t timings) worst() float64  { return t.quantile(1) }

// usage returns the processor time that a process has had, and the bytes that it has resident.
func usage(b *testing.B, pid int) (cpu time.Duration, resident int64) {
	b.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	drive.Must(b, err)
	afterName := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	field := func(number int) int64 { // as proc_pid_stat(5) counts them
		value, err := strconv.ParseInt(afterName[number-3], 10, 64)
		drive.Must(b, err)
		return value
	}
	const tick = 10 * time.Millisecond
	return time.Duration(field(14)+field(15)) * tick, field(24) * int64(os.Getpagesize())
}

func reportMemory(b *testing.B, n *testbed.Nimbo) {
	_, resident := usage(b, n.Pid())
	b.ReportMetric(float64(resident)/mib, "rss-MiB")
	b.ReportMetric(float64(n.PeakRSS())/mib, "rss-peak-MiB")
}
