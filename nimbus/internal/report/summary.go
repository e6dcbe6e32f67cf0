// Package report builds the replies that describe a cluster, as pure functions of its state and a time.
//
// Replies share memory with the state and must not be modified. Lists have a fixed order, no number is NaN or infinite,
// and the optional containers that Storm's UI dereferences are sent empty rather than omitted.
package report

import (
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Summary describes a topology whose code is on the given number of Nimbuses.
func Summary(t *topology.Topology, replicas int, now time.Time) *wire.TopologySummary {
	u := usageOf(t)
	return &wire.TopologySummary{
		ID: t.ID, Name: t.Base.Name, Status: t.Base.Status.String(), UptimeSecs: uptime(t, now),
		Owner: new(t.Base.GetOwner()), SchedStatus: schedStatus(t), ReplicationCount: new(int32(replicas)),
		StormVersion: stormVersion(t), TopologyVersion: t.Base.TopologyVersion,
		NumWorkers: u.workers, NumExecutors: u.executors, NumTasks: u.tasks,

		RequestedMemonheap: figure(u.requested.onHeap), RequestedMemoffheap: figure(u.requested.offHeap),
		RequestedCPU: figure(u.requested.cpu), RequestedGenericResources: finiteValues(u.requested.generic),
		AssignedMemonheap: figure(u.assigned.onHeap), AssignedMemoffheap: figure(u.assigned.offHeap),
		AssignedCPU: figure(u.assigned.cpu), AssignedGenericResources: finiteValues(u.assigned.generic),
	}
}

// Owners sums the topologies of one owner, or those of each owner if that is "". The one, and any user with a pool, get a
// row even with none.
func Owners(all []*topology.Topology, owner string, pools options.Pools) []*wire.OwnerResourceSummary {
	usages := map[string]*usage{}
	if owner != "" {
		usages[owner] = new(usage)
	} else {
		for user := range pools {
			usages[user] = new(usage)
		}
	}
	for _, t := range all {
		if name := t.Base.GetOwner(); owner == "" || owner == name {
			entry(usages, name).add(t)
		}
	}
	rows := make([]*wire.OwnerResourceSummary, 0, len(usages))
	for _, name := range slices.Sorted(maps.Keys(usages)) {
		u := usages[name]
		row := &wire.OwnerResourceSummary{
			Owner: name, TotalTopologies: &u.topologies,
			TotalWorkers: &u.workers, TotalExecutors: &u.executors, TotalTasks: &u.tasks,

			RequestedOnHeapMemory: figure(u.requested.onHeap), RequestedOffHeapMemory: figure(u.requested.offHeap),
			RequestedTotalMemory: figure(u.requested.onHeap + u.requested.offHeap), RequestedCPU: figure(u.requested.cpu),
			AssignedOnHeapMemory: figure(u.assigned.onHeap), AssignedOffHeapMemory: figure(u.assigned.offHeap),
			MemoryUsage: figure(u.assigned.onHeap + u.assigned.offHeap), CPUUsage: figure(u.assigned.cpu),
		}
		if pool, ok := pools[name]; ok {
			addGuarantees(row, pool)
		}
		rows = append(rows, row)
	}
	return rows
}

// addGuarantees counts an amount that a pool lacks as 0.
func addGuarantees(row *wire.OwnerResourceSummary, pool map[string]float64) {
	if nodes, ok := pool[options.PoolNodes]; ok && len(pool) == 1 {
		row.IsolatedNodeGuarantee = new(int32(nodes))
		return
	}
	row.MemoryGuarantee = figure(pool[options.PoolMemory])
	row.MemoryGuaranteeRemaining = figure(pool[options.PoolMemory] - row.GetMemoryUsage())
	row.CPUGuarantee = figure(pool[options.PoolCPU])
	row.CPUGuaranteeRemaining = figure(pool[options.PoolCPU] - row.GetCPUUsage())
}

// usage sums what topologies ask for and what they have been given.
type usage struct {
	topologies, workers, executors, tasks int32
	requested, assigned                   amounts
}

func usageOf(t *topology.Topology) *usage {
	u := new(usage)
	u.add(t)
	return u
}

func (u *usage) add(t *topology.Topology) {
	u.topologies++
	if t.Definition != nil {
		u.requested.add(t.Definition.Requested(t.Base.ComponentExecutors))
	}
	a := t.Assignment
	if a == nil {
		return
	}
	workers := a.Workers()
	// Sums of floats depend on their order.
	for _, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) {
		u.workers++
		u.assigned.add(a.Resources[slot])
		for _, e := range workers[slot] {
			u.executors++
			u.tasks += int32(e.Tasks())
		}
	}
	shared := t.NodeShared(workers)
	for _, node := range slices.Sorted(maps.Keys(shared)) {
		u.assigned.add(assignment.Resources{OffHeap: shared[node], SharedOffHeap: shared[node]})
	}
}

// amounts is a sum of resources. The shared memory is part of the on-heap and off-heap figures too.
type amounts struct {
	onHeap, offHeap, cpu        float64
	sharedOnHeap, sharedOffHeap float64
	generic                     map[string]float64
}

func (a *amounts) add(r assignment.Resources) {
	a.onHeap += r.OnHeap
	a.offHeap += r.OffHeap
	a.cpu += r.CPU
	a.sharedOnHeap += r.SharedOnHeap
	a.sharedOffHeap += r.SharedOffHeap
	for name, amount := range topology.AmountsOf(r).Generic {
		if a.generic == nil {
			a.generic = map[string]float64{}
		}
		a.generic[name] += amount
	}
}

// addToInfo gives the reply a topology's resource figures.
func (u *usage) addToInfo(info *wire.TopologyInfo) {
	info.RequestedMemonheap = figure(u.requested.onHeap)
	info.RequestedMemoffheap = figure(u.requested.offHeap)
	info.RequestedCPU = figure(u.requested.cpu)
	info.AssignedMemonheap = figure(u.assigned.onHeap)
	info.AssignedMemoffheap = figure(u.assigned.offHeap)
	info.AssignedCPU = figure(u.assigned.cpu)
}

// addToPage gives the reply a topology's resource figures.
func (u *usage) addToPage(page *wire.TopologyPageInfo) {
	requested := u.requested
	page.RequestedMemonheap = figure(requested.onHeap)
	page.RequestedMemoffheap = figure(requested.offHeap)
	page.RequestedCPU = figure(requested.cpu)
	page.RequestedSharedOnHeapMemory = figure(requested.sharedOnHeap)
	page.RequestedSharedOffHeapMemory = figure(requested.sharedOffHeap)
	page.RequestedRegularOnHeapMemory = figure(requested.onHeap - requested.sharedOnHeap)
	page.RequestedRegularOffHeapMemory = figure(requested.offHeap - requested.sharedOffHeap)
	page.RequestedGenericResources = finiteValues(requested.generic)

	assigned := u.assigned
	page.AssignedMemonheap = figure(assigned.onHeap)
	page.AssignedMemoffheap = figure(assigned.offHeap)
	page.AssignedCPU = figure(assigned.cpu)
	page.AssignedSharedOnHeapMemory = figure(assigned.sharedOnHeap)
	page.AssignedSharedOffHeapMemory = figure(assigned.sharedOffHeap)
	page.AssignedRegularOnHeapMemory = figure(assigned.onHeap - assigned.sharedOnHeap)
	page.AssignedRegularOffHeapMemory = figure(assigned.offHeap - assigned.sharedOffHeap)
	page.AssignedGenericResources = finiteValues(assigned.generic)
}

func uptime(t *topology.Topology, now time.Time) int32 {
	return max(int32(now.Unix())-t.Base.GetLaunchTimeSecs(), 0)
}

func schedStatus(t *topology.Topology) *string {
	switch {
	case t.Problem != nil:
		return new(t.Problem.Error())
	case t.SchedStatus != "":
		return new(t.SchedStatus) // or a kept summary would keep the topology
	}
	return nil
}

func stormVersion(t *topology.Topology) *string {
	if t.Definition == nil {
		return nil
	}
	return t.Definition.Code.StormVersion
}
