package lifecycle

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	active   = wire.TopologyStatus_ACTIVE
	inactive = wire.TopologyStatus_INACTIVE
)

// trial plays the leader's part in a deploy of "job", with a drain of 5 s and a probation of 60 s.
type trial struct {
	t *testing.T
	Rollout
	now time.Time
}

func newTrial(t *testing.T, oldStatus wire.TopologyStatus) *trial {
	old := &topology.Topology{ID: "v1", Base: &wire.StormBase{Name: "job", Status: oldStatus}}
	d := must(NewDeploy(old, "v2", "job-standby", active, epoch))
	d.DeployOptions = *topology.NewDeployOptions(5, 60)
	standby := &wire.StormBase{Name: "job-standby", Status: inactive}
	return &trial{t: t, now: epoch, Rollout: Rollout{Deploy: d, Old: State{Base: old.Base}, New: State{Base: standby}}}
}

func (tr *trial) String() string {
	describe := func(s State) string {
		if s.Phase == Removed {
			return "removed"
		}
		return s.Base.Name + " " + s.Base.Status.String()
	}
	return fmt.Sprintf("%s: v1 %s, v2 %s", tr.Deploy.Phase(), describe(tr.Old), describe(tr.New))
}

func (tr *trial) send(event DeployEvent) error {
	given, before := *tr, tr.String()
	o, err := StepDeploy(tr.Rollout, event, tr.now)
	if given.String() != before {
		tr.t.Errorf("%T modified the state that it was given", event)
	}
	if err != nil {
		return err
	}
	for version, outcome := range map[*State]Outcome{&tr.Old: o.Old, &tr.New: o.New} {
		if (outcome.State.Base != version.Base) != (outcome.Writes&WriteBase != 0) {
			tr.t.Errorf("%T after %s: the writes are not those of the changes", event, before)
		}
	}
	tr.Rollout = Rollout{Deploy: o.Deploy, Old: o.Old.State, New: o.New.State, Since: o.Since, Steady: o.Steady}
	return nil
}

// pass lets time go by, and removes the versions whose kill is due.
func (tr *trial) pass(d time.Duration) {
	tr.now = tr.now.Add(d)
	for _, s := range []*State{&tr.Old, &tr.New} {
		if s.Phase == Waiting && !s.Deadline.After(tr.now) {
			*s = State{Phase: Removed}
		}
	}
}

// expect sends an event after a while, and expects the state.
func (tr *trial) expect(after time.Duration, event DeployEvent, want string) {
	tr.t.Helper()
	tr.pass(after)
	if event == nil {
		event = Look{SteadyUntil: tr.now}
	}
	if err := tr.send(event); err != nil || tr.String() != want {
		tr.t.Fatalf("after %+v: got %s (%v), want %s", event, tr, err, want)
	}
}

const (
	starting  = "starting: v1 job ACTIVE, v2 job-standby INACTIVE"
	draining  = "draining: v1 job INACTIVE, v2 job-standby INACTIVE"
	probation = "probation: v1 job-standby INACTIVE, v2 job ACTIVE"
)

func (tr *trial) reachProbation() {
	tr.t.Helper()
	tr.expect(0, nil, draining)
	tr.expect(0, nil, draining)
	tr.expect(5*time.Second, nil, probation)
}

func TestDeployWaitsOutEachPhase(t *testing.T) {
	tr := newTrial(t, active)
	tr.expect(time.Minute, Look{}, starting)
	tr.expect(0, nil, draining)
	tr.expect(time.Second, nil, draining) // the wait begins once the deactivation has been written
	tr.expect(4900*time.Millisecond, nil, draining)
	tr.expect(100*time.Millisecond, nil, probation)
	tr.expect(0, nil, probation)
	tr.expect(time.Hour, Look{SteadyUntil: tr.now.Add(59 * time.Second)}, probation) // a worker has not been heard since
	tr.expect(0, nil, "finishing: v1 job-standby KILLED, v2 job ACTIVE")
	tr.expect(0, nil, "done: v1 removed, v2 job ACTIVE")
}

func TestFailureOnProbationDrainsTheNewVersionFirst(t *testing.T) {
	tr := newTrial(t, active)
	tr.reachProbation()
	tr.expect(0, Look{Failure: "It crashed"}, "rolling back: v1 job INACTIVE, v2 job-standby KILLED")
	tr.expect(2*time.Second, nil, "rolling back: v1 job INACTIVE, v2 removed")
	tr.expect(2*time.Second, nil, "failed: v1 job ACTIVE, v2 removed")
}

func TestFailureWhileDrainingActivatesTheOldVersionAtOnce(t *testing.T) {
	tr := newTrial(t, active)
	tr.expect(0, nil, draining)
	tr.expect(0, Look{Failure: "It crashed"}, "rolling back: v1 job ACTIVE, v2 job-standby KILLED")
}

func TestOldVersionStopsFirstOnlyIfItCouldComeBack(t *testing.T) {
	for reason, look := range map[string]Look{
		"has none to give up": {Needs: 2},
		"its host is drained": {Needs: 2, OldSlots: 2, Stranded: "its host is drained"},
	} {
		tr := newTrial(t, active)
		tr.expect(0, look, "rolling back: v1 job ACTIVE, v2 job-standby KILLED")
		if !strings.Contains(tr.Deploy.Reason, reason) {
			t.Errorf("the reason is %q", tr.Deploy.Reason)
		}
	}
	tr := newTrial(t, active)
	tr.expect(0, Look{Needs: 2, OldSlots: 2}, draining)
	tr.expect(0, Look{}, draining)
	tr.expect(time.Minute, Look{OldHeld: true}, draining)
	tr.expect(0, Look{}, probation)
	tr.expect(0, Look{Unplaced: "No slot"}, probation)
	tr.expect(placeWait, Look{Unplaced: "No slot"}, "rolling back: v1 job INACTIVE, v2 job-standby KILLED")
}

func TestDeployStartsNoSpoutThatWasDeactivated(t *testing.T) {
	before, during := newTrial(t, inactive), newTrial(t, active)
	during.expect(0, Switch{To: inactive}, "starting: v1 job INACTIVE, v2 job-standby INACTIVE")
	for _, tr := range []*trial{before, during} {
		tr.expect(0, nil, draining)
		tr.expect(0, nil, draining)
		tr.expect(time.Minute, nil, "probation: v1 job-standby INACTIVE, v2 job INACTIVE")
		tr.expect(0, Switch{To: active}, probation)
	}
}

func TestTurningBack(t *testing.T) {
	tr := newTrial(t, active)
	tr.reachProbation()
	late := *tr
	tr.expect(0, TurnBack{Reason: "Asked"}, "rolling back: v1 job INACTIVE, v2 job-standby KILLED")
	tr.expect(0, TurnBack{Reason: "Asked again"}, "rolling back: v1 job INACTIVE, v2 job-standby KILLED")

	late.expect(0, nil, probation)
	late.expect(time.Minute, nil, "finishing: v1 job-standby KILLED, v2 job ACTIVE")
	if err := late.send(TurnBack{}); err == nil {
		t.Error("a deploy was turned back after the old version had been killed")
	}
}

// disturb does one thing that a client, a worker or a change of leader might.
func (tr *trial) disturb(random *rand.Rand) {
	kill := func(s *State) {
		if s.Phase != Removed {
			*s = must(Step(*s, Kill{WaitSecs: random.Int32N(4)}, tr.now)).State
		}
	}
	var event DeployEvent = Look{SteadyUntil: tr.now}
	switch random.IntN(120) {
	case 0:
		event = Look{Failure: "It crashed"}
	case 1:
		event = Kill{WaitSecs: random.Int32N(4)}
	case 2:
		event = TurnBack{Reason: "Asked"}
	case 3:
		kill(&tr.Old)
	case 4:
		kill(&tr.New)
	case 5, 6:
		event = Switch{To: inactive}
	case 7, 8, 9, 10:
		event = Switch{To: active}
	case 11, 12:
		tr.Since = time.Time{}
		tr.Steady = time.Time{}
	case 13, 14, 15, 16, 17, 18, 19, 20:
		event = Look{Needs: 2, OldSlots: 2}
	}
	_ = tr.send(event) // it may be too late to turn back
}

func TestAnyDeployKeepsTheVersionsApartAndEndsWithAtMostOne(t *testing.T) {
	endings := map[string]bool{}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		tr := newTrial(t, active)
		tr.Deploy.ProbationSecs = random.Int32N(10)
		var lastActive [2]time.Time
		for tr.Deploy.UnderWay() {
			tr.pass(time.Duration(random.IntN(1500)) * time.Millisecond)
			versions := [2]*State{&tr.Old, &tr.New}
			for i, s := range versions {
				if s.Phase != Removed && s.Base.Status == active {
					lastActive[i] = tr.now
				}
			}
			tr.disturb(random)
			for i, s := range versions {
				if s.Phase != Removed && s.Base.Status == active && (s.Base.Name != "job" || tr.now.Sub(lastActive[1-i]) < 2*time.Second) {
					t.Fatalf("seed %d: %s, and the other was active %v ago", seed, tr, tr.now.Sub(lastActive[1-i]))
				}
			}
			if tr.Old.Phase != Removed && tr.New.Phase != Removed && tr.Old.Base.Name == tr.New.Base.Name || tr.now.Sub(epoch) > time.Hour {
				t.Fatalf("seed %d: %s after %v", seed, tr, tr.now.Sub(epoch))
			}
		}
		tr.pass(time.Minute)
		endings[strings.ReplaceAll(tr.String(), "INACTIVE", "ACTIVE")] = true
	}
	want := map[string]bool{
		"done: v1 removed, v2 job ACTIVE": true, "done: v1 removed, v2 removed": true,
		"failed: v1 job ACTIVE, v2 removed": true, "failed: v1 removed, v2 removed": true,
	}
	if fmt.Sprint(endings) != fmt.Sprint(want) {
		t.Errorf("the endings are %v", endings)
	}
}
