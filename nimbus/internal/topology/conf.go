package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/options"
)

// storedConf returns the conf that workers lay over their own.
func storedConf(cluster, submitted conf.Map, s Submission, parts []part) (conf.Map, error) {
	base, err := baseConf(cluster, s.Storms, s.Code.StormVersion)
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
	if own[keyWorkerMetrics] = base[keyWorkerMetrics]; !has(base, keyWorkerMetrics) {
		delete(own, keyWorkerMetrics)
	}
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

func zooKeeperAuth(cluster conf.Map) bool {
	return options.JVM(cluster.Strings(options.ChildoptsKey)).ZooKeeperAuth(cluster.String(keyDaemonScheme))
}

// checkCredentials requires the identity that the topology's ZooKeeper nodes
// will admit. One inherited from the cluster would admit every other topology.
func checkCredentials(cluster, submitted conf.Map) error {
	if !zooKeeperAuth(cluster) {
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

// dropOwnKeys removes Nimbo's settings, but for the one that is a topology's.
func dropOwnKeys(c conf.Map) {
	maps.DeleteFunc(c, func(key string, _ any) bool { return strings.HasPrefix(key, "nimbo.") && key != keyReplace })
}

// dropForbidden removes what a submitter may not set. The base's value, if
// there is one, applies instead.
func dropForbidden(own, cluster conf.Map) {
	delete(own, "storm.workers.artifacts.dir")
	delete(own, "topology.oci.image") // a cluster that allows any image is refused at start-up
	if !zooKeeperAuth(cluster) {
		delete(own, keyScheme)
		delete(own, keyPayload)
	}
	if !cluster.Bool("storm.topology.classpath.beginning.enabled") {
		delete(own, "topology.classpath.beginning")
	}
}

func setSubmitter(own conf.Map, s Submission) {
	own[keyPrincipal] = s.User // Storm too records the local name
	own[keyUser] = cmp.Or(s.User, s.OSUser)
	addUser(own, s.User)
}

// addUser keeps the submitter, who may be anonymous, among topology.users.
func addUser(own conf.Map, submitter string) {
	users := map[string]bool{submitter: true}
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
