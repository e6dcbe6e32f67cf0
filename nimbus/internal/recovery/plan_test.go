package recovery

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const older, newer = "job-2-1700000009", "job-1-1700000000" // ids and clocks say nothing of the order

// A builder makes the world after a recovery of the blobs has begun generation 2.
type builder struct {
	*world
	at blobstore.Revision
}

func (b *builder) record(key string) *blobstore.Record {
	b.at.Sequence++
	return &blobstore.Record{Key: key, Revision: b.at}
}

func (b *builder) blobs(id string) {
	for _, key := range topology.BlobKeys(id) {
		b.Records = append(b.Records, b.record(key))
	}
}

func (b *builder) manifest(id string, status wire.TopologyStatus, needs ...string) {
	t := &topology.Topology{ID: id, Base: &wire.StormBase{Name: "job", Status: status}}
	m := stored.Manifest{Record: b.record(topology.ManifestKey(id)), Value: topology.NewManifest(t, topology.Manifest{Needs: needs})}
	b.Manifests[id] = m
	b.Records = append(b.Records, m.Record)
}

func (b *builder) submit(id string) {
	b.blobs(id)
	b.manifest(id, wire.TopologyStatus_ACTIVE)
}

// trial submits newer as a deploy's new version, which is to replace older.
func (b *builder) trial(status wire.TopologyStatus) {
	b.blobs(newer)
	b.manifest(newer, status)
	m := b.Manifests[newer]
	m.Value.Replaces = older
	b.Manifests[newer] = m
}

// drop takes a key out of the store. The bucket's newest record of it stays, and is a tombstone if deleted is set.
func (b *builder) drop(key string, deleted bool) {
	b.Records = slices.DeleteFunc(b.Records, func(r *blobstore.Record) bool { return r.Key == key })
	delete(b.Manifests, strings.TrimPrefix(key, topology.ManifestPrefix))
	b.newest[key] = &blobstore.Record{Key: key, Deleted: deleted}
}

func (b *builder) inZooKeeper(id string, status wire.TopologyStatus) {
	b.live[id] = true
	b.bases[id] = &topology.Topology{ID: id, Base: &wire.StormBase{Status: status}}
}

func TestPlan(t *testing.T) {
	const active, killed = wire.TopologyStatus_ACTIVE, wire.TopologyStatus_KILLED
	type outcomes = map[string]Outcome
	for name, c := range map[string]struct {
		arrange func(*builder)
		want    outcomes
	}{
		"lost with ZooKeeper": {func(b *builder) { b.submit(older) }, outcomes{older: Restored}},
		"in its kill wait": {func(b *builder) {
			b.blobs(older)
			b.manifest(older, killed)
		}, outcomes{older: Killed}},
		"killed while the bucket was down, as the snapshot knows": {func(b *builder) {
			b.submit(older)
			b.history[older] = state.Past{}
		}, outcomes{older: Killed}},
		"half of its clean-up is in the bucket: a blob's tombstone": {func(b *builder) {
			b.submit(older)
			b.drop(topology.ConfKey(older), true)
		}, outcomes{older: Killed}},
		"half of its clean-up is in the bucket: the manifest's tombstone": {func(b *builder) {
			b.submit(older)
			b.drop(topology.ManifestKey(older), true)
			b.inZooKeeper(older, active)
		}, outcomes{older: Killed}},
		"an older leader killed it long ago": {func(b *builder) { b.manifest(older, active) }, outcomes{older: Killed}},
		"half of its submit is in the bucket": {func(b *builder) {
			b.submit(older)
			b.drop(topology.JarKey(older), false)
			clear(b.newest)
		}, outcomes{older: SetAside}},
		"its jar is lost": {func(b *builder) {
			b.submit(older)
			b.drop(topology.JarKey(older), false)
		}, outcomes{older: SetAside}},
		"a mapped blob is missing": {func(b *builder) {
			b.blobs(older)
			b.manifest(older, active, "dictionary")
		}, outcomes{older: SetAside}},
		"it never had a manifest": {func(b *builder) { b.blobs(older) }, outcomes{older: SetAside}},
		"it never had a manifest, and the snapshot has it": {func(b *builder) {
			b.blobs(older)
			b.inZooKeeper(older, active)
		}, outcomes{}},
		"two manifests of one name": {func(b *builder) {
			b.submit(older)
			b.submit(newer)
		}, outcomes{older: Killed, newer: Restored}},
		"the newer of two is damaged": {func(b *builder) {
			b.submit(older)
			b.submit(newer)
			b.drop(topology.JarKey(newer), false)
		}, outcomes{older: Killed, newer: SetAside}},
		"the snapshot has its predecessor, in its kill wait": {func(b *builder) {
			b.inZooKeeper(older, killed)
			b.submit(newer)
		}, outcomes{older: Killed, newer: Restored}},
		"a leader has made a manifest for the snapshot's predecessor": {func(b *builder) {
			b.blobs(older)
			b.submit(newer)
			b.at.Generation = 2
			b.manifest(older, active)
			b.inZooKeeper(older, active)
		}, outcomes{older: Killed, newer: Restored}},
		"submitted anew since the blobs were recovered": {func(b *builder) {
			b.submit(older)
			b.at.Generation = 2
			b.submit(newer)
			b.inZooKeeper(newer, active)
		}, outcomes{older: Killed}},
		"a user's blobs look like a later version": {func(b *builder) {
			b.submit(older)
			b.blobs(newer)
		}, outcomes{older: Restored, newer: SetAside}},
		"a deploy was under way": {func(b *builder) {
			b.submit(older)
			b.trial(active)
		}, outcomes{older: Restored, newer: Killed}},
		"a deploy was under way, as the snapshot knows": {func(b *builder) {
			b.submit(older)
			b.trial(active)
			b.inZooKeeper(older, wire.TopologyStatus_INACTIVE)
			b.inZooKeeper(newer, active)
		}, outcomes{older: Restored, newer: Killed}},
		"a deploy had failed": {func(b *builder) {
			b.submit(older)
			b.trial(killed)
		}, outcomes{older: Restored, newer: Killed}},
		"a deploy had failed, and half of its clean-up is in the bucket": {func(b *builder) {
			b.submit(older)
			b.trial(killed)
			b.drop(topology.ManifestKey(newer), true)
			b.inZooKeeper(newer, active)
		}, outcomes{older: Restored, newer: Killed}},
		"an interrupted recovery has ended the trial": {func(b *builder) {
			b.submit(older)
			b.at.Generation = 2
			b.trial(killed)
		}, outcomes{older: Restored}},
		"a deploy was finishing": {func(b *builder) {
			b.blobs(older)
			b.manifest(older, killed)
			b.trial(active)
			b.inZooKeeper(older, active)
		}, outcomes{older: Killed, newer: Restored}},
		"a deploy was finishing, as only the snapshot knows": {func(b *builder) {
			b.submit(older)
			b.trial(active)
			b.inZooKeeper(older, killed)
		}, outcomes{older: Killed, newer: Restored}},
		"a deploy had finished, but for the new version's manifest": {func(b *builder) { b.trial(active) }, outcomes{newer: Restored}},
		"killed during a deploy": {func(b *builder) {
			b.blobs(older)
			b.manifest(older, killed)
			b.trial(killed)
		}, outcomes{older: Killed, newer: Killed}},
		"recovered already": {func(b *builder) {
			b.blobs(older)
			b.at.Generation = 2
			b.manifest(older, active)
			b.inZooKeeper(older, active)
		}, outcomes{}},
	} {
		t.Run(name, func(t *testing.T) {
			b := &builder{at: blobstore.Revision{Generation: 1}, world: &world{
				Inventory: &stored.Inventory{Generation: 2, Manifests: map[string]stored.Manifest{}},
				live:      map[string]bool{}, bases: map[string]*topology.Topology{},
				history: map[string]state.Past{}, newest: map[string]*blobstore.Record{},
			}}
			c.arrange(b)
			slices.SortFunc(b.Records, func(a, b *blobstore.Record) int { return strings.Compare(a.Key, b.Key) })
			got := outcomes{}
			for _, s := range b.plan() {
				got[s.id] = s.outcome
			}
			if !maps.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}
