package topology

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

type submitCase struct {
	name, cluster, conf string
	edit                edit
	want                []string // words of the refusal
}

const strictCluster = `{"nimbus.topology.validator":"org.apache.storm.nimbus.StrictTopologyValidator"}`

func words(w ...string) []string { return w }

func consumers(n, hint int) string {
	entry := fmt.Sprintf(`{"class":"C","parallelism.hint":%d}`, hint)
	return `{"topology.metrics.consumer.register":[` + strings.Repeat(entry+",", n-1) + entry + `]}`
}

func addBolt(id string) edit { return func(s *Submission) { s.Code.Bolts[id] = bolt(1, "") } }

func sharing(regions map[string]*wire.SharedMemory, names ...string) edit {
	return func(s *Submission) {
		s.Code.SharedMemory, s.Code.ComponentToSharedMemory = regions, map[string][]string{"sink": names}
	}
}

var refusals = []submitCase{
	{name: "name", edit: func(s *Submission) { s.Name = "a/b" }, want: words("a/b")},
	{name: "malformed conf", conf: `{"a":`, want: words("topology conf")},
	{name: "conf is a list", conf: `[]`, want: words("topology conf")},
	{name: "conf is null", conf: `null`, want: words("topology conf")},
	{name: "huge conf", edit: func(s *Submission) { s.ConfJSON += strings.Repeat(" ", maxConfBytes) }, want: words("topology conf", "limit")},
	{name: "no workers", conf: `{"topology.workers":0}`, want: words(keyWorkers)},
	{name: "fractional timeout", conf: `{"topology.message.timeout.secs":1.5}`, want: words(keyMessageTimeout)},
	{name: "null timeout", conf: `{"topology.message.timeout.secs":null}`, want: words(keyMessageTimeout)},
	{name: "nameless consumer", conf: `{"topology.metrics.consumer.register":[{"class":"","parallelism.hint":1}]}`, want: words(keyConsumers, "class")},
	{name: "negative consumer", conf: consumers(1, -1), want: words(keyConsumers, keyConsumerHint)},

	{name: "strict component", cluster: strictCluster, edit: addBolt("a.b"), want: words(`"a.b"`, "validator")},
	{name: "strict stream", cluster: strictCluster, edit: func(s *Submission) { sink(s).Streams["x.y"] = emits() }, want: words(`"sink"`, `"x.y"`)},
	{name: "unknown validator", cluster: `{"nimbus.topology.validator":"my.V"}`, want: words("my.V")},
	{name: "symlinks", cluster: `{"storm.disable.symlinks":true}`, conf: `{"topology.blobstore.map":{"k":{}}}`, want: words(keyBlobs, "symlinks")},
	{
		name: "heap", conf: `{"topology.component.resources.offheap.memory.mb":69}`,
		edit: sinkConf(`{"topology.component.resources.onheap.memory.mb":700}`), want: words(`"sink"`, "769", keyMaxHeap),
	},
	{name: "version", edit: version("1.2.4"), want: words("1.2.4", keyClasspaths)},
	{name: "garbled version", edit: version("two"), want: words(`"two"`)},
	{name: "default version", cluster: `{"supervisor.worker.default.version":"3.0.0"}`, want: words("3.0.0")},
	{name: "slot quota", cluster: `{"nimbus.slots.perTopology":2}`, conf: `{"topology.workers":3}`, want: words("nimbus.slots.perTopology")},
	{name: "executor quota", cluster: `{"nimbus.executors.perTopology":2}`, want: words("nimbus.executors.perTopology")},

	{name: "no code", edit: func(s *Submission) { s.Code = nil }, want: words("missing")},
	{name: "nil bolt", edit: func(s *Submission) { s.Code.Bolts["sink"] = nil }, want: words(`"sink"`)},
	{name: "nil spout", edit: func(s *Submission) { s.Code.Spouts["words"] = nil }, want: words(`"words"`)},
	{name: "nil state spout", edit: func(s *Submission) { s.Code.StateSpouts["s"] = nil }, want: words(`"s"`)},
	{name: "nil stream", edit: func(s *Submission) { sink(s).Streams["out"] = nil }, want: words(`"sink"`, `"out"`)},
	{name: "nil source", edit: func(s *Submission) { sink(s).Inputs[nil] = shuffle }, want: words(`"sink"`, "source")},
	{name: "empty object", edit: func(s *Submission) { s.Code.Bolts["sink"].BoltObject = &wire.ComponentObject{} }, want: words(`"sink"`)},
	{name: "nil grouping", edit: sinkInput("words", "default", nil), want: words(`"sink"`, "grouping")},
	{name: "empty grouping", edit: sinkInput("words", "default", &wire.Grouping{}), want: words(`"sink"`, "grouping")},
	{
		name: "empty argument", want: words(`"sink"`, "grouping"),
		edit: sinkInput("words", "default", &wire.Grouping{CustomObject: &wire.JavaObject{ArgsList: []*wire.JavaObjectArg{{}}}}),
	},
	{name: "component JSON", edit: sinkConf(`{`), want: words(`"sink"`, "conf")},
	{name: "component tasks", edit: sinkConf(`{"topology.tasks":-1}`), want: words(`"sink"`, keyTasks)},
	{name: "component kryo", edit: sinkConf(`{"topology.kryo.register":[1]}`), want: words(`"sink"`, keyKryoRegister)},
	{name: "component decorator", edit: sinkConf(`{"topology.kryo.decorators":[1]}`), want: words(`"sink"`, keyKryoDecorators)},
	{name: "component resource", edit: sinkConf(`{"topology.component.resources.map":{"gpu":"x"}}`), want: words(`"sink"`, "gpu")},
	{name: "negative resource", edit: sinkConf(`{"topology.component.cpu.pcore.percent":-1}`), want: words(`"sink"`, cpu)},
	{name: "undeclared region", edit: sharing(nil, "cache"), want: words(`"sink"`, `"cache"`)},
	{name: "repeated region", edit: sharing(map[string]*wire.SharedMemory{"r": {}}, "r", "r"), want: words(`"sink"`, "twice")},
	{name: "NaN region", edit: sharing(map[string]*wire.SharedMemory{"r": {OnHeap: new(math.NaN())}}), want: words(`"r"`)},

	{name: "repeated id", edit: addBolt("words"), want: words(`"words"`, "more than once")},
	{name: "reserved id", edit: addBolt("__mine"), want: words(`"__mine"`, "reserved")},
	{name: "id encoding", edit: addBolt("\xff"), want: words("UTF-8")},
	{name: "reserved stream", edit: func(s *Submission) { sink(s).Streams["__out"] = emits() }, want: words(`"sink"`, `"__out"`)},
	{name: "spout input", edit: func(s *Submission) { s.Code.Spouts["words"].Common.Inputs = from("words", "default", shuffle) }, want: words(`"words"`, "spout")},
	{name: "tasks without executors", conf: `{"topology.tasks":2}`, edit: sinkHint(0), want: words(`"sink"`, "hint")},
	{name: "negative hint", edit: sinkHint(-1), want: words(`"sink"`, "hint")},
	{name: "unknown source", edit: sinkInput("nope", "default", shuffle), want: words(`"sink"`, `"nope"`)},
	{name: "unknown stream", edit: sinkInput("words", "nope", shuffle), want: words(`"sink"`, `"nope"`)},
	{name: "unknown field", edit: sinkInput("words", "default", &wire.Grouping{Fields: words("nope")}), want: words(`"sink"`, `"nope"`)},
	{name: "no event log", edit: sinkInput("words", eventLogStream, shuffle), want: words(eventLogStream)},
	{name: "repeated input", edit: func(s *Submission) { subscribe(sink(s).Inputs, "words", streams{"default": nil}, shuffle) }, want: words(`"sink"`, "twice")},

	{name: "too many tasks", edit: sinkConf(`{"topology.tasks":2147483647}`), want: words(`"sink"`, "limit")},
	{name: "too many executors", conf: `{"topology.tasks":1}`, edit: sinkHint(math.MaxInt32), want: words(`"sink"`, "limit")},
	{name: "too many ackers", conf: `{"topology.acker.executors":2147483647}`, want: words(ackerID, "limit")},
	{name: "too many loggers", conf: `{"topology.eventlogger.executors":2147483647}`, want: words(eventLoggerID, "limit")},
	{name: "too many workers", conf: `{"topology.workers":2147483647}`, want: words(keyWorkers, "limit")},
	{name: "too many consumers", conf: consumers(maxConsumers+1, 1), want: words(keyConsumers, "limit")},
	{name: "too many consumer tasks", conf: consumers(1, math.MaxInt32), want: words("__metrics_C", "limit")},
	{name: "too many components", want: words("components", "limit"), edit: func(s *Submission) {
		for i := range maxComponents {
			s.Code.Bolts[fmt.Sprint(i)] = nil
		}
	}},
}

func TestPrepareRefuses(t *testing.T) {
	for _, c := range refusals {
		t.Run(c.name, func(t *testing.T) {
			_, err := try(t, c.cluster, c.conf, c.edit)
			wantRefusal(t, err, c.want...)
		})
	}
}

func TestPrepareAccepts(t *testing.T) {
	for _, c := range []submitCase{
		{name: "dots by default", edit: addBolt("a.b")},
		{name: "strict without dots", cluster: strictCluster},
		{name: "no blobs, no symlinks", cluster: `{"storm.disable.symlinks":true}`, conf: `{"topology.blobstore.map":{}}`},
		{name: "heap at the limit", edit: sinkConf(`{"topology.component.resources.onheap.memory.mb":768}`)},
		{name: "heap raised", conf: `{"topology.worker.max.heap.size.mb":900}`, edit: sinkConf(`{"topology.component.resources.onheap.memory.mb":900}`)},
		{name: "cluster's requests do not count", cluster: `{"topology.component.resources.onheap.memory.mb":900}`},
		{name: "quotas met", cluster: `{"nimbus.slots.perTopology":2,"nimbus.executors.perTopology":3}`, conf: `{"topology.workers":2}`},
		{name: "older minor version", edit: version("2.0.0-SNAPSHOT")},
		{name: "newer minor version", edit: version("2.99.0")},
		{name: "system stream", edit: sinkInput(systemID, "__tick", shuffle)},
		{name: "field of another stream", edit: sinkInput("words", "default", &wire.Grouping{Fields: words("init-val")})},
		{name: "global grouping", edit: sinkInput("words", "default", &wire.Grouping{Fields: []string{}})},
		{name: "cycle", edit: func(s *Submission) { sink(s).Streams["out"], sink(s).Inputs = emits(), from("sink", "out", shuffle) }},
		{name: "no tasks", edit: sinkHint(0)},
		{name: "no components", edit: func(s *Submission) { s.Code = &wire.StormTopology{} }},
		{name: "50,000 executors", edit: sinkHint(50_000)},
	} {
		t.Run(c.name, func(t *testing.T) {
			topology := prepared(t, c.cluster, c.conf, c.edit)
			if again := reloaded(t, topology); !reflect.DeepEqual(again.Components(), topology.Components()) {
				t.Errorf("stored, the components are %v; want %v", again.Components(), topology.Components())
			}
		})
	}
}

func TestPrepareFixesTaskCounts(t *testing.T) {
	for _, c := range []struct{ topology, component, want string }{
		{``, ``, `{"topology.tasks":2}`},
		{`{"topology.tasks":5}`, `{"x":1.0}`, `{"topology.tasks":5,"x":1.0}`},
		{`{"topology.tasks":5}`, `{"topology.tasks":null}`, `{"topology.tasks":2}`},
		{`{"topology.tasks":5}`, `{"topology.tasks":"7"}`, `{"topology.tasks":7}`},
		{`{"topology.max.task.parallelism":3}`, `{"topology.tasks":7}`, `{"topology.tasks":3}`},
		{``, `{"topology.max.task.parallelism":1}`, `{"topology.max.task.parallelism":1,"topology.tasks":1}`},
		{``, `{"topology.tasks":4.0,"topology.tick.tuple.freq.secs":1e1}`, `{"topology.tasks":4,"topology.tick.tuple.freq.secs":10}`},
	} {
		common := prepared(t, "", c.topology, sinkConf(c.component)).Code.Bolts["sink"].Common
		if common.GetJSONConf() != c.want || common.GetParallelismHint() != 2 {
			t.Errorf("%s with %s: conf %s, hint %d; want %s, 2", c.topology, c.component, common.GetJSONConf(), common.GetParallelismHint(), c.want)
		}
	}
	unset := prepared(t, "", "", func(s *Submission) { sink(s).ParallelismHint = nil })
	if c, _ := unset.Component("sink"); c.Tasks != 1 || c.Hint != 1 {
		t.Errorf("without a hint: %+v", c)
	}
}

func TestPrepareLeavesItsArgumentsAlone(t *testing.T) {
	const text = `{"storm.local.hostname":"n","topology.metrics.reporters":[{"class":"A"}],"storm.topology.metrics.system.reporters":[{"class":"B"}],
		"topology.metrics.consumer.register":[{"class":"C","parallelism.hint":2.0}]}`
	cluster, s := clusterWith(t, text), submission("")
	topology, err := Prepare(cluster, s)
	if err != nil {
		t.Fatal(err)
	}
	topology.System()
	if !reflect.DeepEqual(cluster, clusterWith(t, text)) {
		t.Errorf("the cluster conf became %s", cluster.JSON())
	}
	if spout := s.Code.Spouts["words"].Common; len(s.Code.Bolts) != 1 || spout.GetJSONConf() != "" || len(spout.Streams) != 1 || len(spout.Inputs) != 0 {
		t.Errorf("the code became %v", s.Code)
	}
}

func TestBase(t *testing.T) {
	topology := prepared(t, "", `{"topology.workers":3,"topology.version":"v2","topology.message.timeout.secs":7,"topology.blobstore.map":{"b":{},"a":{}}}`,
		func(s *Submission) { s.User = "ann" })
	want := &wire.StormBase{
		Name: "count", Status: wire.TopologyStatus_INACTIVE, NumWorkers: 3, LaunchTimeSecs: new(int32(99)),
		Owner: new("ann"), Principal: new("ann"), TopologyVersion: new("v2"),
		ComponentExecutors: map[string]int32{"words": 1, "sink": 2, ackerID: 3, systemID: 0},
		ComponentDebug:     map[string]*wire.DebugOptions{},
	}
	if got := topology.Base(time.Unix(99, 0), wire.TopologyStatus_INACTIVE); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if keys, timeout := MappedKeys(topology.Conf), topology.MessageTimeout(); !reflect.DeepEqual(keys, words("a", "b")) || timeout != 7*time.Second {
		t.Errorf("blob keys %q, timeout %v", keys, timeout)
	}
}

func TestNewReportsDamage(t *testing.T) {
	good := prepared(t, "", "")
	for want, c := range map[string]struct {
		conf string
		code *wire.StormTopology
	}{
		"missing":  {``, nil},
		`"b"`:      {``, &wire.StormTopology{Bolts: map[string]*wire.Bolt{"b": {}}}},
		keyTasks:   {``, submission("").Code},
		keyWorkers: {`{"topology.workers":"many"}`, good.Code},
		"class":    {`{"topology.metrics.consumer.register":7}`, good.Code},
		"limit":    {`{"topology.acker.executors":2000000000}`, good.Code},
	} {
		_, err := New("t-1-1", parse(t, c.conf), c.code)
		if _, refusal := errors.AsType[*InvalidError](err); err == nil || refusal || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want damage that mentions %s", err, want)
		}
	}
}

// FuzzPrepare checks that whatever is accepted can be stored, read back and served.
func FuzzPrepare(f *testing.F) {
	for _, c := range refusals {
		s := submission(c.conf)
		if c.edit != nil && !strings.HasPrefix(c.name, "nil") && c.name != "no code" && !strings.HasPrefix(c.name, "too many") && c.name != "huge conf" {
			c.edit(&s)
		}
		if code, err := wire.Encode(s.Code); err == nil {
			f.Add(s.ConfJSON, code)
		}
	}
	cluster := clusterWith(f, "")
	f.Fuzz(func(t *testing.T, confJSON string, encoded []byte) {
		s := submission(confJSON)
		if code := new(wire.StormTopology); wire.Unmarshal(encoded, code) == nil {
			s.Code = code
		}
		if c, err := parseConf(confJSON); err == nil {
			if unchecked, err := New(s.ID, c, s.Code); err == nil {
				unchecked.System()
			}
		}
		topology, err := Prepare(cluster, s)
		if err != nil {
			wantRefusal(t, err)
			return
		}
		again := reloaded(t, topology)
		if !reflect.DeepEqual(again.Components(), topology.Components()) {
			t.Fatalf("stored, the components are %v; want %v", again.Components(), topology.Components())
		}
		if _, err := wire.Encode(again.System()); err != nil {
			t.Fatal(err)
		}
		counts := again.Base(time.Unix(0, 0), wire.TopologyStatus_ACTIVE).ComponentExecutors
		if r := again.WorkerResources(again.Executors(counts)); math.IsInf(r.OnHeap, 0) || r.OnHeap < 0 {
			t.Fatalf("a worker would get %v MB", r.OnHeap)
		}
	})
}

func BenchmarkSubmit50000Executors(b *testing.B) {
	for b.Loop() {
		topology := prepared(b, "", "", sinkHint(50_000))
		topology.Executors(topology.Base(time.Unix(0, 0), wire.TopologyStatus_ACTIVE).ComponentExecutors)
	}
}
