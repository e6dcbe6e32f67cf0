package topology

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// checkPolicy applies the rules that the cluster's operator sets.
func checkPolicy(cluster, submitted conf.Map, parts []part) error {
	if err := runValidator(cluster, parts); err != nil {
		return err
	}
	if err := checkHeap(cluster, submitted, parts); err != nil {
		return err
	}
	return checkQuotas(cluster, submitted, parts)
}

// runValidator does the work of the Java class that the cluster names.
func runValidator(cluster conf.Map, parts []part) error {
	const key = "nimbus.topology.validator"
	switch class := cluster.String(key); class {
	case "", "org.apache.storm.nimbus.DefaultTopologyValidator":
		return nil
	case "org.apache.storm.nimbus.StrictTopologyValidator":
	default:
		return fmt.Errorf("the cluster's %s is %s, a Java class that Nimbo cannot run", key, class)
	}
	for _, p := range parts {
		for _, id := range append([]string{p.id}, sortedKeys(p.common.Streams)...) {
			if strings.Contains(id, ".") {
				return p.blame(fmt.Errorf("the id %q contains '.', which the cluster's %s forbids", id, key))
			}
		}
	}
	return nil
}

// checkHeap refuses a component that fits no worker. As in Storm, the
// cluster's default requests do not count.
func checkHeap(cluster, submitted conf.Map, parts []part) error {
	if err := checkResourceNames(submitted, len(parts)); err != nil { // before any request is worked out
		return err
	}
	limit, ok := submitted.Float(keyMaxHeap)
	if !ok {
		if limit, ok = cluster.Float(keyMaxHeap); !ok {
			return nil
		}
	}
	defaults, err := overlayRequest(nil, submitted)
	if err != nil {
		return err
	}
	for _, p := range parts {
		request, err := overlayRequest(defaults, p.conf)
		if err != nil {
			return p.blame(err)
		}
		if memory := request[onHeap] + request[offHeap]; memory > limit {
			return p.blame(fmt.Errorf("it requests %v MB of memory, but %s is %v; raise that or request less", memory, keyMaxHeap, limit))
		}
	}
	return nil
}

func checkQuotas(cluster, submitted conf.Map, parts []part) error {
	workers, err := count(submitted, keyWorkers, 1)
	if err != nil {
		return err
	}
	if err := checkQuota(cluster, "nimbus.slots.perTopology", workers, "workers"); err != nil {
		return err
	}
	executors := 0
	for _, p := range parts {
		executors += max(p.hint(), 0)
	}
	return checkQuota(cluster, "nimbus.executors.perTopology", executors, "executors")
}

func checkQuota(cluster conf.Map, key string, requested int, what string) error {
	limit, err := count(cluster, key, requested)
	if err == nil && requested > limit {
		return limitQuota.Errorf("the topology requests %d %s, but the cluster's %s is %d", requested, what, key, limit)
	}
	return err
}

// structureRules are those that need the system components. The parts are those of the inspected code.
func structureRules(parts []part) []rule {
	inputs := func(in *inspection) {
		sources := in.sources()
		for _, p := range parts {
			checkInputs(p, sources, func(err error) { in.report(p.blame(err)) })
		}
	}
	return []rule{(*inspection).executors, (*inspection).amounts, (*inspection).sharedMemory, (*inspection).constraints, inputs}
}

func (in *inspection) executors() {
	executors := 0
	for _, c := range in.components {
		if executors += max(c.Hint, 0); executors > maxExecutors {
			in.report(limitTasks.Errorf("component %q: its parallelism hint of %d takes the topology over the limit of %d executors", c.ID, c.Hint, maxExecutors))
			return
		}
	}
}

// amounts reports one amount of each component, since all may share the topology's.
func (in *inspection) amounts() {
	for _, c := range in.components {
		var bad []string
		for name, amount := range c.Request {
			if !validAmount(amount) {
				bad = append(bad, name)
			}
		}
		if len(bad) > 0 {
			name := slices.Min(bad)
			in.refuse("component %q: it requests %v of %.256s; %s", c.ID, c.Request[name], name, amountRule)
		}
	}
}

const (
	maxAmount  = 1e18
	amountRule = "an amount must be from 0 to 1e18"
)

// validAmount has an upper bound so that no sum of amounts is infinite.
func validAmount(f float64) bool {
	return !math.IsNaN(f) && f >= 0 && f <= maxAmount
}

func (in *inspection) sharedMemory() {
	code := in.Code
	for _, name := range sortedKeys(code.SharedMemory) {
		m := code.SharedMemory[name]
		if m == nil {
			in.refuse("shared memory %q: its definition is missing", name)
		} else if !validAmount(m.GetOnHeap()) || !validAmount(m.GetOffHeapWorker()) || !validAmount(m.GetOffHeapNode()) {
			in.refuse("shared memory %q: %s", name, amountRule)
		}
	}
	for _, id := range sortedKeys(code.ComponentToSharedMemory) {
		names := slices.Sorted(slices.Values(code.ComponentToSharedMemory[id]))
		for i, name := range names {
			if code.SharedMemory[name] == nil {
				in.refuse("component %.200q: it uses shared memory %q, which is not declared", id, name)
			}
			if i > 0 && name == names[i-1] { // a Thrift set, which could not be written back
				in.refuse("component %.200q: it lists shared memory %q twice", id, name)
			}
		}
	}
}

// A source is what a component offers to subscribers.
type source struct {
	streams streams
	fields  map[string]bool // of all its streams together, which is how Storm checks groupings
}

// sources describes every component, system ones and system streams included.
func (d *Definition) sources() map[string]source {
	sources := make(map[string]source, len(d.components))
	system := d.System()
	add := func(id string, common *wire.ComponentCommon) {
		s := source{streams: common.Streams, fields: map[string]bool{}}
		for _, stream := range common.Streams {
			for _, field := range stream.OutputFields {
				s.fields[field] = true
			}
		}
		sources[id] = s
	}
	for id, s := range system.Spouts {
		add(id, s.Common)
	}
	for id, s := range system.StateSpouts {
		add(id, s.Common)
	}
	for id, b := range system.Bolts {
		add(id, b.Common)
	}
	return sources
}

func checkInputs(p part, sources map[string]source, report func(error)) {
	if p.spout && len(p.common.Inputs) > 0 {
		report(errors.New("a spout cannot have inputs"))
	}
	seen := make(map[wire.GlobalStreamId]bool, len(p.common.Inputs))
	for from, grouping := range p.common.Inputs {
		s, ok := sources[from.ComponentId]
		switch {
		case !ok:
			report(fmt.Errorf("it subscribes to component %q, which does not exist", from.ComponentId))
		case s.streams[from.StreamId] == nil:
			report(fmt.Errorf("it subscribes to stream %q, which component %q does not declare", from.StreamId, from.ComponentId))
		case seen[*from]: // each worker would keep one of the two groupings
			report(fmt.Errorf("it subscribes twice to stream %q of component %q", from.StreamId, from.ComponentId))
		default:
			if i := slices.IndexFunc(grouping.Fields, func(field string) bool { return !s.fields[field] }); i >= 0 {
				report(fmt.Errorf("it groups by field %q, which component %q does not declare", grouping.Fields[i], from.ComponentId))
			}
		}
		seen[*from] = true
	}
}
