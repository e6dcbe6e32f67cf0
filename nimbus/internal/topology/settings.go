package topology

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"github.com/nimbo-project/nimbo/conf"
)

// The conf keys that more than one rule uses.
const (
	keyAckers         = "topology.acker.executors"
	keyBlobs          = "topology.blobstore.map"
	keyConsumers      = "topology.metrics.consumer.register"
	keyEventLoggers   = "topology.eventlogger.executors"
	keyMaxHeap        = "topology.worker.max.heap.size.mb"
	keyMaxTasks       = "topology.max.task.parallelism"
	keyMessageTimeout = "topology.message.timeout.secs"
	keyMinCPU         = "storm.worker.min.cpu.pcore.percent"
	keyName           = "topology.name"
	keyPrincipal      = "topology.submitter.principal"
	keyTasks          = "topology.tasks"
	keyUser           = "topology.submitter.user"
	keyUsers          = "topology.users"
	keyWorkers        = "topology.workers"
)

// count reads a non-negative 32-bit integer, or fallback if the key is absent
// or null. Like Storm, it takes numeric strings.
func count(c conf.Map, key string, fallback int) (int, error) {
	if c[key] == nil {
		return fallback, nil
	}
	n, ok := c.Int(key)
	if !ok || n < 0 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%s must be an integer from 0 to %d, not %.60s", key, math.MaxInt32, fmt.Sprint(c[key]))
	}
	return n, nil
}

func number[T int | int64](n T) json.Number {
	return json.Number(strconv.FormatInt(int64(n), 10))
}

func toInt32[T int | int64](n T) int32 {
	return int32(max(math.MinInt32, min(n, math.MaxInt32)))
}

// list reads a list. A single value counts as a list of one.
func list(c conf.Map, key string) []any {
	switch v := c[key].(type) {
	case nil:
		return nil
	case []any:
		return v
	default:
		return []any{v}
	}
}
