package options

import "path"

// A Scheduler is one of Storm's, by the short name of its class.
type Scheduler string

// The schedulers.
const (
	Default       Scheduler = "DefaultScheduler"
	Even          Scheduler = "EvenScheduler"
	Isolation     Scheduler = "IsolationScheduler"
	Multitenant   Scheduler = "MultitenantScheduler"
	ResourceAware Scheduler = "ResourceAwareScheduler"
)

// Scheduling is the scheduler and its settings.
type Scheduling struct {
	Scheduler Scheduler
	// Machines is how many hosts each isolated topology gets, by name.
	Machines map[string]int
	Racks    Racks
	// ReadPools reads the users' pools from the first source that has any. It is nil if the scheduler has none.
	// Its notes say why sources were passed over.
	ReadPools func() (pools Pools, notes []string, err error)
}

// Pools has each user's guaranteed amounts.
type Pools map[string]map[string]float64

// The names of the amounts in a pool. Any other is a generic resource.
const (
	PoolCPU    = "cpu"
	PoolMemory = "memory"
	PoolNodes  = "nodes" // of the multitenant scheduler
)

// Racks is nimbo.racks, in lower case.
type Racks struct {
	Hosts    map[string]string
	Patterns []RackPattern // the first that matches counts
}

// A RackPattern puts the hosts that match it, as for [path.Match], in a rack.
type RackPattern struct{ Pattern, Rack string }

// Of returns the rack of a host whose name is in lower case, or "" for the default rack.
func (r Racks) Of(host string) string {
	if rack, ok := r.Hosts[host]; ok {
		return rack
	}
	for _, p := range r.Patterns {
		if ok, _ := path.Match(p.Pattern, host); ok {
			return p.Rack
		}
	}
	return ""
}
