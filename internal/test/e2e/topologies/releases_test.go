package topologies

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// forgetful keeps in the bucket only what a key has now.
var forgetful = settings{"nimbo.store.retention.secs": 0, "nimbus.cleanup.inbox.freq.secs": 1, "nimbus.inbox.jar.expiration.secs": 5}

// submitVersion submits "job" with a jar, a dependency and a topology.version that all say which version it is.
func (s *site) submitVersion(n *server, version string) string {
	s.t.Helper()
	code := withDependencies(n, version)
	drive.Must(s.t, n.SubmitTopology(s.t.Context(), "job", n.PutJar([]byte("jar "+version)), `{"topology.version": "`+version+`"}`, code))
	return must(n.GetTopologySummaryByName(s.t.Context(), "job"))(s.t).ID
}

// runsVersion expects "job" to be active with the blobs of a submitVersion, and the store to have no others. It returns the id.
func (s *site) runsVersion(n *server, version string) string {
	s.t.Helper()
	summary := must(n.GetTopologySummaryByName(s.t.Context(), "job"))(s.t)
	drive.Equal(s.t, "what runs", summary.GetTopologyVersion()+" "+summary.Status, version+" ACTIVE")
	drive.Equal(s.t, "its jar", string(n.Get(drive.JarKey(summary.ID))), "jar "+version)
	dependencies := must(n.GetUserTopology(s.t.Context(), summary.ID))(s.t).DependencyJars
	drive.Equal(s.t, "its dependency", string(n.Get(dependencies[0])), "a library of "+version)
	s.await("other blobs to go", func() bool { return slices.Equal(n.Keys(), append(dependencies, drive.TopologyKeys(summary.ID)...)) })
	return summary.ID
}

func TestRollbackOutlastsTheRetentionTime(t *testing.T) {
	s, a := newSite(t, forgetful)
	b := s.join()
	supervisor := s.slots(a, "node", 2)
	first := s.submitVersion(a, "one")
	a.Kill("job")
	second := s.submitVersion(a, "two")
	s.running(second, 1, supervisor)
	s.awaitNoTrace(a, first)
	s.await("the inbox to be swept", func() bool {
		return !slices.ContainsFunc(keysOf(s.Znodes("/nimbo/blobs")), func(path string) bool { return strings.Contains(path, "inbox") })
	})
	a.process.Run("blobstore gc")
	drive.Mentions(t, a.process.Run("releases job").Stdout, first, second, "running")

	// The name is running, so it is a deploy. Each command begins as soon as the one before has ended.
	drive.Mentions(t, a.process.Run("rollback job --probation 0").Stderr, "release 1 of job")
	begun := must(a.TryRollback("job", 0))(t)
	drive.Equal(t, "the release that has just ended", begun.Release, 2)
	drive.Mentions(t, a.process.Run("rollback job").Stderr, "Turning back", begun.Deploy.Old)
	third := s.runsVersion(b, "one")
	drive.Equal(t, "a follower's list", b.ReleaseIDs("job"), []string{third, second, first})

	a.Kill("job")
	drive.Equal(t, "they expire", b.Releases("job")[0].Expires.IsZero(), false)
	drive.Mentions(t, a.process.Run("rollback job --to 2").Stderr, "Started release 2")
	s.running(s.runsVersion(b, "two"), 1, supervisor)
	a.process.Run("blobstore check --content")
}

func TestRollbackAfterARecovery(t *testing.T) {
	s, a := newSite(t)
	first := s.submitVersion(a, "one")
	jar := s.objectOf(drive.JarKey(first))
	a.Kill("job")
	second := s.submitVersion(a, "two")
	s.awaitNoTrace(a, first)

	// ZooKeeper goes back to a snapshot in which a deploy is on probation, so that the names have been exchanged.
	s.running(second, 1, s.slots(a, "node", 2))
	must(a.Own().NimboRollback(t.Context(), "job", 1, -1, never))(t)
	s.await("the probation", func() bool { return s.base(second).Name == "job-standby" })
	trial := must(a.GetTopologySummaryByName(t.Context(), "job"))(t).ID
	restore := s.snapshot()
	a.Put("later", nil)
	drive.Must(t, a.DeleteBlob(t.Context(), "later"))
	a.process.Kill()
	restore()
	drive.Equal(t, "the recovery", outcomes(t, a.process.Run("recover --json")), map[string]string{second: "restored ACTIVE", trial: "killed"})
	s.resume(a)
	drive.Equal(t, "the version that runs", s.runsVersion(a, "two"), second)
	drive.Equal(t, "topologies", s.liveIDs(a), []string{second})

	// It is lost altogether, in the wait of a kill.
	a.KillAfter("job", never)
	s.disaster(a)
	a.process.Run("recover")
	s.resume(a)
	s.awaitNoTrace(a, second)
	drive.Equal(t, "releases", a.ReleaseIDs("job"), []string{second, first})

	content := []byte("jar one")
	drive.Must(t, s.S3.Client().RemoveObject(t.Context(), s.Bucket, jar, minio.RemoveObjectOptions{}))
	drive.Throws[*wire.InvalidTopologyException](t, failure(a.TryRollback("job", 1)), drive.JarKey(first), "is not in")
	must(s.S3.Client().PutObject(t.Context(), s.Bucket, jar, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{}))(t)
	a.Rollback("job", 1)
	s.runsVersion(a, "one")
}
