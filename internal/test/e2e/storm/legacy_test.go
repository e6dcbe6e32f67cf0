package storm

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// Storm 1.x's supervisors and workers tell Nimbus nothing over Thrift: assignments and beats go through ZooKeeper.
func TestStorm1RunsATopology(t *testing.T) {
	storm := testbed.Storm1(t)
	s := newSite(t, storm, "127.0.0.1")
	n := s.cluster.Nimbo(s.settings)
	n.Env = append(n.Env, "PATH=", "JAVA_HOME=", "STORM_HOME=") // so it has neither Java nor Storm
	n.Start()
	s.Client = drive.DialLeader(t, n.Addr)
	s.startSupervisors("127.0.0.1")

	s.submit()
	untouched := s.undisturbed()
	s.outliveTimeouts()
	untouched()
	drive.Mentions(t, s.run("list"), "words", "ACTIVE")

	page, err := s.GetTopologyPageInfo(t.Context(), s.id, ":all-time", false)
	drive.Must(t, err)
	drive.Equal(t, "the topology's Storm version", page.GetStormVersion(), storm.Version)
	if page.TopologyStats.WindowToAcked[":all-time"] == 0 {
		t.Errorf("the workers' beats add up to no acks: %v", page.TopologyStats)
	}
	s.kill()
}
