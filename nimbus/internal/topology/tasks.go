package topology

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A Component is a spout or bolt, the user's or the system's. Its tasks are
// numbered from FirstTask, and there may be none.
type Component struct {
	ID                     string
	Spout                  bool
	FirstTask, Tasks, Hint int

	// Request is what each executor asks for: onheap.memory.mb,
	// offheap.memory.mb, cpu.pcore.percent and any generic resources.
	Request map[string]float64
}

// layOut returns the user and system components with their tasks numbered.
func layOut(c conf.Map, parts []part, workers int) ([]Component, error) {
	if workers > maxWorkers {
		return nil, limitWorkers.Errorf("%s is %d; the limit is %d", keyWorkers, workers, maxWorkers)
	}
	system, err := systemTasks(c, workers)
	if err != nil {
		return nil, err
	}
	defaults, err := overlayRequest(noRequest, c)
	if err != nil {
		return nil, err
	}
	components := make([]Component, 0, len(parts)+len(system))
	requests := 0
	for _, p := range parts {
		component, err := p.component(defaults)
		if err != nil {
			return nil, p.blame(err)
		}
		if requests += len(component.Request); requests > maxRequests {
			return nil, limitResources.Errorf("the components request more than %d resources together, which is the limit", maxRequests)
		}
		components = append(components, component)
	}
	for id, tasks := range system {
		request, err := systemRequest(defaults, c, id)
		if err != nil {
			return nil, err
		}
		components = append(components, Component{ID: id, Tasks: tasks, Hint: tasks, Request: request})
	}
	return components, numberTasks(components)
}

func (p *part) component(defaults map[string]float64) (Component, error) {
	if p.conf[keyTasks] == nil {
		return Component{}, fmt.Errorf("its conf has no %s", keyTasks)
	}
	tasks, err := count(p.conf, keyTasks, 0)
	if err != nil {
		return Component{}, err
	}
	request, err := overlayRequest(defaults, p.conf)
	return Component{ID: p.id, Spout: p.spout, Tasks: tasks, Hint: p.hint(), Request: request}, err
}

// numberTasks sorts the components as Java does, and numbers their tasks from 1.
func numberTasks(components []Component) error {
	slices.SortFunc(components, func(a, b Component) int { return compareUTF16(a.ID, b.ID) })
	total := 0
	for i := range components {
		c := &components[i]
		if c.Tasks > maxTasks-total {
			largest := slices.MaxFunc(components, func(a, b Component) int { return cmp.Compare(a.Tasks, b.Tasks) })
			return limitTasks.Errorf("the topology is over the limit of %d tasks: component %q has %d", maxTasks, largest.ID, largest.Tasks)
		}
		c.FirstTask = total + 1
		total += c.Tasks
	}
	return nil
}

// compareUTF16 orders strings by UTF-16 code unit, as Java does.
func compareUTF16(a, b string) int {
	// Surrogates put the supplementary characters before U+E000 to U+FFFF.
	rank := func(r rune) rune {
		if 0xE000 <= r && r <= 0xFFFF {
			return r + utf8.MaxRune
		}
		return r
	}
	for a != "" && b != "" {
		ra, na := utf8.DecodeRuneInString(a)
		rb, nb := utf8.DecodeRuneInString(b)
		if ra != rb {
			return cmp.Compare(rank(ra), rank(rb))
		}
		a, b = a[na:], b[nb:]
	}
	return cmp.Compare(len(a), len(b))
}

// Components returns all components, system ones included, in task order.
func (d *Definition) Components() []Component { return d.components }

// Component returns the component with the given id.
func (d *Definition) Component(id string) (Component, bool) {
	i, _ := slices.BinarySearchFunc(d.components, id, func(c Component, id string) int { return compareUTF16(c.ID, id) })
	if i == len(d.components) || d.components[i].ID != id {
		return Component{}, false
	}
	return d.components[i], true
}

// ComponentOf returns the component that runs the given task.
func (d *Definition) ComponentOf(task int) (Component, bool) {
	i, ok := d.indexOf(task)
	if !ok {
		return Component{}, false
	}
	return d.components[i], true
}

func (d *Definition) indexOf(task int) (int, bool) {
	i := sort.Search(len(d.components), func(i int) bool {
		return task < d.components[i].FirstTask+d.components[i].Tasks
	})
	return i, task >= 1 && i < len(d.components)
}

// Tasks returns the number of tasks, system ones included.
func (d *Definition) Tasks() int {
	last := d.components[len(d.components)-1] // there is always an acker
	return last.FirstTask + last.Tasks - 1
}

// Executors splits each component's tasks into ranges whose sizes differ by at
// most one, larger first, and returns them in task order. counts is
// StormBase.component_executors; a component that it lacks gets none. The
// caller owns the result.
func (d *Definition) Executors(counts map[string]int32) []assignment.Executor {
	var executors []assignment.Executor
	for _, c := range d.components {
		n, start := c.executors(counts), c.FirstTask
		executors = slices.Grow(executors, n)
		for i := range n {
			size := c.Tasks / n
			if i < c.Tasks%n {
				size++
			}
			executors = append(executors, assignment.Executor{Start: start, End: start + size - 1})
			start += size
		}
	}
	return executors
}

// executors returns how many executors the component has under counts.
func (c Component) executors(counts map[string]int32) int {
	n, ok := counts[c.ID]
	if class, consumer := strings.CutPrefix(c.ID, consumerPrefix); consumer && !ok {
		n = counts["__metrics"+class] // Storm 1.x has no underscore before the class
	}
	return max(0, min(int(n), c.Tasks))
}
