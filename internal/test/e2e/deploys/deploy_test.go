package deploys

import (
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func TestNewVersionTakesOverFromAStandby(t *testing.T) {
	s := newSite(t, plan{})
	before := s.supervisor.Workers(s.old)
	id := s.deploy(8)
	for _, c := range []*drive.Client{s.leader, s.follower} {
		drive.Equal(t, "while starting", s.listing(c), map[string]string{"words": s.old + " ACTIVE", "words-standby": id + " INACTIVE"})
		drive.Equal(t, "the phase", s.condition(c, "words").Deploy.Phase, "starting")
	}
	s.awaitWorkers(map[string]int{s.old: 2, id: 2})
	standby := s.supervisor.Workers(id)

	s.awaitPhase("probation")
	drive.Equal(t, "on probation", s.listing(s.follower), map[string]string{"words": id + " ACTIVE", "words-standby": s.old + " INACTIVE"})
	drive.Equal(t, "the old workers", s.supervisor.Workers(s.old), before)
	page := must(s.leader.GetTopologyPageInfo(t.Context(), s.old, ":all-time", false)) // by whose name the UI's buttons act
	drive.Equal(t, "the old version's page", page.GetName()+" "+page.GetStatus(), "words-standby INACTIVE")

	drive.Equal(t, "phases", phases(s.awaitPhase("done")), "starting, draining, probation, finishing, done")
	s.leavesOnly(id, s.old)
	drive.Equal(t, "the new workers", s.supervisor.Workers(id), standby)
	drive.Equal(t, "health", s.condition(s.leader, "words").Health.State, client.HealthHealthy)
	drive.Equal(t, "the follower's verdict", s.condition(s.follower, "words"), s.condition(s.leader, "words"))
	conf := must(s.leader.GetTopologyConf(t.Context(), id))
	drive.Mentions(t, conf, `"topology.name":"words"`)
	drive.Equal(t, "the ticket is stored", strings.Contains(conf, "nimbo.deploy"), false)
	drive.Equal(t, "log lines of the probation", strings.Count(s.first.Log(), "phase=probation"), 1)
}

func TestVersionThatCrashesAtLaunchDisturbsNothing(t *testing.T) {
	s := newSite(t, plan{})
	before, base := s.supervisor.Workers(s.old), s.Znodes("/storms")["/storms/"+s.old]
	s.crashNew()
	id := s.deploy(0)
	d := s.awaitPhase("failed")
	drive.Equal(t, "phases", phases(d), "starting, rolling back, failed")
	drive.Mentions(t, d.Reason, s.supervisor.Host, "crashed")
	s.leavesOnly(s.old, id)
	drive.Equal(t, "the old workers", s.supervisor.Workers(s.old), before)
	drive.Equal(t, "the old StormBase", s.Znodes("/storms")["/storms/"+s.old], base)
}

func TestVersionThatCrashesOnProbationIsRolledBack(t *testing.T) {
	s := newSite(t, plan{})
	before := s.supervisor.Workers(s.old)
	id := s.deploy(600)
	s.awaitPhase("probation")
	s.supervisor.WriteError(s.supervisor.Workers(id)[0], "count", "prepare has thrown")
	s.crashNew()
	d := s.awaitPhase("failed")
	drive.Equal(t, "phases", phases(d), "starting, draining, probation, rolling back, failed")
	drive.Equal(t, "the last error", d.LastError, "count: prepare has thrown")
	s.leavesOnly(s.old, id)
	drive.Equal(t, "the old workers", s.supervisor.Workers(s.old), before)
}

func TestWithTooFewSlotsTheOldVersionStopsFirst(t *testing.T) {
	s := newSite(t, plan{slots: 3})
	id := s.deploy(0)
	d := s.awaitPhase("probation")
	drive.Mentions(t, d.Steps[1].Text, "Too few slots are spare", "needs 2", "found 1")
	s.awaitWorkers(map[string]int{id: 2})
	s.await("the old version to count as stopped", func() bool {
		return s.condition(s.follower, "words-standby").Health.State == client.HealthStopped
	})
	s.awaitPhase("done")
	s.leavesOnly(id, s.old)
}

func TestWithTooFewResourcesTheOldVersionStopsFirst(t *testing.T) {
	s := newSite(t, plan{cluster: settings{
		"storm.scheduler":                      "org.apache.storm.scheduler.resource.ResourceAwareScheduler",
		"topology.component.cpu.pcore.percent": 60, "topology.worker.max.heap.size.mb": 384, "topology.acker.executors": 1,
	}})
	id := s.deploy(0)
	drive.Mentions(t, s.awaitPhase("probation").Steps[1].Text, "does not fit beside the old one", "it lacks 80% CPU")
	s.awaitWorkers(map[string]int{id: 2})
	s.awaitPhase("done")
	s.leavesOnly(id, s.old)
}

func TestVersionThatStoppedFirstGetsItsSlotsBackBeforeOthers(t *testing.T) {
	s := newSite(t, plan{slots: 2})
	waiting := s.leader.Submit("waiting", confJSON())
	s.crashNew()
	id := s.deploy(0)
	drive.Equal(t, "phases", phases(s.awaitPhase("failed")), "starting, draining, probation, rolling back, failed")
	s.awaitWorkers(map[string]int{s.old: 2})
	s.leader.Kill("waiting")
	s.leavesOnly(s.old, id, waiting)
}

func TestWhatIsRefusedDuringADeploy(t *testing.T) {
	s := newSite(t, plan{})
	id := s.deploy(600)
	ctx := t.Context()
	for _, phase := range []string{"starting", "probation"} {
		s.awaitPhase(phase)
		drive.Throws[*wire.InvalidTopologyException](t, s.submit(ticket(0)), "cannot replace topology words during the deploy of "+id)
		drive.Throws[*wire.AlreadyAliveException](t, s.submit(), "words")
		drive.Throws[error](t, s.leader.Rebalance(ctx, "words", &wire.RebalanceOptions{}), "during the deploy of "+id)
		drive.Throws[error](t, s.leader.Rebalance(ctx, "words-standby", &wire.RebalanceOptions{}), "standby in the deploy of "+id)
		drive.Throws[error](t, s.leader.Activate(ctx, "words-standby"), "standby in the deploy of "+id)
	}
	s.leader.KillAfter("words-standby", 0)
	s.awaitPhase("done")
	s.leavesOnly(id, s.old)
}

func TestKillEndsBothVersions(t *testing.T) {
	for _, phase := range []string{"starting", "probation"} {
		t.Run(phase, func(t *testing.T) {
			s := newSite(t, plan{})
			id := s.deploy(600)
			s.awaitPhase(phase)
			s.leader.KillAfter("words", 0)
			drive.Equal(t, "the reason", s.progress().Reason, "The topology was killed")
			s.leavesOnly("", s.old, id)
		})
	}
	t.Parallel()
}

func TestPlainSubmitReplacesOnlyIfBothVersionsAgree(t *testing.T) {
	replace := settings{"nimbo.replace": true, "nimbo.deploy.probation.secs": 0}
	s := newSite(t, plan{conf: replace})
	ctx := t.Context()
	s.leader.Submit("other", "{}")
	allowed := func(name string) bool { return must(s.leader.IsTopologyNameAllowed(ctx, name)) }
	drive.Equal(t, "allowed", []bool{allowed("words"), allowed("other")}, []bool{true, false})
	err := s.leader.SubmitTopology(ctx, "other", s.leader.PutJar(nil), confJSON(replace), drive.WordCount())
	drive.Throws[*wire.AlreadyAliveException](t, err, "other")
	s.leader.Kill("other")
	drive.Throws[*wire.AlreadyAliveException](t, s.submit(), "words")
	drive.Throws[*wire.InvalidTopologyException](t, s.submit(replace, settings{"nimbo.deploy.wait.secs": "soon"}), "nimbo.deploy.wait.secs")

	// Each submit returns only with its outcome.
	s.crashNew()
	drive.Throws[*wire.InvalidTopologyException](t, s.submit(replace), "has failed", "crashed")
	s.supervisor.CrashLoop(nil)
	drive.Must(t, s.submit(replace))
	d := s.condition(s.leader, "words").Deploy
	drive.Equal(t, "the phase", d.Phase, "done")
	s.leavesOnly(d.New, s.old)
}
