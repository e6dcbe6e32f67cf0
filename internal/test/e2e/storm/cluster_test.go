package storm

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const (
	// jvmPatience bounds each wait for Storm's processes, which start slowly on a loaded machine.
	jvmPatience = 4 * time.Minute
	// A worker is dead after taskTimeout of silence, but not within launchGrace of its assignment.
	taskTimeout = 15 * time.Second
	launchGrace = 75 * time.Second

	dictionary = "dictionary"
)

// brisk shortens Storm's intervals.
var brisk = map[string]any{
	"nimbus.task.timeout.secs": int(taskTimeout.Seconds()),
	"nimbus.task.launch.secs":  int(launchGrace.Seconds()),
	"nimbus.monitor.freq.secs": 2,
	// A worker that is about to end can bring its topology's beats back, and they then stay this long.
	"nimbus.topology.blobstore.deletion.delay.ms": 2000,
	// Below taskTimeout, so that a lost supervisor is known to be gone by the time its work moves.
	"storm.zookeeper.session.timeout": 10_000,
	// Each call of a supervisor, its heartbeats too, first sits out five retries on a dead seed.
	"storm.nimbus.retry.interval.millis":             200,
	"storm.nimbus.retry.intervalceiling.millis":      400,
	"supervisor.heartbeat.frequency.secs":            1,
	"supervisor.monitor.frequency.secs":              1,
	"supervisor.worker.shutdown.sleep.secs":          1,
	"supervisor.localizer.update.blob.interval.secs": 2,
	"executor.metrics.frequency.secs":                2,
	"task.refresh.poll.secs":                         1,
	// Idle executors otherwise wake a thousand times a second.
	"topology.spout.wait.progressive.level3.sleep.millis": 10,
	"topology.bolt.wait.progressive.level2.count":         1,
	"topology.bolt.wait.progressive.level3.sleep.millis":  10,
}

// site is the test topology on Storm's own supervisors. Its console's Client is connected to the leader.
type site struct {
	*console
	cluster     *drive.Cluster
	topology    *testbed.Topology
	id          string
	supervisors map[string]*testbed.Daemon // by host
	began       time.Time
}

// newSite starts nothing yet. Each seed is to be a Nimbo.
func newSite(t *testing.T, storm *testbed.StormInstall, seeds ...string) *site {
	return newSiteOn(t, drive.NewCluster(t), storm, seeds...)
}

func newSiteOn(t *testing.T, cluster *drive.Cluster, storm *testbed.StormInstall, seeds ...string) *site {
	t.Log("Storm", storm.Version)
	s := &site{
		cluster: cluster, topology: storm.NewTopology(t, "words"),
		supervisors: map[string]*testbed.Daemon{}, began: time.Now(),
	}
	s.console = &console{t: t, storm: storm, settings: testbed.With(s.cluster.Settings, brisk, map[string]any{
		"nimbus.seeds": seeds, "nimbus.thrift.port": testbed.FreePort(t),
	})}
	return s
}

func (s *site) on(host string) map[string]any {
	return testbed.With(s.settings, map[string]any{"storm.local.hostname": host})
}

func (s *site) startSupervisors(hosts ...string) {
	for _, host := range hosts {
		s.supervisors[host] = s.storm.Supervisor(s.t, s.on(host))
	}
	s.await("the supervisors to join", func() bool {
		summary, err := s.GetClusterInfo(s.t.Context())
		drive.Must(s.t, err)
		return len(summary.Supervisors) == len(hosts)
	})
}

func (s *site) await(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, jvmPatience, what, cond)
	s.t.Logf("%3.0f s: waited for %s", time.Since(s.began).Seconds(), what)
}

// awaitAcks waits until every task has acked more tuples, in the given number of workers.
func (s *site) awaitAcks(workers int) {
	s.t.Helper()
	since := time.Now()
	s.await(fmt.Sprintf("acks in %d workers", workers), func() bool {
		tasks := s.topology.Tasks("")
		idle := func(task testbed.TaskStatus) bool { return task.Acked == 0 || task.Time.Before(since) }
		return len(tasks) == 5 && !slices.ContainsFunc(tasks, idle) && len(s.topology.Pids()) == workers
	})
}

func (s *site) awaitBlob(content string) {
	s.t.Helper()
	s.await("the bolt to read "+content, func() bool {
		return !slices.ContainsFunc(s.topology.Tasks("sink"), func(task testbed.TaskStatus) bool { return string(task.Blob) != content })
	})
}

// awaitLog waits for a phrase in the log of any supervisor or worker.
func (s *site) awaitLog(phrase string) {
	s.t.Helper()
	s.await("a log to say "+phrase, func() bool {
		for _, supervisor := range s.supervisors {
			if strings.Contains(supervisor.Log(), phrase) {
				return true
			}
		}
		return false
	})
}

// undisturbed returns a check that the topology has kept its assignment and its workers' processes.
func (s *site) undisturbed() (check func()) {
	version := func() int32 {
		node, err := s.cluster.ZK.Get(s.t.Context(), "/assignments/"+s.id)
		drive.Must(s.t, err)
		return node.Version
	}
	pids, assigned := s.topology.Pids(), version()
	return func() {
		s.t.Helper()
		s.awaitAcks(len(pids))
		drive.Equal(s.t, "the workers' process ids", s.topology.Pids(), pids)
		drive.Equal(s.t, "the assignment's version", version(), assigned)
	}
}

// outliveTimeouts returns once a leader that heard nothing from now on would have given up on every worker.
func (s *site) outliveTimeouts() {
	const margin = 5 * time.Second
	info, err := s.GetTopologyInfo(s.t.Context(), s.id)
	drive.Must(s.t, err)
	time.Sleep(max(taskTimeout, launchGrace-time.Duration(info.UptimeSecs)*time.Second) + margin)
}

// hosts returns the host of each worker, by port, and the number of the bolt's executors.
func (s *site) hosts() (byPort map[int]string, sinks int) {
	info, err := s.GetTopologyInfo(s.t.Context(), s.id)
	drive.Must(s.t, err)
	byPort = map[int]string{}
	for _, executor := range info.Executors {
		byPort[int(executor.Port)] = executor.Host
		if executor.ComponentID == "sink" {
			sinks++
		}
	}
	return byPort, sinks
}

func (s *site) idOf(name string) string {
	s.t.Helper()
	summary, err := s.GetTopologySummaryByName(s.t.Context(), name)
	drive.Must(s.t, err)
	return summary.ID
}

func freePorts(t *testing.T, n int) []int {
	ports := make([]int, n)
	for i := range ports {
		ports[i] = testbed.FreePort(t)
	}
	return ports
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

// TestClusterWithoutJavaNimbus is one topology's life. It is not parallel, because its JVMs take a small machine whole.
func TestClusterWithoutJavaNimbus(t *testing.T) {
	s := newSite(t, testbed.Storm(t), "127.0.0.1", "127.0.0.2")
	first, client := s.cluster.Leader(s.on("127.0.0.1"))
	s.Client = client
	second := s.cluster.Nimbo(s.on("127.0.0.2"))
	second.Start()
	s.startSupervisors("127.0.0.3", "127.0.0.4")

	s.submit()
	untouched := s.undisturbed()
	s.updateBlob("second edition")
	s.setLogLevel()
	s.pauseAndResume()
	t.Run("UI", func(t *testing.T) { testUI(t, s) })
	untouched()

	s.failOver(first, second)
	s.awaitHealthy(second, "words")
	s.killWorker()
	s.awaitRestart(second, "words")
	s.loseSupervisor()
	s.rebalance()
	s.kill()
}

func (s *site) submit() {
	s.Put(dictionary, []byte("first edition"))
	s.topology.BlobKey = dictionary
	s.run(s.topology.JarArgs()...)
	s.id = s.idOf("words")
	s.awaitAcks(2)
	s.awaitBlob("first edition")
	drive.Mentions(s.t, s.run("get-errors", "words"), "sink", testbed.TopologyError)
}

func (s *site) updateBlob(content string) {
	s.Update(dictionary, []byte(content))
	s.awaitBlob(content)
}

func (s *site) setLogLevel() {
	s.run("set_log_level", "words", "-l", "org.example.chatty=DEBUG:600")
	s.awaitLog("org.example.chatty")
}

func (s *site) pauseAndResume() {
	s.run("deactivate", "words")
	drive.Equal(s.t, "status", s.Status("words"), "INACTIVE")
	s.awaitLog("Deactivating spout")
	s.await("acks to stop", func() bool { return time.Since(s.topology.Tasks("words")[0].Time) > 2*time.Second })

	s.run("activate", "words")
	drive.Equal(s.t, "status", s.Status("words"), "ACTIVE")
	s.awaitAcks(2)
}

func (s *site) failOver(leader, follower *testbed.Nimbo) {
	if !s.Leads() {
		s.t.Fatal("the first Nimbo has lost the lead by itself")
	}
	untouched := s.undisturbed()
	leader.Kill()
	leader.Wipe()
	s.awaitAcks(2)
	s.Client = drive.DialLeader(s.t, follower.Addr)
	s.outliveTimeouts()
	s.updateBlob("third edition")
	untouched()

	leader.Start()
	jar := drive.Dial(s.t, leader.Addr).Get(drive.JarKey(s.id))
	drive.SameBytes(s.t, "the jar from the wiped Nimbo", jar, readFile(s.t, s.storm.TopologyJar(s.t)))
}

func (s *site) killWorker() {
	victim := s.topology.Tasks("words")[0].Pid
	drive.Must(s.t, syscall.Kill(victim, syscall.SIGKILL))
	s.await("the killed worker to come back", func() bool { return !slices.Contains(s.topology.Pids(), victim) })
	s.awaitAcks(s.topology.Workers)
}

// loseSupervisor takes the spout's machine away. The worker on the other machine has to stay as it is.
func (s *site) loseSupervisor() {
	before := s.topology.Tasks("")
	hosts, _ := s.hosts()
	lost := hosts[s.topology.Tasks("words")[0].Port]
	s.supervisors[lost].KillAll()
	s.awaitAcks(2)

	after, _ := s.hosts()
	for i, task := range s.topology.Tasks("") {
		was := hosts[before[i].Port]
		if after[task.Port] == lost || (task.Pid != before[i].Pid) != (was == lost) {
			s.t.Errorf("after the loss of %s, task %d went from process %d on %s to %d on %s",
				lost, task.Task, before[i].Pid, was, task.Pid, after[task.Port])
		}
	}
	s.awaitBlob("third edition")
}

func (s *site) rebalance() {
	before := s.topology.Pids()
	s.run("rebalance", "words", "-w", "1", "-n", "1", "-e", "sink=4")
	s.awaitAcks(1)
	s.await("the old workers to end", func() bool { return !slices.ContainsFunc(before, alive) })
	hosts, sinks := s.hosts()
	drive.Equal(s.t, "workers and the bolt's executors", []int{len(hosts), sinks}, []int{1, 4})
	drive.Equal(s.t, "status", s.Status("words"), "ACTIVE")
}

func (s *site) kill() {
	pids := s.topology.Pids()
	s.run("kill", "words", "-w", "1")
	s.AwaitStatus("words", "")
	s.await("the workers to end", func() bool { return !slices.ContainsFunc(pids, alive) })
	s.await("the topology's blobs and znodes to go", func() bool {
		for path := range s.cluster.Znodes("/") {
			if strings.Contains(path, s.id) && !strings.HasPrefix(path, "/nimbo/") {
				return false
			}
		}
		return slices.Equal(s.Keys(), []string{dictionary})
	})
}
