// Package report builds the replies that describe a cluster, as pure functions of its state and a time.
package report

import (
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
)

// Summary describes a topology whose code is on the given number of Nimbuses.
func Summary(t *cluster.Topology, replicas int, now time.Time) *wire.TopologySummary {
	s := &wire.TopologySummary{
		ID: t.ID, Name: t.Base.Name, Status: t.Base.Status.String(), UptimeSecs: uptime(t, now),
		Owner: new(t.Base.GetOwner()), TopologyVersion: t.Base.TopologyVersion, ReplicationCount: new(int32(replicas)),
	}
	for _, executors := range t.Assignment.Workers() {
		s.NumWorkers++
		for _, e := range executors {
			s.NumExecutors++
			s.NumTasks += int32(e.Tasks())
		}
	}
	if t.Definition == nil {
		s.SchedStatus = new(t.Problem.Error())
		return s
	}
	requested := t.Requested(t.Base.ComponentExecutors)
	s.StormVersion = t.Code.StormVersion
	s.RequestedMemonheap, s.RequestedMemoffheap, s.RequestedCPU = &requested.OnHeap, &requested.OffHeap, &requested.CPU
	s.RequestedGenericResources = requested.Resources
	return s
}

// Supervisor describes the supervisor with the given node id.
func Supervisor(id string, info *wire.SupervisorInfo) *wire.SupervisorSummary {
	s := &wire.SupervisorSummary{
		SupervisorID: id, Host: info.Hostname, UptimeSecs: int32(info.GetUptimeSecs()), Version: info.Version,
		NumWorkers: int32(len(info.Meta)), NumUsedWorkers: int32(len(info.UsedPorts)), TotalResources: info.ResourcesMap,
	}
	return s
}

func uptime(t *cluster.Topology, now time.Time) int32 {
	return max(int32(now.Unix())-t.Base.GetLaunchTimeSecs(), 0)
}
