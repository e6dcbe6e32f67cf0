package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Capacity is measured over the last ten minutes, whichever window is shown.
const (
	capacityWindow = "600"
	capacitySecs   = 600
)

// windows are the periods that workers count over. Any other is ignored: the UI could not name it.
var windows = []string{capacityWindow, "10800", "86400", ":all-time"}

// A tally is the figures of any set of streams and executors. Its times are totals, so that adding tallies weights
// their latencies.
type tally struct {
	executors, tasks                              int32
	emitted, transferred, acked, failed, executed int64
	completeMs, executeMs, processMs              float64
	capacity                                      float64 // of the busiest executor
}

func (t *tally) add(other tally) {
	t.executors += other.executors
	t.tasks += other.tasks
	t.emitted += other.emitted
	t.transferred += other.transferred
	t.acked += other.acked
	t.failed += other.failed
	t.executed += other.executed
	t.completeMs += other.completeMs
	t.executeMs += other.executeMs
	t.processMs += other.processMs
	t.capacity = max(t.capacity, other.capacity)
}

// reply gives the tally as a spout's or a bolt's.
func (t tally) reply(spout bool) *wire.ComponentAggregateStats {
	specific := new(wire.SpecificAggregateStats)
	if spout {
		specific.Spout = &wire.SpoutAggregateStats{CompleteLatencyMs: new(mean(t.completeMs, t.acked))}
	} else {
		specific.Bolt = &wire.BoltAggregateStats{
			ExecuteLatencyMs: new(mean(t.executeMs, t.executed)), ProcessLatencyMs: new(mean(t.processMs, t.executed)),
			Executed: &t.executed, Capacity: &t.capacity,
		}
	}
	return &wire.ComponentAggregateStats{
		Type: new(componentType(spout)), SpecificStats: specific,
		CommonStats: &wire.CommonAggregateStats{
			NumExecutors: &t.executors, NumTasks: &t.tasks,
			Emitted: &t.emitted, Transferred: &t.transferred, Acked: &t.acked, Failed: &t.failed,
		},
	}
}

func componentType(spout bool) wire.ComponentType {
	if spout {
		return wire.ComponentType_SPOUT
	}
	return wire.ComponentType_BOLT
}

// mean is 0 when n is.
func mean(total float64, n int64) float64 { return finite(total / float64(n)) }

// A stream is one that an executor emits or, if input is set, one that it takes from a component.
type stream struct {
	input         bool
	component, id string
}

// streams holds one executor's figures for one window.
type streams map[stream]*tally

// total adds up in a fixed order, on which sums of floats depend.
func (s streams) total() (sum tally) {
	keys := slices.SortedFunc(maps.Keys(s), func(a, b stream) int {
		return cmp.Or(cmp.Compare(a.component, b.component), cmp.Compare(a.id, b.id))
	})
	for _, key := range keys {
		sum.add(*s[key])
	}
	return sum
}

// streams reads one window of an executor that has stats.
func (e executor) streams(window string, system bool) streams {
	s := streams{}
	if !slices.Contains(windows, window) {
		return s
	}
	output := func(id string) *tally {
		return entry(s, stream{id: id})
	}
	input := func(id *wire.GlobalStreamId) *tally {
		return entry(s, stream{input: true, component: id.ComponentId, id: id.StreamId})
	}
	pour(e.stats.Emitted[window], output, func(t *tally, n int64) { t.emitted = n })
	pour(e.stats.Transferred[window], output, func(t *tally, n int64) { t.transferred = n })
	maps.DeleteFunc(s, func(key stream, _ *tally) bool { return !system && isSystem(key.id) })
	if spout := e.stats.Specific.Spout; spout != nil {
		pour(spout.Acked[window], output, func(t *tally, n int64) { t.acked = n })
		pour(spout.Failed[window], output, func(t *tally, n int64) { t.failed = n })
		pour(spout.CompleteMsAvg[window], output, func(t *tally, ms float64) { t.completeMs = ms * float64(t.acked) })
	}
	if bolt := e.stats.Specific.Bolt; bolt != nil {
		pour(bolt.Acked[window], input, func(t *tally, n int64) { t.acked = n })
		pour(bolt.Failed[window], input, func(t *tally, n int64) { t.failed = n })
		pour(bolt.Executed[window], input, func(t *tally, n int64) { t.executed = n })
		pour(bolt.ExecuteMsAvg[window], input, func(t *tally, ms float64) { t.executeMs = ms * float64(t.executed) })
		pour(bolt.ProcessMsAvg[window], input, func(t *tally, ms float64) { t.processMs = ms * float64(t.executed) })
	}
	return s
}

// pour sets one figure in the tally of each stream that has a value.
func pour[K comparable, V any](values map[K]V, tallyOf func(K) *tally, set func(*tally, V)) {
	for key, value := range values {
		set(tallyOf(key), value)
	}
}

// totals returns the sum of an executor's streams for each of the windows.
func (e executor) totals(system bool) map[string]tally {
	totals := make(map[string]tally, len(windows))
	for _, window := range windows {
		totals[window] = e.streams(window, system).total()
	}
	return totals
}

// capacity is the share of its recent time that an executor with these totals has spent executing.
func (e executor) capacity(totals map[string]tally) float64 {
	return mean(totals[capacityWindow].executeMs, 1000*int64(min(e.uptime, capacitySecs)))
}
