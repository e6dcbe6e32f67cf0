package scale

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	workersEach   = 3
	workerTimeout = 15 * time.Second
	pollInterval  = 10 * time.Second
)

// BenchmarkManySupervisors runs 1,500 topologies of three workers on 2,000 simulated supervisors. Each supervisor polls
// every 10 s, and a second after each heartbeat it connects anew, calls getLeader and sends the next. Workers time out
// after 15 s, and the case fails if any does.
//
// The first figures are taken over 30 s, with a getClusterInfo twice a second. More of those calls, and then submits,
// follow under the same load.
//
//	heartbeats/s   that Nimbo answered; at best one for each supervisor
//	nimbo-cores    Nimbo's processor time over the time elapsed
//	load-cores     the same for the simulation
//	info-*         getClusterInfo: median, 99th percentile and worst of 501, and the size of its reply
//	assigned-*-ms  from the start of submitTopology until Nimbo shows all 100 workers; the same of 101
func BenchmarkManySupervisors(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		s := newSite(b, 2000/divisor, 4, 1500/divisor)
		s.observe(2 * workerTimeout)
		s.timeInfo()
		s.submitMore(100)
		reportMemory(b, s.nimbo)
		s.checkNoneMoved()
	})
}

// BenchmarkOneMoreTopology times the assignment of a topology of three workers beside 300 others, on 40 hosts of 32 slots.
// It is the case of STORM-2693. The figures are as in BenchmarkManySupervisors.
func BenchmarkOneMoreTopology(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		s := newSite(b, 40, 32, 300/divisor)
		s.submitMore(workersEach)
		s.checkNoneMoved()
	})
}

// site is a cluster whose topologies are all running.
type site struct {
	*drive.Cluster
	b           *testing.B
	nimbo       *testbed.Nimbo
	client      *drive.Client
	supervisors []*drive.Supervisor
	topologies  int
}

func newSite(b *testing.B, supervisors, slots, topologies int) *site {
	return newSiteOn(b, newCluster(b), testbed.Binary(b), supervisors, slots, topologies)
}

func newSiteOn(b *testing.B, cluster *drive.Cluster, binary string, supervisors, slots, topologies int) *site {
	s := &site{Cluster: cluster, b: b, topologies: topologies}
	secs := int(workerTimeout.Seconds())
	s.nimbo = s.Nimbo(map[string]any{
		"nimbus.task.timeout.secs": secs, "topology.worker.timeout.secs": secs, "nimbus.task.launch.secs": secs,
	})
	s.nimbo.UseBinary(binary)
	s.nimbo.Start()
	s.client = drive.DialLeader(b, s.nimbo.Addr)

	began := time.Now()
	for i := range supervisors { // spread over one interval, so that they do not act in step
		time.Sleep(time.Until(began.Add(pollInterval * time.Duration(i) / time.Duration(supervisors))))
		s.supervisors = append(s.supervisors, drive.StartSupervisor(b, s.ZK, drive.SupervisorConfig{
			ID: fmt.Sprint("supervisor-", i), Seeds: []string{s.nimbo.Addr}, Slots: slots, Poll: pollInterval,
		}))
	}
	testbed.Eventually(b, drive.Patience, "Nimbo to see every supervisor", func() bool { return len(s.info().Supervisors) == supervisors })

	clients := dialMany(b, s.nimbo.Addr, 8)
	rate(b, len(clients), topologies, func(client, i int) error {
		_, err := s.submit(clients[client], fmt.Sprint("topology-", i), workersEach)
		return err
	})
	s.awaitWorkers(topologies * workersEach)
	return s
}

func (s *site) info() *wire.ClusterSummary {
	summary, err := s.client.GetClusterInfo(s.b.Context())
	drive.Must(s.b, err)
	return summary
}

// awaitWorkers waits until the supervisors run that many.
func (s *site) awaitWorkers(want int) {
	testbed.Eventually(s.b, drive.Patience, fmt.Sprint(want, " workers"), func() bool {
		running := 0
		for _, supervisor := range s.supervisors {
			running += len(supervisor.Workers(""))
		}
		return running == want
	})
}

// submit uploads a small jar, and returns when the call to submit it began.
func (s *site) submit(c *drive.Client, name string, workers int) (began time.Time, err error) {
	ctx := s.b.Context()
	location, err := c.BeginFileUpload(ctx)
	if err == nil {
		err = errors.Join(c.UploadChunk(ctx, location, []byte("the jar of "+name)), c.FinishFileUpload(ctx, location))
	}
	if err != nil {
		return began, err
	}
	code := drive.WordCount()
	bolt := code.Bolts["count"].Common
	bolt.ParallelismHint, bolt.JSONConf = new(int32(2*workers)), new("{}")
	began = time.Now()
	return began, c.SubmitTopology(ctx, name, location, fmt.Sprintf(`{"topology.workers": %d}`, workers), code)
}

func (s *site) submitMore(workers int) {
	var assigned timings
	for i := range 101 {
		assigned = append(assigned, s.timeAssignment(fmt.Sprint("one-more-", i), workers))
	}
	s.reportSpread("assigned", assigned)
}

// timeInfo spreads its calls over two monitor intervals, so that some meet the leader's periodic work.
func (s *site) timeInfo() {
	var calls timings
	for range 501 {
		began := time.Now()
		s.info()
		calls.since(began)
		time.Sleep(40 * time.Millisecond)
	}
	s.reportSpread("info", calls)
}

func (s *site) reportSpread(name string, t timings) {
	s.b.ReportMetric(t.median(), name+"-ms")
	s.b.ReportMetric(t.quantile(0.99), name+"-p99-ms")
	s.b.ReportMetric(t.worst(), name+"-worst-ms")
}

// timeAssignment submits a topology, and returns how long it took to be assigned. It then removes the topology, so that
// the next meets the same cluster.
func (s *site) timeAssignment(name string, workers int) time.Duration {
	time.Sleep(300 * time.Millisecond) // for the clean-up after the last
	began, err := s.submit(s.client, name, workers)
	drive.Must(s.b, err)
	await(s.b, name+" to be assigned", func() bool {
		summary, err := s.client.GetTopologySummaryByName(s.b.Context(), name)
		drive.Must(s.b, err)
		return int(summary.NumWorkers) == workers
	})
	took := time.Since(began)
	s.awaitWorkers(s.topologies*workersEach + workers)
	s.client.Kill(name)
	s.awaitWorkers(s.topologies * workersEach)
	return took
}

// totals returns the running totals whose rates observe reports, by the unit of the rate.
func (s *site) totals() map[string]float64 {
	nimbo, _ := usage(s.b, s.nimbo.Pid())
	load, _ := usage(s.b, os.Getpid())
	totals := map[string]float64{"nimbo-cores": nimbo.Seconds(), "load-cores": load.Seconds()}
	for _, supervisor := range s.supervisors {
		totals["heartbeats/s"] += float64(supervisor.Reports.Load())
		totals["polls/s"] += float64(supervisor.Polls.Load())
	}
	return totals
}

func (s *site) observe(window time.Duration) {
	start, before := time.Now(), s.totals()
	for ; time.Since(start) < window; time.Sleep(500 * time.Millisecond) {
		summary := s.info()
		drive.Equal(s.b, "supervisors", len(summary.Supervisors), len(s.supervisors))
		drive.Equal(s.b, "topologies", len(summary.Topologies), s.topologies)
	}
	for unit, total := range s.totals() {
		s.b.ReportMetric((total-before[unit])/time.Since(start).Seconds(), unit)
	}
	reply, err := wire.Encode(s.info())
	drive.Must(s.b, err)
	s.b.ReportMetric(float64(len(reply))/1024, "info-KiB")
}

// checkNoneMoved fails if an assignment has been written more than once. No worker died, so none had a reason to be.
func (s *site) checkNoneMoved() {
	drive.Must(s.b, s.ZK.Sync(s.b.Context()))
	nodes, err := coord.ReadDir(s.b.Context(), s.ZK, "/assignments")
	drive.Must(s.b, err)
	changes := 0
	for _, node := range nodes {
		changes += int(node.Version)
	}
	drive.Equal(s.b, "assignments", len(nodes), s.topologies)
	drive.Equal(s.b, "changes of assignment, which are false timeouts", changes, 0)
	s.b.ReportMetric(float64(changes), "false-timeouts")
}
