package release

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestReleasesSurviveATurnOfTheReleasedBinary(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Binary(t))
	s.upgrade(s.follower, testbed.ReleasedBinary(t))
	s.submit("job")
	kept := s.topologies["job"].id
	s.kill("job")

	// The released binary makes no release of what it kills, and has to leave alone the one that there is.
	s.handOver()
	s.delete(s.leader, mappedKey("job"))
	s.submit("job")
	s.kill("job")
	s.leader.process.Run("blobstore gc")
	s.leader.process.Run("blobstore check --content")
	drive.Equal(t, "the follower's list", s.follower.ReleaseIDs("job"), []string{kept})

	s.handOver()
	id := s.leader.Rollback("job", 0)
	s.topologies["job"] = &topology{id: id, status: "ACTIVE", workers: s.awaitWorkers(id, 1)}
	s.blobs[drive.JarKey(id)] = []byte("the jar of job")
	s.blobs[dependencyKey("job")] = []byte("the content of " + dependencyKey("job"))
	s.noteDefinition(id)
	s.verify("after the rollback")
}
