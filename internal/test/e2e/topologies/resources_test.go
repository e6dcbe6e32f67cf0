package topologies

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// A simulated supervisor has 400% CPU, and WordCount has four executors with its acker.
func TestEvictionAndReturn(t *testing.T) {
	s, a := newSite(t, settings{"storm.scheduler": "org.apache.storm.scheduler.resource.ResourceAwareScheduler"})
	follower := s.join()
	supervisor := s.slots(a, "node", 4)
	low := a.Submit("low", `{"topology.workers": 3, "topology.acker.executors": 1, "topology.component.cpu.pcore.percent": 75}`)
	s.running(low, 1, supervisor)
	s.awaitSchedStatus(a, low, "Running - Fully Scheduled by DefaultResourceAwareStrategy")
	drive.Mentions(t, a.process.Run("describe", "low").Stdout, "starting") // and not in trouble for having fewer than three workers

	urgent := a.Submit("urgent", `{"topology.priority": 0, "topology.acker.executors": 1, "topology.component.cpu.pcore.percent": 98}`)
	s.running(urgent, 1, supervisor)
	s.running(low, 0, supervisor)
	s.awaitSchedStatus(follower, low, "it lacks 292% CPU")
	s.await("describe to say why", func() bool { return strings.Contains(a.process.Try("describe", "low").Stdout, "it lacks 292% CPU") })
	drive.Equal(t, "the evicted topology's status", a.Status("low"), "ACTIVE")
	drive.Mentions(t, a.process.Log(), `reason="evicted for `+urgent)
	for _, n := range []*server{a, follower} {
		node := s.summaryOf(n, "node")
		drive.Equal(t, "used and fragmented", []float64{node.GetUsedCPU(), node.GetUsedMem(), node.GetFragmentedCPU()}, []float64{392, 512, 8})
	}

	kept := supervisor.Workers(urgent)
	a.process.Terminate()
	s.awaitLead(follower)
	s.awaitSchedStatus(follower, urgent, "Fully Scheduled")
	drive.Equal(t, "the workers under a new leader", supervisor.Workers(urgent), kept)
	follower.Kill("urgent")
	s.running(low, 1, supervisor)
}

func TestPoolsAreReadAgainFromTheirFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pools.yaml")
	write := func(pools string) {
		drive.Must(t, os.WriteFile(file, []byte("multitenant.scheduler.user.pools: "+pools), 0o644))
	}
	write("{}")
	s, a := newSite(t, everySecond, settings{
		"storm.scheduler":             "org.apache.storm.scheduler.multitenant.MultitenantScheduler",
		"scheduler.config.loader.uri": "file://" + file, "scheduler.config.cache.expiration.secs": 1,
	})
	s.slots(a, "node", 4)
	id := a.Submit("job", twoWorkers)
	s.awaitSchedStatus(a, id, "Fully Scheduled")

	owner := s.base(id).GetOwner()
	write("{" + owner + ": 2}")
	s.awaitSchedStatus(a, id, "Scheduled Isolated on 1 Nodes")
	write("{" + owner + ": many}")
	s.await("the fault to be logged", func() bool { return strings.Contains(a.process.Log(), "keeping the users' pools as they were") })
	drive.Equal(t, "the guarantee", must(a.GetOwnerResourceSummaries(t.Context(), owner))(t)[0].GetIsolatedNodeGuarantee(), 2)
}
