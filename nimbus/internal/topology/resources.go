package topology

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// The resources that every request has. Any other name is generic.
const (
	onHeap  = "onheap.memory.mb"
	offHeap = "offheap.memory.mb"
	cpu     = "cpu.pcore.percent"
)

// What only a node has. The old names are those of Storm 1.x.
const (
	nodeMemory    = "memory.mb"
	oldNodeMemory = "supervisor.memory.capacity.mb"
	oldNodeCPU    = "supervisor.cpu.capacity"
)

const keyResources = "topology.component.resources.map"

var noRequest = map[string]float64{onHeap: 0, offHeap: 0, cpu: 0}

// requestKeys maps conf keys to the resources that they set.
type requestKeys map[string]string

var (
	componentKeys = keysUnder("topology.component")
	ackerKeys     = keysUnder("topology.acker")
	consumerKeys  = keysUnder("topology.metrics.consumer")
)

func keysUnder(prefix string) requestKeys {
	return requestKeys{
		prefix + ".resources." + onHeap:  onHeap,
		prefix + ".resources." + offHeap: offHeap,
		prefix + "." + cpu:               cpu,
	}
}

// overlayRequest returns base as changed by the individual keys of c, and then by
// its resources map.
func overlayRequest(base map[string]float64, c conf.Map) (map[string]float64, error) {
	named, ok := c[keyResources].(map[string]any)
	switch {
	case !ok && c[keyResources] != nil:
		return nil, fmt.Errorf("%s must be a map from resource name to amount", keyResources)
	case len(named) > maxResources:
		return nil, limitResources.Errorf("%s names %d resources; the limit is %d", keyResources, len(named), maxResources)
	}
	request, err := overlayKeys(base, c, componentKeys)
	if err != nil {
		return nil, err
	}
	mapKeys := requestKeys{}
	for name := range named {
		switch name {
		case nodeMemory, oldNodeMemory: // a node's capacity, never a request
		case oldNodeCPU:
			mapKeys[name] = cpu
		default:
			mapKeys[name] = cmp.Or(componentKeys[name], name)
		}
	}
	if request, err = overlayKeys(request, named, mapKeys); err != nil {
		return nil, fmt.Errorf("%s: %w", keyResources, err)
	}
	return request, nil
}

// checkResourceNames bounds the work of giving each component the resources that the topology's conf c names.
func checkResourceNames(c conf.Map, components int) error {
	named, _ := c[keyResources].(map[string]any)
	bytes := 0
	for name := range named {
		bytes += len(name)
	}
	if components > 0 && bytes > maxResourceNameBytes/components {
		return limitResources.Errorf("%s: its names take %d bytes for each of %d components; the limit is %d in all",
			keyResources, bytes, components, maxResourceNameBytes)
	}
	return nil
}

// overlayKeys returns base as changed by the given keys of c. If c has none of
// them that is base itself, so that most components share one map.
func overlayKeys(base map[string]float64, c conf.Map, keys requestKeys) (map[string]float64, error) {
	var request map[string]float64
	for _, key := range sortedKeys(keys) {
		if c[key] == nil {
			continue
		}
		amount, ok := c.Float(key)
		if !ok {
			return nil, fmt.Errorf("%s must be a number", key)
		}
		if request == nil {
			request = make(map[string]float64, len(base))
			maps.Copy(request, base)
		}
		request[keys[key]] = amount
	}
	if request == nil {
		return base, nil
	}
	return request, nil
}

func systemRequest(defaults map[string]float64, c conf.Map, id string) (map[string]float64, error) {
	switch {
	case id == ackerID:
		return overlayKeys(defaults, c, ackerKeys)
	case isConsumer(id):
		return overlayKeys(defaults, c, consumerKeys)
	}
	return defaults, nil
}

// addRequest adds the requests of n executors one at a time, as Storm does:
// multiplying can round differently, and a supervisor restarts a worker when
// any figure changes.
func addRequest(total, request map[string]float64, n int) {
	if n == 0 {
		return
	}
	for name, amount := range request {
		sum := total[name]
		for range n {
			sum += amount
		}
		total[name] = sum
	}
}

// WorkerResources returns the figures of a slot that runs the given executors,
// in whatever order. They include the memory that is shared within the worker,
// each region once, and at least the cluster's minimum CPU as it was at
// submission. The caller owns the result.
func (d *Definition) WorkerResources(executors []assignment.Executor) assignment.Resources {
	counts := map[int]int{} // by index of component
	for _, e := range executors {
		if i, ok := d.indexOf(e.Start); ok {
			counts[i]++
		}
	}
	total, regions := maps.Clone(noRequest), map[string]bool{}
	for _, i := range sortedKeys(counts) {
		c := d.components[i]
		addRequest(total, c.Request, counts[i])
		for _, name := range d.Code.ComponentToSharedMemory[c.ID] {
			regions[name] = true
		}
	}
	shared := map[string]float64{}
	for _, name := range sortedKeys(regions) {
		m := orZero(d.Code.SharedMemory[name])
		for _, sums := range []map[string]float64{total, shared} {
			sums[onHeap] += m.GetOnHeap()
			sums[offHeap] += m.GetOffHeapWorker()
		}
	}
	total[cpu] = max(total[cpu], d.minCPU)
	return assignment.Resources{
		OnHeap: total[onHeap], OffHeap: total[offHeap], CPU: total[cpu],
		SharedOnHeap: shared[onHeap], SharedOffHeap: shared[offHeap],
		Resources: total, Shared: shared,
	}
}

// Requested returns the topology's whole request as summaries report it, with
// counts as for [Definition.Executors]. The memory figures include every shared
// region once. Resources holds the generic resources only, and Shared is nil.
// The caller owns the result.
func (d *Definition) Requested(counts map[string]int32) assignment.Resources {
	total := map[string]float64{}
	for _, c := range d.components {
		addRequest(total, c.Request, c.executors(counts))
	}
	var r assignment.Resources
	for _, name := range sortedKeys(d.Code.SharedMemory) {
		m := orZero(d.Code.SharedMemory[name])
		r.SharedOnHeap += m.GetOnHeap()
		r.SharedOffHeap += m.GetOffHeapWorker() + m.GetOffHeapNode()
	}
	r.OnHeap, r.OffHeap, r.CPU = total[onHeap]+r.SharedOnHeap, total[offHeap]+r.SharedOffHeap, total[cpu]
	for name := range noRequest {
		delete(total, name)
	}
	r.Resources = total
	return r
}
