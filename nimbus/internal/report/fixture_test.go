package report

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	allTime = ":all-time"

	onHeap  = "onheap.memory.mb"
	offHeap = "offheap.memory.mb"
	memory  = "memory.mb"
	cpu     = "cpu.pcore.percent"
)

var (
	launched = time.Unix(1_700_000_000, 0)
	now      = launched.Add(20 * time.Minute)

	slotA, slotB = assignment.Slot{Node: "a", Port: 6700}, assignment.Slot{Node: "b", Port: 6701}
	fromWords    = &wire.GlobalStreamId{ComponentId: "words", StreamId: "default"}
)

// fixture is a topology in which the spout "words" feeds the bolt "sink". Each executor asks for 100 MB and 10% of a core.
//
//	slot a, up for 100 s:  __acker 1, __eventlogger 2, sink 5-6, words 9
//	slot b, up for 1000 s: __eventlogger 3 and 4, sink 7-8, words 10
func fixture(t testing.TB) Observed {
	t.Helper()
	object := &wire.ComponentObject{SerializedJava: []byte{1}}
	code := &wire.StormTopology{
		Spouts: map[string]*wire.SpoutSpec{"words": {SpoutObject: object, Common: &wire.ComponentCommon{
			ParallelismHint: new(int32(2)), JSONConf: new(`{"topology.tasks":2}`),
		}}},
		Bolts: map[string]*wire.Bolt{"sink": {BoltObject: object, Common: &wire.ComponentCommon{
			ParallelismHint: new(int32(2)), JSONConf: new(`{"topology.tasks":4,"topology.component.resources.map":{"gpu":1}}`),
		}}},
		StormVersion: new("2.8.8"),
		SharedMemory: map[string]*wire.SharedMemory{"cache": {OffHeapNode: new(32.0)}}, ComponentToSharedMemory: map[string][]string{"words": {"cache"}},
	}
	defined, err := topology.New("count-1", conf.Map{
		"topology.name": "count", "topology.submitter.user": "ann", "topology.message.timeout.secs": "45",
		"topology.acker.executors": 1, "topology.eventlogger.executors": 3,
		"topology.component.resources.onheap.memory.mb": 100, "topology.component.cpu.pcore.percent": 10,
	}, code)
	if err != nil {
		t.Fatal(err)
	}
	a := &assignment.Assignment{
		Hosts: map[string]string{"a": "host-a", "b": "host-b"},
		Executors: map[assignment.Executor]assignment.Slot{
			{Start: 1, End: 1}: slotA, {Start: 2, End: 2}: slotA, {Start: 5, End: 6}: slotA, {Start: 9, End: 9}: slotA,
			{Start: 3, End: 3}: slotB, {Start: 4, End: 4}: slotB, {Start: 7, End: 8}: slotB, {Start: 10, End: 10}: slotB,
		},
		Resources: map[assignment.Slot]assignment.Resources{}, SharedOffHeap: map[string]float64{"a": 32, "b": 32},
	}
	for slot, executors := range a.Workers() {
		a.Resources[slot] = defined.WorkerResources(executors)
	}
	return Observed{
		Topology: &topology.Topology{
			ID: defined.ID, Base: defined.Base(launched, wire.TopologyStatus_ACTIVE), Assignment: a,
			Definition: defined,
		},
		Replicas: 2,
		Errors:   map[string][]*wire.ErrorInfo{"sink": {{Error: "newer"}, {Error: "older"}}},
		Beats: map[assignment.Slot]*wire.ClusterWorkerHeartbeat{
			slotA: {UptimeSecs: 100, ExecutorStats: map[*wire.ExecutorInfo]*wire.ExecutorStats{
				{TaskStart: -1, TaskEnd: -1}: boltStats(999, 9, 9),
				{TaskStart: 1, TaskEnd: 1}:   boltStats(50, 0, 0),
				{TaskStart: 5, TaskEnd: 6}:   boltStats(1000, 20, 8),
				{TaskStart: 7, TaskEnd: 8}:   boltStats(999, 9, 9), // has since moved to slot b
				{TaskStart: 9, TaskEnd: 9}:   spoutStats(100, 10),
			}},
			slotB: {UptimeSecs: 1000, ExecutorStats: map[*wire.ExecutorInfo]*wire.ExecutorStats{
				{TaskStart: 7, TaskEnd: 8}:   boltStats(3000, 60, 4),
				{TaskStart: 10, TaskEnd: 10}: spoutStats(300, 30),
			}},
		},
	}
}

// counts has n in the last ten minutes, and twice that in all.
func counts[K comparable](key K, n int64) map[string]map[K]int64 {
	return map[string]map[K]int64{"600": {key: n}, allTime: {key: 2 * n}}
}

func latencies[K comparable](key K, ms float64) map[string]map[K]float64 {
	return map[string]map[K]float64{"600": {key: ms}, allTime: {key: ms}}
}

// spoutStats emits n tuples, each to two tasks, and 7 system tuples. All n are acked, and 1 other fails.
func spoutStats(n int64, completeMs float64) *wire.ExecutorStats {
	emitted := counts("default", n)
	emitted["600"]["__ack_init"] = 7
	return &wire.ExecutorStats{
		Emitted: emitted, Transferred: counts("default", 2*n), Rate: 20,
		Specific: &wire.ExecutorSpecificStats{Spout: &wire.SpoutStats{
			Acked: counts("default", n), Failed: counts("default", 1), CompleteMsAvg: latencies("default", completeMs),
		}},
	}
}

// boltStats executes n tuples, acks all but 10, which it fails, and emits 5 system tuples.
func boltStats(n int64, executeMs, processMs float64) *wire.ExecutorStats {
	from := new(*fromWords) // as decoded: equal streams have different addresses
	return &wire.ExecutorStats{
		Emitted: counts("__ack_ack", 5), Transferred: counts("__ack_ack", 5), Rate: 20,
		Specific: &wire.ExecutorSpecificStats{Bolt: &wire.BoltStats{
			Executed: counts(from, n), Acked: counts(new(*from), n-10), Failed: counts(from, 10),
			ExecuteMsAvg: latencies(new(*from), executeMs), ProcessMsAvg: latencies(from, processMs),
		}},
	}
}

func damage(o Observed) {
	o.Definition, o.Problem = nil, errors.New("its blobs cannot be read")
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}
