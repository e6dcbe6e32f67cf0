package storm

import (
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// smallSite is one Nimbo, one supervisor and one worker.
type smallSite struct {
	*site
	nimbo      *testbed.Nimbo
	supervisor *testbed.Daemon
}

// newSmallSite starts nothing yet.
func newSmallSite(t *testing.T, cluster *drive.Cluster) *smallSite {
	s := &smallSite{site: newSiteOn(t, cluster, testbed.Storm(t), "127.0.0.1")}
	if strings.HasPrefix(s.storm.Version, "1.") {
		t.Skip("Storm 1's supervisors do not get their assignments from Nimbus")
	}
	s.topology.Workers = 1
	// A restarted supervisor waits this long for a worker that has ended meanwhile.
	s.settings["supervisor.worker.timeout.secs"] = 10
	s.settings["topology.worker.timeout.secs"] = 10
	return s
}

// startSupervisor starts one with a single slot.
func (s *smallSite) startSupervisor() {
	s.settings["supervisor.slots.ports"] = []int{testbed.FreePort(s.t)}
	s.startSupervisors("127.0.0.1")
	s.supervisor = s.supervisors["127.0.0.1"]
}

// step runs a subtest on the cluster as the last one left it. A failure ends the whole test.
func (s *smallSite) step(name string, run func()) {
	parent := s.t
	passed := parent.Run(name, func(t *testing.T) {
		s.t = t
		s.Client = drive.DialLeader(t, s.nimbo.Addr)
		run()
	})
	s.t = parent
	if !passed {
		parent.FailNow()
	}
}

// submitWords submits the topology with Storm's client, and waits for its acks.
func (s *smallSite) submitWords() {
	s.run(s.topology.JarArgs()...)
	summary, err := s.GetTopologySummaryByName(s.t.Context(), "words")
	drive.Must(s.t, err)
	s.id = summary.ID
	s.awaitRunning()
}

// awaitRunning waits until the topology is the only one, and is acking under its id.
//
// A worker goes on acking for a while after it has lost ZooKeeper, so its own word is not enough. The acks also have to
// show in a beat, which it can only have written to ZooKeeper as that is now.
func (s *smallSite) awaitRunning() {
	s.t.Helper()
	s.await("the supervisor, and a beat with acks from "+s.id, func() bool {
		s.restartIfExited()
		page, err := s.GetTopologyPageInfo(s.t.Context(), s.id, ":all-time", false)
		return err == nil && page.TopologyStats.WindowToAcked[":all-time"] > 0 && len(s.summary().Supervisors) == 1
	})
	s.awaitAcks(1)
	statuses := map[string]string{}
	for _, topology := range s.summary().Topologies {
		statuses[topology.ID] = topology.Status
	}
	drive.Equal(s.t, "topologies", statuses, map[string]string{s.id: "ACTIVE"})
}

// restartIfExited does what a service manager would.
func (s *smallSite) restartIfExited() {
	if !s.supervisor.Running() {
		s.t.Log("restarting the supervisor")
		s.supervisor.Start()
	}
}

func (s *smallSite) summary() *wire.ClusterSummary {
	summary, err := s.GetClusterInfo(s.t.Context())
	drive.Must(s.t, err)
	return summary
}
