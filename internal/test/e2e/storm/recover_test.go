package storm

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func newLosableCluster(t *testing.T) *drive.Cluster {
	return drive.NewClusterOn(t, testbed.NewEnsemble(t, 1), testbed.AnyS3(t))
}

// TestTopologyReturnsAfterARecovery is not parallel, because its JVMs take a small machine whole.
func TestTopologyReturnsAfterARecovery(t *testing.T) {
	s := newSmallSite(t, newLosableCluster(t))
	s.nimbo, s.Client = s.cluster.Leader(s.settings, map[string]any{"nimbo.access.log": "-"})
	s.startSupervisor()
	s.submitWords()

	s.step("ZooKeeperAndNimbusDiskLost", s.loseAllButTheBucket)
	s.step("SnapshotOlderThanARedeploy", s.restoreOldSnapshot)
}

// loseAllButTheBucket keeps ZooKeeper away until the worker has ended, so every later ack is a new worker's.
func (s *smallSite) loseAllButTheBucket() {
	worker := s.topology.Pids()[0]
	s.nimbo.Kill()
	s.nimbo.Wipe()
	s.cluster.ZooKeeper.Stop(0)
	s.cluster.ZooKeeper.Wipe()
	s.await("the worker to end without ZooKeeper", func() bool { return !alive(worker) })
	s.cluster.ZooKeeper.Start(0)

	drive.Equal(s.t, "outcomes", s.recoverAll(), map[string]string{s.id: "restored"})
	s.nimbo.Start()
	s.Client = drive.DialLeader(s.t, s.nimbo.Addr)
	s.awaitRunning()
}

func (s *smallSite) restoreOldSnapshot() {
	older := s.id
	var snapshot string
	s.whileZooKeeperIsStopped(func() { snapshot = s.cluster.ZooKeeper.Snapshot() })
	s.AwaitLead()
	s.Kill("words")
	s.submitWords()
	s.await("the older blobs to go", func() bool { return slices.Equal(s.Keys(), drive.TopologyKeys(s.id)) })
	node := s.summary().Supervisors[0].SupervisorID
	worker := s.topology.Pids()[0]
	mentionsOfOlder := func() int { return strings.Count(s.supervisor.Log(), "topology_id:"+older) }
	mentions := mentionsOfOlder()

	s.whileZooKeeperIsStopped(func() { s.cluster.ZooKeeper.Restore(snapshot) })
	s.awaitRefusedPoll()
	if view, err := s.GetSupervisorAssignments(s.t.Context(), node); err == nil {
		s.t.Errorf("before any recovery, a poll was answered with %v", view)
	}

	drive.Mentions(s.t, s.nimbo.Run("blobstore recover").Stderr, s.id)
	s.await("a poll to be answered", func() bool {
		s.restartIfExited()
		view, err := s.GetSupervisorAssignments(s.t.Context(), node)
		if err == nil && view.StormAssignment[older] != nil {
			s.t.Fatalf("after `blobstore recover`, the supervisor is handed %s, whose blobs are gone", older)
		}
		return err == nil
	})
	s.await("the worker of the topology that was left out to end", func() bool {
		s.restartIfExited()
		return !alive(worker)
	})

	drive.Equal(s.t, "the newer one's outcome", s.recoverAll()[s.id], "restored")
	s.await("a new worker", func() bool {
		s.restartIfExited()
		return !slices.Contains(s.topology.Pids(), worker)
	})
	s.awaitRunning()
	drive.Equal(s.t, "keys", s.Keys(), drive.TopologyKeys(s.id))
	drive.Equal(s.t, "assignments of the older one in the supervisor's log", mentionsOfOlder(), mentions)
	lacks(s.t, s.supervisor.Log(), "releaseSlotFor") // in the stack of a supervisor that halts for lack of a blob
}

func (s *smallSite) awaitRefusedPoll() {
	logged := len(s.nimbo.Log())
	s.await("the supervisor's poll to be refused", func() bool {
		s.restartIfExited()
		return hasLine(s.nimbo.Log()[logged:], `"call":"getSupervisorAssignments"`, "not a pair")
	})
}

func TestSecureClusterIsRecoveredUnderARunningNimbo(t *testing.T) {
	testbed.Long(t)
	t.Parallel()
	cluster := newLosableCluster(t)
	cluster.LockZooKeeper()
	s := newSmallSite(t, cluster)
	s.nimbo = cluster.Nimbo(s.settings, secureNimbo(t))
	s.nimbo.Start()
	s.Client = drive.DialAs(t, s.nimbo.Addr, "alice")
	s.AwaitLead()
	s.supervisor = s.storm.Supervisor(t, testbed.With(s.nimbo.Settings, secureSupervisor(t)))
	s.settings = clientOf(s.nimbo, drive.Digest(t, "alice"))
	s.submitWords()

	s.whileZooKeeperIsStopped(func() {
		cluster.ZooKeeper.Wipe()
		s.nimbo.Wipe()
	})
	drive.Equal(t, "outcomes", s.recoverAll(), map[string]string{s.id: "restored"})
	s.AwaitLead()
	s.awaitRunning()
	s.checkNewWorkerIsAdmitted()
	for _, dir := range []string{"/storms/", "/assignments/", "/credentials/"} {
		if _, err := cluster.Connect("").Get(t.Context(), dir+s.id); !errors.Is(err, coord.ErrDenied) {
			t.Errorf("reading %s without a ZooKeeper login: %v", dir+s.id, err)
		}
	}
}

// checkNewWorkerIsAdmitted replaces the worker, which may have outlived the loss. The new one needs the recovered
// directories' ACLs to report its error, and a new token to call Nimbo.
func (s *smallSite) checkNewWorkerIsAdmitted() {
	s.killWorker()
	s.await("the worker's error", func() bool {
		info, err := s.GetTopologyInfo(s.t.Context(), s.id)
		drive.Must(s.t, err)
		drive.Equal(s.t, "owner", info.GetOwner(), "alice")
		return len(info.Errors["sink"]) > 0
	})

	before := s.supervisor.Log()
	added := func(phrase string) int {
		return strings.Count(s.supervisor.Log(), phrase) - strings.Count(before, phrase)
	}
	s.supervisor.Kill()
	s.await("a heartbeat to go to Nimbo, and the next to begin", func() bool { return added(missedSupervisor) > 1 })
	drive.Equal(s.t, "heartbeats that Nimbo did not take", added(missedNimbus), 0)
}

func (s *smallSite) whileZooKeeperIsStopped(do func()) {
	s.cluster.ZooKeeper.Stop(0)
	do()
	s.cluster.ZooKeeper.Start(0)
}

// recoverAll runs `nimbo recover`, and returns each topology's outcome by id.
func (s *smallSite) recoverAll() map[string]string {
	var report struct {
		Topologies []struct{ ID, Outcome string }
	}
	drive.Must(s.t, json.Unmarshal([]byte(s.nimbo.Run("recover --json").Stdout), &report))
	outcomes := map[string]string{}
	for _, topology := range report.Topologies {
		outcomes[topology.ID] = topology.Outcome
	}
	return outcomes
}

// hasLine reports whether one line of the log has all the phrases.
func hasLine(log string, phrases ...string) bool {
	for line := range strings.Lines(log) {
		if !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(line, phrase) }) {
			return true
		}
	}
	return false
}
