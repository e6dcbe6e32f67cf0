package topologies

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func mapping(key string) string { return fmt.Sprintf(`{"topology.blobstore.map": {%q: {}}}`, key) }

func failAll(*http.Request) testbed.Fault { return testbed.Fail }

// awaitManifest waits until a topology's manifest has the status, and every commit is in the bucket.
func (s *site) awaitManifest(n *server, id, status string) {
	s.t.Helper()
	s.await(fmt.Sprintf("the manifest of %s to say %s", id, status), func() bool {
		var manifest struct{ Base []byte }
		var base wire.StormBase
		object := must(s.S3.Client().GetObject(s.t.Context(), s.Bucket, s.objectOf("topologies/"+id), minio.GetObjectOptions{}))(s.t)
		defer object.Close()
		drive.Must(s.t, json.NewDecoder(object).Decode(&manifest))
		drive.Must(s.t, wire.Unmarshal(manifest.Base, &base))
		return base.Status.String() == status
	})
	s.awaitQuiet(n)
}

// awaitQuiet waits until no upload is under way, and every commit is in the bucket.
func (s *site) awaitQuiet(n *server) {
	s.t.Helper()
	s.await("every commit to be in the bucket", func() bool {
		return strings.Contains(n.process.Try("status").Stdout, "0 uploads under way and 0 commits")
	})
}

func TestManifestFollowsChangesMadeWhileTheBucketIsDown(t *testing.T) {
	s := emptySite(t)
	proxy, proxied := s.behindProxy()
	a := s.join(proxied)
	supervisor := s.slots(a, "node", 4)
	paused, grown, killed := a.Submit("paused", "{}"), a.Submit("grown", "{}"), a.Submit("killed", "{}")
	s.running("", 3, supervisor)

	proxy.Intercept(failAll)
	drive.Must(t, a.Deactivate(t.Context(), "paused"))
	drive.Must(t, a.Rebalance(t.Context(), "grown", &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(2))}))
	a.Kill("killed")
	s.running(grown, 2, supervisor)
	proxy.Intercept(nil)

	s.awaitNoTrace(a, killed)
	s.awaitManifest(a, paused, "INACTIVE")
	s.await("the new size to be recoverable", func() bool {
		a.process.Run("blobstore check") // the manifest is behind at most, never broken
		return s.znode("/nimbo/blobs/topologies%2F"+grown).Version > 0
	})
	s.awaitManifest(a, grown, "ACTIVE")
	s.disaster(a)
	drive.Equal(t, "outcomes", outcomes(t, a.process.Run("recover --json")), map[string]string{paused: "restored INACTIVE", grown: "restored ACTIVE"})
	drive.Equal(t, "workers", s.base(grown).NumWorkers, 2)
}

func TestBlobsOfAnUnreadableTopologyStayGuarded(t *testing.T) {
	for name, key := range map[string]func(string) string{"code": drive.CodeKey, "conf": drive.ConfKey} {
		t.Run(name, func(t *testing.T) {
			s, a := newSite(t)
			a.Put("dictionary", nil)
			a.Put("unrelated", nil)
			id := s.submit(a, "job", mapping("dictionary"), withDependencies(a, "job"))
			a.Update(key(id), []byte("neither gzip nor Thrift"))
			drive.Must(t, a.Deactivate(t.Context(), "job")) // which writes the manifest again
			for _, n := range []*server{a, s.join()} {
				for _, needed := range []string{"dictionary", "dep-job.jar", drive.JarKey(id)} {
					drive.Throws[*wire.IllegalStateException](t, n.DeleteBlob(t.Context(), needed), id)
				}
			}
			drive.Must(t, a.DeleteBlob(t.Context(), "unrelated"))
			a.Kill("job")
			s.awaitNoTrace(a, "job")
		})
	}
}

func TestBlobThatAPendingRebalanceMapsIsGuarded(t *testing.T) {
	s, a := newSite(t)
	a.Put("dictionary", nil)
	id := a.Submit("job", "{}")
	drive.Must(t, a.Rebalance(t.Context(), "job", &wire.RebalanceOptions{WaitSecs: new(int32(never)), TopologyConfOverrides: new(mapping("dictionary"))}))
	drive.Throws[*wire.IllegalStateException](t, s.join().DeleteBlob(t.Context(), "dictionary"), id)
}

// withConf returns a topology's conf blob with more settings.
func withConf(t *testing.T, n *server, id, confJSON string) []byte {
	stored := must(conf.ParseJSON(must(wire.Decompress(n.Get(drive.ConfKey(id))))(t)))(t)
	return wire.Compress(stored.With(must(conf.ParseJSON([]byte(confJSON)))(t)).JSON())
}

func TestEveryNimbusServesAnUpdatedConfAndCode(t *testing.T) {
	s, a := newSite(t)
	servers := []*server{a, s.join()}
	id := a.Submit("job", "{}")
	for i, writer := range servers {
		writer.Update(drive.ConfKey(id), withConf(t, writer, id, fmt.Sprintf(`{"edition": %d}`, i)))
		code := must(writer.GetUserTopology(t.Context(), id))(t)
		code.JdkVersion = new(fmt.Sprint(i))
		writer.Update(drive.CodeKey(id), must(wire.Marshal(code))(t))
		for _, n := range servers {
			drive.Mentions(t, must(n.GetTopologyConf(t.Context(), id))(t), fmt.Sprintf(`"edition":%d`, i))
			drive.Equal(t, "the code's JDK", must(n.GetUserTopology(t.Context(), id))(t).JdkVersion, code.JdkVersion)
		}
	}
}

func TestNoNewAssignmentNamesAMissingBlob(t *testing.T) {
	s, a := newSite(t)
	id := a.Submit("job", "{}")
	s.join().Update(drive.ConfKey(id), withConf(t, a, id, mapping("dictionary")))
	s.awaitSchedStatus(a, id, `"dictionary", which does not exist`)
	supervisor := s.slots(a, "node", 2)
	s.running(a.Submit("other", "{}"), 1, supervisor)
	drive.Equal(t, "it is assigned", s.exists("/assignments/"+id), false)

	a.Put("dictionary", nil)
	s.running(id, 1, supervisor)
	drive.Throws[*wire.IllegalStateException](t, a.DeleteBlob(t.Context(), "dictionary"), id)
}

func TestRestoredJarOfAKilledTopologyStays(t *testing.T) {
	s, a := newSite(t, tidy)
	id := a.Submit("job", "{}")
	a.Kill("job")
	s.awaitNoTrace(a, id)
	drive.Mentions(t, a.process.Log(), "key="+drive.JarKey(id)+` reason="its topology was killed"`)
	s.awaitQuiet(a)
	for _, key := range drive.TopologyKeys(id) {
		a.process.Run("blobstore restore", key)
	}
	s.awaitSweeps()
	drive.Equal(t, "blobs", a.Keys(), drive.TopologyKeys(id))
}

func TestBlobUpdatedDuringTheKillWaitGoesToo(t *testing.T) {
	s, a := newSite(t)
	id := a.Submit("job", "{}")
	a.KillAfter("job", never)
	a.Update(drive.JarKey(id), []byte("another jar"))
	s.change(coord.Delete("/storms/"+id, coord.AnyVersion)) // ends the wait without another kill, which saves the manifest
	s.awaitNoTrace(a, id)
}

func TestZnodeDeletedFromOutsideEndsTheTopology(t *testing.T) {
	s, a := newSite(t)
	supervisor := s.slots(a, "node", 2)
	id := a.Submit("job", "{}")
	s.running(id, 1, supervisor)
	s.change(coord.Delete("/storms/"+id, coord.AnyVersion))
	a.AwaitStatus("job", "")
	s.running(id, 0, supervisor)
	s.running(a.Submit("job", "{}"), 1, supervisor)
	drive.Equal(t, "blobs, of which the old ones stay for the deletion delay", len(a.Keys()), 6)
}

func TestDeletedAssignmentIsWrittenAgain(t *testing.T) {
	s, a := newSite(t, everySecond)
	id := a.Submit("job", "{}")
	s.running(id, 1, s.slots(a, "node", 2))
	before := s.assignment(id)
	s.change(coord.Delete("/assignments/"+id, coord.AnyVersion))
	s.await("the assignment", func() bool { return s.exists("/assignments/" + id) })
	drive.Equal(t, "the assignment is the same", s.assignment(id).Equals(before), true)
}

func TestKillWorksWhateverTheUserLists(t *testing.T) {
	_, a := newSite(t)
	names := make([]string, 110_000)
	for i := range names {
		names[i] = fmt.Sprintf("user%06d", i)
	}
	for _, key := range []string{"logs.users", "topology.groups"} {
		id := a.Submit("job", string(must(json.Marshal(settings{key: names}))(t)))
		a.Kill("job")
		drive.Equal(t, "it is in the history", slices.Contains(must(a.GetTopologyHistory(t.Context(), ""))(t).TopoIds, id), true)
	}
}

func TestRebalanceWithOverridesNeedsTheBucket(t *testing.T) {
	s := emptySite(t)
	proxy, proxied := s.behindProxy()
	a := s.join(proxied)
	id := a.Submit("job", "{}")
	options := &wire.RebalanceOptions{WaitSecs: new(int32(3)), TopologyConfOverrides: new(`{"mode": "wide"}`)}
	proxy.Intercept(failAll)
	drive.Throws[undeclared](t, a.Rebalance(t.Context(), "job", options), "the bucket cannot be written")
	drive.Equal(t, "the StormBase's version", s.znode("/storms/"+id).Version, 0)

	// If the bucket fails only during the wait, the status says why the rebalance does not end.
	proxy.Intercept(nil)
	s.await("the bucket to be back", func() bool { return a.Rebalance(t.Context(), "job", options) == nil })
	proxy.Intercept(failAll)
	s.awaitSchedStatus(a, id, "Its rebalance cannot end")
	proxy.Intercept(nil)
	a.AwaitStatus("job", "ACTIVE")
	drive.Mentions(t, must(a.GetTopologyConf(t.Context(), id))(t), `"mode":"wide"`)
}

func TestDeadlineIsKeptThroughChangesOfLeader(t *testing.T) {
	s, a := newSite(t)
	a.Submit("killed", "{}")
	a.Submit("rebalanced", "{}")
	const wait = 6
	a.KillAfter("killed", wait)
	drive.Must(t, a.Rebalance(t.Context(), "rebalanced", after(wait)))
	// No term lasts the whole wait.
	s.await("both to end", func() bool {
		a.process.Terminate()
		s.resume(a)
		time.Sleep(time.Second)
		return a.Status("killed") == "" && a.Status("rebalanced") == "ACTIVE"
	})
}

func TestHistoryAndDryRunsOnlyRead(t *testing.T) {
	s, a := newSite(t)
	a.Put("key", []byte("one"))
	a.Update("key", []byte("two"))
	a.process.Terminate()
	records := keysOf(s.Objects("records/"))
	drive.Must(t, s.S3.Client().RemoveObject(t.Context(), s.Bucket, s.Prefix+records[len(records)-1], minio.RemoveObjectOptions{}))

	unchanged := s.Unchanged()
	drive.Mentions(t, a.process.Run("blobstore history key").Stdout, "1.1 ", "1.2 ")
	drive.Mentions(t, a.process.Run("blobstore gc --dry-run").Stderr, "Would remove 0 objects")
	drive.Mentions(t, a.process.Run("blobstore restore key --dry-run").Stderr, "revision 1.1")
	a.process.Run("blobstore check --content")
	a.process.Run("blobstore check --repair --dry-run")
	unchanged()

	s.emptyZooKeeper()
	drive.Mentions(t, a.process.Run("blobstore history key").Stdout, "1.1 ")
}
