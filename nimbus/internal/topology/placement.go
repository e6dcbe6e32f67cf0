package topology

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
)

const (
	keyAckersPerWorker = "topology.ras.acker.executors.per.worker"
	keyConstraints     = "topology.ras.constraints"

	defaultHeapCap = 768
	// maxConflicts bounds the pairs of components that a topology keeps apart.
	maxConflicts = 100_000
)

// ResourceAware reports whether a cluster's scheduler places by resources, and so chooses the number of workers itself.
func ResourceAware(cluster conf.Map) bool {
	return strings.HasSuffix(cluster.String("storm.scheduler"), ".ResourceAwareScheduler")
}

// Setting returns the conf that has a key: the stored one, or else the cluster's. Another Storm version's may lack it.
func (d *Definition) Setting(cluster conf.Map, key string) conf.Map {
	if d.Conf[key] != nil {
		return d.Conf
	}
	return cluster
}

// HeapCap returns the most heap that the resource-aware scheduler gives one worker.
func (d *Definition) HeapCap(cluster conf.Map) float64 {
	if limit, ok := d.Setting(cluster, keyMaxHeap).Float(keyMaxHeap); ok && limit > 0 {
		return limit
	}
	return defaultHeapCap
}

// MinCPU returns the least CPU that a worker is charged.
func (d *Definition) MinCPU() float64 { return d.minCPU }

// PerWorker returns how many executors of a component each worker should have, or 0 if that does not matter.
func (d *Definition) PerWorker(cluster conf.Map, id string) int {
	if id != ackerID {
		return 0
	}
	n, _ := d.Setting(cluster, keyAckersPerWorker).Int(keyAckersPerWorker)
	return n
}

// Inputs returns the components that a bolt of the user's subscribes to, sorted.
func (d *Definition) Inputs(id string) []string {
	var from []string
	for stream := range orZero(orZero(d.Code.Bolts[id]).Common).Inputs {
		from = append(from, stream.ComponentId)
	}
	return sortedSet(from)
}

// withEstimatedAckers returns the topology with the counts of ackers and event loggers that Storm fixes at submit under
// the resource-aware scheduler. They follow from an estimate of its workers, and are Storm's exactly.
func (d *Definition) withEstimatedAckers(cluster conf.Map, parts []part) (*Definition, error) {
	var memory float64
	for _, c := range d.components {
		if c.ID == ackerID {
			memory += (c.Request[onHeap] + c.Request[offHeap]) * float64(c.Tasks)
		} else if !isSystem(c.ID) {
			memory += c.Request[onHeap] * float64(c.Tasks)
		}
	}
	workers := int(max(1, min(math.Ceil(memory/d.HeapCap(cluster)), maxTasks+1)))
	perWorker, err := count(d.Setting(cluster, keyAckersPerWorker), keyAckersPerWorker, 1)
	if err != nil {
		return nil, err
	}
	ackers := min(workers*perWorker, maxTasks+1)
	if given, _ := d.Component(ackerID); d.Conf[keyAckers] != nil {
		ackers = given.Tasks
		perWorker = (ackers + workers - 1) / workers
	}
	stored := d.Conf.With(conf.Map{keyAckers: number(ackers), keyAckersPerWorker: number(perWorker)})
	if stored[keyEventLoggers] == nil {
		stored[keyEventLoggers] = number(workers)
	}
	return assemble(d.ID, stored, d.Code, parts)
}

// Constraints are a topology's rules for the constraint solver. They name only components that it has.
type Constraints struct {
	// Apart has the pairs of components that never share a worker. Both may be the same.
	Apart [][2]string
	// PerNode limits a component's executors on one supervisor.
	PerNode map[string]int
}

// Constraints reads topology.ras.constraints and topology.spread.components.
func (d *Definition) Constraints() (Constraints, error) {
	c := Constraints{PerNode: map[string]int{}}
	for _, id := range d.Conf.Strings("topology.spread.components") {
		if _, known := d.Component(id); known {
			c.PerNode[id] = 1
		}
	}
	var err error
	if byComponent := d.Conf.Map(keyConstraints); byComponent != nil {
		for _, id := range sortedKeys(byComponent) {
			err = cmp.Or(err, c.addRules(d, id, byComponent.Map(id)))
		}
	} else {
		for i, entry := range list(d.Conf, keyConstraints) {
			if pair := (conf.Map{"": entry}).Strings(""); len(pair) >= 2 {
				c.keepApart(d, pair[0], pair[1:])
			} else {
				err = cmp.Or(err, fmt.Errorf("entry %d must list two components", i+1))
			}
		}
	}
	if len(c.Apart) > maxConflicts {
		err = limitConstraints.Errorf("it keeps %d pairs of components apart; the limit is %d", len(c.Apart), maxConflicts)
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", keyConstraints, err)
	}
	return c, nil
}

func (c *Constraints) addRules(d *Definition, id string, rules conf.Map) error {
	const apart, perNode = "incompatibleComponents", "maxNodeCoLocationCnt"
	for _, kind := range sortedKeys(rules) {
		switch kind {
		case apart:
			others := rules.Strings(apart)
			if len(others) != len(list(rules, apart)) {
				return fmt.Errorf("component %.200q: %s must be a component's name or a list of them", id, apart)
			}
			c.keepApart(d, id, others)
		case perNode:
			n, ok := rules.Int(perNode)
			if !ok || n < 1 {
				return fmt.Errorf("component %.200q: %s must be a positive integer, not %s", id, perNode, shown(rules[perNode]))
			}
			if _, known := d.Component(id); known {
				c.PerNode[id] = n
			}
		default:
			return fmt.Errorf("component %.200q: %.200q is no constraint; there are %s and %s", id, kind, apart, perNode)
		}
	}
	return nil
}

func (c *Constraints) keepApart(d *Definition, id string, others []string) {
	_, known := d.Component(id)
	for _, other := range others {
		if _, also := d.Component(other); known && also {
			c.Apart = append(c.Apart, [2]string{id, other})
		}
	}
}

// constraints refuses malformed ones where the scheduler would read them.
func (in *inspection) constraints() {
	if !ResourceAware(in.cluster) {
		return
	}
	if _, err := in.Constraints(); err != nil {
		in.report(err)
	}
}
