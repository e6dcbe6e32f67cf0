package release

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestRollingUpgradeAndBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.ReleasedBinary(t))
	released := s.leader
	upgraded := s.follower
	s.populate(0)
	s.verify("before the upgrade")

	s.upgrade(upgraded, testbed.Binary(t))
	drive.Equal(t, "jars in the inbox", len(s.hiddenKeys("inbox")), len(s.topologies))

	for i, leader := range []*server{released, upgraded, released, upgraded} {
		turn := i + 1
		if s.leader != leader {
			s.handOver()
		}
		s.verify(fmt.Sprint("at the start of turn ", turn))
		if leader == upgraded {
			s.awaitManifests()
		}
		s.populate(turn)
		s.changeOwn(turn)
		s.changeInherited(turn - 1)
		s.leader.process.Run("blobstore gc")
		s.verify(fmt.Sprint("at the end of turn ", turn))
	}

	for _, n := range s.servers() {
		n.process.Run("blobstore check --content")
	}

	// Whichever release submitted or changed a topology, it comes back.
	s.awaitManifests()
	for _, n := range s.servers() {
		n.process.Kill()
	}
	before := s.bases()
	for _, dir := range []string{"/nimbo", "/storms", "/assignments"} {
		drive.Must(t, coord.DeleteTree(t.Context(), s.ZK, dir))
	}
	upgraded.process.Run("recover")
	drive.Equal(t, "StormBases", s.bases(), before)
}

func (s *site) bases() map[string]*wire.StormBase {
	bases := map[string]*wire.StormBase{}
	for path, node := range s.Znodes("/storms") {
		bases[path] = new(wire.StormBase)
		drive.Must(s.t, wire.Unmarshal(node.Data, bases[path]))
	}
	return bases
}

// awaitManifests waits until exactly the live topologies have manifests.
func (s *site) awaitManifests() {
	var ids []string
	for _, t := range s.topologies {
		ids = append(ids, t.id)
	}
	slices.Sort(ids)
	testbed.Eventually(s.t, drive.Patience, "manifests", func() bool { return slices.Equal(s.hiddenKeys("topologies"), ids) })
}

func named(role string, turn int) string { return fmt.Sprintf("%s-in-turn-%d", role, turn) }

// populate makes the blobs and topologies that the next turn's leader inherits.
func (s *site) populate(turn int) {
	s.put(s.leader, named("from-leader", turn))
	s.put(s.follower, named("from-follower", turn))
	for _, role := range []string{"grown", "paused", "doomed"} {
		s.submit(named(role, turn))
	}
}

// changeOwn has one binary change what it made itself.
func (s *site) changeOwn(turn int) {
	s.rebalance(named("paused", turn))
	s.deactivate(named("grown", turn))
	s.submit(named("brief", turn))
	s.kill(named("brief", turn))
	s.delete(s.leader, mappedKey(named("brief", turn)))
}

// changeInherited changes what was made in an earlier turn. After a hand-over, each change is to the other binary's work.
func (s *site) changeInherited(turn int) {
	s.update(s.leader, named("from-leader", turn))
	s.update(s.follower, named("from-follower", turn))
	s.update(s.follower, mappedKey(named("grown", turn)))
	s.rebalance(named("grown", turn))
	s.deactivate(named("paused", turn))
	s.kill(named("doomed", turn))
	s.delete(s.follower, mappedKey(named("doomed", turn)))
}
