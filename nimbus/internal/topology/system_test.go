package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func describe(c *wire.ComponentCommon) string {
	var in []string
	for from, g := range c.Inputs {
		how := strings.Join(g.Fields, ",")
		if g.Direct != nil {
			how = "direct"
		} else if g.Shuffle != nil {
			how = "shuffle"
		}
		in = append(in, from.ComponentId+"/"+from.StreamId+":"+how)
	}
	slices.Sort(in)
	return fmt.Sprintf("%d %s in%v out%v", c.GetParallelismHint(), c.GetJSONConf(), in, sortedKeys(c.Streams))
}

func TestSystem(t *testing.T) {
	topology := prepared(t, "", `{"topology.workers":3,"topology.eventlogger.executors":null,"topology.max.task.parallelism":2,
		"topology.metrics.consumer.register":[{"class":"C","parallelism.hint":1},{"class":"C","parallelism.hint":4}]}`)
	before := describe(topology.Code.Spouts["words"].Common) + describe(topology.Code.Bolts["sink"].Common)
	system := topology.System()

	const metrics = ` in[__acker/__metrics:shuffle __eventlogger/__metrics:shuffle __system/__metrics:shuffle sink/__metrics:shuffle words/__metrics:shuffle] out[__metrics __system]`
	want := map[string]string{
		"words": `1 {"topology.tasks":1,"topology.tick.tuple.freq.secs":30} in[__acker/__ack_ack:direct __acker/__ack_fail:direct __acker/__ack_reset_timeout:direct]` +
			` out[__ack_init __eventlog __metrics __system default]`,
		"sink": `2 {"topology.tasks":2} in[words/default:word] out[__ack_ack __ack_fail __ack_reset_timeout __eventlog __metrics __system]`,
		"__acker": `3 {"topology.tasks":3,"topology.tick.tuple.freq.secs":30} in[sink/__ack_ack:id sink/__ack_fail:id sink/__ack_reset_timeout:id words/__ack_init:id]` +
			` out[__ack_ack __ack_fail __ack_reset_timeout __eventlog __metrics __system]`,
		"__eventlogger": `3 {"topology.tasks":3,"topology.tick.tuple.freq.secs":30}` +
			` in[__acker/__eventlog:component-id sink/__eventlog:component-id words/__eventlog:component-id] out[__metrics __system]`,
		"__metrics_C":   `1 {"topology.tasks":1}` + metrics,
		"__metrics_C#2": `4 {"topology.tasks":4}` + metrics,
		"__system":      `0 {"topology.tasks":0} in[] out[__flush __metrics __metrics_tick __system __tick]`,
	}
	got := map[string]string{"words": describe(system.Spouts["words"].Common)}
	for id, b := range system.Bolts {
		got[id] = describe(b.Common)
	}
	if !slices.Equal(sortedKeys(got), sortedKeys(want)) {
		t.Errorf("components %q, want %q", sortedKeys(got), sortedKeys(want))
	}
	for id := range want {
		if got[id] != want[id] {
			t.Errorf("%s:\n got %s\nwant %s", id, got[id], want[id])
		}
	}
	if _, err := wire.Encode(system); err != nil {
		t.Error(err)
	}
	if after := describe(topology.Code.Spouts["words"].Common) + describe(topology.Code.Bolts["sink"].Common); after != before || len(topology.Code.Bolts) != 1 {
		t.Errorf("System changed Code to %s", after)
	}
}

func TestAckerStaysWithoutTasks(t *testing.T) {
	bolts := prepared(t, "", `{"topology.acker.executors":0}`).System().Bolts
	if got := sortedKeys(bolts); !slices.Equal(got, words(ackerID, systemID, "sink")) {
		t.Errorf("bolts %q", got)
	}
}
