package leader

import (
	"errors"
	"slices"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestCleanUpPlan(t *testing.T) {
	const id, other = "job-1-1700000000", "job-2-1700000009"
	own := append([]string{"dep-own.jar"}, slices.Sorted(slices.Values(topology.BlobKeys(id)))...)
	record := func(key string, generation, sequence int64) *blobstore.Record {
		return &blobstore.Record{Key: key, Revision: blobstore.Revision{Generation: generation, Sequence: sequence}}
	}
	status := func(s *stored.Survey, status wire.TopologyStatus) { s.Manifests[id].Value.Base.Status = status }
	without := func(s *stored.Survey, key string) {
		s.Records = slices.DeleteFunc(s.Records, func(r *blobstore.Record) bool { return r.Key == key })
	}

	// Each case starts from a killed topology that has been removed.
	for name, c := range map[string]struct {
		arrange func(s *stored.Survey, busy map[string]bool)
		want    []string // of which the manifest is left out
		ends    bool
		delayed bool
	}{
		"killed":        {arrange: func(*stored.Survey, map[string]bool) {}, want: own, ends: true},
		"still live":    {arrange: func(s *stored.Survey, _ map[string]bool) { s.Live[id] = true }},
		"still in hand": {arrange: func(_ *stored.Survey, busy map[string]bool) { busy[id] = true }},
		"another needs its jar": {
			arrange: func(s *stored.Survey, _ map[string]bool) { s.Users["dep-own.jar"] = []string{other} }, want: own[1:], ends: true,
		},
		"another may need its jar": {arrange: func(s *stored.Survey, _ map[string]bool) { s.Doubt = errors.New("out of reach") }},
		"its manifest is unreadable": {arrange: func(s *stored.Survey, _ map[string]bool) {
			s.Manifests[id] = stored.Manifest{Record: s.Manifests[id].Record, Problem: blobstore.ErrCorrupt}
		}},
		"it has no manifest": {arrange: func(s *stored.Survey, _ map[string]bool) { clear(s.Manifests) }},
		"its node was deleted from outside": {
			arrange: func(s *stored.Survey, _ map[string]bool) { status(s, wire.TopologyStatus_ACTIVE) }, want: own, ends: true, delayed: true,
		},
		"an older leader removed it, and its jar was restored": {arrange: func(s *stored.Survey, _ map[string]bool) {
			status(s, wire.TopologyStatus_ACTIVE)
			s.Records = stored.Records{record(topology.JarKey(id), 1, 20)}
		}, ends: true},
		"it is from before a recovery": {arrange: func(s *stored.Survey, _ map[string]bool) { s.Generation = 2 }},
		"from before a recovery, and an old snapshot has its predecessor": {arrange: func(s *stored.Survey, _ map[string]bool) {
			s.Generation = 2
			s.Live[other] = true
			s.Records = append(s.Records, record(topology.JarKey(other), 1, 0))
		}},
		"from before a recovery, and submitted anew": {arrange: func(s *stored.Survey, _ map[string]bool) {
			status(s, wire.TopologyStatus_ACTIVE)
			without(s, "dep-own.jar")
			s.Generation = 2
			s.Live[other] = true
			s.Records = append(s.Records, record(topology.JarKey(other), 2, 11))
		}, want: own[1:], ends: true},
	} {
		t.Run(name, func(t *testing.T) {
			base := &wire.StormBase{Name: "job", Status: wire.TopologyStatus_KILLED}
			manifest := topology.NewManifest(&topology.Topology{ID: id, Base: base}, topology.Manifest{OwnedJars: own[:1]})
			s := &stored.Survey{
				Inventory: &stored.Inventory{Generation: 1, Manifests: map[string]stored.Manifest{
					id: {Record: record(topology.ManifestKey(id), 1, 10), Value: manifest},
				}},
				Live: map[string]bool{}, Users: map[string][]string{},
			}
			for _, key := range append([]string{"dep-artifact.jar"}, own...) {
				s.Records = append(s.Records, record(key, 1, 1))
			}
			busy := map[string]bool{}
			c.arrange(s, busy)

			plan := planCleanUp(s, nil, busy)
			drive.Equal(t, "the manifest goes", len(plan) == 1 && plan[0].manifest != nil, c.ends)
			for _, r := range plan {
				var keys []string
				for _, blob := range r.blobs {
					keys = append(keys, blob.Key)
				}
				drive.Equal(t, "blobs", keys, c.want)
				drive.Equal(t, "delayed", r.delayed, c.delayed)
			}
		})
	}
}
