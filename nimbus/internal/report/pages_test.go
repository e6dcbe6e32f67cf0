package report

import (
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// lines prints each row of a table.
func lines(rows map[string]*wire.ComponentAggregateStats) map[string]string {
	printed := map[string]string{}
	for key, row := range rows {
		printed[key] = line(row)
	}
	return printed
}

// line prints executors/tasks, emitted/transferred and acked/failed, and then what is special to the row's kind.
func line(row *wire.ComponentAggregateStats) string {
	c := row.CommonStats
	common := fmt.Sprintf("%d/%d out %d/%d acks %d/%d", *c.NumExecutors, *c.NumTasks, *c.Emitted, *c.Transferred, *c.Acked, *c.Failed)
	if row.GetType() == wire.ComponentType_SPOUT {
		return fmt.Sprintf("%s complete %v", common, *row.SpecificStats.Spout.CompleteLatencyMs)
	}
	b := row.SpecificStats.Bolt
	return fmt.Sprintf("%s executed %d in %v process %v capacity %v", common, *b.Executed, *b.ExecuteLatencyMs, *b.ProcessLatencyMs, *b.Capacity)
}

func TestTopologyPage(t *testing.T) {
	o := fixture(t)
	o.Base.ComponentDebug[o.ID] = &wire.DebugOptions{Enable: new(true), Samplingpct: new(5.0)}
	p := TopologyPage(o, conf.Map{"only.cluster": 1, "topology.name": "overridden"}, allTime, false, now)
	equal(t, "counts", []int32{*p.NumWorkers, *p.NumExecutors, *p.NumTasks, *p.UptimeSecs}, []int32{2, 8, 10, 1200})
	// Complete: (200×10 + 600×30) / 800. Execute: (2000×20 + 6000×60) / 8000. Process: (2000×8 + 6000×4) / 8000.
	// Capacity: the larger of 1000×20 ms in 100 s and 3000×60 ms in 600 s.
	equal(t, "spouts", lines(p.IDToSpoutAggStats), map[string]string{"words": "2/2 out 800/1600 acks 800/4 complete 25"})
	equal(t, "bolts", lines(p.IDToBoltAggStats),
		map[string]string{"sink": "2/4 out 0/0 acks 7960/40 executed 8000 in 50 process 5 capacity 0.3"})
	equal(t, "totals", p.TopologyStats, &wire.TopologyStats{
		WindowToEmitted:             map[string]int64{"600": 400, "10800": 0, "86400": 0, allTime: 800},
		WindowToTransferred:         map[string]int64{"600": 800, "10800": 0, "86400": 0, allTime: 1600},
		WindowToAcked:               map[string]int64{"600": 400, allTime: 800},
		WindowToFailed:              map[string]int64{"600": 2, allTime: 4},
		WindowToCompleteLatenciesMs: map[string]float64{"600": 25, allTime: 25},
	})
	equal(t, "last error", p.IDToBoltAggStats["sink"].LastError.Error, "newer")
	equal(t, "request", p.IDToBoltAggStats["sink"].CommonStats.ResourcesMap,
		map[string]float64{onHeap: 100, offHeap: 0, cpu: 10, "gpu": 1})
	equal(t, "debug", p.DebugOptions, o.Base.ComponentDebug[o.ID])
	shown, err := conf.ParseJSON([]byte(p.GetTopologyConf()))
	equal(t, "error", err, nil)
	equal(t, "conf", []string{shown.String("only.cluster"), shown.String("topology.name")}, []string{"1", "count"})
	equal(t, "timeout", fmt.Sprintf("%T %[1]v", shown[keyMessageTimeout]), "json.Number 45")
}

func TestTopologyPageWithSystem(t *testing.T) {
	p := TopologyPage(fixture(t), nil, "600", true, now)
	equal(t, "spouts", lines(p.IDToSpoutAggStats), map[string]string{"words": "2/2 out 414/800 acks 400/2 complete 25"})
	equal(t, "bolts", lines(p.IDToBoltAggStats), map[string]string{
		"sink":          "2/4 out 10/10 acks 3980/20 executed 4000 in 50 process 5 capacity 0.3",
		"__acker":       "1/1 out 5/5 acks 40/10 executed 50 in 0 process 0 capacity 0",
		"__eventlogger": "3/3 out 0/0 acks 0/0 executed 0 in 0 process 0 capacity 0",
	})
	equal(t, "emitted and acked", []int64{p.TopologyStats.WindowToEmitted["600"], p.TopologyStats.WindowToAcked["600"]},
		[]int64{429, 400})
}

func TestTopologyPageBeforeAnyBeat(t *testing.T) {
	o := fixture(t)
	o.Beats = nil
	p := TopologyPage(o, nil, "600", false, now)
	equal(t, "counts", []int{int(*p.NumWorkers), len(p.Workers), len(p.TopologyStats.WindowToEmitted)}, []int{0, 2, 0})
	equal(t, "spouts", lines(p.IDToSpoutAggStats), map[string]string{"words": "2/2 out 0/0 acks 0/0 complete 0"})
	equal(t, "last error", p.IDToBoltAggStats["sink"].LastError.Error, "newer")
}

func TestBoltPage(t *testing.T) {
	p := ComponentPage(fixture(t), "sink", "600", true)
	equal(t, "type", p.ComponentType, wire.ComponentType_BOLT)
	equal(t, "counts", []int{int(*p.NumExecutors), int(*p.NumTasks), len(p.Errors), len(p.GsidToInputStats)}, []int{2, 4, 2, 1})
	equal(t, "all time", line(p.WindowToStats[allTime]), "0/0 out 20/20 acks 7960/40 executed 8000 in 50 process 5 capacity 0")
	equal(t, "outputs", lines(p.SidToOutputStats),
		map[string]string{"__ack_ack": "0/0 out 10/10 acks 0/0 executed 0 in 0 process 0 capacity 0"})
	for id, row := range p.GsidToInputStats {
		equal(t, "input", id, fromWords)
		equal(t, "input", line(row), "0/0 out 0/0 acks 3980/20 executed 4000 in 50 process 5 capacity 0")
	}
	var executors []string
	for _, e := range p.ExecStats {
		executors = append(executors, e.ExecSummary.Host+" "+line(e.Stats))
	}
	equal(t, "executors", executors, []string{
		"host-a 0/0 out 5/5 acks 990/10 executed 1000 in 20 process 8 capacity 0.2",
		"host-b 0/0 out 5/5 acks 2990/10 executed 3000 in 60 process 4 capacity 0.3",
	})
}

func TestSpoutPage(t *testing.T) {
	p := ComponentPage(fixture(t), "words", "600", false)
	equal(t, "type", p.ComponentType, wire.ComponentType_SPOUT)
	equal(t, "outputs", lines(p.SidToOutputStats), map[string]string{"default": "0/0 out 400/800 acks 400/2 complete 25"})
}

func TestPageOfUnknownComponent(t *testing.T) {
	for id, kind := range map[string]wire.ComponentType{"nope": wire.ComponentType_SPOUT, "__nope": wire.ComponentType_BOLT} {
		p := ComponentPage(fixture(t), id, "600", true)
		equal(t, id, p.ComponentType, kind)
		equal(t, id+" executors", p.ExecStats, []*wire.ExecutorAggregateStats{})
	}
}

func TestEventLog(t *testing.T) {
	o := fixture(t)
	// 31 plus Java's hashes: 128, 129, 1772930 (of two UTF-16 units) and -2147483617. The three loggers start at task 2.
	for id, task := range map[string]int{"a": 4, "b": 2, "😀": 4, "polygenelubricants": 4} {
		equal(t, "task of "+id, o.eventLoggerTask(id), task)
	}
	a, b := ComponentPage(o, "a", "600", false), ComponentPage(o, "b", "600", false)
	equal(t, "places", fmt.Sprint(a.GetEventlogHost(), a.GetEventlogPort(), b.GetEventlogHost(), b.GetEventlogPort()),
		"host-b6701host-a6700")
}
