package scale

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// BenchmarkRecover runs 1,500 topologies of three workers on 200 simulated supervisors, loses the supervisors,
// ZooKeeper's data and Nimbo's disk, and brings the topologies back from the bucket.
//
//	recover-s  `nimbo recover`, from exec to exit. The target is under 30 s
//	leading-s  from the exec of a Nimbo after that until it leads and lists every topology
func BenchmarkRecover(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		s := newSite(b, 200/divisor, 32, 1500/divisor)
		before := s.statuses()
		s.loseAllButTheBucket()

		began := time.Now()
		output := s.nimbo.Run("recover --json")
		b.ReportMetric(time.Since(began).Seconds(), "recover-s")
		s.checkAllRestored(output.Stdout)

		began = time.Now()
		s.nimbo.Start()
		s.client = drive.DialLeader(b, s.nimbo.Addr)
		await(b, "Nimbo to list every topology", func() bool { return len(s.statuses()) == s.topologies })
		b.ReportMetric(time.Since(began).Seconds(), "leading-s")
		drive.Equal(b, "the topologies", s.statuses(), before)
	})
}

// statuses returns each topology's status, by id.
func (s *site) statuses() map[string]string {
	statuses := map[string]string{}
	for _, topology := range s.info().Topologies {
		statuses[topology.ID] = topology.Status
	}
	return statuses
}

func (s *site) loseAllButTheBucket() {
	for _, supervisor := range s.supervisors {
		supervisor.Vanish()
	}
	s.nimbo.Kill()
	s.nimbo.Wipe()
	s.ZooKeeper.Stop(0)
	s.ZooKeeper.Wipe()
	s.ZooKeeper.Start(0)
}

func (s *site) checkAllRestored(report string) {
	var recovered struct{ Topologies []struct{ Outcome string } }
	drive.Must(s.b, json.Unmarshal([]byte(report), &recovered))
	outcomes := map[string]int{}
	for _, topology := range recovered.Topologies {
		outcomes[topology.Outcome]++
	}
	drive.Equal(s.b, "outcomes", outcomes, map[string]int{"restored": s.topologies})
}
