// Package assignment is Storm's Assignment struct, written by hand so that its maps can be keyed by plain values.
package assignment

import (
	"cmp"
	"maps"
	"slices"
)

// GoUnusedProtection__ is a name that the generated code refers to.
var GoUnusedProtection__ int

// Executor is a range of task ids, both ends included.
type Executor struct{ Start, End int }

// Compare orders executors by task.
func (e Executor) Compare(other Executor) int {
	return cmp.Or(cmp.Compare(e.Start, other.Start), cmp.Compare(e.End, other.End))
}

// Tasks returns how many tasks the executor runs.
func (e Executor) Tasks() int { return e.End - e.Start + 1 }

// Slot is one worker's place: a port of a supervisor.
type Slot struct {
	Node string
	Port int
}

// Compare orders slots by node, then port.
func (s Slot) Compare(other Slot) int {
	return cmp.Or(cmp.Compare(s.Node, other.Node), cmp.Compare(s.Port, other.Port))
}

// Resources is what one worker is granted. A supervisor restarts the worker when any figure changes.
type Resources struct {
	OnHeap, OffHeap, CPU        float64
	SharedOnHeap, SharedOffHeap float64
	Resources, Shared           map[string]float64
}

// Equal reports whether all figures are the same.
func (r Resources) Equal(other Resources) bool {
	return r.OnHeap == other.OnHeap && r.OffHeap == other.OffHeap && r.CPU == other.CPU &&
		r.SharedOnHeap == other.SharedOnHeap && r.SharedOffHeap == other.SharedOffHeap &&
		maps.Equal(r.Resources, other.Resources) && maps.Equal(r.Shared, other.Shared)
}

// Assignment says where a topology's executors run.
type Assignment struct {
	CodeDir       string
	Hosts         map[string]string // by node
	Executors     map[Executor]Slot
	Started       map[Executor]int64 // epoch seconds
	Resources     map[Slot]Resources
	SharedOffHeap map[string]float64 // by node
	Owner         string

	sealed []byte
}

// Workers returns each slot's executors in task order. A nil Assignment has none.
func (a *Assignment) Workers() map[Slot][]Executor {
	if a == nil {
		return nil
	}
	workers := map[Slot][]Executor{}
	for executor, slot := range a.Executors {
		workers[slot] = append(workers[slot], executor)
	}
	for _, executors := range workers {
		slices.SortFunc(executors, Executor.Compare)
	}
	return workers
}

// Equals reports whether the two say the same.
func (a *Assignment) Equals(other *Assignment) bool {
	if a == nil || other == nil {
		return a == other
	}
	return a.CodeDir == other.CodeDir && a.Owner == other.Owner &&
		maps.Equal(a.Hosts, other.Hosts) && maps.Equal(a.Executors, other.Executors) &&
		maps.Equal(a.Started, other.Started) && maps.EqualFunc(a.Resources, other.Resources, Resources.Equal) &&
		maps.Equal(a.SharedOffHeap, other.SharedOffHeap)
}
