package scale

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const memoryCap = 512 * mib

// BenchmarkOverload runs all the clients of misbehaving_test.go at once, beside 200 simulated supervisors with 150
// topologies. Nimbo has the memory limit that it would take from a container of 512 MiB.
//
// A well-behaved client, from the same address as the others, does four jobs in turn: for 30 s before they start, and
// for 60 s among them. The case fails if a job does, if a worker times out, if the leader's term ends, or if resident
// memory passes 512 MiB.
//
//	<job>-quiet-ms, <job>-ms   the job's 99th percentile, before and among the others
//	all-ratio                  the same for all jobs together: among the others, over before
//	nimbo-cores, load-cores    processor time over the time elapsed, among the others
func BenchmarkOverload(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		b.Setenv("GOMEMLIMIT", fmt.Sprint(memoryCap*9/10))
		s := newSite(b, 200/divisor, 4, 150/divisor)
		s.client.Put("large", drive.Noise(32*mib))
		s.client.Put("medium", drive.Noise(2*mib))
		s.client.Put("small", nil)
		quiet := s.behave(30 * time.Second / time.Duration(divisor))

		ctx, stop := context.WithCancel(b.Context())
		var others sync.WaitGroup
		for _, misbehave := range misbehaviours {
			others.Go(func() { misbehave(nuisance{ctx: ctx, address: s.nimbo.Addr, divisor: divisor}) })
		}
		start := time.Now()
		before := s.totals()
		loaded := s.behave(60 * time.Second / time.Duration(divisor))
		for unit, total := range s.totals() {
			b.ReportMetric((total-before[unit])/time.Since(start).Seconds(), unit)
		}
		stop()
		others.Wait()

		for job := range loaded {
			b.ReportMetric(quiet[job].quantile(0.99), job+"-quiet-ms")
			b.ReportMetric(loaded[job].quantile(0.99), job+"-ms")
		}
		b.ReportMetric(loaded["all"].quantile(0.99)/quiet["all"].quantile(0.99), "all-ratio")
		reportMemory(b, s.nimbo)
		drive.Equal(b, "terms", strings.Count(s.nimbo.Log(), "no longer leading"), 0)
		if peak := s.nimbo.PeakRSS(); peak > memoryCap {
			b.Errorf("Nimbo has had %d MiB", peak/mib)
		}
		s.checkNoneMoved()
	})
}

// behave returns the timings of the well-behaved client's jobs by name, and under "all" together.
func (s *site) behave(window time.Duration) map[string]timings {
	ctx := s.b.Context()
	jobs := map[string]func() error{
		"connect": func() error { // and ask for the leader, as each command does first
			conn, err := rpc.Dial(ctx, s.nimbo.Addr, rpc.Options{Timeout: drive.Patience})
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = wire.NewNimbusClient(conn).GetLeader(ctx)
			return err
		},
		"download": func() error {
			data, err := s.client.TryGet("medium")
			if err == nil && len(data) != 2*mib {
				err = fmt.Errorf("got %d bytes", len(data))
			}
			return err
		},
		"upload": func() error { return s.client.TryUpdate("small", blobContent(int(time.Now().UnixNano()))) },
		"switch": func() error {
			return errors.Join(s.client.Deactivate(ctx, "topology-0"), s.client.Activate(ctx, "topology-0"))
		},
	}
	all := map[string]timings{}
	for start := time.Now(); time.Since(start) < window; time.Sleep(20 * time.Millisecond) {
		for name, job := range jobs {
			began := time.Now()
			if err := job(); err != nil {
				s.b.Fatalf("the well-behaved client's %s: %v", name, err)
			}
			took := time.Since(began)
			all[name] = append(all[name], took)
			all["all"] = append(all["all"], took)
		}
	}
	return all
}
