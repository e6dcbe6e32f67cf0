package monitoring

import (
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// quickReports lets no life of a crashing worker fall between two reports.
const quickReports = 250 * time.Millisecond

// startPair returns a leader, a follower and a client of the leader.
func startPair(t *testing.T, cluster *drive.Cluster, overrides ...map[string]any) (leader, follower *site, c *drive.Client) {
	t.Helper()
	leader = start(t, cluster, overrides...)
	c = drive.DialLeader(t, leader.Addr)
	return leader, start(t, cluster, overrides...), c
}

// awaitTrouble waits until both Nimbuses' pages and metrics have the cluster's one topology in trouble, for the reason.
func awaitTrouble(leader, follower *site, id, reason string) {
	t := leader.t
	t.Helper()
	for _, s := range []*site{leader, follower} {
		for _, path := range []string{"/", "/topologies", "/topology?id=" + id} {
			s.await(path, http.StatusOK, reason)
			page := s.get(path, http.StatusOK)
			drive.Mentions(t, page, "in trouble")
			drive.Equal(t, path+" says that all is well", strings.Contains(page, "all is well"), false)
		}
		s.awaitMetric(`nimbo_topology_health{state="trouble"}`, 1)
		for _, state := range []string{"starting", "healthy", "stopped", "unknown"} {
			drive.Equal(t, state+" topologies", s.metric(fmt.Sprintf("nimbo_topology_health{state=%q}", state)), 0)
		}
	}
	drive.Equal(t, "in trouble on the leader", leader.metric("nimbo_topologies_in_trouble"), 1)
	drive.Equal(t, "in trouble on the follower", follower.metric("nimbo_topologies_in_trouble"), 0)
}

// logged returns the lines of the log that have all the phrases.
func (s *site) logged(phrases ...string) (lines []string) {
	for line := range strings.Lines(s.Log()) {
		has := true
		for _, phrase := range phrases {
			has = has && strings.Contains(line, phrase)
		}
		if has {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestFollowerAgreesAfterTheLastSupervisorStops(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	leader, follower, c := startPair(t, cluster, map[string]any{"nimbus.task.timeout.secs": 5, "nimbus.task.launch.secs": 5})
	supervisor := drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{leader.Addr}})
	id := c.Submit("words", "{}")
	follower.await("/", http.StatusOK, "all is well")
	drive.Mentions(t, follower.get("/topology?id="+id, http.StatusOK), "healthy")

	supervisor.Vanish()
	leader.await("/", http.StatusOK, "0 workers")
	info, err := c.GetTopologyInfo(t.Context(), id)
	drive.Must(t, err)
	drive.Mentions(t, info.GetSchedStatus(), "slot")
	awaitTrouble(leader, follower, id, template.HTMLEscapeString(info.GetSchedStatus()))
	b := newBrowser(t)
	b.open(follower.url)
	b.shows("no-supervisor-overview", "1 in trouble", info.GetSchedStatus(), "nimbo describe words")
	b.click("header a[href=supervisors]")
	b.shows("no-supervisor", "No supervisor is running")

	c.KillAfter("words", 600)
	for _, s := range []*site{leader, follower} {
		s.await("/", http.StatusOK, "all is well")
		drive.Mentions(t, s.get("/topology?id="+id, http.StatusOK), "It has been killed")
	}
}

// A worker whose JVM refuses its options is launched over and over, and its supervisor's reports never list it.
func TestWorkerThatNeverReportsIsTrouble(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	leader, follower, c := startPair(t, cluster, map[string]any{"nimbus.task.launch.secs": 2, "nimbus.task.timeout.secs": 600})
	supervisor := drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{leader.Addr}, Deaf: true, Poll: -1})
	leader.awaitMetric("nimbo_supervisors", 1)
	id := c.Submit("words", `{"topology.worker.childopts": "-XX:+NoSuchFlag"}`)

	reason := fmt.Sprintf("Its worker on %s:%d never reported", supervisor.Host, drive.FirstPort)
	awaitTrouble(leader, follower, id, reason)
	// Health is judged at least as often as the supervisor reports.
	reports := supervisor.Reports.Load()
	testbed.Eventually(t, drive.Patience, "further reports", func() bool { return supervisor.Reports.Load() >= reports+3 })
	lines := leader.logged(`msg="health changed"`, "health=trouble")
	drive.Equal(t, "lines about trouble", len(lines), 1)
	drive.Mentions(t, strings.Join(lines, ""), "level=WARN", id, reason)
	drive.Equal(t, "the follower's lines", follower.logged("health changed"), nil)
}

func TestCrashLoopIsTrouble(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	leader, follower, c := startPair(t, cluster)
	supervisor := drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{leader.Addr}, Heartbeat: quickReports})
	supervisor.CrashLoop(func(drive.Worker) bool { return true })
	id := c.Submit("words", "{}")

	awaitTrouble(leader, follower, id, "keeps restarting")
	drive.Equal(t, "lines about the loop", len(leader.logged(`msg="health changed"`, "keeps restarting")), 1)
	drive.Equal(t, "lines that call it healthy", leader.logged("health=healthy"), nil)
}
