package storm

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

var longDeploys = flag.Bool("long-deploys", false, "run all of TestDeploys, on Storm's default intervals and the default times")

// drainSecs leaves the workers of a loaded machine time to follow their status.
const drainSecs = "4"

// deploySite is one name on one Nimbo and two supervisors, which have two slots each.
type deploySite struct {
	*smallSite
	chain *testbed.Chain
}

// startDeploySite has the first version acking.
func startDeploySite(t *testing.T, workers int, withDefaultTimers bool) *deploySite {
	s := &deploySite{smallSite: newSmallSite(t, drive.NewCluster(t))}
	s.chain = s.storm.NewChain(t, "chain")
	maps.DeleteFunc(s.settings, func(key string, _ any) bool {
		return strings.HasSuffix(key, ".worker.timeout.secs") || withDefaultTimers && brisk[key] != nil
	})
	s.nimbo, s.Client = s.cluster.Leader(s.settings)
	s.nimbo.Env = append(s.nimbo.Env, s.storm.LauncherEnv()...)
	s.startSupervisors("127.0.0.3", "127.0.0.4")

	out := s.nimbo.Run("deploy", s.chain.Args(workers, testbed.Relay)...)
	drive.Mentions(t, out.Stderr, "No running topology was replaced")
	s.id = s.idOf("chain")
	s.awaitServing()
	return s
}

// TestDeploys takes one name through every kind of deploy.
func TestDeploys(t *testing.T) {
	t.Parallel()
	s := startDeploySite(t, 1, *longDeploys)
	s.step("ChangedGraphWithJars", s.deployChangedGraph)
	withLibrary := s.id
	s.step("Unprepared", s.deployUnprepared)
	if testbed.RunsLong() || *longDeploys {
		s.step("Unreadable", s.deployUnreadable)
		s.step("StormJar", s.replaceWithStormJar)
		s.step("RollbackWithoutJava", func() { s.rollBackTo(withLibrary) })
		s.step("FluxStoppingFirst", s.deployFluxStoppingFirst)
		s.step("UnreadableStoppingFirst", s.deployUnreadableStoppingFirst)
		s.step("InterruptedAndTurnedBack", s.interruptAndTurnBack)
		s.step("LeaderKilled", s.killLeaderDuringDeploy)
	}
}

// awaitServing waits until the version s.id acks, and is all that is left of the name.
func (s *deploySite) awaitServing() {
	s.t.Helper()
	since := time.Now()
	s.await("acks from "+s.id, func() bool {
		return slices.ContainsFunc(s.chain.Stints(), func(stint testbed.Stint) bool {
			return stint.ID == s.id && len(stint.Acks) > 0 && stint.Acks[len(stint.Acks)-1].After(since)
		})
	})
	s.await("no other version", func() bool { return len(s.summary().Topologies) == 1 })
	drive.Equal(s.t, "the id and status", []string{s.idOf("chain"), s.Status("chain")}, []string{s.id, "ACTIVE"})
}

// replaced checks that a new version has taken over, and that the old one has lost nothing.
func (s *deploySite) replaced() {
	s.t.Helper()
	old := s.id
	s.id = s.idOf("chain")
	if s.id == old {
		s.t.Fatal("the name still has", old)
	}
	s.awaitServing()
	s.awaitHealthy(s.nimbo, "chain")
	drive.Equal(s.t, "lost tuples and overlaps", []int{s.chain.Lost(old), s.chain.Overlaps()}, []int{0, 0})
}

// kept checks that a deploy has failed, and that the old version carries on.
func (s *deploySite) kept(out testbed.Output) {
	s.t.Helper()
	s.t.Log(out.Stderr)
	drive.Equal(s.t, "the exit status", out.Status, 1)
	drive.Mentions(s.t, out.Stderr, "chain: failed", "it was called off", "crashed")
	s.awaitServing()
	s.awaitHealthy(s.nimbo, "chain")
	drive.Equal(s.t, "overlaps", s.chain.Overlaps(), 0)
}

// timed adds the flags of a deploy that is to succeed.
func timed(command string) string {
	if *longDeploys {
		return command
	}
	return command + " --probation 0 --wait " + drainSecs
}

// beginDeploy starts a command, and waits for its standby. Finish waits for its end, and returns its messages.
func (s *deploySite) beginDeploy(command string, args []string) (_ *os.Process, finish func(wantStatus int) string) {
	s.t.Helper()
	var messages strings.Builder
	deploy := s.nimbo.Command(command, args...)
	deploy.Stderr = &messages
	drive.Must(s.t, deploy.Start())
	s.await("the standby", func() bool { return s.Status("chain-standby") != "" })
	return deploy.Process, func(wantStatus int) string {
		s.t.Helper()
		err := deploy.Wait()
		s.t.Log(&messages)
		if deploy.ProcessState.ExitCode() != wantStatus {
			s.t.Fatalf("nimbo %s ended with %v, want status %d", command, err, wantStatus)
		}
		return messages.String()
	}
}

// listedRow matches a row of storm list, and captures its name and status.
var listedRow = regexp.MustCompile(`(?m)^(chain\S*)\s+([A-Z]+)\s`)

func (s *deploySite) deployChangedGraph() {
	args := append(s.chain.Args(2, testbed.Relay, testbed.Library), "--jars", s.chain.LibraryJar(), "-c", "nimbo.replace=true")
	// The running version has not opted in. Within 10 s of a deploy, it is the submit that is refused, and not the name.
	if refusal := s.fails(append([]string{"jar"}, args...)...); !strings.Contains(refusal, "chain is already alive") {
		drive.Mentions(s.t, refusal, "already exists")
	}

	_, finish := s.beginDeploy(timed("deploy"), args)
	statuses := map[string]string{}
	for _, row := range listedRow.FindAllStringSubmatch(s.run("list"), -1) {
		statuses[row[1]] = row[2]
	}
	output := finish(0)
	drive.Equal(s.t, "storm list while the new version starts", statuses, map[string]string{"chain": "ACTIVE", "chain-standby": "INACTIVE"})
	drive.Mentions(s.t, output, "chain: starting", "chain: draining", "chain: probation", "chain: done")
	s.replaced()
}

func (s *deploySite) deployUnreadable() {
	stints := len(s.chain.Stints())
	s.kept(s.nimbo.Try("deploy", s.chain.Args(1, testbed.Unreadable)...))
	drive.Equal(s.t, "activations of any spout", len(s.chain.Stints()), stints)
}

func (s *deploySite) deployUnprepared() {
	out := s.nimbo.Try("deploy --wait "+drainSecs, s.chain.Args(1, testbed.Unprepared)...)
	s.kept(out)
	drive.Mentions(s.t, out.Stderr, "chain: probation", "unprepared on purpose")
}

func (s *deploySite) replaceWithStormJar() {
	jar := append([]string{"jar"}, s.chain.Args(1, testbed.Relay)...)
	drive.Mentions(s.t, s.fails(jar...), "AlreadyAliveException") // the new version has not opted in
	s.run(append(jar, "-c", "nimbo.replace=true", "-c", "nimbo.deploy.probation.secs=2", "-c", "nimbo.deploy.wait.secs="+drainSecs)...)
	s.replaced()
}

func (s *deploySite) rollBackTo(id string) {
	var releases []client.Release
	index := -1
	s.await("the release of "+id, func() bool {
		drive.Must(s.t, json.Unmarshal([]byte(s.nimbo.Run("releases chain --json").Stdout), &releases))
		index = slices.IndexFunc(releases, func(r client.Release) bool { return r.ID == id && !r.Running })
		return index >= 0
	})
	rollback := s.nimbo.Command(timed("rollback chain"), "--to", strconv.Itoa(releases[index].Number))
	rollback.Env = append(rollback.Env, "PATH=", "JAVA_HOME=", "STORM_HOME=")
	output, err := rollback.CombinedOutput()
	s.t.Logf("%s", output)
	drive.Must(s.t, err)
	s.replaced()

	// Its tuples have been through this bolt, so the workers have the jar that it depends on.
	code, err := s.GetUserTopology(s.t.Context(), s.id)
	drive.Must(s.t, err)
	drive.Equal(s.t, "bolts", slices.Sorted(maps.Keys(code.Bolts)), []string{"library2", "relay1"})
}

// deployFluxStoppingFirst asks for three workers while two slots are spare.
func (s *deploySite) deployFluxStoppingFirst() {
	s.t.Log(s.nimbo.Run(timed("deploy"), s.chain.FluxArgs(3)...).Stderr)
	s.replaced()
	description := s.describe(s.nimbo, "chain")
	drive.Equal(s.t, "stopping first", description.Deploy.StopFirst, true)
	drive.Equal(s.t, "workers", len(description.Workers), 3)
}

// deployUnreadableStoppingFirst asks for two workers while one slot is spare, so the old version has to start again.
func (s *deploySite) deployUnreadableStoppingFirst() {
	out := s.nimbo.Try("deploy", s.chain.Args(2, testbed.Unreadable)...)
	s.kept(out)
	drive.Mentions(s.t, out.Stderr, "Too few slots are spare")
	drive.Equal(s.t, "workers", len(s.describe(s.nimbo, "chain").Workers), 3)
}

func (s *deploySite) interruptAndTurnBack() {
	command, finish := s.beginDeploy("deploy --probation 600", s.chain.Args(1, testbed.Relay))
	drive.Must(s.t, command.Signal(os.Interrupt))
	drive.Mentions(s.t, finish(130), "goes on by itself")
	s.await("the new version to emit", func() bool {
		stints := s.chain.Stints()
		return stints[len(stints)-1].ID != s.id
	})
	drive.Mentions(s.t, s.nimbo.Run("rollback chain").Stderr, "Turning back", "carries on as "+s.id)
	s.awaitServing()
	drive.Equal(s.t, "overlaps", s.chain.Overlaps(), 0)
}

// killLeaderDuringDeploy has a new leader find workers that it has never heard of, in the middle of their probation.
func (s *deploySite) killLeaderDuringDeploy() {
	_, finish := s.beginDeploy("deploy --probation 20", s.chain.Args(1, testbed.Relay))
	s.await("the probation", func() bool { return s.idOf("chain") != s.id })
	s.nimbo.Kill()
	s.nimbo.Start()
	s.Client = drive.DialLeader(s.t, s.nimbo.Addr)
	drive.Mentions(s.t, finish(0), "chain: done")
	s.replaced()
}
