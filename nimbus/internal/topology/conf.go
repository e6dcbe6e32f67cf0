package topology

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
)

// storedConf returns the conf that workers lay over their own.
func storedConf(cluster, submitted conf.Map, s Submission, parts []part) (conf.Map, error) {
	base, err := baseConf(cluster, s.Code.StormVersion)
	if err != nil {
		return nil, err
	}
	own := maps.Clone(submitted)
	dropForbidden(own, cluster)
	merged := cluster.With(own)
	own["storm.id"], own[keyName] = s.ID, s.Name
	setSubmitter(own, s)
	enforceCluster(own, cluster)
	// It names classes, and another version's workers die for want of ours.
	own[keyWorkerMetrics] = base[keyWorkerMetrics]
	setReporters(own, cluster, merged)
	for _, key := range []string{keyAckers, keyEventLoggers, keyMaxTasks} {
		own[key] = merged[key]
	}
	if err := cmp.Or(setKryo(own, merged, parts), capWorkerTimeout(own, cluster, merged)); err != nil {
		return nil, err
	}

	stored := base.With(own)
	// Another version's files may lack these, and Nimbus and every worker
	// must work from the same values.
	for _, key := range []string{keyWorkers, keyConsumers, keyMessageTimeout} {
		if v, ok := cluster[key]; ok && !has(stored, key) {
			stored[key] = v
		}
	}
	delete(stored, "storm.local.hostname") // every worker would claim Nimbus's host
	dropOwnKeys(stored)
	restoreIntegers(stored)
	return stored, nil
}

const keyWorkerMetrics = "worker.metrics"

const (
	keyDaemonScheme = "storm.zookeeper.auth.scheme"
	keyScheme       = "storm.zookeeper.topology.auth.scheme"
	keyPayload      = "storm.zookeeper.topology.auth.payload"
)

// checkCredentials requires the identity that the topology's ZooKeeper nodes
// will admit. One inherited from the cluster would admit every other topology.
func checkCredentials(cluster, submitted conf.Map) error {
	if cluster.String(keyDaemonScheme) == "" {
		return nil
	}
	if submitted.String(keyScheme) != "digest" {
		return fmt.Errorf(`the cluster authenticates to ZooKeeper, so the topology must set %s to "digest"`, keyScheme)
	}
	if user, password, _ := strings.Cut(submitted.String(keyPayload), ":"); user == "" || password == "" {
		return fmt.Errorf(`the cluster authenticates to ZooKeeper, so the topology must set %s to "user:password"`, keyPayload)
	}
	return nil
}

func has(c conf.Map, key string) bool {
	_, ok := c[key]
	return ok
}

func dropOwnKeys(c conf.Map) {
	maps.DeleteFunc(c, func(key string, _ any) bool { return strings.HasPrefix(key, "nimbo.") })
}

// dropForbidden removes what a submitter may not set. The base's value, if
// there is one, applies instead.
func dropForbidden(own, cluster conf.Map) {
	delete(own, "storm.workers.artifacts.dir")
	delete(own, "topology.oci.image") // a cluster that allows any image is refused at start-up
	if cluster.String(keyDaemonScheme) == "" {
		delete(own, keyScheme)
		delete(own, keyPayload)
	}
	if !cluster.Bool("storm.topology.classpath.beginning.enabled") {
		delete(own, "topology.classpath.beginning")
	}
}

func setSubmitter(own conf.Map, s Submission) {
	const keyUsers = "topology.users"
	own[keyPrincipal] = s.User // Storm too records the local name
	own[keyUser] = cmp.Or(s.User, s.OSUser)
	users := map[string]bool{s.User: true}
	for _, user := range own.Strings(keyUsers) {
		users[user] = true
	}
	delete(users, "")
	own[keyUsers] = sortedList(users)
}

func sortedList(set map[string]bool) []any {
	items := make([]any, 0, len(set))
	for _, item := range sortedKeys(set) {
		items = append(items, item)
	}
	return items
}

// enforceCluster applies the settings that a topology cannot change or relax.
func enforceCluster(own, cluster conf.Map) {
	for _, key := range []string{"storm.cgroup.hierarchy.dir", keyWorkerMetrics, "storm.zookeeper.superACL"} {
		own[key] = cluster[key]
	}
	// Storm reads this one from the cluster alone; WorkerResources reads the stored copy.
	delete(own, keyMinCPU)
	if has(cluster, keyMinCPU) {
		own[keyMinCPU] = cluster[keyMinCPU]
	}
	const workerTLS = "topology.worker.nimbus.thrift.client.use.tls"
	for _, key := range []string{"storm.messaging.netty.authentication", workerTLS} {
		own[key] = own.Bool(key) || cluster.Bool(key)
	}
	own["nimbus.thrift.client.use.tls"] = own[workerTLS]
}

func setReporters(own, cluster, merged conf.Map) {
	const (
		key       = "topology.metrics.reporters"
		legacyKey = "storm.metrics.reporters"
		systemKey = "storm.topology.metrics.system.reporters"
	)
	from := key
	if !has(merged, key) && has(merged, legacyKey) {
		from = legacyKey
		own[key] = merged[legacyKey]
	}
	if has(cluster, systemKey) {
		own[key] = append([]any{}, slices.Concat(list(merged, from), list(cluster, systemKey))...)
	}
}

// setKryo unites the serializers and decorators of all components, since all
// tasks must encode tuples alike. The topology's own entries win.
func setKryo(own, merged conf.Map, parts []part) error {
	k := kryo{serializers: map[string]any{}, decorators: map[string]bool{}}
	for _, p := range parts {
		if err := k.add(p.conf); err != nil {
			return p.blame(err)
		}
	}
	if err := k.add(merged); err != nil {
		return err
	}
	own[keyKryoRegister], own[keyKryoDecorators] = k.serializers, sortedList(k.decorators)
	return nil
}

const (
	keyKryoRegister   = "topology.kryo.register"
	keyKryoDecorators = "topology.kryo.decorators"
)

type kryo struct {
	serializers map[string]any // class to serializer class, or nil for the default
	decorators  map[string]bool
}

func (k kryo) add(c conf.Map) error {
	for _, entry := range list(c, keyKryoDecorators) {
		class, ok := entry.(string)
		if !ok {
			return fmt.Errorf("%s must be a list of class names", keyKryoDecorators)
		}
		k.decorators[class] = true
	}
	for _, entry := range list(c, keyKryoRegister) {
		switch entry := entry.(type) {
		case string:
			k.serializers[entry] = nil
		case map[string]any:
			for class, serializer := range entry {
				if _, ok := serializer.(string); !ok && serializer != nil {
					return fmt.Errorf("%s: the serializer of %q must be a class name", keyKryoRegister, class)
				}
				k.serializers[class] = serializer
			}
		default:
			return fmt.Errorf("%s must list class names, or maps from class to serializer", keyKryoRegister)
		}
	}
	return nil
}

func capWorkerTimeout(own, cluster, merged conf.Map) error {
	const key = "topology.worker.timeout.secs"
	timeout, err := count(merged, key, 0)
	if err != nil {
		return err
	}
	limit, err := count(cluster, "worker.max.timeout.secs", timeout)
	if err == nil && timeout > limit {
		own[key] = number(limit)
	}
	return err
}

// restoreIntegers rewrites 30.0 as 30 where Storm wants an integer. Its
// validation passes the former, but its workers then fail to read it. Other
// numbers keep their literal, because Java code casts them.
func restoreIntegers(c conf.Map) {
	for key, v := range c {
		if n, ok := v.(json.Number); ok && wholeNumber(n) != n && wantsInteger(key) {
			c[key] = wholeNumber(n)
		}
	}
	consumers, ok := c[keyConsumers].([]any)
	if !ok {
		return
	}
	consumers = slices.Clone(consumers) // the list may be the cluster's
	for i, entry := range consumers {
		fields, _ := entry.(map[string]any)
		for _, key := range []string{keyConsumerHint, "max.retain.metric.tuples"} {
			if n, ok := fields[key].(json.Number); ok {
				fields = maps.Clone(fields)
				fields[key] = wholeNumber(n)
				consumers[i] = fields
			}
		}
	}
	c[keyConsumers] = consumers
}

// workerIntegers are the prefixes of settings that only workers read, so that
// validation does not know them. All their numbers are integers.
var workerIntegers = []string{
	"storm.messaging.netty.", "storm.thrift.", "nimbus.thrift.", "drpc.",
	"task.credentials.poll.secs", "task.heartbeat.frequency.secs", "task.refresh.poll.secs",
	"executor.metrics.frequency.secs", "num.stat.buckets", "transactional.zookeeper.port", "pacemaker.thrift.",
}

// wantsInteger reports whether Storm takes only whole numbers for key.
func wantsInteger(key string) bool {
	valid := func(n json.Number) bool { return conf.Map{key: n}.Validate() == nil }
	return !valid("2.5") && valid("2") ||
		slices.ContainsFunc(workerIntegers, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
