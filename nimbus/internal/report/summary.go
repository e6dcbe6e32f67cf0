// Package report builds the replies that describe a cluster, as pure functions of its state and a time.
//
// Replies share memory with the state and must not be modified. Lists have a fixed order, no number is NaN or infinite,
// and the optional containers that Storm's UI dereferences are sent empty rather than omitted.
package report

import (
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The names of resources. Any other is generic.
const (
	onHeap  = "onheap.memory.mb"
	offHeap = "offheap.memory.mb"
	memory  = "memory.mb"
	cpu     = "cpu.pcore.percent"
)

// oldCapacities gives Storm 1.x's names for what a supervisor has.
var oldCapacities = map[string]string{memory: "supervisor.memory.capacity.mb", cpu: "supervisor.cpu.capacity"}

// Summary describes a topology whose code is on the given number of Nimbuses.
func Summary(t *topology.Topology, replicas int, now time.Time) *wire.TopologySummary {
	var u usage
	u.add(t)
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

// Owners sums the topologies of one owner, who gets a row even with none, or those of each owner if that is "".
func Owners(all []*topology.Topology, owner string) []*wire.OwnerResourceSummary {
	usages := map[string]*usage{}
	if owner != "" {
		usages[owner] = new(usage)
	}
	for _, t := range all {
		if name := t.Base.GetOwner(); owner == "" || owner == name {
			entry(usages, name).add(t)
		}
	}
	rows := make([]*wire.OwnerResourceSummary, 0, len(usages))
	for _, name := range slices.Sorted(maps.Keys(usages)) {
		u := usages[name]
		rows = append(rows, &wire.OwnerResourceSummary{
			Owner: name, TotalTopologies: &u.topologies,
			TotalWorkers: &u.workers, TotalExecutors: &u.executors, TotalTasks: &u.tasks,

			RequestedOnHeapMemory: figure(u.requested.onHeap), RequestedOffHeapMemory: figure(u.requested.offHeap),
			RequestedTotalMemory: figure(u.requested.onHeap + u.requested.offHeap), RequestedCPU: figure(u.requested.cpu),
			AssignedOnHeapMemory: figure(u.assigned.onHeap), AssignedOffHeapMemory: figure(u.assigned.offHeap),
			MemoryUsage: figure(u.assigned.onHeap + u.assigned.offHeap), CPUUsage: figure(u.assigned.cpu),
		})
	}
	return rows
}

// Supervisor describes the supervisor with the given node id.
func Supervisor(id string, info *wire.SupervisorInfo, blacklisted bool) *wire.SupervisorSummary {
	total := finiteValues(info.ResourcesMap)
	// The UI's whole list of supervisors fails if one of them has a capacity under neither name.
	for name, oldName := range oldCapacities {
		_, has := total[name]
		if _, hasOld := total[oldName]; !has && !hasOld {
			total[name] = 0
		}
	}
	return &wire.SupervisorSummary{
		SupervisorID: id, Host: info.Hostname, UptimeSecs: int32(info.GetUptimeSecs()), Version: info.Version,
		NumWorkers: int32(len(info.Meta)), NumUsedWorkers: int32(len(info.UsedPorts)),
		TotalResources: total, Blacklisted: &blacklisted,
	}
}

// usage sums what topologies ask for and what they have been given.
type usage struct {
	topologies, workers, executors, tasks int32
	requested, assigned                   amounts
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
	slots := map[assignment.Slot]bool{}
	for e, slot := range a.Executors {
		slots[slot] = true
		u.executors++
		u.tasks += int32(e.Tasks())
	}
	// Sums of floats depend on their order.
	for _, slot := range slices.SortedFunc(maps.Keys(slots), assignment.Slot.Compare) {
		u.workers++
		u.assigned.add(a.Resources[slot])
	}
	for _, node := range slices.Sorted(maps.Keys(a.SharedOffHeap)) {
		u.assigned.offHeap += a.SharedOffHeap[node]
	}
}

type amounts struct {
	onHeap, offHeap, cpu float64
	generic              map[string]float64
}

func (a *amounts) add(r assignment.Resources) {
	a.onHeap += r.OnHeap
	a.offHeap += r.OffHeap
	a.cpu += r.CPU
	for name, amount := range r.Resources {
		if name == onHeap || name == offHeap || name == memory || name == cpu {
			continue
		}
		if a.generic == nil {
			a.generic = map[string]float64{}
		}
		a.generic[name] += amount
	}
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
