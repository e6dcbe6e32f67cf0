package topologies

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// No timer runs and no supervisor polls, so each step needs its own round and its own push.
func TestEventsStartRounds(t *testing.T) {
	s, a := newSite(t)
	first := s.slots(a, "first", 2)
	one := a.Submit("one", twoWorkers)
	placed := s.running(one, 2, first)
	s.awaitSchedStatus(a, one, "")

	two := a.Submit("two", twoWorkers)
	s.awaitSchedStatus(a, two, "Has 0 of 2 workers, and 5 of 5 executors are not running: no slot is free")
	second := s.slots(a, "second", 1)
	s.running(two, 1, second)
	s.awaitSchedStatus(a, two, "Has 1 of 2 workers: no slot is free")
	drive.Equal(t, "the workers that were there before", first.Workers(one), placed)

	drive.Must(t, a.Rebalance(t.Context(), "one", &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(1))}))
	s.running(one, 1, first, second)
	s.running(two, 2, first, second)
	s.awaitSchedStatus(a, two, "")

	three := a.Submit("three", twoWorkers)
	a.Kill("two")
	s.running(three, 2, first, second)
	s.running(two, 0, first, second)
}

func TestPollsMakeUpForLostPushes(t *testing.T) {
	s, a := newSite(t)
	deaf := s.supervisor(drive.SupervisorConfig{ID: "deaf", Deaf: true, Poll: often})
	id := a.Submit("job", twoWorkers)
	s.running(id, 2, deaf)
	a.Kill("job")
	s.running(id, 0, deaf)
	drive.Equal(t, "pushes", deaf.Pushes.Load(), 0)
}

func TestNUMAZonesAreNodes(t *testing.T) {
	for name, config := range map[string]drive.SupervisorConfig{"pushed": {}, "polled": {Deaf: true, Poll: often}} {
		t.Run(name, func(t *testing.T) {
			s, a := newSite(t)
			config.ID, config.Slots, config.Zones = "big", 1, 2
			supervisor := s.supervisor(config)
			// A push for one zone that left out the others would end their workers.
			for i, name := range []string{"one", "two", "three"} {
				a.Submit(name, "{}")
				s.running("", i+1, supervisor)
			}
			for _, w := range supervisor.Workers("") {
				view := must(a.GetSupervisorAssignments(t.Context(), w.Node))(t)
				drive.Equal(t, "the topologies of "+w.Node, keysOf(view.StormAssignment), []string{w.Topology})
			}
		})
	}
}

func TestDeadWorkerIsReassigned(t *testing.T) {
	s, a := newSite(t, impatient)
	supervisor, id := s.slots(a, "node", 3), a.Submit("job", twoWorkers)
	before := s.running(id, 2, supervisor)
	s.outlast(supervisor, before[0])
	s.await("the new worker", func() bool { return supervisor.Workers(id)[0].Slot != before[0].Slot })
	now := supervisor.Workers(id)
	drive.Equal(t, "the healthy worker", now[0], before[1])
	drive.Equal(t, "the new worker's executors", now[1].Executors, before[0].Executors)
}

func TestLostSupervisorsWorkersStayWhileTheyReport(t *testing.T) {
	s, a := newSite(t, impatient)
	lost, id := s.slots(a, "lost", 2), a.Submit("job", twoWorkers)
	workers := s.running(id, 2, lost)
	spare := s.slots(a, "spare", 2)
	lost.Crash()
	s.await("the supervisor to be unlisted", func() bool { return s.summaryOf(a, "lost") == nil })
	s.outlast(lost, workers[0])
	drive.Equal(t, "the slot of the worker that reports", s.slotOf(workers[1]), workers[1].Slot)
	drive.Equal(t, "its host", s.assignment(id).Hosts["lost"], lost.Host)

	lost.Vanish()
	s.running(id, 2, spare)
	drive.Equal(t, "nodes", keysOf(s.assignment(id).Hosts), []string{"spare"})
}

func TestStorm1WorkersBeatInZooKeeper(t *testing.T) {
	for name, config := range map[string]drive.SupervisorConfig{
		"i32 gzip": {}, "i64 gzip": {WideTime: true}, "i32 zstd": {Zstd: true}, "i64 zstd": {WideTime: true, Zstd: true},
	} {
		t.Run(name, func(t *testing.T) {
			storm1 := t.TempDir()
			drive.Must(t, os.WriteFile(filepath.Join(storm1, "defaults.yaml"), []byte("topology.message.timeout.secs: 30\n"), 0o644))
			s, a := newSite(t, impatient, everySecond, settings{"supervisor.worker.version.classpath.map": settings{"1.2.4": storm1}})
			config.ID, config.Storm1 = "old", true
			supervisor, code := s.supervisor(config), drive.WordCount()
			code.StormVersion = new("1.2.4")
			id := s.submit(a, "job", twoWorkers, code)
			workers := s.running(id, 2, supervisor)
			// Both beats have changed since Nimbo first saw them, so one that counted only once would time out first.
			s.await("some beats", func() bool {
				beats := s.Znodes("/workerbeats/" + id)
				return len(beats) == 2 && beats[keysOf(beats)[0]].Version > 10
			})
			s.outlast(supervisor, workers[0]) // its last beat stays in ZooKeeper
			drive.Equal(t, "the slot of the worker that beats", s.slotOf(workers[1]), workers[1].Slot)
			drive.Equal(t, "memory", s.summaryOf(a, "old").TotalResources["supervisor.memory.capacity.mb"], 4096)
		})
	}
}
