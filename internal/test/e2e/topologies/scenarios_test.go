package topologies

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Each test restates a public bug report against Storm or Flink.

func TestSTORM2321_FollowerStartsWhileBlobsAreBeingRemoved(t *testing.T) {
	s := emptySite(t, noReleases)
	proxy, proxied := s.behindProxy()
	a, b := s.join(proxied), s.join()
	id := a.Submit("job", `{"topology.min.replication.count": 2}`)
	b.process.Terminate()
	before := s.copies(b)

	reached, release := s.stall(proxy, "", 3) // the manifest's two writes, and one tombstone
	a.Kill("job")
	reached()
	b.process.Start()
	b.Client = drive.Dial(t, b.Addr)
	drive.Equal(t, "topologies", len(must(b.GetTopologySummaries(t.Context()))(t)), 0)
	release()
	s.awaitNoTrace(b, id)
	// The jar's object is still in the inbox.
	s.await("the stale copies to go", func() bool { return len(s.copies(b)) <= len(before)-3 })
}

func TestSTORM4022_HeartbeatsOfAKilledTopologyAreIgnored(t *testing.T) {
	s, a := newSite(t)
	supervisor, id := s.slots(a, "node", 1), a.Submit("job", "{}")
	beat := s.running(id, 1, supervisor)[0].Heartbeat()
	a.Kill("job")
	s.awaitNoTrace(a, id)
	defer s.Unchanged("/supervisors")()
	logged, resident := a.process.Log(), a.process.PeakRSS()

	// A million executors in all, which would take over 64 MB to remember.
	beat.Executors = make([]*wire.ExecutorInfo, 1000)
	for i := range 1000 {
		for j := range beat.Executors {
			beat.Executors[j] = &wire.ExecutorInfo{TaskStart: int32(i*1000 + j), TaskEnd: int32(i*1000 + j)}
		}
		all := &wire.SupervisorWorkerHeartbeats{SupervisorID: "node", WorkerHeartbeats: []*wire.SupervisorWorkerHeartbeat{beat}}
		drive.Must(t, a.SendSupervisorWorkerHeartbeats(t.Context(), all))
	}
	if added := strings.TrimPrefix(a.process.Log(), logged); strings.Count(added, "\n") > 5 {
		t.Errorf("the log grew by:\n%s", added)
	}
	if grown := a.process.PeakRSS() - resident; grown > 40<<20 {
		t.Errorf("memory grew by %d bytes", grown)
	}
	drive.Equal(t, "status", a.Status("job"), "")
}

// withDependencies uploads a jar for one topology alone, and returns code that needs it and the shared artifacts.
func withDependencies(n *server, name string, artifacts ...string) *wire.StormTopology {
	code := drive.WordCount()
	code.DependencyJars, code.DependencyArtifacts = []string{"dep-" + name + ".jar"}, artifacts
	n.Put(code.DependencyJars[0], []byte("a library of "+name))
	return code
}

// footprint counts what the cluster keeps in each place.
func (s *site) footprint(servers ...*server) map[string]int {
	counts := map[string]int{"keys": len(servers[0].Keys()), "multipart uploads": len(s.Multiparts())}
	for name := range s.Objects("") {
		dir, _, _ := strings.Cut(name, "/")
		counts["bucket "+dir]++
	}
	for path := range s.Znodes("/") {
		dir, _, _ := strings.Cut(strings.Replace(path[1:], "nimbo/", "nimbo's ", 1), "/")
		counts["ZooKeeper "+dir]++
	}
	for _, n := range servers {
		counts["copies on "+n.Addr] = len(s.copies(n))
	}
	return counts
}

// awaitFootprint waits until no place holds more than it did.
func (s *site) awaitFootprint(before map[string]int, servers ...*server) {
	s.t.Helper()
	var excess []string
	defer func() { drive.Equal(s.t, "left over", excess, nil) }()
	s.await("the leftovers to go", func() bool {
		excess = nil
		for place, count := range s.footprint(servers...) {
			if count > before[place] && place != "ZooKeeper nimbo's history" { // which is meant to outlive topologies
				excess = append(excess, fmt.Sprintf("%s: %d, from %d", place, count, before[place]))
			}
		}
		return excess == nil
	})
}

func TestSTORM3871_KilledTopologiesLeaveNothing(t *testing.T) {
	s, a := newSite(t, frugal)
	servers, supervisor := []*server{a, s.join(), s.join()}, s.slots(a, "node", 8)
	const artifact = "dep-org.example-shared-1.0.jar"
	a.Put(artifact, []byte("shared"))
	kept := s.submit(a, "kept", `{"topology.min.replication.count": 3}`, withDependencies(a, "kept", artifact))
	s.running(kept, 1, supervisor)
	keys := a.Keys()
	s.await("every Nimbo to have every blob", func() bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return must(a.GetBlobReplication(t.Context(), key))(t) < 3 })
	})
	before := s.footprint(servers...)

	for i := range 50 {
		name := fmt.Sprint("job", i)
		id := s.submit(a, name, "{}", withDependencies(a, name, artifact))
		supervisor.WriteError(s.running(id, 1, supervisor)[0], "count", "an error")
		supervisor.WriteBeats(id, 1, figures)
		drive.Must(t, a.SetLogConfig(t.Context(), id, logLevel("ROOT", "DEBUG")))
		a.KillAfter(name, 0)
	}
	s.awaitFootprint(before, servers...)
	for _, n := range servers {
		drive.Equal(t, "keys", n.Keys(), keys)
		drive.Equal(t, "the shared artifact", string(n.Get(artifact)), "shared")
	}
}

func TestSTORM3053_CleanUpSparesASlowSubmission(t *testing.T) {
	s := emptySite(t, tidy)
	proxy, proxied := s.behindProxy()
	a := s.join(proxied)
	submitter, jar := drive.Dial(t, a.Addr), a.PutJar([]byte("jar"))
	reached, release := s.stall(proxy, "/objects/", 0)
	submitted := make(chan error, 1)
	go func() { submitted <- submitter.SubmitTopology(t.Context(), "slow", jar, "{}", drive.WordCount()) }()
	reached()
	drive.Equal(t, "blobs before the commit", len(a.Keys()), 0)
	s.awaitSweeps()
	release()
	drive.Must(t, <-submitted)

	s.awaitSweeps()
	for _, key := range drive.TopologyKeys(must(a.GetTopologySummaryByName(t.Context(), "slow"))(t).ID) {
		drive.Equal(t, key+" has content", len(a.Get(key)) > 0, true)
	}
}

func TestSTORM3984_LongIdleFollowerMovesNothing(t *testing.T) {
	s, a := newSite(t, impatient, settings{"supervisor.worker.heartbeats.max.timeout.secs": 2})
	b := s.join()
	supervisor := s.slots(a, "node", 6)
	id, witness := a.Submit("job", twoWorkers), a.Submit("witness", "{}")
	workers, before := s.running(id, 2, supervisor), s.znode("/assignments/"+id)
	s.await("the workers' launch to be long past", func() bool {
		return must(b.GetTopologySummary(t.Context(), id))(t).UptimeSecs > workerTimeout
	})
	a.process.Kill()
	s.awaitLead(b)
	s.outlast(supervisor, s.running(witness, 1, supervisor)[0])
	drive.Equal(t, "the assignment's node", s.znode("/assignments/"+id), before)
	drive.Equal(t, "workers", supervisor.Workers(id), workers)
}

func TestSTORM3335_HugeTopologyHoldsNothingUp(t *testing.T) {
	s, a := newSite(t)
	supervisor := drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{ID: "node", Seeds: s.seeds, Poll: -1})
	code := drive.WordCount()
	code.Bolts["count"].Common.ParallelismHint, code.Bolts["count"].Common.JSONConf = new(int32(49_995)), new("{}")
	huge := s.submit(a, "huge", `{"topology.workers": 4}`, code)
	s.running(huge, 4, supervisor)
	drive.Equal(t, "executors", must(a.GetTopologySummary(t.Context(), huge))(t).NumExecutors, 50_000)

	a.KillAfter("huge", 0)
	s.running(a.Submit("small", twoWorkers), 2, supervisor)
	s.running(huge, 0, supervisor)
}

func TestFLINK22014_RemovalSurvivesACrashAtEachStep(t *testing.T) {
	// Step 0 is the kill's wait. In the others, the bucket has taken none, one or both of the manifest's writes.
	for step := range 4 {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			s := emptySite(t, tidy, noReleases)
			proxy, proxied := s.behindProxy()
			a := s.join(proxied)
			supervisor := s.slots(a, "node", 2)
			kept, id := a.Submit("kept", "{}"), s.submit(a, "doomed", "{}", withDependencies(a, "doomed"))
			supervisor.WriteError(s.running(id, 1, supervisor)[0], "count", "an error")
			reached, release := s.stall(proxy, "", max(step-1, 0))
			if step == 0 {
				a.KillAfter("doomed", 8)
			} else {
				a.Kill("doomed")
				reached()
			}
			a.process.Kill()
			release()

			// A candidate that never leads keeps Nimbo from cleaning up, while we read what the crash left.
			s.change(coord.Create("/leader-lock/_c_nimbo@absent-latch-", []byte("127.0.0.1:1:0")).Ephemeral().Sequential())
			a.process.Start()
			a.Client = drive.Dial(t, a.Addr)
			for _, summary := range must(a.GetTopologySummaries(t.Context()))(t) {
				drive.Must(t, failure(a.GetTopologyInfo(t.Context(), summary.ID)))
				for _, key := range drive.TopologyKeys(summary.ID) {
					a.Get(key)
				}
			}
			keys := a.Keys()
			drive.Equal(t, "blobs left by the crash", len(keys), []int{7, 7, 7, 3}[step])
			for _, key := range keys {
				a.Get(key)
			}
			for path := range s.Znodes("/leader-lock") {
				if strings.Contains(path, "absent") {
					s.change(coord.Delete(path, coord.AnyVersion))
				}
			}
			s.awaitNoTrace(a, "doomed")
			drive.Equal(t, "blobs", a.Keys(), drive.TopologyKeys(kept))
		})
	}
}

func TestFLINK26652_LeftoversGoOnceDeletesWork(t *testing.T) {
	s := emptySite(t, frugal)
	proxy, proxied := s.behindProxy()
	a := s.join(proxied)
	supervisor := s.slots(a, "node", 2)
	s.running(a.Submit("kept", "{}"), 1, supervisor)
	s.await("the copies of its blobs and manifest", func() bool { return len(s.copies(a)) == 4 })
	before := s.footprint(a)

	var refusals atomic.Int64
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method != http.MethodDelete && !r.URL.Query().Has("delete") {
			return testbed.Pass
		}
		refusals.Add(1)
		return testbed.Fail
	})
	a.Submit("doomed", "{}")
	a.Kill("doomed")
	err := a.SubmitTopology(t.Context(), "invalid", a.PutJar([]byte("jar")), `{"topology.workers": 0}`, drive.WordCount())
	drive.Throws[*wire.InvalidTopologyException](t, err, "topology.workers")
	s.await("a delete to fail", func() bool { return refusals.Load() > 0 })
	s.running(a.Submit("doomed", "{}"), 1, supervisor)
	a.Kill("doomed")
	drive.Equal(t, "there are leftovers", len(s.Objects("objects/")) > before["bucket objects"], true)

	proxy.Intercept(nil)
	s.awaitFootprint(before, a)
	drive.Equal(t, "status", a.Status("kept"), "ACTIVE")
}
