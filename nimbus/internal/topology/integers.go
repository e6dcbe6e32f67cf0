package topology

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
)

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

// wholeNumber rewrites a literal such as 30.0 or 3e1 as 30, and returns any
// other unchanged.
func wholeNumber(n json.Number) json.Number {
	const exact = 1 << 53 // beyond it a float64 may have been rounded
	f, err := n.Float64()
	if err != nil || f != math.Trunc(f) || math.Abs(f) >= exact {
		return n
	}
	return number(int64(f))
}
