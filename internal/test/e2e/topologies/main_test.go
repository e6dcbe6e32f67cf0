package topologies

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most of the time goes on waiting for timeouts
	testbed.Main(m)
}

type (
	settings = map[string]any
	// undeclared is the failure of a call for which Storm has no exception.
	undeclared = thrift.TApplicationException
)

const (
	never = 1_000_000 // seconds
	often = 250 * time.Millisecond
	// workerTimeout is as short as is safe on a loaded machine.
	workerTimeout = 6
	twoWorkers    = `{"topology.workers": 2}`
)

var (
	// eventsOnly leaves the leader no timer to fall back on. It is the default here.
	eventsOnly = settings{"nimbus.monitor.freq.secs": never}
	impatient  = settings{
		"nimbus.task.timeout.secs": workerTimeout, "topology.worker.timeout.secs": workerTimeout, "nimbus.task.launch.secs": 1,
	}
	everySecond = settings{"nimbus.monitor.freq.secs": 1}
	tidy        = testbed.With(everySecond, settings{"nimbus.topology.blobstore.deletion.delay.ms": 0})
	noReleases  = settings{"nimbo.releases.keep": 0}
	// frugal keeps nothing for long in the bucket.
	frugal = testbed.With(tidy, noReleases, settings{
		"nimbo.store.retention.secs": 0, "nimbus.cleanup.inbox.freq.secs": 1, "nimbus.inbox.jar.expiration.secs": 10,
	})
)

// site is a cluster and the Nimbos that have been started in it.
type site struct {
	*drive.Cluster
	t       *testing.T
	seeds   []string
	servers []*server
}

// server is a Nimbo and a connection to its latest run.
type server struct {
	*drive.Client
	process *testbed.Nimbo
}

// newSite makes the test parallel, and starts a leader.
func newSite(t *testing.T, overrides ...settings) (*site, *server) {
	s := emptySite(t, overrides...)
	return s, s.join()
}

func emptySite(t *testing.T, overrides ...settings) *site {
	t.Parallel()
	s := &site{Cluster: drive.NewCluster(t), t: t}
	s.Settings = testbed.With(testbed.With(s.Settings, eventsOnly), overrides...)
	return s
}

// join starts a Nimbo, and waits until it leads, if it is the first, or else stands for election.
func (s *site) join(overrides ...settings) *server {
	s.t.Helper()
	n := &server{process: s.Nimbo(overrides...)}
	s.servers = append(s.servers, n)
	s.seeds = append(s.seeds, n.process.Addr)
	if len(s.seeds) == 1 {
		s.resume(n)
		return n
	}
	n.process.Start()
	n.Client = drive.Dial(s.t, n.process.Addr)
	s.await(n.Addr+" to join", func() bool {
		return s.latchOf(n) != "" && s.exists("/nimbuses/nimbo@"+n.Addr) && s.exists("/nimbo/members/"+n.Addr)
	})
	return n
}

// resume starts a stopped Nimbo and waits until it leads.
func (s *site) resume(n *server) {
	s.t.Helper()
	n.process.Start()
	n.Client = drive.DialLeader(s.t, n.process.Addr)
}

func (s *site) awaitLead(n *server) {
	s.t.Helper()
	s.await(n.Addr+" to lead", n.Leads)
}

func (s *site) latchOf(n *server) string {
	for path, node := range s.Znodes("/leader-lock") {
		if strings.HasPrefix(string(node.Data), n.Addr+":") {
			return path
		}
	}
	return ""
}

// copies returns the names of a Nimbo's local copies.
func (s *site) copies(n *server) []string {
	return must(filepath.Glob(filepath.Join(n.process.Dir, "blobs", "nimbo", "0*")))(s.t)
}

func (s *site) await(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, drive.Patience, what, cond)
}

// must ends the test on a call's error, and otherwise gives its result.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		drive.Must(t, err)
		return value
	}
}

func failure[T any](_ T, err error) error { return err }

func keysOf[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// supervisor starts one that knows the Nimbos started so far. Unless the config says otherwise it never polls.
func (s *site) supervisor(c drive.SupervisorConfig) *drive.Supervisor {
	s.t.Helper()
	c.Seeds, c.Heartbeat = slices.Clone(s.seeds), often
	if c.Poll == 0 {
		c.Poll = -1
	}
	return drive.StartSupervisor(s.t, s.ZK, c)
}

// slots starts a supervisor, and waits until the leader knows of it.
func (s *site) slots(leader *server, id string, count int) *drive.Supervisor {
	s.t.Helper()
	supervisor := s.supervisor(drive.SupervisorConfig{ID: id, Slots: count})
	s.await("the leader to list "+id, func() bool { return s.summaryOf(leader, id) != nil })
	return supervisor
}

func (s *site) summaryOf(n *server, supervisor string) *wire.SupervisorSummary {
	if page := must(n.GetSupervisorPageInfo(s.t.Context(), supervisor, "", false))(s.t); len(page.SupervisorSummaries) > 0 {
		return page.SupervisorSummaries[0]
	}
	return nil
}

// running waits until the supervisors have that many of a topology's workers, and returns them.
func (s *site) running(id string, count int, supervisors ...*drive.Supervisor) (workers []drive.Worker) {
	s.t.Helper()
	s.await(fmt.Sprintf("%d workers of %s", count, id), func() bool {
		workers = nil
		for _, supervisor := range supervisors {
			workers = append(workers, supervisor.Workers(id)...)
		}
		return len(workers) == count
	})
	return workers
}

// slotOf returns where ZooKeeper says that a worker's executors are to run.
func (s *site) slotOf(w drive.Worker) assignment.Slot {
	return s.assignment(w.Topology).Executors[w.Executors[0]]
}

// outlast loses a worker and waits until it has been moved. Any other that Nimbo did not hear from has timed out by then.
func (s *site) outlast(supervisor *drive.Supervisor, w drive.Worker) {
	s.t.Helper()
	supervisor.Lose(w.Slot)
	s.await("the lost worker to be moved", func() bool { return s.slotOf(w) != w.Slot })
}

func (s *site) exists(path string) bool {
	s.t.Helper()
	dir, name := filepath.Split(path)
	return slices.Contains(must(coord.List(s.t.Context(), s.ZK, filepath.Clean(dir)))(s.t), name)
}

func (s *site) znode(path string) coord.Node {
	s.t.Helper()
	return must(s.ZK.Get(s.t.Context(), path))(s.t)
}

func (s *site) decode(path string, value thrift.TStruct) {
	s.t.Helper()
	drive.Must(s.t, wire.Unmarshal(s.znode(path).Data, value))
}

func (s *site) assignment(id string) *assignment.Assignment {
	s.t.Helper()
	a := new(assignment.Assignment)
	s.decode("/assignments/"+id, a)
	return a
}

func (s *site) base(id string) *wire.StormBase {
	s.t.Helper()
	base := new(wire.StormBase)
	s.decode("/storms/"+id, base)
	return base
}

func (s *site) credentials(id string) map[string]string {
	s.t.Helper()
	var stored wire.Credentials
	s.decode("/credentials/"+id, &stored)
	return stored.Creds
}

func (s *site) change(ops ...coord.Op) {
	s.t.Helper()
	drive.Must(s.t, s.ZK.Multi(s.t.Context(), ops...))
}

// traces returns the znodes and blobs that have a topology's id in their names, but for its history.
func (s *site) traces(n *server, id string) []string {
	s.t.Helper()
	return slices.DeleteFunc(append(keysOf(s.Znodes("/")), n.Keys()...), func(name string) bool {
		return !strings.Contains(name, id) || strings.HasPrefix(name, "/nimbo/")
	})
}

func (s *site) awaitNoTrace(n *server, id string) {
	s.t.Helper()
	s.await("the remains of "+id+" to go", func() bool { return len(s.traces(n, id)) == 0 })
}

// awaitSweeps returns when a tidy leader has finished a whole clean-up that began after the call, and begun the next.
func (s *site) awaitSweeps() {
	s.t.Helper()
	const litter = "/errors/litter-1-1700000000"
	for range 3 {
		s.change(coord.Create(litter, nil))
		s.await("a clean-up", func() bool { return !s.exists(litter) })
	}
}

// submit is Submit for other code than WordCount.
func (s *site) submit(n *server, name, confJSON string, code *wire.StormTopology) string {
	s.t.Helper()
	drive.Must(s.t, n.SubmitTopology(s.t.Context(), name, n.PutJar([]byte("the jar of "+name)), confJSON, code))
	return must(n.GetTopologySummaryByName(s.t.Context(), name))(s.t).ID
}

// awaitSchedStatus waits until sched_status has the phrase, or for "" is empty.
func (s *site) awaitSchedStatus(n *server, id, phrase string) {
	s.t.Helper()
	s.await(fmt.Sprintf("sched_status of %s to say %q", id, phrase), func() bool {
		status := must(n.GetTopologySummary(s.t.Context(), id))(s.t).GetSchedStatus()
		return status == phrase || phrase != "" && strings.Contains(status, phrase)
	})
}

// behindProxy returns a proxy to S3, and the setting that sends a Nimbo through it.
func (s *site) behindProxy() (*testbed.S3Proxy, settings) {
	proxy := testbed.NewS3Proxy(s.t, s.S3)
	return proxy, settings{"nimbo.s3.endpoint": proxy.Endpoint}
}

// stall lets some of the PUTs to the bucket through, and holds up the rest until release. Reached waits for the first held.
func (s *site) stall(proxy *testbed.S3Proxy, pathPart string, pass int) (reached, release func()) {
	var seen atomic.Int64
	gate := make(chan struct{})
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, pathPart) && seen.Add(1) > int64(pass) {
			<-gate
		}
		return testbed.Pass
	})
	release = sync.OnceFunc(func() { close(gate) })
	s.t.Cleanup(release)
	return func() { s.await("a request to hold up", func() bool { return seen.Load() > int64(pass) }) }, release
}
