package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// script sets what Nimbo's own calls answer, one after another. The last answer stays, and nil is a NotAliveException.
func (c *cluster) script(answers ...any) { c.locked(func() { c.answers = answers }) }

func (n *node) answer() (string, error) {
	next := n.answers[0]
	if len(n.answers) > 1 {
		n.answers = n.answers[1:]
	}
	if next == nil {
		return "", &wire.NotAliveException{}
	}
	text, err := json.Marshal(next)
	return string(text), err
}

func (n *node) NimboGetHealth(context.Context, string) (string, error)  { return n.answer() }
func (n *node) NimboHoldTicket(context.Context, string) (string, error) { return n.answer() }

func (n *node) NimboRollback(_ context.Context, _ string, release, wait, probation int32) (string, error) {
	return fmt.Sprintf(`{"release": %d, "id": "%d %d"}`, release, wait, probation), nil
}

// deployTo returns a deploy of the name "a" that has been through the phases.
func deployTo(id string, phases ...string) Deploy {
	d := Deploy{Name: "a", Old: "a-1", New: id, Phase: phases[len(phases)-1], Reason: "a worker restarted"}
	for _, phase := range phases {
		d.Steps = append(d.Steps, DeployStep{Phase: phase})
	}
	return d
}

func during(d Deploy) Condition { return Condition{Health: Health{State: HealthHealthy}, Deploy: &d} }

type stepLog []string

func (l *stepLog) add(d Deploy, step DeployStep) { *l = append(*l, d.New+" "+step.Phase) }

func TestFollowDeploy(t *testing.T) {
	starting := deployTo("a-2", "starting")
	for name, c := range map[string]struct {
		answers []any
		steps   int
		want    error
	}{
		"done": {[]any{
			during(deployTo("a-2", "starting", "draining")), during(starting), during(deployTo("a-2", "starting", "draining", "probation", "done")),
		}, 4, nil},
		"failed":                    {[]any{during(deployTo("a-2", "starting", "rolling back", "failed"))}, 3, ErrDeployFailed},
		"killed while rolling back": {[]any{during(deployTo("a-2", "starting", "rolling back")), nil}, 2, ErrDeployFailed},
		"killed":                    {[]any{nil}, 1, ErrUnconfirmed},
		"recovered":                 {[]any{Condition{ID: "a-2"}}, 1, ErrUnconfirmed},
		"another's success":         {[]any{during(deployTo("a-3", "starting", "done"))}, 1, ErrUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cl := newCluster(t)
			cl.script(c.answers...)
			var steps stepLog
			last, err := cl.dial(cl.start()).FollowDeploy(t.Context(), starting, steps.add)
			if !errors.Is(err, c.want) || len(steps) != c.steps || len(last.Steps) != c.steps || last.New != "a-2" {
				t.Errorf("saw %q and ended with %+v, %v", steps, last, err)
			}
		})
	}
}

func TestDeployHoldsItsTicketThroughAChangeOfLeader(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start()
	cl.script([]Deploy{})
	cl.on("nimboHoldTicket", 3, cl.failOver(b))
	var steps stepLog
	begun := make(chan struct{})
	submit := func(_ context.Context, conf map[string]any) error {
		if text, _ := conf["nimbo.deploy"].(string); len(text) < 20 || len(text) > 64 || len(conf) != 2 || conf["nimbo.deploy.probation.secs"] != 0 {
			t.Errorf("the conf is %v", conf)
		}
		if cl.count("nimboHoldTicket") == 0 {
			t.Error("the submitter started before the ticket was held")
		}
		cl.script([]Deploy{deployTo("a-2", "starting", "done")})
		<-begun
		// A deploy that begins at the submitter's last moment counts, and so does one that Nimbus has forgotten.
		cl.script([]Deploy{deployTo("a-3", "starting")}, []Deploy{deployTo("a-3", "starting")}, []Deploy{deployTo("a-3", "starting", "done")})
		return nil
	}
	deploys, err := cl.dial(a, b).Deploy(t.Context(), DeployOptions{Probation: new(time.Duration)}, submit, func(d Deploy, step DeployStep) {
		if len(steps) == 0 {
			close(begun)
		}
		steps.add(d, step)
	})
	if want := []string{"a-2 starting", "a-2 done", "a-3 starting", "a-3 done"}; err != nil || len(deploys) != 2 || !slices.Equal(steps, want) {
		t.Errorf("saw %q and ended with %+v, %v", steps, deploys, err)
	}
}

func TestDeployReportsEachFailure(t *testing.T) {
	cl := newCluster(t)
	cl.script([]Deploy{}, []Deploy{deployTo("a-2", "starting"), deployTo("a-3", "starting")}, []Deploy{deployTo("a-2", "starting", "failed")})
	broken := errors.New("the submitter broke")
	_, err := cl.dial(cl.start()).Deploy(t.Context(), DeployOptions{}, func(context.Context, map[string]any) error { return broken }, nil)
	wantError(t, err, broken, "")
	wantError(t, err, ErrDeployFailed, `deploy "a": it was called off: a worker restarted`)
	wantError(t, err, ErrUnconfirmed, `vanished in the phase "starting"`)
}

func TestDeployEndsItsSubmitterWhenTheLeaderIsLost(t *testing.T) {
	cl := newCluster(t)
	cl.script([]Deploy{})
	n := cl.start()
	c := cl.dial(n)
	c.patience = 100 * time.Millisecond
	_, err := c.Deploy(t.Context(), DeployOptions{}, func(ctx context.Context, _ map[string]any) error {
		n.crash()
		<-ctx.Done()
		return nil
	}, nil)
	wantError(t, err, ErrUnavailable, "follow the deploy")
}

func TestOwnCallsFailOnAJavaNimbus(t *testing.T) {
	cl := newCluster(t)
	c, ctx := cl.dial(cl.start("nimboGetHealth", "nimboDescribe", "nimboHoldTicket", "nimboListReleases", "nimboRollback")), t.Context()
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(c.Health(ctx, "a")), second(c.Describe(ctx, "a")), c.WaitHealthy(ctx, "a", nil), c.WaitGone(ctx, "a", nil),
		second(c.Releases(ctx, "a")), second(c.Rollback(ctx, "a", 0, DeployOptions{})),
		second(c.FollowDeploy(ctx, deployTo("a-2", "starting"), nil)),
		second(c.Deploy(ctx, DeployOptions{}, func(context.Context, map[string]any) error { panic("the submitter was started") }, nil)),
	} {
		wantError(t, err, ErrUnsupported, "Java Nimbus")
		if strings.Contains(err.Error(), "\n") {
			t.Errorf("%q is more than a line", err)
		}
	}
}

func TestRollbackIsSentOnce(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start()
	c, ctx := cl.dial(a, b), t.Context()
	cl.on("nimboRollback", 1, cl.failOver(b))
	_, err := c.Rollback(ctx, "a", 0, DeployOptions{})
	wantError(t, err, ErrUnconfirmed, `roll back "a"`)
	if n := cl.count("nimboRollback"); n != 1 {
		t.Errorf("sent it %d times", n)
	}

	for want, opts := range map[string]DeployOptions{"-1 -1": {}, "3 0": {Wait: 2500 * time.Millisecond, Probation: new(time.Duration)}} {
		if got, err := c.Rollback(ctx, "a", 7, opts); err != nil || got.Release != 7 || got.ID != want {
			t.Errorf("sent %+v, %v; want the times %s", got, err, want)
		}
	}
	_, err = c.Rollback(ctx, "a", -1, DeployOptions{})
	wantError(t, err, nil, "the release -1")
	_, err = c.Rollback(ctx, "a", 0, DeployOptions{Probation: new(-time.Second)})
	wantError(t, err, nil, "the probation -1s")
}

func TestWaiting(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start()
	c, ctx := cl.dial(a, b), t.Context()
	cl.on("nimboGetHealth", 2, cl.failOver(b))
	cl.script(Condition{Health: Health{State: HealthTrouble}}, during(deployTo("a-2", "probation")), during(deployTo("a-2", "done")), nil)
	answers := 0
	check(t, c.WaitHealthy(ctx, "a", func(Condition) { answers++ }))
	if answers != 3 {
		t.Errorf("it was healthy after %d answers, want 3", answers)
	}
	wantError(t, c.WaitHealthy(ctx, "a", nil), ErrNotAlive, `wait for "a"`)

	killed := Condition{Status: "KILLED", Health: Health{State: HealthStopped}}
	cl.script(killed, killed, nil)
	wantError(t, c.WaitHealthy(ctx, "a", nil), ErrNotAlive, "killed")
	check(t, c.WaitGone(ctx, "a", nil))
}

func TestHealthLeavesADeposedLeaderThatHasNoVerdict(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start("nimboGetHealth")
	c := cl.dial(a, b)
	cl.script(Condition{Health: Health{State: HealthUnknown}})
	cl.locked(func() { cl.leader = b })
	_, err := c.Health(t.Context(), "a")
	wantError(t, err, ErrUnsupported, "")
}

func TestAConnectionThatNimbusClosedIsDialledAgain(t *testing.T) {
	cl := newCluster(t)
	cl.idleTimeout = 100 * time.Millisecond
	cl.script(Condition{ID: "a-1"})
	c, ctx := cl.dial(cl.start()), t.Context()
	for _, call := range []func() error{
		func() error { _, err := c.Health(ctx, "a"); return err },
		func() error { _, err := c.Rollback(ctx, "a", 0, DeployOptions{}); return err },
		func() error { return c.Create(ctx, "k", io.MultiReader(strings.NewReader("a pipe")), CreateOptions{}) },
	} {
		before := c.idle[0]
		time.Sleep(4 * cl.idleTimeout)
		check(t, call())
		if c.idle[0] == before {
			t.Log("Nimbus had not closed the connection yet")
		}
	}
	if n := cl.count("nimboRollback"); n != 1 {
		t.Errorf("sent the rollback %d times", n)
	}
}
