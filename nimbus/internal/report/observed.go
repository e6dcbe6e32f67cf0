package report

import (
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Observed is a topology, and what its workers and the blob store say about it.
type Observed struct {
	*topology.Topology
	Replicas int                                              // how many Nimbuses have its code
	Beats    map[assignment.Slot]*wire.ClusterWorkerHeartbeat // of the assigned slots that have written one
	Errors   map[string][]*wire.ErrorInfo                     // by component, newest first
}

// Info lists a topology's executors in task order, with their statistics as reported.
func Info(o Observed, now time.Time) *wire.TopologyInfo {
	info := &wire.TopologyInfo{
		ID: o.ID, Name: o.Base.Name, Status: o.Base.Status.String(), UptimeSecs: uptime(o.Topology, now),
		Owner: new(o.Base.GetOwner()), SchedStatus: schedStatus(o.Topology), ReplicationCount: new(int32(o.Replicas)),
		StormVersion: stormVersion(o.Topology),
		Errors:       map[string][]*wire.ErrorInfo{}, ComponentDebug: map[string]*wire.DebugOptions{},
	}
	usageOf(o.Topology).addToInfo(info)
	for _, e := range o.executors("") {
		summary := o.executorSummary(e)
		summary.Stats = e.stats
		info.Executors = append(info.Executors, summary)
	}
	for _, c := range o.components() {
		if c.Tasks > 0 {
			info.Errors[c.ID] = nil
		}
	}
	maps.Copy(info.Errors, o.Errors)
	for id := range o.Base.ComponentDebug {
		info.ComponentDebug[id] = o.debugOptions(id)
	}
	return info
}

// Workers lists a topology's workers on one node, or on all if that is "", by node and port.
func Workers(o Observed, node string, system bool) []*wire.WorkerSummary {
	return o.workers(o.executors(node), system)
}

func (o Observed) workers(executors []executor, system bool) []*wire.WorkerSummary {
	bySlot := map[assignment.Slot][]executor{}
	for _, e := range executors {
		bySlot[e.slot] = append(bySlot[e.slot], e)
	}
	workers := make([]*wire.WorkerSummary, 0, len(bySlot))
	for _, slot := range slices.SortedFunc(maps.Keys(bySlot), assignment.Slot.Compare) {
		var uptime int32
		tasks := map[string]int64{}
		for _, e := range bySlot[slot] {
			uptime = max(uptime, e.uptime)
			if e.component != "" && e.shown(system) {
				tasks[e.component] += int64(e.Tasks())
			}
		}
		r := o.Assignment.Resources[slot]
		workers = append(workers, &wire.WorkerSummary{
			SupervisorID: &slot.Node, Host: new(o.Assignment.Hosts[slot.Node]), Port: new(int32(slot.Port)),
			TopologyID: &o.ID, TopologyName: &o.Base.Name, Owner: new(o.Base.GetOwner()),
			NumExecutors: new(int32(len(bySlot[slot]))), ComponentToNumTasks: tasks, UptimeSecs: &uptime,
			AssignedMemonheap: figure(r.OnHeap), AssignedMemoffheap: figure(r.OffHeap), AssignedCPU: figure(r.CPU),
		})
	}
	return workers
}

// An executor is an assigned one, and what the beat of its slot says about it.
type executor struct {
	assignment.Executor
	slot      assignment.Slot
	component string // empty if the topology's definition does not say
	uptime    int32
	stats     *wire.ExecutorStats // nil unless it has reported usable ones
}

func (e executor) shown(system bool) bool { return system || !isSystem(e.component) }

// executors returns those on one node, or on all if that is "", in task order.
func (o Observed) executors(node string) []executor {
	var executors []executor
	for slot, assigned := range o.Assignment.Workers() {
		if node != "" && slot.Node != node {
			continue
		}
		beat, reported := o.Beats[slot], map[assignment.Executor]*wire.ExecutorStats{}
		if beat != nil {
			for id, stats := range beat.ExecutorStats {
				reported[assignment.Executor{Start: int(id.TaskStart), End: int(id.TaskEnd)}] = stats
			}
		}
		for _, id := range assigned {
			c, known := topology.Component{}, false
			if o.Definition != nil {
				c, known = o.Definition.ComponentOf(id.Start)
			}
			e := executor{Executor: id, slot: slot, component: c.ID}
			if stats := reported[id]; stats != nil {
				e.uptime = max(beat.UptimeSecs, 0)
				e.stats = usable(stats, c.Spout || !known, !c.Spout)
			}
			executors = append(executors, e)
		}
	}
	slices.SortFunc(executors, func(a, b executor) int { return a.Compare(b.Executor) })
	return executors
}

// usable returns stats in a form that can be written and shown, or nil if they are of no kind that is allowed.
func usable(stats *wire.ExecutorStats, allowSpout, allowBolt bool) *wire.ExecutorStats {
	var specific wire.ExecutorSpecificStats
	switch {
	case stats.Specific == nil:
		return nil
	case allowSpout && stats.Specific.Spout != nil:
		spout := *stats.Specific.Spout
		spout.CompleteMsAvg = finiteWindows(spout.CompleteMsAvg)
		specific.Spout = &spout
	case allowBolt && stats.Specific.Bolt != nil:
		bolt := *stats.Specific.Bolt
		bolt.ExecuteMsAvg, bolt.ProcessMsAvg = finiteWindows(bolt.ExecuteMsAvg), finiteWindows(bolt.ProcessMsAvg)
		specific.Bolt = &bolt
	default:
		return nil
	}
	return &wire.ExecutorStats{
		Emitted: stats.Emitted, Transferred: stats.Transferred, Specific: &specific, Rate: finite(stats.Rate),
	}
}

func finiteWindows[K comparable](byWindow map[string]map[K]float64) map[string]map[K]float64 {
	result := make(map[string]map[K]float64, len(byWindow))
	for window, values := range byWindow {
		result[window] = finiteValues(values)
	}
	return result
}

func (o Observed) executorSummary(e executor) *wire.ExecutorSummary {
	return &wire.ExecutorSummary{
		ExecutorInfo: &wire.ExecutorInfo{TaskStart: int32(e.Start), TaskEnd: int32(e.End)}, ComponentID: e.component,
		Host: o.Assignment.Hosts[e.slot.Node], Port: int32(e.slot.Port), UptimeSecs: e.uptime,
	}
}

func (o Observed) components() []topology.Component {
	if o.Definition == nil {
		return nil
	}
	return o.Definition.Components()
}

func (o Observed) component(id string) (topology.Component, bool) {
	if o.Definition == nil {
		return topology.Component{}, false
	}
	return o.Definition.Component(id)
}

// debugOptions returns those of a component, or under the topology's id those of the whole topology.
func (o Observed) debugOptions(id string) *wire.DebugOptions {
	options := o.Base.ComponentDebug[id]
	if options == nil || options.Samplingpct == nil {
		return options
	}
	return &wire.DebugOptions{Enable: options.Enable, Samplingpct: figure(*options.Samplingpct)}
}
