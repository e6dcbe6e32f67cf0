package topology

import (
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// What a request would take is estimated here, before it is parsed or built.

const (
	// maxParsedConf is for a submitted conf or overrides: about 400,000 list entries, or 60,000 small objects.
	maxParsedConf = 24 << 20
	// maxParsedParts is for the confs of all components together.
	maxParsedParts = 48 << 20
	// maxRequests is for the resources that each component requests, added up.
	maxRequests = 500_000
)

// WeighConfs estimates the memory that the components' confs take when they are parsed.
func WeighConfs(code *wire.StormTopology) (weight int64) {
	add := func(common *wire.ComponentCommon) { weight += limits.WeighJSON(orZero(common).GetJSONConf()) }
	for _, s := range orZero(code).Spouts {
		add(orZero(s).Common)
	}
	for _, s := range orZero(code).StateSpouts {
		add(orZero(s).Common)
	}
	for _, b := range orZero(code).Bolts {
		add(orZero(b).Common)
	}
	return weight
}

// checkValues refuses JSON of the weight if that is over the limit.
func checkValues(what string, weight, limit int64) error {
	if weight <= limit {
		return nil
	}
	return limitConf.Errorf("there are too many values in the JSON of %s: parsed, they would take %d MiB, and the limit is %d MiB; put large data in a blob",
		what, weight>>20, limit>>20)
}

// admit refuses a conf that is too large to parse, and otherwise waits for the turn to work on it and on the code.
func admit(confJSON string, code *wire.StormTopology) (end func(), err error) {
	weight := limits.WeighJSON(confJSON)
	if err := checkValues("the conf", weight, maxParsedConf); err != nil {
		return nil, err
	}
	return limits.Turn(weight + limits.Weigh(code) + WeighConfs(code)), nil
}

// weighResources estimates what one worker's figures take in an assignment, if it runs every component.
func weighResources(components []Component) (weight int64) {
	const figure = 64
	names := map[string]bool{}
	for _, c := range components {
		for name := range c.Request {
			if !names[name] {
				names[name] = true
				weight += figure + int64(len(name))
			}
		}
	}
	return weight
}

// AssignmentSize returns how many executors there are under the base, and the most that the figures of its workers take
// in bytes, if it has at most that many workers.
func (d *Definition) AssignmentSize(base *wire.StormBase, workers int) (executors int, figures int64) {
	for _, c := range d.components {
		executors += c.executors(base.ComponentExecutors)
	}
	return executors, d.figures * int64(min(max(workers, 0), executors))
}
