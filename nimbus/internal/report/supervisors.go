package report

import (
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// oldCapacities gives Storm 1.x's names for what a supervisor has.
var oldCapacities = map[string]string{"memory.mb": "supervisor.memory.capacity.mb", "cpu.pcore.percent": "supervisor.cpu.capacity"}

// Load is what is taken of a supervisor.
type Load struct {
	Used topology.Amounts
	// Least is what has to be free for the rest not to count as fragments. See [LeastUseful].
	Least       topology.Amounts
	Blacklisted bool
}

// LeastUseful returns what one default executor and an acker need together. An acker's unset figures count as Storm counts
// them here, which is not as they are placed.
func LeastUseful(cluster conf.Map) topology.Amounts {
	value := func(key string, fallback float64) float64 {
		if amount, ok := cluster.Float("topology." + key); ok {
			return amount
		}
		return fallback
	}
	return topology.Amounts{
		CPU:    value("component.cpu.pcore.percent", 10) + value("acker.cpu.pcore.percent", 50),
		Memory: value("component.resources.onheap.memory.mb", 128) + value("acker.resources.onheap.memory.mb", 128),
	}
}

// Supervisor describes the supervisor with the given node id.
func Supervisor(id string, info *wire.SupervisorInfo, load Load) *wire.SupervisorSummary {
	total := finiteValues(info.ResourcesMap)
	// The UI's whole list of supervisors fails if one of them has a capacity under neither name.
	for name, oldName := range oldCapacities {
		_, has := total[name]
		if _, hasOld := total[oldName]; !has && !hasOld {
			total[name] = 0
		}
	}
	s := &wire.SupervisorSummary{
		SupervisorID: id, Host: info.Hostname, UptimeSecs: int32(info.GetUptimeSecs()), Version: info.Version,
		NumWorkers: int32(len(info.Meta)), NumUsedWorkers: int32(len(info.UsedPorts)),
		TotalResources: total, Blacklisted: new(load.Blacklisted),
		UsedMem: figure(load.Used.Memory), UsedCPU: figure(load.Used.CPU), UsedGenericResources: finiteValues(load.Used.Generic),
	}
	offer := topology.Offer(info)
	memory := max(offer.Memory-load.Used.Memory, 0)
	cpu := max(offer.CPU-load.Used.CPU, 0)
	if memory < load.Least.Memory || cpu < load.Least.CPU {
		s.FragmentedMem = figure(memory)
		s.FragmentedCPU = figure(cpu)
	}
	return s
}
