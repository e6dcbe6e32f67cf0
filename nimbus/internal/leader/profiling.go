package leader

import (
	"slices"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	maxHostBytes       = 255
	maxPendingProfiles = 100

	limitProfiles limits.Name = "profiler_requests"
)

// CheckProfile bounds the requests that name none of the topology's workers. Nobody deletes those, and each of its
// supervisors reads them all at every sync, and exits if ZooKeeper cannot list them in one reply.
func (t *Tuning) CheckProfile(of *topology.Topology, request *wire.ProfileRequest) error {
	if request == nil || request.NodeInfo == nil {
		return nil // Profile refuses it
	}
	host := request.NodeInfo.Node
	for slot := range of.Assignment.Workers() {
		if of.Assignment.Hosts[slot.Node] == host && slices.Contains(request.NodeInfo.Port, int64(slot.Port)) {
			return nil
		}
	}
	if len(host) > maxHostBytes {
		return limitProfiles.Errorf("the profiler request's host has %d bytes; the limit is %d", len(host), maxHostBytes)
	}
	pending, err := t.state.CountProfileRequests(t.fence.ctx, of.ID)
	if err == nil && pending >= maxPendingProfiles {
		return limitProfiles.Errorf("topology %s has no worker at that port of %q, and is at the limit of %d waiting profiler requests",
			of.ID, host, maxPendingProfiles)
	}
	return t.fence.checked(err)
}
