package topology

import (
	"reflect"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/conf"
)

type confCase struct {
	name, cluster, conf string
	edit                edit
	want                string   // keys of the stored conf
	absent              []string // from it
}

var confCases = []confCase{
	{
		name: "overlay", cluster: `{"a":1,"b":{"x":1},"c":3}`, conf: `{"b":{"y":2},"c":null,"storm.id":"x","topology.name":"x"}`,
		want: `{"a":1,"b":{"y":2},"c":null,"storm.id":"count-1-1700000000","topology.name":"count"}`,
	},
	{
		name: "always present",
		want: `{"topology.acker.executors":null,"topology.max.task.parallelism":null,"topology.kryo.register":{},"topology.kryo.decorators":[]}`,
	},
	{
		name: "withheld", cluster: `{"nimbo.store.url":"s3://b","storm.local.hostname":"n"}`,
		conf: `{"nimbo.x":1,"storm.local.hostname":"m"}`, absent: words("nimbo.store.url", "nimbo.x", "storm.local.hostname"),
	},
	{
		name: "kryo", cluster: `{"topology.kryo.register":["Cluster"],"topology.kryo.decorators":["D3"]}`, conf: `{"topology.kryo.register":["A",{"B":"Own"}]}`,
		edit: sinkConf(`{"topology.kryo.register":[{"B":"Sink"},{"C":"Sink"}],"topology.kryo.decorators":["D1","D3"]}`),
		want: `{"topology.kryo.register":{"A":null,"B":"Own","C":"Sink"},"topology.kryo.decorators":["D1","D3"]}`,
	},
	{
		name: "security cannot be relaxed", cluster: `{"storm.messaging.netty.authentication":true,"topology.worker.nimbus.thrift.client.use.tls":true}`,
		conf: `{"storm.messaging.netty.authentication":false,"topology.worker.nimbus.thrift.client.use.tls":false}`,
		want: `{"storm.messaging.netty.authentication":true,"topology.worker.nimbus.thrift.client.use.tls":true,"nimbus.thrift.client.use.tls":true}`,
	},
	{
		name: "security can be raised", conf: `{"storm.messaging.netty.authentication":true,"nimbus.thrift.client.use.tls":true}`,
		want: `{"storm.messaging.netty.authentication":true,"nimbus.thrift.client.use.tls":false}`,
	},
	{
		name: "forced", cluster: `{"storm.cgroup.hierarchy.dir":"/c","worker.metrics":{"a":"A"},"storm.workers.artifacts.dir":"w"}`,
		conf: `{"storm.cgroup.hierarchy.dir":"/x","worker.metrics":{},"storm.zookeeper.superACL":"x","storm.workers.artifacts.dir":"x","storm.worker.min.cpu.pcore.percent":9}`,
		want: `{"storm.cgroup.hierarchy.dir":"/c","worker.metrics":{"a":"A"},"storm.zookeeper.superACL":null,"storm.workers.artifacts.dir":"w","storm.worker.min.cpu.pcore.percent":0.0}`,
	},
	{name: "no reporters", absent: words("topology.metrics.reporters")},
	{name: "legacy reporters", cluster: `{"storm.metrics.reporters":[{"class":"L"}]}`, want: `{"topology.metrics.reporters":[{"class":"L"}]}`},
	{
		name: "system reporters", cluster: `{"storm.metrics.reporters":[{"class":"L"}],"storm.topology.metrics.system.reporters":[{"class":"S"}]}`,
		conf: `{"topology.metrics.reporters":[{"class":"T"}]}`, want: `{"topology.metrics.reporters":[{"class":"T"},{"class":"S"}]}`,
	},
	{name: "timeout kept", conf: `{"topology.worker.timeout.secs":599}`, want: `{"topology.worker.timeout.secs":599}`},
	{name: "timeout capped", conf: `{"topology.worker.timeout.secs":601,"worker.max.timeout.secs":900}`, want: `{"topology.worker.timeout.secs":600}`},
	{
		name: "anonymous", conf: `{"topology.submitter.user":"root","topology.submitter.principal":"root"}`,
		want: `{"topology.submitter.user":"storm","topology.submitter.principal":"","topology.users":[]}`,
	},
	{
		name: "identified", conf: `{"topology.users":"bob"}`, edit: func(s *Submission) { s.User = "ann" },
		want: `{"topology.submitter.user":"ann","topology.submitter.principal":"ann","topology.users":["ann","bob"]}`,
	},
	{name: "no images", conf: `{"topology.oci.image":"a"}`, absent: words("topology.oci.image")},
	{
		name: "dropped", conf: `{"storm.zookeeper.topology.auth.scheme":"digest","storm.zookeeper.topology.auth.payload":"p","topology.classpath.beginning":"x"}`,
		absent: words("storm.zookeeper.topology.auth.scheme", "storm.zookeeper.topology.auth.payload", "topology.classpath.beginning"),
	},
	{
		name: "enabled", cluster: `{"storm.zookeeper.auth.scheme":"digest","storm.topology.classpath.beginning.enabled":true}`,
		conf: `{` + credentials + `,"topology.classpath.beginning":"x"}`,
		want: `{` + credentials + `,"topology.classpath.beginning":"x"}`,
	},
	{
		name: "numbers", cluster: `{"topology.max.spout.pending":1e3}`,
		conf: `{"topology.message.timeout.secs":30.0,"topology.worker.max.heap.size.mb":900.0,"mine":2.0,"big":9007199254740993,"storm.messaging.netty.buffer_size":5.0,
			"topology.metrics.consumer.register":[{"class":"C","parallelism.hint":2.0,"argument":1.0}]}`,
		want: `{"topology.max.spout.pending":1000,"topology.message.timeout.secs":30,"topology.worker.max.heap.size.mb":900.0,"mine":2.0,"big":9007199254740993,"storm.messaging.netty.buffer_size":5,
			"topology.metrics.consumer.register":[{"class":"C","parallelism.hint":2,"argument":1.0}]}`,
	},
}

func (c confCase) run(t *testing.T) {
	stored := parse(t, string(prepared(t, c.cluster, c.conf, c.edit).Conf.JSON()))
	for key, want := range parse(t, c.want) {
		if got, ok := stored[key]; !ok || !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %#v (present: %v), want %#v", key, got, ok, want)
		}
	}
	for _, key := range c.absent {
		if has(stored, key) {
			t.Errorf("%s is stored, as %v", key, stored[key])
		}
	}
}

func TestStoredConf(t *testing.T) {
	for _, c := range confCases {
		t.Run(c.name, c.run)
	}
}

const credentials = `"storm.zookeeper.topology.auth.scheme":"digest","storm.zookeeper.topology.auth.payload":"u:p"`

func TestZooKeeperAuthenticationNeedsTheTopologysOwnCredentials(t *testing.T) {
	const cluster = `{"storm.zookeeper.auth.scheme":"digest",` + credentials + `}`
	for _, c := range []struct {
		scheme, payload any
		blamed          string
	}{
		{nil, "u:p", keyScheme}, {"sasl", "u:p", keyScheme},
		{"digest", nil, keyPayload}, {"digest", "hunter2", keyPayload}, {"digest", ":hunter2", keyPayload},
	} {
		_, err := try(t, cluster, string(conf.Map{keyScheme: c.scheme, keyPayload: c.payload}.JSON()))
		wantRefusal(t, err, c.blamed)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the payload is in %q", err)
		}
	}
	_, err := try(t, cluster, "{}")
	wantRefusal(t, err, keyScheme)
}
