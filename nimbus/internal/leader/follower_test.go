package leader

import (
	"maps"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestFollowerComparesOnlyTopologiesWhoseBlobsHaveChanged(t *testing.T) {
	b := newBench(t)
	store := b.parts.Store
	b.submit("still", drive.WordCount())
	changing := b.submit("changing", drive.WordCount())
	own := b.Follower
	f := &Follower{fence: own.fence, table: own.table, store: store, definitions: own.definitions, interval: time.Hour}
	// step returns the topologies that a step finds in doubt.
	step := func() (ids []string) {
		before := *f
		before.agreed = maps.Clone(f.agreed)
		for _, e := range before.inDoubt(f.table.entries(), must(store.Snapshot(t.Context()))) {
			ids = append(ids, e.id)
		}
		must(f.compare(t.Context()))
		return ids
	}
	drive.Equal(t, "at first", len(step()), 2)

	must(store.Link(t.Context(), "unrelated", topology.JarKey(changing), blobstore.Meta{}))
	drive.Equal(t, "after another blob's commit", step(), nil)

	must(store.SetMeta(t.Context(), topology.ConfKey(changing), func(m blobstore.Meta) (blobstore.Meta, error) { return m, nil }))
	drive.Equal(t, "after a commit of its conf", step(), []string{changing})

	later := b.submit("later", drive.WordCount())
	drive.Equal(t, "after a submit", step(), []string{later})

	f.comparedAll = time.Time{}
	drive.Equal(t, "after the interval", len(step()), 3)
}
