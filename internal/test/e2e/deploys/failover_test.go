package deploys

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func TestNextLeaderEndsADeployFromAnyPhase(t *testing.T) {
	t.Parallel()
	const passed, failed = "starting, draining, probation, finishing, done", "starting, draining, probation, rolling back, failed"
	for name, c := range map[string]struct {
		point string
		slots int
		// crashes is when the new version starts to crash: "at once", "after the switch" or never.
		crashes, phases string
	}{
		"starting":                    {point: "starting", phases: passed},
		"starting a bad version":      {point: "starting", crashes: "at once", phases: "starting, rolling back, failed"},
		"draining":                    {point: "draining", phases: passed},
		"probation":                   {point: "probation", phases: passed},
		"probation of a bad version":  {point: "probation", crashes: "after the switch", phases: failed},
		"finishing":                   {point: "finishing", phases: passed},
		"done":                        {point: "done", phases: passed},
		"failed":                      {point: "failed", crashes: "at once", phases: "starting, rolling back, failed"},
		"rolling back":                {point: "rolling-back", crashes: "after the switch", phases: failed},
		"probation after stopping":    {point: "probation", slots: 2, phases: passed},
		"rolling back after stopping": {point: "rolling-back", slots: 2, crashes: "at once", phases: failed},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, plan{crashAt: "deploy." + c.point, slots: c.slots})
			if c.crashes == "at once" {
				s.crashNew()
			}
			probation := 1
			if c.crashes != "" {
				probation = 600
			}
			_ = s.submit(ticket(probation)) // the leader may end before it answers
			if c.crashes == "after the switch" {
				s.await("the switch", func() bool { return s.condition(s.follower, "words").ID != s.old })
				s.crashNew()
			}
			s.await("the leader to crash", func() bool { return !s.first.Running() })
			drive.Equal(t, "its status", s.first.Wait(), 86)

			s.leader = s.follower
			var d client.Deploy
			s.await("the deploy to end", func() bool {
				d = s.progress()
				return d.Phase != "" && !d.UnderWay()
			})
			drive.Equal(t, "phases", phases(d), c.phases)
			if c.crashes == "" {
				s.leavesOnly(d.New, d.Old)
			} else {
				s.leavesOnly(d.Old, d.New)
			}
		})
	}
}

func TestDeployOutlastsALeaderOfTheLastRelease(t *testing.T) {
	s := newSite(t, plan{second: testbed.ReleasedBinary(t)})
	id := s.deploy(1)
	s.first.Terminate()
	s.follower.AwaitLead()
	s.first.Start()
	s.leader = drive.Dial(t, s.first.Addr)
	drive.Equal(t, "topologies", s.listing(s.follower), map[string]string{"words": s.old + " ACTIVE", "words-standby": id + " INACTIVE"})
	drive.Equal(t, "health", s.condition(s.leader, "words").Health.State, client.HealthUnknown)

	s.second.Terminate()
	s.awaitPhase("done")
	s.leavesOnly(id, s.old)
}
