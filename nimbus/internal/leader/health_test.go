package leader

import (
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestWorkersRecordOutlivesTheTermAndReachesFollowers(t *testing.T) {
	b := newBench(t)
	id := b.assigned("job")
	follower := stored.Source{State: b.parts.State, Definitions: b.parts.Definitions}
	followers := func() topology.Health { return must(follower.ByID(t.Context(), id)).Health }
	record := topology.WorkerRecord{Restarts: 3, Period: time.Minute}
	b.Topologies.find(id).workers.each(func(w *report.Worker) { w.WorkerRecord = record })
	b.await("the follower's verdict", func() bool { return followers().State == topology.Trouble })
	verdict := b.get(id).Health

	b.between(func() {})
	b.await("the next leader's verdict", func() bool { return b.get(id).Health.State == topology.Trouble })
	drive.Equal(t, "the record", must(b.Health.Evidence(id)).Workers[0].WorkerRecord, record)
	drive.Equal(t, "trouble since the same time", b.get(id).Health.Since.Equal(verdict.Since), true)

	b.stop()
	drive.Must(t, b.zk.Multi(t.Context(), coord.Delete("/leader-lock/latch-1", coord.AnyVersion)))
	drive.Equal(t, "without a leader", followers().State, topology.Unknown)
}

func TestWorkerIsHeardOnlyFromWhereItIsAssigned(t *testing.T) {
	one, two := assignment.Executor{Start: 1, End: 1}, assignment.Executor{Start: 2, End: 2}
	slot := assignment.Slot{Node: "here-numa-0", Port: 6700}
	for name, c := range map[string]struct {
		supervisor string
		executors  []assignment.Executor
		heard      bool
	}{
		"its supervisor":       {"here", []assignment.Executor{one, two}, true},
		"itself":               {"", []assignment.Executor{two, one}, true},
		"its last supervisor":  {"there", []assignment.Executor{one, two}, false},
		"before a rebalance":   {"here", []assignment.Executor{one}, false},
		"with no executor now": {"here", nil, false},
	} {
		var ws workers
		ws.follow(&assignment.Assignment{Executors: map[assignment.Executor]assignment.Slot{one: slot, two: slot}}, nil)
		ws.hear(c.supervisor, []*wire.SupervisorWorkerHeartbeat{drive.Worker{Executors: c.executors}.Heartbeat()}, time.Time{})
		drive.Equal(t, name, !ws.all()[0].Heard.IsZero(), c.heard)
	}
}
