package report

import (
	"context"
	"flag"
	"fmt"
	"math"
	"reflect"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

func TestInfo(t *testing.T) {
	o := fixture(t)
	info := Info(o, now)
	var executors []string
	for _, e := range info.Executors {
		executors = append(executors, fmt.Sprintf("%s %d-%d %s:%d up %d emitted %v", e.ComponentID,
			e.ExecutorInfo.TaskStart, e.ExecutorInfo.TaskEnd, e.Host, e.Port, e.UptimeSecs, emitted(e.Stats)))
	}
	equal(t, "executors", executors, []string{
		"__acker 1-1 host-a:6700 up 100 emitted map[__ack_ack:5]",
		"__eventlogger 2-2 host-a:6700 up 0 emitted map[]",
		"__eventlogger 3-3 host-b:6701 up 0 emitted map[]",
		"__eventlogger 4-4 host-b:6701 up 0 emitted map[]",
		"sink 5-6 host-a:6700 up 100 emitted map[__ack_ack:5]",
		"sink 7-8 host-b:6701 up 1000 emitted map[__ack_ack:5]",
		"words 9-9 host-a:6700 up 100 emitted map[__ack_init:7 default:100]",
		"words 10-10 host-b:6701 up 1000 emitted map[__ack_init:7 default:300]",
	})
	equal(t, "errors", info.Errors,
		map[string][]*wire.ErrorInfo{"__acker": nil, "__eventlogger": nil, "sink": o.Errors["sink"], "words": nil})
}

func emitted(stats *wire.ExecutorStats) map[string]int64 {
	if stats == nil {
		return nil
	}
	return stats.Emitted["600"]
}

func workerLines(workers []*wire.WorkerSummary) (lines []string) {
	for _, w := range workers {
		lines = append(lines, fmt.Sprintf("%s:%d up %d, %v MB, %d executors %v",
			*w.Host, *w.Port, *w.UptimeSecs, *w.AssignedMemonheap, *w.NumExecutors, w.ComponentToNumTasks))
	}
	return lines
}

func TestWorkers(t *testing.T) {
	o := fixture(t)
	equal(t, "all", workerLines(Workers(o, "", false)), []string{
		"host-a:6700 up 100, 400 MB, 4 executors map[sink:2 words:1]",
		"host-b:6701 up 1000, 400 MB, 4 executors map[sink:2 words:1]",
	})
	equal(t, "one node's", workerLines(Workers(o, "b", true)),
		[]string{"host-b:6701 up 1000, 400 MB, 4 executors map[__eventlogger:2 sink:2 words:1]"})
	equal(t, "an idle node's", Workers(o, "c", true), []*wire.WorkerSummary{})
}

func TestDamagedTopologyIsStillShown(t *testing.T) {
	o := fixture(t)
	o.SchedStatus = "no free slots"
	damage(o)
	summary, info, page := Summary(o.Topology, 0, now), Info(o, now), TopologyPage(o, nil, "600", false, now)
	for _, status := range []string{summary.GetSchedStatus(), info.GetSchedStatus(), page.GetSchedStatus()} {
		equal(t, "sched_status", status, o.Problem.Error())
	}
	equal(t, "counts", []int{int(summary.NumTasks), len(info.Executors), int(*page.NumTasks)}, []int{10, 8, 10})
	equal(t, "conf", page.GetTopologyConf(), `{"topology.message.timeout.secs":30}`)
	equal(t, "acked", page.TopologyStats.WindowToAcked["600"], 400)
	equal(t, "workers", workerLines(Workers(o, "a", true)), []string{"host-a:6700 up 100, 400 MB, 4 executors map[]"})
}

func TestOddBeats(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		equal(t, "seeding", flag.Set("rapid.seed", "1"), nil)
	}
	rapid.Check(t, func(rt *rapid.T) {
		o := fixture(t)
		o.Beats = rapid.MapOf(rapid.SampledFrom([]assignment.Slot{slotA, slotB, {}}), oddBeat).Draw(rt, "beats")
		switch rapid.IntRange(0, 5).Draw(rt, "state") {
		case 4:
			damage(o)
		case 5:
			o.Assignment = nil
		}
		window, system := oddWindow.Draw(rt, "window"), rapid.Bool().Draw(rt, "system")
		page := TopologyPage(o, nil, window, system, now)
		if !reflect.DeepEqual(page, TopologyPage(o, nil, window, system, now)) {
			rt.Fatal("two pages of the same state differ")
		}
		replies := []thrift.TStruct{page, Info(o, now)}
		for _, id := range []string{"words", "sink", "__acker", "nope", ""} {
			p := ComponentPage(o, id, window, system)
			if p.WindowToStats == nil || p.SidToOutputStats == nil || p.ExecStats == nil || p.Errors == nil ||
				p.ResourcesMap == nil || p.ComponentType == wire.ComponentType_BOLT && p.GsidToInputStats == nil {
				rt.Fatalf("the page of %q omits something that the UI needs: %v", id, p)
			}
			replies = append(replies, p)
		}
		for _, reply := range replies {
			if err := reply.Write(t.Context(), finiteOnly{thrift.NewTBinaryProtocolConf(thrift.NewTMemoryBuffer(), nil)}); err != nil {
				rt.Fatal(err)
			}
		}
	})
}

// finiteOnly refuses to write what JSON cannot express.
type finiteOnly struct{ thrift.TProtocol }

func (p finiteOnly) WriteDouble(ctx context.Context, x float64) error {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return fmt.Errorf("%v in a reply", x)
	}
	return p.TProtocol.WriteDouble(ctx, x)
}

var (
	oddWindow = rapid.SampledFrom([]string{"600", allTime, "86400", "", "soon"})
	oddStream = rapid.SampledFrom([]string{"default", "__ack_ack", ""})
	oddInput  = rapid.SampledFrom([]*wire.GlobalStreamId{fromWords, {ComponentId: "sink", StreamId: "__ack_ack"}, {}})
	oddCount  = rapid.SampledFrom([]int64{0, 1, 3, -1, math.MaxInt64, math.MinInt64})
	oddFloat  = rapid.SampledFrom([]float64{0, 0.1, -7, math.NaN(), math.Inf(1), math.Inf(-1), math.MaxFloat64})

	oddBeat = rapid.Custom(func(t *rapid.T) *wire.ClusterWorkerHeartbeat {
		beat := &wire.ClusterWorkerHeartbeat{
			UptimeSecs: rapid.Int32().Draw(t, "uptime"), ExecutorStats: map[*wire.ExecutorInfo]*wire.ExecutorStats{},
		}
		for _, tasks := range [][2]int32{{-1, -1}, {1, 1}, {5, 6}, {7, 8}, {9, 9}, {10, 10}, {99, 3}} {
			beat.ExecutorStats[&wire.ExecutorInfo{TaskStart: tasks[0], TaskEnd: tasks[1]}] = oddStats(t)
		}
		return beat
	})
)

// oddStats has a spout's figures, a bolt's, both or neither, or is missing a level altogether.
func oddStats(t *rapid.T) *wire.ExecutorStats {
	shape := rapid.IntRange(0, 5).Draw(t, "shape")
	if shape == 5 {
		return nil
	}
	out := func() map[string]map[string]int64 { return oddTable(t, oddStream, oddCount) }
	in := func() map[string]map[*wire.GlobalStreamId]int64 { return oddTable(t, oddInput, oddCount) }
	stats := &wire.ExecutorStats{Emitted: out(), Transferred: out(), Rate: oddFloat.Draw(t, "rate")}
	if shape < 4 {
		stats.Specific = new(wire.ExecutorSpecificStats)
	}
	if shape == 0 || shape == 2 {
		stats.Specific.Spout = &wire.SpoutStats{Acked: out(), Failed: out(), CompleteMsAvg: oddTable(t, oddStream, oddFloat)}
	}
	if shape == 1 || shape == 2 {
		stats.Specific.Bolt = &wire.BoltStats{
			Acked: in(), Failed: in(), Executed: in(),
			ExecuteMsAvg: oddTable(t, oddInput, oddFloat), ProcessMsAvg: oddTable(t, oddInput, oddFloat),
		}
	}
	return stats
}

func oddTable[K comparable, V any](t *rapid.T, key *rapid.Generator[K], value *rapid.Generator[V]) map[string]map[K]V {
	return rapid.MapOfN(oddWindow, rapid.MapOfN(key, value, 0, 2), 0, 3).Draw(t, "table")
}
