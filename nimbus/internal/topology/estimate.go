package topology

import (
	"fmt"
	"math"

	"github.com/nimbo-project/nimbo/conf"
)

func resourceAware(cluster conf.Map) bool {
	return cluster.String("storm.scheduler") == "org.apache.storm.scheduler.resource.ResourceAwareScheduler"
}

// resourceAwareConf returns Conf with the acker and event logger counts fixed.
// The resource-aware scheduler ignores topology.workers, their usual default,
// so they follow an estimate of the workers that the topology will fill.
func (t *Topology) resourceAwareConf(cluster conf.Map) (conf.Map, error) {
	c := cluster.With(t.Conf)
	workers, err := t.estimateWorkers(c)
	if err != nil {
		return nil, err
	}
	perWorker, err := count(c, keyAckersPerWorker, 1)
	if err != nil {
		return nil, err
	}
	acker, _ := t.Component(ackerID)
	ackers := acker.Tasks
	switch {
	case c[keyAckers] == nil:
		ackers = workers * min(perWorker, maxTasks+1) // enough to be refused later
	case workers == 0:
		perWorker = 0
	default:
		perWorker = (ackers + workers - 1) / workers
	}
	loggers, err := count(c, keyEventLoggers, workers)
	if err != nil {
		return nil, err
	}
	return t.Conf.With(conf.Map{
		keyAckers: number(ackers), keyAckersPerWorker: number(perWorker), keyEventLoggers: number(loggers),
	}), nil
}

// estimateWorkers divides the memory of all user tasks and ackers by the heap
// of one worker.
func (t *Topology) estimateWorkers(c conf.Map) (int, error) {
	ackerLimit, err := count(c, keyMaxTasks, maxTasks)
	if err != nil {
		return 0, err
	}
	var memory float64
	for _, component := range t.components {
		if component.ID == ackerID {
			memory += (component.Request[onHeap] + component.Request[offHeap]) * float64(min(component.Tasks, ackerLimit))
		} else if !isSystem(component.ID) {
			memory += component.Request[onHeap] * float64(component.Tasks)
		}
	}
	if memory <= 0 {
		return 0, nil
	}
	heap, ok := c.Float(keyMaxHeap)
	if !ok {
		heap, _ = c.Float("worker.heap.memory.mb")
	}
	workers := math.Ceil(memory / heap)
	if math.IsNaN(workers) || heap <= 0 || workers > maxWorkers {
		return 0, fmt.Errorf("the topology's %v MB need more than the limit of %d workers, as %s is %v", memory, maxWorkers, keyMaxHeap, heap)
	}
	return int(workers), nil
}
