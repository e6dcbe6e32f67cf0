package storm

import (
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A stock supervisor halts if it has begun on an assignment, and loses it before the topology's conf and code arrive.
func TestSupervisorSurvivesAKillJustAfterTheAssignment(t *testing.T) {
	t.Parallel()
	s := newSmallSite(t, drive.NewCluster(t))
	link := s.startNimboBehindAProxy()
	s.startSupervisor()
	// A supervisor looks at its slots once a second. This makes a download outlast that.
	link.Delay(150 * time.Millisecond)

	for _, delay := range []time.Duration{0, 500 * time.Millisecond, time.Second} {
		s.step("KillAfter"+delay.String(), func() {
			s.submitUntilAssigned()
			time.Sleep(delay)
			s.Kill("brief")
			s.awaitEmptySlot()
		})
	}
	s.step("RebalanceAfter1s", func() {
		s.submitUntilAssigned()
		time.Sleep(time.Second)
		options := &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumExecutors: map[string]int32{"count": 1}}
		drive.Must(s.t, s.Rebalance(s.t.Context(), "brief", options))
		s.AwaitStatus("brief", "ACTIVE")
		s.Kill("brief")
		s.awaitEmptySlot()
	})
}

// startNimboBehindAProxy has the supervisor reach Nimbo through the proxy. The test's own calls go straight to it.
func (s *smallSite) startNimboBehindAProxy() *testbed.Proxy {
	const hidden = "127.0.0.2"
	s.nimbo = s.cluster.Nimbo(s.settings, map[string]any{"nimbo.bind.address": hidden})
	public := s.nimbo.Addr
	_, port, err := net.SplitHostPort(public)
	drive.Must(s.t, err)
	s.nimbo.Addr = net.JoinHostPort(hidden, port)
	s.nimbo.Start()
	s.Client = drive.DialLeader(s.t, s.nimbo.Addr)
	return testbed.NewProxyAt(s.t, public, s.nimbo.Addr)
}

func (s *smallSite) submitUntilAssigned() {
	jar := s.PutJar(readFile(s.t, s.storm.TopologyJar(s.t)))
	s.id = s.SubmitJar("brief", jar, `{"topology.workers": 1}`)
	s.await(s.id+" to be assigned", func() bool {
		summary, err := s.GetTopologySummary(s.t.Context(), s.id)
		drive.Must(s.t, err)
		return summary.NumWorkers == 1
	})
}

// slotChange matches what a supervisor logs when a slot changes state, and captures the new state.
var slotChange = regexp.MustCompile(`STATE .* -> (\S+)`)

// awaitEmptySlot waits until the supervisor has let go of the topology, and fails if it halts instead.
func (s *smallSite) awaitEmptySlot() {
	s.t.Helper()
	s.await("the supervisor to empty its slot", func() bool {
		if !s.supervisor.Running() {
			s.t.Fatalf("the supervisor has halted:\n%s", s.lastErrors())
		}
		changes := slotChange.FindAllStringSubmatch(s.supervisor.Log(), -1)
		return len(changes) == 0 || changes[len(changes)-1][1] == "empty"
	})
}

// loggedError matches an error in a Storm log, and the first line of its exception.
var loggedError = regexp.MustCompile(`.*\bERROR\b.*\n.*`)

// lastErrors returns the last few of the supervisor and its workers. A halted supervisor's log ends in a dump of threads.
func (s *smallSite) lastErrors() string {
	found := loggedError.FindAllString(s.supervisor.Log(), -1)
	return strings.Join(found[max(0, len(found)-4):], "\n")
}
