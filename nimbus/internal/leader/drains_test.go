package leader

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The hosts of the supervisors "node" and "spare".
const (
	nodeHost  = "127.0.0.1"
	spareHost = "127.0.0.2"
)

// twoOnNode returns a topology that has both slots of "node", and then adds "spare", which has two more.
func (b *bench) twoOnNode() string {
	id := b.assigned("job")
	drive.Must(b.t, b.Changes.Rebalance(auth.Nimbus, b.get(id), &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(2))}))
	b.await("the rebalance", func() bool { return len(b.get(id).Assignment.Workers()) == 2 })
	info := &wire.SupervisorInfo{Hostname: spareHost, ServerPort: new(int32(testbed.FreePort(b.t))), Meta: []int64{6700, 6701}}
	drive.Must(b.t, b.zk.Multi(b.t.Context(), coord.Create("/supervisors/spare", must(wire.Marshal(info)))))
	b.await("the spare supervisor", func() bool { return b.Topologies.supervisors.all()["spare"] != nil })
	return id
}

// steady makes it seem that a topology's workers have reported for long enough.
func (b *bench) steady(id string) {
	now := time.Now()
	b.Topologies.find(id).workers.each(func(w *report.Worker) {
		for then := now.Add(-report.SteadyAfter); !w.Steady(); then = then.Add(time.Second) {
			w.Hear(0, time.Time{}, then)
		}
	})
	b.Topologies.changed.Raise()
}

func (b *bench) slotsOf(id string) (names []string) {
	for _, slot := range slices.SortedFunc(maps.Keys(b.get(id).Assignment.Workers()), assignment.Slot.Compare) {
		names = append(names, slotName(slot))
	}
	return names
}

// awaitWait waits until a round has left the second worker of "node" there for the reason.
func (b *bench) awaitWait(want schedule.Wait) {
	b.t.Helper()
	b.await(fmt.Sprint(want), func() bool {
		b.Topologies.changed.Raise()
		return b.Scheduler.Waits()[assignment.Slot{Node: "node", Port: 6701}] == want
	})
}

func TestDrainMovesOneAtATimeAcrossTerms(t *testing.T) {
	b := newBench(t)
	id := b.twoOnNode()
	b.steady(id)
	drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, true))
	drive.Equal(t, "slots", b.slotsOf(id), []string{"node:6701", "spare:6700"})
	launching := schedule.Wait{Reason: "its topology's worker on 127.0.0.2:6700 is not steady yet"}
	b.awaitWait(launching)

	b.between(func() { // the last verdict is from before the move
		healthy := topology.Health{State: topology.Healthy, Since: time.Unix(slices.Max(slices.Collect(maps.Values(b.get(id).Assignment.Started))), 0)}
		op := must(b.parts.State.SetVerdicts(t.Context(), b.fence.latch, map[string]topology.Verdict{id: {Health: healthy}}))
		drive.Must(t, b.zk.Multi(t.Context(), op))
	})
	drive.Equal(t, "drained hosts", b.Scheduler.DrainedHosts(), []string{nodeHost})
	b.Topologies.find(id).workers.each(func(w *report.Worker) {
		w.Proven = w.Proven || w.Slot.Node == "node" // it may have been started in the same second
		w.Hear(0, time.Time{}, time.Now())
	})
	b.awaitWait(launching)

	b.Topologies.find(id).workers.each(func(w *report.Worker) { w.Period = time.Second })
	b.awaitWait(schedule.Wait{Reason: "its topology's worker on 127.0.0.2:6700 keeps restarting", Stuck: true})
	drive.Equal(t, "slots", b.slotsOf(id), []string{"node:6701", "spare:6700"})

	b.Topologies.find(id).workers.each(func(w *report.Worker) { *w = report.Worker{Slot: w.Slot} })
	b.steady(id)
	b.await("the second move", func() bool { return slices.Equal(b.slotsOf(id), []string{"spare:6700", "spare:6701"}) })
}

func TestDrainLeavesAPendingActionAlone(t *testing.T) {
	for reason, begin := range map[string]func(b *bench, id string) error{
		"its topology has been killed, and is about to end": func(b *bench, id string) error { return b.Changes.Kill(b.get(id), new(int32(1000))) },
		"its topology is being rebalanced": func(b *bench, id string) error {
			return b.Changes.Rebalance(auth.Nimbus, b.get(id), &wire.RebalanceOptions{WaitSecs: new(int32(1000))})
		},
	} {
		t.Run(reason, func(t *testing.T) {
			b := newBench(t)
			id := b.twoOnNode()
			b.steady(id)
			drive.Must(t, begin(b, id))
			drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, true))
			b.awaitWait(schedule.Wait{Reason: reason})
			drive.Equal(t, "slots", b.slotsOf(id), []string{"node:6700", "node:6701"})
		})
	}
}

func TestWhichHostsCanBeDrained(t *testing.T) {
	b := newBench(t)
	set := func(host string, drained bool) error { return b.Scheduler.SetDrained(t.Context(), host, drained) }
	b.twoOnNode()
	for _, drained := range []bool{true, false} {
		drive.Mentions(t, fmt.Sprint(set("typo", drained)), `"typo"`, "nimbo supervisors")
	}
	drive.Must(t, errors.Join(set(spareHost, false), set(spareHost, true), set(spareHost, true)))

	b.between(func() {
		drive.Must(t, b.zk.Multi(t.Context(), coord.Delete("/supervisors/node", coord.AnyVersion), coord.Delete("/supervisors/spare", coord.AnyVersion)))
	})
	drive.Must(t, set(nodeHost, true)) // it still has workers
	drive.Must(t, errors.Join(set(spareHost, true), set(spareHost, false), set(spareHost, false)))
	drive.Equal(t, "the stored hosts", must(b.parts.State.Drained(t.Context())), []string{nodeHost})

	drive.Must(t, b.zk.Multi(t.Context(), coord.Set(b.fence.latch, nil, coord.AnyVersion)))
	drive.Equal(t, "a deposed leader is refused", errors.Is(set(nodeHost, false), ErrNotLeader), true)
	drive.Equal(t, "the stored hosts", must(b.parts.State.Drained(t.Context())), []string{nodeHost})
}

func TestDrainedHostsAreBounded(t *testing.T) {
	b := newBench(t)
	b.between(func() {
		drive.Must(t, b.zk.Multi(t.Context(), must(b.parts.State.SetDrained(t.Context(), []string{strings.Repeat("h", 512<<10-20)}))))
	})
	drive.Mentions(t, fmt.Sprint(b.Scheduler.SetDrained(t.Context(), nodeHost, true)), "over 512 KiB")
	drive.Equal(t, "it is drained", b.Scheduler.Drained(nodeHost), false)

	b.between(func() {
		drive.Must(t, b.zk.Multi(t.Context(), coord.Set("/nimbo/drains", []byte("garbled"), coord.AnyVersion)))
	})
	drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, true))
}

// lines collects a log.
type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lines) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

func TestAssignmentIsLoggedOnceItIsWritten(t *testing.T) {
	b := newBench(t)
	log := new(lines)
	b.stop()
	parts := b.parts
	parts.Log = slog.New(slog.NewTextHandler(log, nil))
	b.begin(parts)
	drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, true))
	id := b.submit("job", drive.WordCount())
	b.zk.path.Store(new("/assignments/" + id))
	drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, false))
	b.await("the failure", func() bool { return log.count("cannot write an assignment") == 1 })
	drive.Equal(t, "lines before the write", log.count("workers assigned"), 0)

	b.zk.path.Store(nil)
	b.await("the assignment", func() bool { return b.get(id).Assignment != nil })
	drive.Must(t, b.Scheduler.SetDrained(t.Context(), nodeHost, true)) // which runs another round
	drive.Equal(t, "lines", log.count(`msg="workers assigned" topology=`+id+` reason="new topology" workers=1 to=127.0.0.1:6700`), 1)
}
