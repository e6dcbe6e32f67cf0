package deploys

import (
	"context"
	"encoding/json"
	"flag"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // nearly all of the time goes on waiting for workers to be steady
	testbed.Main(m)
}

type settings = map[string]any

// patience covers a whole deploy and a change of leader.
const patience = 2 * time.Minute

// site is two Nimbos and a supervisor, which runs the topology "words" with two workers.
type site struct {
	*drive.Cluster
	t                *testing.T
	first, second    *testbed.Nimbo
	leader, follower *drive.Client
	supervisor       *drive.Supervisor
	old              string // the id of the first version
}

// plan says how a site differs from the usual.
type plan struct {
	slots   int      // 4 by default
	conf    settings // of the first version
	cluster settings
	// crashAt is the crash point at which the first Nimbo ends.
	crashAt string
	// second is the binary of the second Nimbo.
	second string
}

// newSite makes the test parallel.
func newSite(t *testing.T, p plan) *site {
	t.Parallel()
	s := &site{Cluster: drive.NewCluster(t), t: t}
	s.Settings = testbed.With(s.Settings, settings{"nimbus.monitor.freq.secs": 1}, p.cluster)
	s.first = s.Nimbo()
	if p.crashAt == "" {
		s.first.Start()
	} else {
		s.first.LaunchToCrash(p.crashAt)
		s.await("the first Nimbo to listen", func() bool { return len(s.Znodes("/leader-lock")) > 0 })
	}
	s.leader = drive.DialLeader(t, s.first.Addr)
	s.second = s.Nimbo()
	if p.second != "" {
		s.second.UseBinary(p.second)
	}
	s.second.Start()
	s.follower = drive.Dial(t, s.second.Addr)
	s.supervisor = drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{
		ID: "node", Slots: p.slots, Seeds: []string{s.first.Addr, s.second.Addr}, Heartbeat: 250 * time.Millisecond, Poll: time.Second,
	})
	s.old = s.leader.Submit("words", confJSON(p.conf))
	s.awaitWorkers(map[string]int{s.old: 2})
	s.watchSpouts()
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func confJSON(conf ...settings) string {
	return string(must(json.Marshal(testbed.With(settings{"topology.workers": 2}, conf...))))
}

func (s *site) await(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, patience, what, cond)
}

// submit submits the next version of "words".
func (s *site) submit(conf ...settings) error {
	return s.leader.SubmitTopology(s.t.Context(), "words", s.leader.PutJar([]byte("the next jar")), confJSON(conf...), drive.WordCount())
}

func ticket(probationSecs int) settings {
	return settings{"nimbo.deploy": "ticket", "nimbo.deploy.probation.secs": probationSecs}
}

// deploy begins a deploy, and returns the new version's id.
func (s *site) deploy(probationSecs int) string {
	s.t.Helper()
	drive.Must(s.t, s.submit(ticket(probationSecs)))
	return s.progress().New
}

// progress returns the latest deploy with the ticket, or the zero value while no leader knows of one.
func (s *site) progress() client.Deploy {
	deploys := []client.Deploy{{}}
	if reply, err := s.leader.Own().NimboHoldTicket(s.t.Context(), "ticket"); err == nil && reply != "[]" {
		drive.Must(s.t, json.Unmarshal([]byte(reply), &deploys))
	}
	return deploys[len(deploys)-1]
}

func (s *site) awaitPhase(phase string) (d client.Deploy) {
	s.t.Helper()
	s.await("the phase "+phase, func() bool {
		d = s.progress()
		if d.Phase != "" && !d.UnderWay() && d.Phase != phase {
			s.t.Fatalf("the deploy has ended without reaching %q: %+v", phase, d)
		}
		return d.Phase == phase
	})
	return d
}

func phases(d client.Deploy) string {
	var names []string
	for _, step := range d.Steps {
		names = append(names, step.Phase)
	}
	return strings.Join(names, ", ")
}

func (s *site) condition(c *drive.Client, name string) (condition client.Condition) {
	drive.Must(s.t, json.Unmarshal([]byte(must(c.Own().NimboGetHealth(s.t.Context(), name))), &condition))
	return condition
}

// listing returns what `storm list` would show: "ID STATUS" by name.
func (s *site) listing(c *drive.Client) map[string]string {
	listed := map[string]string{}
	for _, summary := range must(c.GetTopologySummaries(s.t.Context())) {
		listed[summary.Name] += summary.ID + " " + summary.Status
	}
	return listed
}

// awaitWorkers waits until the supervisor has exactly so many workers of each topology.
func (s *site) awaitWorkers(want map[string]int) {
	s.t.Helper()
	s.await("the supervisor's workers", func() bool {
		has := map[string]int{}
		for _, w := range s.supervisor.Workers("") {
			has[w.Topology]++
		}
		return maps.Equal(has, want)
	})
}

// crashNew makes the workers of every version but the first crash, from now on.
func (s *site) crashNew() {
	s.supervisor.CrashLoop(func(w drive.Worker) bool { return w.Topology != s.old })
}

// watchSpouts fails the test if a version is ever activated within two seconds of another's being active. It goes by the
// times that ZooKeeper gives its writes.
func (s *site) watchSpouts() {
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	s.t.Cleanup(func() {
		stop()
		watching.Wait()
	})
	watching.Go(func() {
		active := s.old
		var stopped time.Time
		for loop.Sleep(ctx, 50*time.Millisecond) {
			nodes, _ := coord.ReadDir(ctx, s.ZK, wire.StormsDir) // it fails only when the test ends
			if node, live := nodes[active]; live && stopped.IsZero() && !isActive(node) {
				stopped = node.Modified
			}
			for id, node := range nodes {
				if strings.HasPrefix(id, "words-") && isActive(node) {
					if id != active {
						s.checkSwitch(active, id, node.Modified.Sub(stopped))
					}
					active = id
					stopped = time.Time{}
				}
			}
		}
	})
}

// checkSwitch allows a gap of 0 or less, which means that the deactivation was not seen.
func (s *site) checkSwitch(from, to string, gap time.Duration) {
	active := func(id string) bool {
		node, err := s.ZK.Get(context.Background(), wire.StormsDir+"/"+id)
		return err == nil && isActive(node)
	}
	if active(from) && active(to) || gap > 0 && gap < 1900*time.Millisecond {
		s.t.Errorf("%s was activated %v after %s had been active", to, gap, from)
	}
}

func isActive(node coord.Node) bool {
	var base wire.StormBase
	return wire.Unmarshal(node.Data, &base) == nil && base.Status == wire.TopologyStatus_ACTIVE
}

// leavesOnly expects one version to run under the name, or with "" none, and nothing to be left of the others but releases.
func (s *site) leavesOnly(id string, others ...string) {
	s.t.Helper()
	listing, workers := map[string]string{}, map[string]int{}
	var keys []string
	if id != "" {
		listing["words"] = id + " ACTIVE"
		workers[id] = 2
		keys = drive.TopologyKeys(id)
	}
	s.await("the listing", func() bool { return maps.Equal(s.listing(s.leader), listing) })
	s.awaitWorkers(workers)
	s.await("the others' blobs to go", func() bool { return slices.Equal(s.leader.Keys(), keys) })
	s.await("the others' nodes to go", func() bool {
		for path := range s.Znodes("/") {
			lasting := strings.HasPrefix(path, "/nimbo/") && !strings.HasPrefix(path, "/nimbo/deploys/")
			if !lasting && slices.ContainsFunc(others, func(other string) bool { return strings.Contains(path, other) }) {
				return false
			}
		}
		return true
	})
	s.await("the manifests to follow", func() bool { return len(s.StaleManifests()) == 0 })
}
