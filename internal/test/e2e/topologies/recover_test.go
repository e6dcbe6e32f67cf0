package topologies

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus"
)

// snapshot returns what puts ZooKeeper's lasting nodes back as they are now. Sessions outlive that, as they can in an
// ensemble, and simulated supervisors stay registered.
func (s *site) snapshot() (restore func()) {
	nodes := s.Znodes("/")
	return func() {
		s.emptyZooKeeper(func() {
			for _, path := range keysOf(nodes) {
				if node := nodes[path]; node.Owner == 0 && !s.exists(path) {
					s.change(coord.Create(path, node.Data))
				}
			}
		})
	}
}

// emptyZooKeeper deletes every node but the supervisors', and calls the refills. Nimbos are frozen meanwhile.
func (s *site) emptyZooKeeper(refills ...func()) {
	for _, n := range s.servers {
		if n.process.Running() {
			n.process.Freeze()
			defer n.process.Thaw()
		}
	}
	for _, name := range must(s.ZK.Children(s.t.Context(), "/"))(s.t) {
		if name != "supervisors" {
			drive.Must(s.t, coord.DeleteTree(s.t.Context(), s.ZK, "/"+name))
		}
	}
	for _, refill := range refills {
		refill()
	}
}

// disaster leaves only the bucket, and the Nimbo stopped.
func (s *site) disaster(n *server) {
	n.process.Kill()
	n.process.Wipe()
	s.emptyZooKeeper()
}

// outcomes reads the JSON of `nimbo recover`, and returns each topology's outcome and status by id.
func outcomes(t *testing.T, out testbed.Output) map[string]string {
	t.Helper()
	var result nimbus.Recovered
	drive.Must(t, json.Unmarshal([]byte(out.Stdout), &result))
	byID := map[string]string{}
	for _, r := range result.Topologies {
		byID[r.ID] = strings.TrimSpace(string(r.Outcome) + " " + r.Status)
	}
	return byID
}

func (s *site) liveIDs(n *server) (ids []string) {
	for _, summary := range must(n.GetTopologySummaries(s.t.Context()))(s.t) {
		ids = append(ids, summary.ID)
	}
	return ids
}

// objectOf returns the name in the bucket of a key's content.
func (s *site) objectOf(key string) string {
	var record struct{ Object string }
	drive.Must(s.t, json.Unmarshal(s.znode("/nimbo/blobs/"+strings.ReplaceAll(key, "/", "%2F")).Data, &record))
	return s.Prefix + "objects/" + record.Object
}

func TestRecoverBringsBackEachTopologyAsItWas(t *testing.T) {
	s, a := newSite(t, tidy)
	ctx := t.Context()
	supervisor := s.slots(a, "node", 10)
	a.Put("dictionary", []byte("words"))
	plain := s.submit(a, "plain", mapping("dictionary"), withDependencies(a, "plain"))
	paused, grown, pending := a.Submit("paused", "{}"), a.Submit("grown", "{}"), a.Submit("pending", "{}")
	dying, dead := a.Submit("dying", "{}"), a.Submit("dead", "{}")
	drive.Must(t, a.Deactivate(ctx, "paused"))
	drive.Must(t, a.Rebalance(ctx, "grown", &wire.RebalanceOptions{
		WaitSecs: new(int32(0)), NumWorkers: new(int32(2)), NumExecutors: map[string]int32{"count": 4}, TopologyConfOverrides: new(`{"mode": "wide"}`),
	}))
	s.awaitManifest(a, grown, "ACTIVE")
	drive.Must(t, a.Rebalance(ctx, "pending", &wire.RebalanceOptions{WaitSecs: new(int32(never)), NumWorkers: new(int32(3))}))
	a.KillAfter("dying", never)
	a.Kill("dead")
	s.awaitNoTrace(a, dead)
	bases := map[string]*wire.StormBase{plain: s.base(plain), paused: s.base(paused), grown: s.base(grown), pending: s.base(pending)}
	deadline := s.deadline(pending)
	s.disaster(a)

	want := map[string]string{
		plain: "restored ACTIVE", paused: "restored INACTIVE", grown: "restored ACTIVE", pending: "restored REBALANCING", dying: "killed",
	}
	unchanged := s.Unchanged("/supervisors")
	drive.Equal(t, "the dry run", outcomes(t, a.process.Run("recover --dry-run --json")), want)
	unchanged()
	out := a.process.Run("recover")
	drive.Mentions(t, out.Stderr, "as generation 2", "Restored 4 topologies; 1 killed, 0 set aside")
	drive.Mentions(t, out.Stdout, plain, paused, grown, pending, dying)
	s.resume(a)

	drive.Equal(t, "topologies", s.liveIDs(a), keysOf(bases))
	for id, base := range bases {
		drive.Equal(t, "the StormBase of "+id, s.base(id), base)
	}
	drive.Equal(t, "the deadline", s.deadline(pending), deadline)
	drive.Mentions(t, must(a.GetTopologyConf(ctx, grown))(t), `"mode":"wide"`)
	drive.Equal(t, "the jar", string(a.Get(drive.JarKey(plain))), "the jar of plain")
	drive.Throws[*wire.IllegalStateException](t, a.DeleteBlob(ctx, "dictionary"), plain)
	s.awaitNoTrace(a, dying)
	s.running(grown, 2, supervisor)

	a.Kill("plain")
	s.awaitNoTrace(a, "plain") // its dependency too
}

func (s *site) deadline(id string) time.Time {
	var stored struct{ Time time.Time }
	drive.Must(s.t, json.Unmarshal(s.znode("/nimbo/deadlines/"+id).Data, &stored))
	return stored.Time.Truncate(time.Millisecond)
}

func TestRecoverInactiveStopsTheSpoutsForGood(t *testing.T) {
	s, a := newSite(t)
	active, pending := a.Submit("active", "{}"), a.Submit("pending", "{}")
	drive.Must(t, a.Rebalance(t.Context(), "pending", after(3)))
	s.disaster(a)
	a.process.Run("recover --inactive")
	s.emptyZooKeeper()
	want := map[string]string{active: "restored INACTIVE", pending: "restored REBALANCING"}
	drive.Equal(t, "a second recovery", outcomes(t, a.process.Run("recover --json")), want)
	s.resume(a)
	a.AwaitStatus("pending", "INACTIVE")
}

func TestRecoverOnAHealthyClusterChangesNothing(t *testing.T) {
	s, a := newSite(t)
	a.Submit("job", "{}")
	a.Submit("dying", "{}")
	a.KillAfter("dying", never)
	for range 2 { // the second time, after a recovery
		latch, unchanged := s.latchOf(a), s.Unchanged()
		out := a.process.Run("recover --inactive")
		drive.Equal(t, "the output", out.Stdout+out.Stderr, "Nothing to recover: the bucket and ZooKeeper are a pair.\n")
		unchanged()
		drive.Equal(t, "the leader's place", s.latchOf(a), latch)

		s.disaster(a)
		a.process.Run("recover")
		s.resume(a)
		s.awaitNoTrace(a, "dying")
		s.awaitQuiet(a)
	}
}

func TestCopiedConfigCannotRecoverAnotherClustersBucket(t *testing.T) {
	s, a := newSite(t)
	id := a.Submit("job", "{}")
	copied := s.Nimbo(settings{"storm.zookeeper.root": testbed.Root(t)})
	unchanged := s.Unchanged()
	out := copied.Try("recover")
	drive.Equal(t, "exit status", out.Status, 1)
	drive.Mentions(t, out.Stderr, "add --take-over")
	unchanged()

	drive.Equal(t, "outcomes", outcomes(t, copied.Run("recover --take-over --json")), map[string]string{id: "restored ACTIVE"})
	s.await("the old cluster to stop leading", func() bool { return !a.Leads() })
	drive.Throws[undeclared](t, failure(a.GetSupervisorAssignments(t.Context(), "node")), "was taken over")
}

func TestSnapshotOlderThanARedeploy(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", testbed.FreePort(t))
	s, a := newSite(t, tidy, settings{"nimbo.http.address": address, "nimbo.dashboard.enabled": true})
	supervisor := s.supervisor(drive.SupervisorConfig{ID: "node", Slots: 1, Poll: often})
	older := a.Submit("words", "{}")
	s.running(older, 1, supervisor)
	restore := s.snapshot()
	a.Kill("words")
	newer := a.Submit("words", "{}")
	workers := s.running(newer, 1, supervisor)
	s.awaitNoTrace(a, older)

	restore()
	s.await("the mismatch to be found", func() bool { return strings.Contains(page(t, address, "/readyz"), "run `nimbo recover`") })
	polls, pushes, unchanged := supervisor.Polls.Load(), supervisor.Pushes.Load(), s.Unchanged("/supervisors")
	drive.Throws[undeclared](t, failure(a.GetSupervisorAssignments(t.Context(), "node")), "is not the leader", "not a pair")
	drive.Throws[undeclared](t, a.KillTopology(t.Context(), "words"), "run `nimbo recover`")
	drive.Mentions(t, page(t, address, "/"), "run `nimbo recover`")
	drive.Mentions(t, a.process.Try("status").Stderr, "run `nimbo recover`")
	unchanged()
	drive.Equal(t, "polls and pushes", []int64{supervisor.Polls.Load(), supervisor.Pushes.Load()}, []int64{polls, pushes})
	drive.Equal(t, "workers", supervisor.Workers(""), workers)

	drive.Mentions(t, a.process.Run("blobstore recover").Stderr, older, newer+" is left out")
	s.awaitLead(a)
	s.awaitSweeps()
	drive.Equal(t, "blobs", a.Keys(), drive.TopologyKeys(newer))
	view := must(a.GetSupervisorAssignments(t.Context(), "node"))(t)
	drive.Equal(t, "assignments of a topology with no blobs", len(view.StormAssignment), 0)
	for _, command := range []string{"status", "blobstore check"} {
		out := a.process.Try(command)
		drive.Equal(t, command+"'s exit status", out.Status, 1)
		drive.Mentions(t, out.Stdout+out.Stderr, older, newer, "nimbo recover")
	}
	drive.Mentions(t, page(t, address, "/"), newer, "missing from ZooKeeper")

	drive.Equal(t, "outcomes", outcomes(t, a.process.Run("recover --json")), map[string]string{older: "killed", newer: "restored ACTIVE"})
	s.running(newer, 1, supervisor)
	drive.Equal(t, "topologies", s.liveIDs(a), []string{newer})
	s.awaitNoTrace(a, older)
	a.process.Run("status")
}

func page(t *testing.T, address, path string) string {
	response, err := http.Get("http://" + address + path)
	drive.Must(t, err)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))(t))
}

func TestRunningNimboCarriesOnAfterAnEmptyZooKeeper(t *testing.T) {
	s, a := newSite(t)
	supervisor := s.supervisor(drive.SupervisorConfig{ID: "node", Poll: often})
	id := a.Submit("job", twoWorkers)
	workers := s.running(id, 2, supervisor)
	s.emptyZooKeeper()
	s.await("polls to be refused", func() bool {
		view, err := a.GetSupervisorAssignments(t.Context(), "node")
		drive.Equal(t, "an empty view is given", err == nil && len(view.StormAssignment) == 0, false)
		return err != nil && strings.Contains(err.Error(), "not a pair")
	})
	a.process.Run("recover")
	polls := supervisor.Polls.Load()
	s.await("a poll", func() bool { return supervisor.Polls.Load() > polls })
	drive.Equal(t, "workers", supervisor.Workers(id), workers)
}

func TestSupervisorsHearNothingOfAnEmptyZooKeeperWhileTheBucketIsDown(t *testing.T) {
	s := emptySite(t)
	proxy, proxied := s.behindProxy()
	a := s.join(proxied)
	supervisor := s.supervisor(drive.SupervisorConfig{ID: "node", Poll: often})
	workers := s.running(a.Submit("job", "{}"), 1, supervisor)
	proxy.Intercept(failAll)
	s.emptyZooKeeper()
	s.await("polls to be refused", func() bool {
		_, err := a.GetSupervisorAssignments(t.Context(), "node")
		return err != nil && strings.Contains(err.Error(), "no longer holds what it did")
	})
	drive.Equal(t, "workers", supervisor.Workers(""), workers)
}

func TestLeaderOnAnOldSnapshotLeavesNewerManifestsAlone(t *testing.T) {
	s, a := newSite(t, tidy)
	job, killed := a.Submit("job", "{}"), a.Submit("killed", "{}")
	rebalance := func(wait, workers int32) {
		drive.Must(t, a.Rebalance(t.Context(), "job", &wire.RebalanceOptions{
			WaitSecs: &wait, NumWorkers: &workers, TopologyConfOverrides: new(fmt.Sprintf(`{"size": %d}`, workers)),
		}))
	}
	rebalance(3, 2)
	restore := s.snapshot()
	a.AwaitStatus("job", "ACTIVE")
	rebalance(0, 3)
	s.awaitManifest(a, job, "ACTIVE")
	restore()
	a.process.Run("blobstore recover")
	s.awaitLead(a)
	s.awaitSchedStatus(a, job, "run `nimbo recover`")
	a.KillAfter("killed", never)
	s.awaitSweeps()

	drive.Equal(t, "outcomes", outcomes(t, a.process.Run("recover --json")), map[string]string{job: "restored ACTIVE"})
	s.awaitLead(a)
	drive.Equal(t, "workers", s.base(job).NumWorkers, 3)
	drive.Mentions(t, must(a.GetTopologyConf(t.Context(), job))(t), `"size":3`)
	drive.Equal(t, "the status of "+killed, a.Status("killed"), "KILLED")
}

func TestLeftOutTopologyStaysUntilItsNameIsSubmittedAgain(t *testing.T) {
	s, a := newSite(t, tidy)
	a.Put("dictionary", nil)
	first, second, unwanted := a.Submit("first", "{}"), a.Submit("second", mapping("dictionary")), a.Submit("unwanted", "{}")
	s.disaster(a)
	drive.Mentions(t, a.process.Run("blobstore recover --dry-run").Stderr, first, second, unwanted)
	drive.Mentions(t, a.process.Run("blobstore recover").Stderr, first, second, unwanted)
	s.resume(a)
	s.awaitSweeps()
	drive.Equal(t, "blobs", len(a.Keys()), 10)
	drive.Mentions(t, a.process.Run("status").Stdout, first, second)
	drive.Throws[*wire.IllegalStateException](t, a.DeleteBlob(t.Context(), "dictionary"), second, "nimbo recover")

	a.SubmitJar("first", a.PutJar(a.Get(drive.JarKey(first))), "{}")
	a.Kill("first")
	s.awaitNoTrace(a, "first")
	drive.Must(t, a.DeleteBlob(t.Context(), drive.JarKey(unwanted)))
	drive.Equal(t, "outcomes", outcomes(t, a.process.Run("recover --json")), map[string]string{second: "restored ACTIVE", unwanted: "killed"})
	s.awaitNoTrace(a, unwanted)
	a.AwaitStatus("second", "ACTIVE")
}

func TestDamagedTopologiesAreSetAsideByName(t *testing.T) {
	s, a := newSite(t, tidy)
	ctx, s3 := t.Context(), s.S3.Client()
	a.Put("dictionary", []byte("words"))
	good := a.Submit("good", "{}")
	garbled, noManifest := a.Submit("garbled", "{}"), a.Submit("no-manifest", "{}")
	noJar, noMapped := a.Submit("no-jar", "{}"), a.Submit("no-mapped", mapping("dictionary"))
	manifest := s.objectOf("topologies/" + garbled)
	whole := must(io.ReadAll(must(s3.GetObject(ctx, s.Bucket, manifest, minio.GetObjectOptions{}))(t)))(t)
	overwrite := func(data []byte) {
		must(s3.PutObject(ctx, s.Bucket, manifest, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{}))(t)
	}
	overwrite(drive.Noise(len(whole)))
	for _, key := range []string{"topologies/" + noManifest, drive.JarKey(noJar), "dictionary"} {
		drive.Must(t, s3.RemoveObject(ctx, s.Bucket, s.objectOf(key), minio.RemoveObjectOptions{}))
	}
	s.disaster(a)

	want := map[string]string{good: "restored ACTIVE", garbled: "set aside", noManifest: "set aside", noJar: "set aside", noMapped: "set aside"}
	for _, command := range []string{"recover --json --dry-run", "recover --json"} {
		out := a.process.Try(command)
		drive.Equal(t, "exit status", out.Status, 1)
		drive.Equal(t, "outcomes", outcomes(t, out), want)
	}
	s.resume(a)
	s.awaitSweeps()
	drive.Equal(t, "topologies", s.liveIDs(a), []string{good})

	overwrite(whole)
	a.Put("dictionary", []byte("words"))
	out := a.process.Try("recover --json")
	drive.Equal(t, "exit status", out.Status, 1)
	drive.Equal(t, "outcomes once two are mended", outcomes(t, out),
		map[string]string{garbled: "restored ACTIVE", noMapped: "restored ACTIVE", noManifest: "set aside", noJar: "set aside"})
}
