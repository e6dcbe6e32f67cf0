package topology

import (
	"maps"
	"reflect"
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

type amounts = map[string]float64

func TestRequestPrecedence(t *testing.T) {
	topology := prepared(t, "", `{
		"topology.component.cpu.pcore.percent": 20,
		"topology.component.resources.offheap.memory.mb": 1,
		"topology.component.resources.map": {"offheap.memory.mb": 2, "gpu": 1, "memory.mb": 9},
		"topology.acker.resources.offheap.memory.mb": 3,
		"topology.metrics.consumer.cpu.pcore.percent": 5,
		"topology.metrics.consumer.register": [{"class": "C", "parallelism.hint": 1}]
	}`, sinkConf(`{
		"topology.component.resources.offheap.memory.mb": 4,
		"topology.component.cpu.pcore.percent": 30,
		"topology.component.resources.map": {"cpu.pcore.percent": 40, "gpu": 2, "topology.component.resources.onheap.memory.mb": 64}
	}`))
	for id, want := range map[string]amounts{
		"words":       {onHeap: 128, offHeap: 2, cpu: 20, "gpu": 1},
		"sink":        {onHeap: 64, offHeap: 4, cpu: 40, "gpu": 2},
		ackerID:       {onHeap: 128, offHeap: 3, cpu: 20, "gpu": 1},
		"__metrics_C": {onHeap: 128, offHeap: 2, cpu: 5, "gpu": 1},
	} {
		if c, _ := topology.Component(id); !maps.Equal(c.Request, want) {
			t.Errorf("%s requests %v, want %v", id, c.Request, want)
		}
	}
}

func TestResourceTotals(t *testing.T) {
	topology := prepared(t, `{"storm.worker.min.cpu.pcore.percent":25}`, "", sinkConf(`{"topology.component.resources.map":{"gpu":1}}`),
		func(s *Submission) {
			s.Code.SharedMemory = map[string]*wire.SharedMemory{"cache": {Name: "cache", OnHeap: new(1.0), OffHeapWorker: new(2.0), OffHeapNode: new(4.0)}}
			s.Code.ComponentToSharedMemory = map[string][]string{"sink": {"cache"}, "words": {"cache"}}
		})
	counts := map[string]int32{ackerID: 1, "sink": 5, "words": 1}
	executors := topology.Executors(counts) // the acker, two of sink, words
	for name, c := range map[string]struct{ got, want assignment.Resources }{
		"minimum CPU": {topology.WorkerResources(executors[:1]), assignment.Resources{
			OnHeap: 128, CPU: 25, Resources: amounts{onHeap: 128, offHeap: 0, cpu: 25}, Shared: amounts{},
		}},
		"shared once": {topology.WorkerResources(executors[1:]), assignment.Resources{
			OnHeap: 385, OffHeap: 2, CPU: 30, SharedOnHeap: 1, SharedOffHeap: 2,
			Resources: amounts{onHeap: 385, offHeap: 2, cpu: 30, "gpu": 2}, Shared: amounts{onHeap: 1, offHeap: 2},
		}},
		"requested": {topology.Requested(counts), assignment.Resources{
			OnHeap: 513, OffHeap: 6, CPU: 40, SharedOnHeap: 1, SharedOffHeap: 6, Resources: amounts{"gpu": 2},
		}},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}
