package conf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/options"
)

const (
	machinesKey = "isolation.scheduler.machines"
	priorityKey = "resource.aware.scheduler.priority.strategy"
	racksName   = "nimbo.racks"
)

var (
	aMachineMap = notNull(mapOf("a map of topology names to positive numbers of hosts", notNull(aPositiveInteger)))

	priorityStrategies = []string{
		"DefaultSchedulingPriorityStrategy", "FIFOSchedulingPriorityStrategy", "GenericResourceAwareSchedulingPriorityStrategy",
	}
)

// readScheduling checks only the settings of the scheduler that is chosen, since the others have no effect.
func (l *loader) readScheduling(s *Settings) {
	scheduling := &s.Options.Scheduling
	scheduling.Scheduler = cmp.Or(options.Scheduler(shortName(l.values.String("storm.scheduler"))), options.Default)
	if !l.daemon {
		return
	}
	switch scheduling.Scheduler {
	case options.Isolation:
		scheduling.Machines = l.readMachines()
	case options.Multitenant:
		scheduling.ReadPools = l.poolReader(nodePools)
	case options.ResourceAware:
		scheduling.ReadPools = l.poolReader(resourcePools)
		if name := l.values.String(priorityKey); name != "" && !slices.Contains(priorityStrategies, shortName(name)) {
			l.failf(priorityKey, "must be one of Storm's %s, not %s", strings.Join(priorityStrategies, ", "), show(name))
		}
	}
}

// shortName returns a Java class's name without its package.
func shortName(class string) string { return class[strings.LastIndex(class, ".")+1:] }

func (l *loader) readMachines() map[string]int {
	listed := l.values.Map(machinesKey)
	if v := l.values[machinesKey]; v != nil && !aMachineMap.accepts(v) {
		l.failf(machinesKey, "%s", aMachineMap.entryComplaint(v))
	} else if len(listed) == 0 {
		l.failf(machinesKey, "is empty; the isolation scheduler needs the name of a topology there, with its number of hosts")
	}
	machines := map[string]int{}
	for name := range listed {
		machines[name], _ = listed.Int(name)
	}
	return machines
}

// racksKey reads a map of hosts and patterns to racks. Of the patterns that match a host, the longest counts.
func racksKey(s *Settings, m Map, key string) error {
	k := mapOf("a map of hosts, or patterns such as \"10.0.1.*\", to racks", notNull(either("", aString, aNumber)))
	if v := plain(m[key]); !k.accepts(v) {
		return errors.New(k.entryComplaint(v))
	}
	given, racks := m.Map(key), &s.Options.Scheduling.Racks
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		host, rack := strings.ToLower(name), given.String(name)
		if _, err := path.Match(host, ""); err != nil {
			return fmt.Errorf("has the malformed pattern %s", show(name))
		}
		if other, ok := seen[host]; ok && other != rack {
			return fmt.Errorf("puts %s in two racks; case does not matter in a host's name", show(name))
		}
		seen[host] = rack
		if strings.ContainsAny(host, "*?[") {
			racks.Patterns = append(racks.Patterns, options.RackPattern{Pattern: host, Rack: rack})
		}
	}
	if len(seen) > 0 {
		racks.Hosts = seen
	}
	slices.SortStableFunc(racks.Patterns, func(a, b options.RackPattern) int { return len(b.Pattern) - len(a.Pattern) })
	return nil
}
