package monitoring

import (
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

var (
	shuffle = &wire.Grouping{Shuffle: &wire.NullStruct{}}
	toAll   = &wire.Grouping{All: &wire.NullStruct{}}
	global  = &wire.Grouping{Fields: []string{}}
)

func by(fields ...string) *wire.Grouping { return &wire.Grouping{Fields: fields} }

type stream struct {
	from, name, to string
	grouping       *wire.Grouping
}

// submit submits a topology whose components have the given executors. Those with no input are its spouts.
func submit(t *testing.T, c *drive.Client, name, conf string, executors map[string]int32, streams ...stream) {
	t.Helper()
	commons := map[string]*wire.ComponentCommon{}
	for id, n := range executors {
		commons[id] = &wire.ComponentCommon{
			Inputs: map[*wire.GlobalStreamId]*wire.Grouping{}, Streams: map[string]*wire.StreamInfo{}, ParallelismHint: &n,
		}
	}
	for _, s := range streams {
		commons[s.to].Inputs[&wire.GlobalStreamId{ComponentId: s.from, StreamId: s.name}] = s.grouping
		if out := commons[s.from].Streams; out[s.name] == nil || len(s.grouping.Fields) > 0 {
			out[s.name] = &wire.StreamInfo{OutputFields: s.grouping.Fields}
		}
	}
	code := &wire.StormTopology{Spouts: map[string]*wire.SpoutSpec{}, Bolts: map[string]*wire.Bolt{}}
	object := drive.WordCount().Spouts["words"].SpoutObject
	for id, common := range commons {
		if len(common.Inputs) == 0 {
			code.Spouts[id] = &wire.SpoutSpec{SpoutObject: object, Common: common}
		} else {
			code.Bolts[id] = &wire.Bolt{BoltObject: object, Common: common}
		}
	}
	drive.Must(t, c.SubmitTopology(t.Context(), name, c.PutJar(drive.Noise(len(executors)<<18)), conf, code))
}

// fill stores 55 blobs, and three topologies that need seven workers.
func fill(t *testing.T, c *drive.Client) {
	t.Helper()
	for day := range 52 {
		c.Put(fmt.Sprintf("rates-day-%02d.csv", day), drive.Noise(2000+day*311))
	}
	c.Put("geoip.mmdb", drive.Noise(6<<20))
	c.Put("fraud-model.onnx", drive.Noise(3<<20))
	submit(t, c, "clickstream", `{"topology.workers":2,"topology.blobstore.map":{"geoip.mmdb":{}}}`,
		map[string]int32{"clicks": 4, "parse": 4, "sessions": 8, "geo": 2, "archive": 1, "rollup": 1},
		stream{"clicks", "default", "parse", shuffle}, stream{"parse", "default", "sessions", by("user")},
		stream{"parse", "default", "geo", shuffle}, stream{"parse", "default", "archive", shuffle},
		stream{"sessions", "default", "rollup", global}, stream{"geo", "default", "rollup", global})
	submit(t, c, "fraud-detection",
		`{"topology.workers":4,"topology.blobstore.map":{"geoip.mmdb":{},"fraud-model.onnx":{}},"db.password":"hunter2"}`,
		map[string]int32{"payments": 4, "rules": 1, "enrich": 6, "score": 8, "retry": 1, "alerts": 2, "ledger": 3},
		stream{"payments", "default", "enrich", shuffle}, stream{"enrich", "default", "score", by("card")},
		stream{"rules", "updates", "score", toAll}, stream{"enrich", "failed", "retry", shuffle},
		stream{"retry", "default", "enrich", shuffle}, stream{"score", "suspect", "alerts", global},
		stream{"score", "default", "ledger", by("account")})
	c.Submit("word-count", "{}")
	c.Update("fraud-model.onnx", drive.Noise(4<<20))
	c.Put("stop-words.txt", drive.Noise(900))
}
