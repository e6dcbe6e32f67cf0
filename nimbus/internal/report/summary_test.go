package report

import (
	"fmt"
	"math"
	"testing"

	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestSummary(t *testing.T) {
	o := fixture(t)
	s := Summary(o.Topology, 2, now)
	equal(t, "names", []string{s.ID, s.Name, s.Status, s.GetOwner(), s.GetStormVersion()},
		[]string{"count-1", "count", "ACTIVE", "ann", "2.8.8"})
	equal(t, "counts", []int32{s.NumWorkers, s.NumExecutors, s.NumTasks, s.UptimeSecs, s.GetReplicationCount()},
		[]int32{2, 8, 10, 1200, 2})
	equal(t, "requested", []float64{*s.RequestedMemonheap, *s.RequestedMemoffheap, *s.RequestedCPU}, []float64{800, 32, 80})
	equal(t, "assigned", []float64{*s.AssignedMemonheap, *s.AssignedMemoffheap, *s.AssignedCPU}, []float64{800, 64, 80})
	equal(t, "requested generic", s.RequestedGenericResources, map[string]float64{"gpu": 2})
	equal(t, "assigned generic", s.AssignedGenericResources, map[string]float64{"gpu": 2})
	equal(t, "sched_status", s.SchedStatus, nil)

	o.Assignment, o.SchedStatus = nil, "no free slots"
	s = Summary(o.Topology, 2, launched.AddDate(0, 0, -1))
	equal(t, "unscheduled counts", []int32{s.NumWorkers, s.NumExecutors, s.NumTasks}, []int32{0, 0, 0})
	equal(t, "uptime on a slow clock", s.UptimeSecs, 0)
	equal(t, "sched_status", s.GetSchedStatus(), "no free slots")
}

func TestSupervisor(t *testing.T) {
	info := &wire.SupervisorInfo{Hostname: "host-a", Meta: []int64{1, 2, 3}, UsedPorts: []int64{2}, UptimeSecs: new(int64(9))}
	s := Supervisor("a", info, Load{Blacklisted: true})
	equal(t, "names", []string{s.SupervisorID, s.Host}, []string{"a", "host-a"})
	equal(t, "counts", []int32{s.NumWorkers, s.NumUsedWorkers, s.UptimeSecs}, []int32{3, 1, 9})
	equal(t, "blacklisted", s.GetBlacklisted(), true)
	equal(t, "resources when none are given", s.TotalResources, map[string]float64{memory: 0, cpu: 0})

	info.ResourcesMap = map[string]float64{"supervisor.memory.capacity.mb": 3072, cpu: math.NaN()}
	equal(t, "resources", Supervisor("a", info, Load{}).TotalResources,
		map[string]float64{"supervisor.memory.capacity.mb": 3072, cpu: 0})
}

func TestMemorySharedWithinANodeCountsThoughItWasNotStored(t *testing.T) {
	o := fixture(t)
	o.Assignment.SharedOffHeap = nil
	page := TopologyPage(o, nil, allTime, false, now)
	equal(t, "assigned", []float64{*Summary(o.Topology, 1, now).AssignedMemoffheap, *Info(o, now).AssignedMemoffheap, *page.AssignedMemoffheap},
		[]float64{64, 64, 64})
	equal(t, "shared and regular", []float64{*page.RequestedSharedOffHeapMemory, *page.AssignedSharedOffHeapMemory, *page.AssignedRegularOffHeapMemory},
		[]float64{32, 64, 0})
}

func TestSupervisorsLoad(t *testing.T) {
	used := new(Summaries).Used([]*topology.Topology{fixture(t).Topology, fixture(t).Topology})["a"]
	for offer, fragments := range map[float64][]*float64{140: {nil, nil}, 139: {new(136.0 + 256), new(59.0)}} {
		info := &wire.SupervisorInfo{ResourcesMap: map[string]float64{"supervisor.memory.capacity.mb": 1256, cpu: offer}}
		s := Supervisor("a", info, Load{Used: used, Least: LeastUseful(nil)})
		equal(t, "used", []any{*s.UsedMem, *s.UsedCPU, s.UsedGenericResources}, []any{864.0, 80.0, map[string]float64{"gpu": 2}})
		equal(t, "fragments", []*float64{s.FragmentedMem, s.FragmentedCPU}, fragments)
	}
}

func TestGuarantees(t *testing.T) {
	rows := Owners([]*topology.Topology{fixture(t).Topology}, "", options.Pools{"ann": {"cpu": 50}, "bo": {"nodes": 3}})
	ann, bo := rows[0], rows[1]
	equal(t, "ann's", []float64{*ann.CPUGuarantee, *ann.CPUGuaranteeRemaining, *ann.MemoryGuarantee, *ann.MemoryGuaranteeRemaining},
		[]float64{50, -30, 0, -864})
	equal(t, "bo's", []any{bo.Owner, *bo.IsolatedNodeGuarantee, bo.IsSetCPUGuarantee()}, []any{"bo", int32(3), false})
}

func TestOwners(t *testing.T) {
	damaged, other := fixture(t), fixture(t)
	damage(damaged)
	other.Base.Owner, other.Assignment = new("al"), nil
	all := []*topology.Topology{fixture(t).Topology, damaged.Topology, other.Topology}
	rows := func(owner string) (lines []string) {
		for _, r := range Owners(all, owner, nil) {
			lines = append(lines, fmt.Sprintf("%s: %d topologies, %d/%d/%d, asks %v MB %v%%, has %v MB %v%%", r.Owner,
				*r.TotalTopologies, *r.TotalWorkers, *r.TotalExecutors, *r.TotalTasks,
				*r.RequestedTotalMemory, *r.RequestedCPU, *r.MemoryUsage, *r.CPUUsage))
		}
		return lines
	}
	al := "al: 1 topologies, 0/0/0, asks 832 MB 80%, has 0 MB 0%"
	equal(t, "all", rows(""), []string{al, "ann: 2 topologies, 4/16/20, asks 832 MB 80%, has 1728 MB 160%"})
	equal(t, "one", rows("al"), []string{al})
	equal(t, "a stranger", rows("bo"), []string{"bo: 0 topologies, 0/0/0, asks 0 MB 0%, has 0 MB 0%"})
}

// BenchmarkClusterInfo summarises 1,500 topologies, each with 32 executors in 4 workers, and 2,000 supervisors.
func BenchmarkClusterInfo(b *testing.B) {
	topologies := make([]*topology.Topology, 1500)
	for i := range topologies {
		t := fixture(b).Topology
		a := t.Assignment
		for task := 1; len(a.Executors) < 32; task++ {
			a.Executors[assignment.Executor{Start: task, End: task}] = slotA
		}
		resources := a.Resources[slotA]
		for e := range a.Executors {
			slot := assignment.Slot{Node: fmt.Sprintf("%036d-10.0.0.1", i+e.Start%4), Port: 6700}
			a.Executors[e], a.Resources[slot] = slot, resources
		}
		topologies[i] = t
	}
	info := &wire.SupervisorInfo{Meta: make([]int64, 4), ResourcesMap: map[string]float64{memory: 4096, cpu: 400}}
	supervisors := make([]*wire.SupervisorSummary, 2000)
	b.ReportAllocs()
	for b.Loop() {
		for _, t := range topologies {
			Summary(t, 2, now)
		}
		for i := range supervisors {
			supervisors[i] = Supervisor("a", info, Load{})
		}
	}
}
