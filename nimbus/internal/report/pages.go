package report

import (
	"time"
	"unicode/utf16"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

const (
	eventLoggerID = "__eventlogger"

	keyMessageTimeout         = "topology.message.timeout.secs"
	defaultMessageTimeoutSecs = 30
)

// TopologyPage gives a topology's totals for every window, and its components for the given one. System components and
// streams count only if system is set. Of o.Errors it uses each component's newest.
func TopologyPage(o Observed, clusterConf conf.Map, window string, system bool, now time.Time) *wire.TopologyPageInfo {
	executors := o.executors("")
	byWindow, byComponent, reporting := map[string]*tally{}, map[string]*tally{}, map[assignment.Slot]bool{}
	var assignedTasks int
	for _, e := range executors {
		assignedTasks += e.Tasks()
		if e.stats == nil || !e.shown(system) {
			continue
		}
		reporting[e.slot] = true
		totals := e.totals(system)
		for name, t := range totals {
			if e.stats.Specific.Bolt != nil {
				t.acked, t.failed = 0, 0 // a topology's are those of whole tuple trees, which only spouts see
			}
			entry(byWindow, name).add(t)
		}
		t := totals[window]
		t.executors, t.tasks, t.capacity = 1, int32(e.Tasks()), e.capacity(totals)
		entry(byComponent, e.component).add(t)
	}
	page := &wire.TopologyPageInfo{
		ID: o.ID, Name: &o.Base.Name, Status: new(o.Base.Status.String()), UptimeSecs: new(uptime(o.Topology, now)),
		Owner: new(o.Base.GetOwner()), SchedStatus: schedStatus(o.Topology), ReplicationCount: new(int32(o.Replicas)),
		StormVersion: stormVersion(o.Topology), TopologyVersion: o.Base.TopologyVersion,
		NumWorkers: new(int32(len(reporting))), NumExecutors: new(int32(len(executors))), NumTasks: new(int32(assignedTasks)),
		TopologyConf: new(o.pageConf(clusterConf)), DebugOptions: o.debugOptions(o.ID),
		TopologyStats: topologyStats(byWindow), Workers: o.workers(executors, system),
	}
	usageOf(o.Topology).addToPage(page)
	if o.Definition != nil {
		page.NumTasks = new(int32(o.Definition.Tasks()))
	}
	page.IDToSpoutAggStats, page.IDToBoltAggStats = o.componentRows(byComponent, system)
	return page
}

// pageConf always holds the message timeout as an integer, which the UI insists on.
func (o Observed) pageConf(clusterConf conf.Map) string {
	merged := clusterConf.With(o.Conf()).WithoutSecrets()
	timeout, ok := merged.Int(keyMessageTimeout)
	if !ok {
		timeout = defaultMessageTimeoutSecs
	}
	return string(merged.With(conf.Map{keyMessageTimeout: timeout}).JSON())
}

func topologyStats(byWindow map[string]*tally) *wire.TopologyStats {
	s := &wire.TopologyStats{
		WindowToEmitted: map[string]int64{}, WindowToTransferred: map[string]int64{},
		WindowToAcked: map[string]int64{}, WindowToFailed: map[string]int64{},
		WindowToCompleteLatenciesMs: map[string]float64{},
	}
	for window, t := range byWindow {
		s.WindowToEmitted[window], s.WindowToTransferred[window] = t.emitted, t.transferred
		if t.acked != 0 {
			s.WindowToAcked[window], s.WindowToCompleteLatenciesMs[window] = t.acked, mean(t.completeMs, t.acked)
		}
		if t.failed != 0 {
			s.WindowToFailed[window] = t.failed
		}
	}
	return s
}

// componentRows includes the components that have not reported, since their errors may say why.
func (o Observed) componentRows(
	tallies map[string]*tally, system bool,
) (spouts, bolts map[string]*wire.ComponentAggregateStats) {
	spouts, bolts = map[string]*wire.ComponentAggregateStats{}, map[string]*wire.ComponentAggregateStats{}
	for _, c := range o.components() {
		if isSystem(c.ID) && (!system || c.Tasks == 0) {
			continue
		}
		t := tallies[c.ID]
		if t == nil {
			t = &tally{executors: min(o.Base.ComponentExecutors[c.ID], int32(c.Tasks)), tasks: int32(c.Tasks)}
		}
		row := t.reply(c.Spout)
		row.CommonStats.ResourcesMap = finiteValues(c.Request)
		if errs := o.Errors[c.ID]; len(errs) > 0 {
			row.LastError = errs[0]
		}
		if c.Spout {
			spouts[c.ID] = row
		} else {
			bolts[c.ID] = row
		}
	}
	return spouts, bolts
}

// ComponentPage gives a component's totals for every window, and its streams and reporting executors for the given one.
// An unknown component gets an empty page, as in Storm.
func ComponentPage(o Observed, component, window string, system bool) *wire.ComponentPageInfo {
	c, known := o.component(component)
	spout := c.Spout || !known && !isSystem(component)
	page := &wire.ComponentPageInfo{
		ComponentID: component, ComponentType: componentType(spout), NumExecutors: new(int32), NumTasks: new(int32),
		TopologyID: &o.ID, TopologyName: &o.Base.Name, TopologyStatus: new(o.Base.Status.String()),
		DebugOptions: o.debugOptions(component), ResourcesMap: finiteValues(c.Request),
		Errors: append([]*wire.ErrorInfo{}, o.Errors[component]...), ExecStats: []*wire.ExecutorAggregateStats{},
		WindowToStats:    map[string]*wire.ComponentAggregateStats{},
		SidToOutputStats: map[string]*wire.ComponentAggregateStats{},
	}
	if !spout {
		page.GsidToInputStats = map[*wire.GlobalStreamId]*wire.ComponentAggregateStats{}
	}
	byWindow, byStream := map[string]*tally{}, streams{}
	logger := o.eventLoggerTask(component)
	for _, e := range o.executors("") {
		if e.Start <= logger && logger <= e.End {
			page.EventlogHost, page.EventlogPort = new(o.Assignment.Hosts[e.slot.Node]), new(int32(e.slot.Port))
		}
		if !known || e.component != component || e.stats == nil || !e.shown(system) {
			continue
		}
		*page.NumExecutors++
		*page.NumTasks += int32(e.Tasks())
		totals := e.totals(system)
		for name, t := range totals {
			entry(byWindow, name).add(t)
		}
		for s, t := range e.streams(window, system) {
			entry(byStream, s).add(*t)
		}
		t := totals[window]
		t.capacity = e.capacity(totals)
		page.ExecStats = append(page.ExecStats,
			&wire.ExecutorAggregateStats{ExecSummary: o.executorSummary(e), Stats: t.reply(spout)})
	}
	for name, t := range byWindow {
		page.WindowToStats[name] = t.reply(spout)
	}
	for s, t := range byStream {
		if s.input {
			page.GsidToInputStats[&wire.GlobalStreamId{ComponentId: s.component, StreamId: s.id}] = t.reply(spout)
		} else {
			page.SidToOutputStats[s.id] = t.reply(spout)
		}
	}
	return page
}

// eventLoggerTask returns the task that workers send a component's sampled tuples to, or 0 if there is none.
// They group by the component's id, so this is Java's hash of a list of that one string.
func (o Observed) eventLoggerTask(component string) int {
	loggers, _ := o.component(eventLoggerID)
	if loggers.Tasks == 0 {
		return 0
	}
	var hash int32
	for _, unit := range utf16.Encode([]rune(component)) {
		hash = 31*hash + int32(unit)
	}
	return loggers.FirstTask + (int(31+hash)%loggers.Tasks+loggers.Tasks)%loggers.Tasks
}
