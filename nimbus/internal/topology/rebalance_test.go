package topology

import (
	"errors"
	"maps"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

type (
	rebalancing = wire.RebalanceOptions
	countMap    = map[string]int32
)

func overriding(text string) *rebalancing { return &rebalancing{TopologyConfOverrides: &text} }

func requesting(id, name string, amount float64) *rebalancing {
	return &rebalancing{TopologyResourcesOverrides: map[string]map[string]float64{id: {name: amount}}}
}

// rebalanced also checks that nothing given is modified, and that the rebalance can be repeated.
func rebalanced(t *testing.T, cluster string, old *Definition, o *rebalancing) (*Definition, *wire.StormBase) {
	t.Helper()
	c, base := clusterWith(t, cluster), old.Base(time.Unix(1, 0), wire.TopologyStatus_REBALANCING)
	state := func() string { return string(old.Conf.JSON()) + old.Code.Bolts["sink"].Common.GetJSONConf() }
	before := state()
	next, nextBase, err := old.Rebalance(c, base, o)
	if err != nil {
		t.Fatal(err)
	}
	if state() != before || !base.Equals(old.Base(time.Unix(1, 0), nextBase.Status)) {
		t.Error("Rebalance modified its arguments, or the status")
	}
	stored := reloaded(t, next)
	if !reflect.DeepEqual(stored.Components(), next.Components()) {
		t.Errorf("stored, the components are %v and not %v", stored.Components(), next.Components())
	}
	for _, b := range []*wire.StormBase{base, nextBase} {
		if again, againBase, err := stored.Rebalance(c, b, o); err != nil || again != stored || !againBase.Equals(nextBase) {
			t.Errorf("repeated, it gives %v, %v; a new topology: %v", againBase, err, again != stored)
		}
	}
	return next, nextBase
}

func TestRebalanceCounts(t *testing.T) {
	const consumer = `{"topology.metrics.consumer.register":[{"class":"A","parallelism.hint":1}]}`
	for _, c := range []struct {
		name, conf string
		o          *rebalancing
		workers    int32
		counts     countMap // beside those of words, sink and __system
		same       bool
	}{
		{"no options", "", nil, 1, countMap{ackerID: 1}, true},
		{"zero workers", "", &rebalancing{NumWorkers: new(int32(0))}, 1, countMap{ackerID: 1}, true},
		{"workers", "", &rebalancing{NumWorkers: new(int32(5))}, 5, countMap{ackerID: 1}, true},
		{"executors", "", &rebalancing{NumExecutors: countMap{"sink": 1, eventLoggerID: 2}}, 1, countMap{ackerID: 1, "sink": 1}, true},
		{"the same conf", "", overriding(`{"topology.message.timeout.secs":30.0}`), 1, countMap{ackerID: 1}, true},
		{"ackers", "", overriding(`{"topology.acker.executors":3}`), 1, countMap{ackerID: 3}, false},
		{"ackers by default", "", overriding(`{"topology.workers":4}`), 1, countMap{ackerID: 4}, false},
		{"fixed ackers", `{"topology.acker.executors":2}`, overriding(`{"topology.workers":4}`), 1, countMap{ackerID: 2}, false},
		{
			"new loggers, counted", "",
			&rebalancing{TopologyConfOverrides: new(`{"topology.eventlogger.executors":4}`), NumExecutors: countMap{eventLoggerID: 2}},
			1, countMap{ackerID: 1, eventLoggerID: 2}, false,
		},
		{"consumers", consumer, overriding(strings.Replace(consumer, "A", "B", 1)), 1, countMap{ackerID: 1, "__metrics_B": 1}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			old := prepared(t, "", c.conf)
			next, base := rebalanced(t, "", old, c.o)
			want := countMap{"words": 1, "sink": 2, systemID: 0}
			maps.Copy(want, c.counts)
			if base.NumWorkers != c.workers || !maps.Equal(base.ComponentExecutors, want) || (next == old) != c.same || next.Code != old.Code {
				t.Errorf("%d workers, counts %v, the same topology: %v", base.NumWorkers, base.ComponentExecutors, next == old)
			}
		})
	}
}

func TestRebalanceResourcesDisplaceOtherSpellings(t *testing.T) {
	const legacy = "topology.component.resources.onheap.memory.mb"
	old := prepared(t, "", "", sinkConf(`{"`+legacy+`":64, "`+keyResources+`":{"`+legacy+`":96, "gpu":1}}`))
	for _, name := range []string{onHeap, legacy} {
		next, _ := rebalanced(t, "", old, requesting("sink", name, 300))
		want := `{"topology.component.resources.map":{"gpu":1,"onheap.memory.mb":300.0},"topology.tasks":2}`
		if got := next.Code.Bolts["sink"].Common.GetJSONConf(); got != want {
			t.Errorf("%s: the conf is %s", name, got)
		}
		if c, _ := next.Component("sink"); c.Request[onHeap] != 300 {
			t.Errorf("%s: the request is %v", name, c.Request)
		}
	}
}

func TestRebalanceProtectsKeys(t *testing.T) {
	const cluster = `{"storm.messaging.netty.authentication":true, "storm.zookeeper.auth.scheme":"digest"}`
	const classpath = "topology.classpath.beginning"
	old := prepared(t, cluster, "{"+credentials+"}")
	next, _ := rebalanced(t, cluster, old, overriding(`{
		"storm.id":"x", "topology.name":"x", "nimbo.store.url":"x", "storm.local.hostname":"x",
		"topology.submitter.user":"x", "topology.submitter.principal":"x", "storm.zookeeper.superACL":"x",
		"storm.zookeeper.topology.auth.scheme":"x", "storm.zookeeper.topology.auth.payload":"x",
		"storm.cgroup.hierarchy.dir":"x", "storm.workers.artifacts.dir":"x", "topology.oci.image":"x", "worker.metrics":{},
		"storm.messaging.netty.authentication":false, "storm.worker.min.cpu.pcore.percent":50, "`+classpath+`":"x"}`))
	if next != old {
		t.Errorf("the conf became %s", next.Conf.JSON())
	}

	next, _ = rebalanced(t, `{"storm.topology.classpath.beginning.enabled":true}`, old,
		overriding(`{"`+classpath+`":"x", "topology.worker.timeout.secs":9999, "topology.kryo.register":["A"]}`))
	_, registered := next.Conf.Map(keyKryoRegister)["A"]
	if next.Conf.String(classpath) != "x" || next.Conf.String("topology.worker.timeout.secs") != "600" || !registered {
		t.Errorf("the conf became %s", next.Conf.JSON())
	}
}

func TestRebalanceRefuses(t *testing.T) {
	cluster := clusterWith(t, `{"nimbus.slots.perTopology":4, "nimbus.executors.perTopology":10}`)
	old := prepared(t, "", "")
	for want, o := range map[string]*rebalancing{
		"wait_secs":                               {WaitSecs: new(int32(-1))},
		"not -1":                                  {NumWorkers: new(int32(-1))},
		"num_workers must be from 0 to 100000":    {NumWorkers: new(int32(math.MaxInt32))},
		"nimbus.slots.perTopology":                {NumWorkers: new(int32(5))},
		"nimbus.executors.perTopology":            {NumExecutors: countMap{"sink": 10}},
		`"sink": it needs at least 1`:             {NumExecutors: countMap{"sink": 0}},
		`"sink": 2147483647 executors`:            {NumExecutors: countMap{"sink": math.MaxInt32}},
		`no component "sunk"`:                     {NumExecutors: countMap{"sunk": 1}},
		`no spout or bolt "sunk"`:                 requesting("sunk", cpu, 1),
		`no spout or bolt "__acker"`:              requesting(ackerID, cpu, 1),
		`"sink": it cannot request NaN`:           requesting("sink", cpu, math.NaN()),
		`"sink": it requests 769 MB`:              requesting("sink", onHeap, 769),
		"conf overrides":                          overriding(`{"a":`),
		"topology.debug":                          overriding(`{"topology.debug":3}`),
		"topology.worker.max.heap.size.mb is 100": overriding(`{"topology.worker.max.heap.size.mb":100}`),
		`"__acker" has 2000000`:                   overriding(`{"topology.acker.executors":2000000}`),
	} {
		next, base, err := old.Rebalance(cluster, old.Base(time.Unix(1, 0), wire.TopologyStatus_ACTIVE), o)
		var invalid *InvalidError
		if !errors.As(err, &invalid) || !strings.Contains(invalid.Msg, want) || next != nil || base != nil {
			t.Errorf("got %v, want an InvalidError with %q", err, want)
		}
	}
}
