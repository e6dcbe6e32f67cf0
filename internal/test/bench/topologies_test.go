package bench

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// stormRound is the default nimbus.monitor.freq.secs: the time from the end of one scheduling round to the next.
const stormRound = 10 * time.Second

// prepareCluster registers a supervisor, and warms up submission more cheaply than big jars or Storm's timer allow.
func (s *session) prepareCluster() *drive.Supervisor {
	supervisor := drive.StartSupervisor(s.t, s.nimbus.zk, drive.SupervisorConfig{ID: s.name(), Seeds: []string{s.nimbus.addr}})
	names := s.manyNames(scaled(30))
	for _, name := range names {
		_, location := s.java.uploadJar(s.small)
		s.java.time("submit", name, location)
		s.java.time("kill", name)
	}
	for _, name := range names {
		s.await("/storms", name, false)
	}
	return supervisor
}

// withJar uploads a jar and has submit submit it. Then it checks the topology's jar, and leaves nothing big behind.
func (s *session) withJar(jar *content, submit func(name, location string) time.Duration) float64 {
	name, purge := s.name(), s.noteObjects()
	jar.renew(s.t)
	_, location := s.java.uploadJar(jar)
	took := submit(name, location)

	key := drive.JarKey(s.await("/storms", name, true))
	s.java.time("download", jar.path, key)
	s.java.time("kill", name)
	s.await("/storms", name, false)
	s.java.time("delete", key)
	s.purgeInbox(jar, location)
	purge(jar, 1)
	return inMillis(took)
}

// submit follows the upload at once, as `storm jar` does.
func (s *session) submit() []float64 {
	defer s.prepareCluster().Vanish()
	return repeat(1, func() float64 {
		quiet()
		return s.withJar(s.jar, func(name, location string) time.Duration { return s.java.time("submit", name, location) })
	})
}

// assign times from the start of the call until the assignment is in ZooKeeper. The jar is small.
//
// Storm assigns on a timer. Each repetition submits at a random moment in its own share of the period, so that few of
// them give a steady median. Nimbo assigns on the event, so it only gets time to fall quiet.
func (s *session) assign() []float64 {
	defer s.prepareCluster().Vanish()
	var round time.Time // when Storm last assigned
	once := func(phase float64) float64 {
		return s.withJar(s.small, func(name, location string) time.Duration {
			if s.server != storm {
				time.Sleep(200*time.Millisecond + rand.N(100*time.Millisecond))
			} else if !round.IsZero() {
				time.Sleep((stormRound + time.Duration(phase*float64(stormRound)) - time.Since(round)%stormRound) % stormRound)
			}
			began := time.Now()
			s.java.send("submit", name, location) // the assignment may come before the reply
			id := s.await("/assignments", name, true)
			round = time.Now()
			s.java.receive()
			s.checkAssignment(id)
			return round.Sub(began)
		})
	}
	once(0)
	samples := make([]float64, *repsFlag)
	for i := range samples {
		samples[i] = once((float64(i) + rand.Float64()) / float64(len(samples)))
	}
	return samples
}

func (s *session) checkAssignment(id string) {
	node, err := s.nimbus.zk.Get(s.t.Context(), "/assignments/"+id)
	drive.Must(s.t, err)
	var a assignment.Assignment
	drive.Must(s.t, wire.Unmarshal(node.Data, &a))
	drive.Equal(s.t, "the workers of "+id, len(a.Workers()), 2)
}

// await watches a directory until it has, or lacks, a node for the named topology. It returns the topology's id.
func (s *session) await(dir, name string, present bool) (id string) {
	ctx, cancel := context.WithTimeout(s.t.Context(), drive.Patience)
	defer cancel()
	for {
		changed, err := s.nimbus.zk.WatchChildren(ctx, dir)
		drive.Must(s.t, err)
		ids, err := coord.List(ctx, s.nimbus.zk, dir)
		drive.Must(s.t, err)
		id = ""
		for _, candidate := range ids {
			if strings.HasPrefix(candidate, name+"-") {
				id = candidate
			}
		}
		if (id != "") == present {
			return id
		}
		select {
		case <-changed:
		case <-ctx.Done():
			s.t.Fatalf("gave up waiting for a change to %s in %s", name, dir)
		}
	}
}
