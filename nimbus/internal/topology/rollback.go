package topology

import (
	"bytes"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// ConfToResubmit returns the conf with which a user submits a stored topology again. A stored conf is the submitter's laid
// over the cluster's, and this takes back out what [Prepare] is going to put in. The user is empty if anonymous. An error
// is an [InvalidError].
func (d *Definition) ConfToResubmit(cluster conf.Map, storms Storms, user string) (string, error) {
	base, err := baseConf(cluster, storms, d.Code.StormVersion)
	if err != nil {
		return "", invalid(err)
	}
	own := maps.Clone(d.Conf)
	dropSystemReporters(own, cluster)
	maps.DeleteFunc(own, func(key string, value any) bool {
		inherited := has(base, key) && same(base[key], value) && (!has(cluster, key) || same(cluster[key], value))
		return inherited || locatesCluster(key)
	})
	if serializers := own.Map(keyKryoRegister); serializers != nil {
		own[keyKryoRegister] = asSubmitted(serializers)
	}
	// The same user keeps the login, which may be all that admits the workers to their state in ZooKeeper.
	own[keyScheme] = "digest"
	own[keyPayload] = d.ZooKeeperPayload()
	if user != d.Conf.String(keyPrincipal) || checkCredentials(cluster, own) != nil {
		own[keyPayload] = rand.Text() + ":" + rand.Text()
	}
	return string(own.JSON()), nil
}

// asSubmitted undoes setKryo, which stores a list as a map.
func asSubmitted(serializers map[string]any) []any {
	entries := []any{}
	for _, class := range sortedKeys(serializers) {
		if serializer := serializers[class]; serializer == nil {
			entries = append(entries, class)
		} else {
			entries = append(entries, map[string]any{class: serializer})
		}
	}
	return entries
}

// locatesCluster reports whether a setting says how to reach ZooKeeper or Nimbus, which may have moved since.
func locatesCluster(key string) bool {
	return strings.HasPrefix(key, "nimbus.") || strings.HasPrefix(key, "storm.zookeeper.")
}

// dropSystemReporters undoes setReporters.
func dropSystemReporters(own, cluster conf.Map) {
	const key = "topology.metrics.reporters"
	reporters := list(own, key)
	for _, system := range slices.Backward(list(cluster, "storm.topology.metrics.system.reporters")) {
		for i, reporter := range slices.Backward(reporters) {
			if same(reporter, system) {
				reporters = append([]any{}, slices.Concat(reporters[:i], reporters[i+1:])...)
				own[key] = reporters
				break
			}
		}
	}
}

func same(a, b any) bool { return bytes.Equal(conf.Map{"": a}.JSON(), conf.Map{"": b}.JSON()) }

// Resized returns a new topology's base with the sizes that a release had, which are checked as a rebalance to them would
// be. An error is an [InvalidError].
func (d *Definition) Resized(cluster conf.Map, base *wire.StormBase, r Release) (*wire.StormBase, error) {
	options := &wire.RebalanceOptions{NumWorkers: &r.Workers, NumExecutors: map[string]int32{}}
	for id, count := range r.Executors {
		if count > 0 && count != base.ComponentExecutors[id] {
			options.NumExecutors[id] = count
		}
	}
	_, resized, err := d.Rebalance(cluster, base, options)
	return resized, err
}
