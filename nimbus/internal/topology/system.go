package topology

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// The components and streams that Storm adds to every topology.
const (
	systemPrefix = "__"

	ackerID        = "__acker"
	eventLoggerID  = "__eventlogger"
	systemID       = "__system"
	consumerPrefix = "__metrics_"

	initStream     = "__ack_init"
	ackStream      = "__ack_ack"
	failStream     = "__ack_fail"
	resetStream    = "__ack_reset_timeout"
	eventLogStream = "__eventlog"
	metricsStream  = "__metrics"

	keyConsumerHint = "parallelism.hint"
	keyTick         = "topology.tick.tuple.freq.secs"
)

type (
	streams = map[string]*wire.StreamInfo
	inputs  = map[*wire.GlobalStreamId]*wire.Grouping
)

// Every system topology shares these.
var (
	commonStreams = streams{metricsStream: emits("task-info", "data-points"), "__system": emits("event")}
	spoutStreams  = streams{initStream: emits("id", "init-val", "spout-task")}
	boltStreams   = streams{ackStream: emits("id", "ack-val"), failStream: emits("id"), resetStream: emits("id")}
	ackerStreams  = streams{ackStream: ackerOutput, failStream: ackerOutput, resetStream: ackerOutput}
	systemStreams = streams{"__tick": emits("rate_secs"), "__flush": emits(), "__metrics_tick": emits("interval")}

	ackerOutput    = &wire.StreamInfo{OutputFields: []string{"id", "time-delta-ms"}, Direct: true}
	eventLogOutput = emits("component-id", "message-id", "ts", "values")

	byID        = &wire.Grouping{Fields: []string{"id"}}
	byComponent = &wire.Grouping{Fields: []string{"component-id"}}
	direct      = &wire.Grouping{Direct: &wire.NullStruct{}}
	shuffle     = &wire.Grouping{Shuffle: &wire.NullStruct{}}
)

func emits(fields ...string) *wire.StreamInfo {
	return &wire.StreamInfo{OutputFields: append([]string{}, fields...)}
}

// systemTasks returns the task count, which is also the parallelism hint, of
// each system component.
func systemTasks(c conf.Map, workers int) (map[string]int, error) {
	tasks, err := consumerTasks(c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyConsumers, err)
	}
	tasks[systemID] = 0
	if tasks[ackerID], err = count(c, keyAckers, workers); err != nil {
		return nil, err
	}
	loggers, err := count(c, keyEventLoggers, workers)
	if loggers > 0 {
		tasks[eventLoggerID] = loggers
	}
	return tasks, err
}

func consumerTasks(c conf.Map) (map[string]int, error) {
	entries := list(c, keyConsumers)
	if len(entries) > maxConsumers {
		return nil, limitConsumers.Errorf("it has %d entries; the limit is %d", len(entries), maxConsumers)
	}
	tasks, uses := map[string]int{}, map[string]int{}
	for i, entry := range entries {
		fields, _ := entry.(map[string]any)
		class := conf.Map(fields).String("class")
		if class == "" {
			return nil, fmt.Errorf("entry %d names no class", i+1)
		}
		id := consumerPrefix + class
		if uses[class]++; uses[class] > 1 {
			id += "#" + strconv.Itoa(uses[class])
		}
		var err error
		if tasks[id], err = count(fields, keyConsumerHint, 1); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return tasks, nil
}

func isSystem(id string) bool { return strings.HasPrefix(id, systemPrefix) }

func isConsumer(id string) bool { return strings.HasPrefix(id, consumerPrefix) }

// System returns the topology with its system components and streams, as
// getTopology does. It is built on each call, and shares memory with Code.
// The system bolts carry no Java object: workers make their own.
func (d *Definition) System() *wire.StormTopology {
	_, logged := d.Component(eventLoggerID)
	toAcker, toLogger, toConsumers := inputs{}, inputs{}, inputs{}
	fromAcker := subscribe(inputs{}, ackerID, ackerStreams, direct)

	// wireUp gives a component its system streams and subscribes their readers.
	wireUp := func(id string, common *wire.ComponentCommon, added streams) {
		all := streams{}
		maps.Copy(all, common.Streams)
		maps.Copy(all, added)
		maps.Copy(all, commonStreams)
		if logged && (id == ackerID || !isSystem(id)) {
			all[eventLogStream] = eventLogOutput
			if d.Code.StateSpouts[id] == nil {
				toLogger[&wire.GlobalStreamId{ComponentId: id, StreamId: eventLogStream}] = byComponent
			}
		}
		if !isConsumer(id) {
			toConsumers[&wire.GlobalStreamId{ComponentId: id, StreamId: metricsStream}] = shuffle
		}
		common.Streams = all
	}

	system := withCommons(d.Code, func(id string, common *wire.ComponentCommon) {
		var added streams
		switch {
		case d.Code.Bolts[id] != nil:
			added = boltStreams
		case d.Code.Spouts[id] != nil:
			added = spoutStreams
			own, _ := componentConf(common) // New has parsed it before
			common.Inputs, common.JSONConf = fromAcker, d.withTick(own)
		}
		subscribe(toAcker, id, added, byID)
		wireUp(id, common, added)
	})
	for _, c := range d.components {
		if !isSystem(c.ID) {
			continue
		}
		own := conf.Map{keyTasks: number(c.Tasks)}
		common := &wire.ComponentCommon{ParallelismHint: new(toInt32(c.Hint)), JSONConf: new(string(own.JSON()))}
		var added streams
		switch c.ID {
		case ackerID:
			common.Inputs, common.JSONConf, added = toAcker, d.withTick(own), ackerStreams
		case eventLoggerID:
			common.Inputs, common.JSONConf = toLogger, d.withTick(own)
		case systemID:
			common.Inputs, added = inputs{}, systemStreams
		default:
			common.Inputs = toConsumers
		}
		wireUp(c.ID, common, added)
		system.Bolts[c.ID] = &wire.Bolt{BoltObject: &wire.ComponentObject{SerializedJava: []byte{}}, Common: common}
	}
	return system
}

// subscribe adds to in each of a component's given streams, and returns in.
func subscribe(in inputs, from string, to streams, grouping *wire.Grouping) inputs {
	for stream := range to {
		in[&wire.GlobalStreamId{ComponentId: from, StreamId: stream}] = grouping
	}
	return in
}

// withTick returns the JSON of a component conf with a tick at each message
// timeout, which is how pending tuples expire.
func (d *Definition) withTick(c conf.Map) *string {
	return new(string(c.With(conf.Map{keyTick: number(d.timeoutSecs)}).JSON()))
}
