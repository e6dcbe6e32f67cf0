package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// eager has the leader clean up at once, and lets the collector take whatever no record names. What one binary fails to
// see as needed is then lost within the test.
var eager = map[string]any{
	"nimbus.monitor.freq.secs":                    1,
	"nimbus.topology.blobstore.deletion.delay.ms": 0,
	"nimbo.store.retention.secs":                  0,
}

// site is a cluster of two Nimbos and two supervisors, and a model of what it should hold.
type site struct {
	*drive.Cluster
	t                *testing.T
	leader, follower *server
	supervisors      []*drive.Supervisor

	blobs      map[string][]byte    // every key that clients see, with its content
	topologies map[string]*topology // the live ones, by name
}

// server is a Nimbo and a connection to its latest run.
type server struct {
	*drive.Client
	process *testbed.Nimbo
}

// topology is what is expected of a live topology.
type topology struct {
	id      string
	status  string
	workers []drive.Worker
}

func dependencyKey(name string) string { return "dep-" + name + ".jar" }
func mappedKey(name string) string     { return "mapped-by-" + name }

// newSite starts a cluster in which both Nimbos run the binary.
func newSite(t *testing.T, binary string) *site {
	s := &site{Cluster: drive.NewCluster(t), t: t, blobs: map[string][]byte{}, topologies: map[string]*topology{}}
	s.leader = s.newServer(binary)
	s.leader.AwaitLead()
	s.follower = s.newServer(binary)
	for _, id := range []string{"east", "west"} {
		s.supervisors = append(s.supervisors, drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{
			ID:        id,
			Seeds:     []string{s.leader.Addr, s.follower.Addr},
			Slots:     16,
			Heartbeat: 250 * time.Millisecond,
			Poll:      250 * time.Millisecond,
		}))
	}
	return s
}

func (s *site) newServer(binary string) *server {
	n := &server{process: s.Nimbo(eager)}
	n.process.UseBinary(binary)
	s.start(n)
	return n
}

func (s *site) servers() []*server { return []*server{s.leader, s.follower} }

func (s *site) await(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, drive.Patience, what, cond)
}

// awaitStore waits until a Nimbo that has just started serves blobs.
func awaitStore(t *testing.T, c *drive.Client) {
	t.Helper()
	testbed.Eventually(t, drive.Patience, c.Addr+" to find its store", func() bool {
		_, err := c.ListBlobs(t.Context(), "")
		return err == nil
	})
}

func (s *site) start(n *server) {
	s.t.Helper()
	n.process.Start()
	n.Client = drive.Dial(s.t, n.process.Addr)
	awaitStore(s.t, n.Client)
}

// upgrade restarts a follower with another binary, on the same storm.yaml and directory.
func (s *site) upgrade(n *server, binary string) {
	s.t.Helper()
	n.process.Terminate()
	n.process.UseBinary(binary)
	n.process.Run("nimbus --check")
	s.start(n)
}

// handOver restarts the leader, which comes back as the follower.
func (s *site) handOver() {
	s.t.Helper()
	former := s.leader
	former.process.Terminate()
	s.leader = s.follower
	s.leader.AwaitLead()
	s.follower = former
	s.start(former)
}

func (s *site) put(n *server, key string) {
	s.t.Helper()
	s.blobs[key] = []byte("the content of " + key)
	n.Put(key, s.blobs[key])
}

func (s *site) update(n *server, key string) {
	s.t.Helper()
	s.blobs[key] = fmt.Appendf(s.blobs[key], ", updated through %s", n.Addr)
	n.Update(key, s.blobs[key])
}

func (s *site) delete(n *server, key string) {
	s.t.Helper()
	drive.Must(s.t, n.DeleteBlob(s.t.Context(), key))
	delete(s.blobs, key)
}

// submit runs a topology of one worker, with a dependency jar and a mapped blob of its own. All that it uploads goes
// through the follower.
func (s *site) submit(name string) {
	s.t.Helper()
	s.put(s.follower, dependencyKey(name))
	s.put(s.follower, mappedKey(name))
	jar := []byte("the jar of " + name)
	code := drive.WordCount()
	code.DependencyJars = []string{dependencyKey(name)}
	conf := fmt.Sprintf(`{"topology.blobstore.map": {%q: {}}}`, mappedKey(name))
	drive.Must(s.t, s.leader.SubmitTopology(s.t.Context(), name, s.follower.PutJar(jar), conf, code))

	summary, err := s.leader.GetTopologySummaryByName(s.t.Context(), name)
	drive.Must(s.t, err)
	id := summary.ID
	s.topologies[name] = &topology{id: id, status: "ACTIVE", workers: s.awaitWorkers(id, 1)}
	s.blobs[drive.JarKey(id)] = jar
	s.noteDefinition(id)
}

// noteDefinition records the two blobs whose content is the leader's choice.
func (s *site) noteDefinition(id string) {
	s.t.Helper()
	for _, key := range []string{drive.CodeKey(id), drive.ConfKey(id)} {
		s.blobs[key] = s.leader.Get(key)
	}
}

// rebalance gives a topology one more worker.
func (s *site) rebalance(name string) {
	s.t.Helper()
	topology := s.topologies[name]
	count := len(topology.workers) + 1
	options := &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(count))}
	drive.Must(s.t, s.leader.Rebalance(s.t.Context(), name, options))
	s.leader.AwaitStatus(name, topology.status)
	s.awaitWorkers(topology.id, count)
	s.awaitPolls() // the count can be right while one supervisor has yet to hear
	topology.workers = s.awaitWorkers(topology.id, count)
	s.noteDefinition(topology.id)
}

func (s *site) deactivate(name string) {
	s.t.Helper()
	drive.Must(s.t, s.leader.Deactivate(s.t.Context(), name))
	s.topologies[name].status = "INACTIVE"
}

// kill waits until a topology's workers, its three blobs and its dependency jar are gone. Its mapped blob has to stay.
func (s *site) kill(name string) {
	s.t.Helper()
	id := s.topologies[name].id
	s.leader.Kill(name)
	s.awaitWorkers(id, 0)
	delete(s.topologies, name)
	for _, key := range append(drive.TopologyKeys(id), dependencyKey(name)) {
		s.await(key+" to go", func() bool { return !slices.Contains(s.leader.Keys(), key) })
		delete(s.blobs, key)
	}
}

func (s *site) workers(id string) (workers []drive.Worker) {
	for _, supervisor := range s.supervisors {
		workers = append(workers, supervisor.Workers(id)...)
	}
	return workers
}

func (s *site) awaitWorkers(id string, count int) (workers []drive.Worker) {
	s.t.Helper()
	s.await(fmt.Sprintf("%d workers of %s", count, id), func() bool {
		workers = s.workers(id)
		return len(workers) == count
	})
	return workers
}

// awaitPolls waits until each supervisor has had the answer to a poll that began after the call.
func (s *site) awaitPolls() {
	s.t.Helper()
	var before []int64
	for _, supervisor := range s.supervisors {
		before = append(before, supervisor.Polls.Load())
	}
	for i, supervisor := range s.supervisors {
		s.await(supervisor.ID+" to poll", func() bool { return supervisor.Polls.Load() >= before[i]+2 })
	}
}

// verify compares the cluster with the model, through both Nimbos, and ends the test if they differ.
func (s *site) verify(when string) {
	s.t.Helper()
	s.awaitPolls()
	s.verifyTopologies()
	for _, n := range s.servers() {
		s.verifyGuard(n)
		s.verifyBlobs(n)
	}
	if s.t.Failed() {
		s.t.Fatal("the cluster differs from the model ", when)
	}
}

func (s *site) verifyTopologies() {
	summaries, err := s.leader.GetTopologySummaries(s.t.Context())
	drive.Must(s.t, err)
	live := map[string]*topology{}
	for _, summary := range summaries {
		// A worker that was restarted has another Launch.
		live[summary.Name] = &topology{id: summary.ID, status: summary.Status, workers: s.workers(summary.ID)}
	}
	drive.Equal(s.t, "topologies", slices.Sorted(maps.Keys(live)), slices.Sorted(maps.Keys(s.topologies)))
	for name, want := range s.topologies {
		drive.Equal(s.t, name, live[name], want)
	}
}

// verifyGuard tries to delete what the topologies need.
func (s *site) verifyGuard(n *server) {
	for name, topology := range s.topologies {
		for _, key := range append(drive.TopologyKeys(topology.id), mappedKey(name), dependencyKey(name)) {
			drive.Throws[*wire.IllegalStateException](s.t, n.DeleteBlob(s.t.Context(), key), topology.id)
		}
	}
}

func (s *site) verifyBlobs(n *server) {
	drive.Equal(s.t, "keys on "+n.Addr, n.Keys(), slices.Sorted(maps.Keys(s.blobs)))
	for key, content := range s.blobs {
		drive.SameBytes(s.t, key+" on "+n.Addr, n.Get(key), content)
	}
}

// hiddenKeys returns the names of the hidden keys in a directory such as "inbox", sorted.
func (s *site) hiddenKeys(dir string) (names []string) {
	s.t.Helper()
	for path := range s.Znodes("/nimbo/blobs") {
		if name, ok := strings.CutPrefix(path, "/nimbo/blobs/"+dir+"%2F"); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
