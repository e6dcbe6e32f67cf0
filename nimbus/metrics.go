package nimbus

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// verdictsInterval is how often a follower reads the leader's verdicts for its metrics.
const verdictsInterval = time.Second

// addGauges measures the state of the service.
func (s *service) addGauges() {
	m := s.Metrics
	m.Flag("ready", "Whether /readyz succeeds.", func() bool { return s.ready(context.Background()) == nil })
	m.Flag("leader", "Whether this Nimbus leads.", func() bool { return s.role.Term() != nil })
	m.Gauge("topologies", "Topologies, on the leader.", func() float64 { return float64(s.census().Topologies) })
	m.Gauge("topologies_in_trouble", "Topologies whose health is trouble, on the leader.",
		func() float64 { return float64(s.census().Health[topology.Trouble]) })
	for _, state := range topology.HealthStates {
		m.LabelledGauge("topology_health", "Topologies by the leader's verdict, on every Nimbus.", "state", string(state),
			func() float64 { return float64(s.healthCounts()[state]) })
	}
	m.Gauge("supervisors", "Live supervisors, on the leader.", func() float64 { return float64(s.census().Supervisors) })

	m.Gauge("sync_age_seconds", "Time since the local copies were last compared in full with the store.", func() float64 {
		if scanned := s.Mirror.Member().Scanned; !scanned.IsZero() {
			return time.Since(scanned).Seconds()
		}
		return time.Since(s.started).Seconds()
	})
	m.Flag("disk_writable", "Whether this Nimbus can write uploads and local copies to its disk.",
		func() bool { return s.diskProblem() == nil })
	m.Gauge("mirror_copies", "Local copies.", func() float64 { return float64(s.Mirror.Member().Copies) })
	m.Gauge("mirror_bytes", "Size of the local copies.", func() float64 { return float64(s.Mirror.Member().Bytes) })
	m.Gauge("mirror_missing_copies", "Copies that this Nimbus should hold and does not.",
		func() float64 { return float64(s.Mirror.Member().Missing) })
}

func (s *service) healthCounts() map[topology.HealthState]int {
	if term := s.role.Term(); term != nil {
		return term.Topologies.Census().Health
	}
	if counts := s.leadersCounts.Load(); counts != nil {
		return *counts
	}
	return nil
}

// countVerdicts reads what a follower's metrics say of health, since a scrape must not wait for ZooKeeper.
func (s *service) countVerdicts(ctx context.Context) error {
	if s.role.Term() != nil {
		s.leadersCounts.Store(nil)
		return nil
	}
	counts := map[topology.HealthState]int{}
	verdicts, current, err := s.State.Verdicts(ctx)
	switch {
	case err != nil:
		for _, count := range s.healthCounts() {
			counts[topology.Unknown] += count
		}
	case current:
		for _, verdict := range verdicts {
			counts[verdict.State]++
		}
	default:
		var ids []string
		ids, err = s.State.IDs(ctx)
		counts[topology.Unknown] = len(ids)
	}
	s.leadersCounts.Store(&counts)
	return err
}

// census is all zeros on a follower, so that a sum over the Nimbuses is right.
func (s *service) census() leader.Census {
	if term := s.role.Term(); term != nil {
		return term.Topologies.Census()
	}
	return leader.Census{}
}
