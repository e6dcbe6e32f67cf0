package storm

import (
	"flag"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var deploys = flag.Int("deploys", 0, "measure the pause of this many deploys")

// TestPauseOfADeploy is a benchmark. Each deploy changes the graph, on Storm's default intervals and with the default wait.
func TestPauseOfADeploy(t *testing.T) {
	if *deploys == 0 {
		t.Skip("it measures only with -deploys")
	}
	s := startDeploySite(t, 2, true)
	var longest time.Duration
	lost := 0
	for i := range *deploys {
		s.awaitHealthy(s.nimbo, "chain")
		stages := []string{testbed.Relay, testbed.Relay}[:2-i%2]
		old, began := s.id, time.Now()
		s.nimbo.Run("deploy --probation 5", s.chain.Args(2, stages...)...)
		s.id = s.idOf("chain")
		s.awaitServing()

		pause := s.chain.LongestPause(began)
		longest = max(longest, pause)
		lost += s.chain.Lost(old)
		t.Logf("deploy %d: acks paused for %.2f s, and %d tuples were lost", i+1, pause.Seconds(), s.chain.Lost(old))
	}
	t.Logf("%d deploys: longest pause %.2f s, %d tuples lost, %d overlaps of the versions' spouts",
		*deploys, longest.Seconds(), lost, s.chain.Overlaps())
}
