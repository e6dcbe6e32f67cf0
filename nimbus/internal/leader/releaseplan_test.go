package leader

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// jobID returns an id of the name "job". Ids sort against the order of the submits.
func jobID(n int) string { return fmt.Sprintf("job-%d-1700000000", 9-n) }

// A stocker fills a shelf, one commit after another.
type stocker struct {
	shelf
	at blobstore.Revision
}

func (s *stocker) write(key string) *blobstore.Record {
	s.delete(key)
	s.at.Sequence++
	record := &blobstore.Record{Key: key, Revision: s.at, Content: blobstore.Content{SHA256: "same"}}
	s.Records = append(s.Records, record)
	slices.SortFunc(s.Records, func(a, b *blobstore.Record) int { return strings.Compare(a.Key, b.Key) })
	return record
}

func (s *stocker) delete(key string) {
	s.Records = slices.DeleteFunc(s.Records, func(r *blobstore.Record) bool { return r.Key == key })
}

// killed adds a version that has been removed, and not cleaned up.
func (s *stocker) killed(n int, edits ...func(*topology.Manifest)) {
	id := jobID(n)
	for _, key := range topology.BlobKeys(id) {
		s.write(key)
	}
	base := &wire.StormBase{Name: "job", Status: wire.TopologyStatus_KILLED}
	m := topology.NewManifest(&topology.Topology{ID: id, Base: base}, topology.Manifest{})
	for _, edit := range edits {
		edit(&m)
	}
	s.Manifests[id] = stored.Manifest{Record: s.write(topology.ManifestKey(id)), Value: m}
}

func (s *stocker) live(n int) {
	s.killed(n, func(m *topology.Manifest) { m.Base.Status = wire.TopologyStatus_ACTIVE })
	s.Live[jobID(n)] = true
}

// kept adds releases, numbered as their versions.
func (s *stocker) kept(owner string, numbers ...int) {
	for _, n := range numbers {
		r := topology.NewRelease(&topology.Topology{ID: jobID(n), Base: &wire.StormBase{Owner: &owner}}, nil)
		r.Number = n
		for _, h := range []*topology.Held{&r.Jar, &r.Code, &r.Conf} {
			h.SHA256 = s.write(h.Key).SHA256
		}
		s.releases[r.ID] = stored.Release{Record: s.write(topology.ReleaseKey(r.ID)), Value: r}
	}
}

func TestReleasePlan(t *testing.T) {
	type want struct {
		make, drop       []int
		retire, unretire bool
	}
	trial := func(m *topology.Manifest) { m.Replaces = jobID(1) }
	// Each case keeps two releases.
	for name, c := range map[string]struct {
		arrange func(s *stocker)
		want    want
	}{
		"live": {func(s *stocker) { s.live(1) }, want{}},
		"killed, in the order of their submits": {func(s *stocker) {
			s.killed(1)
			s.killed(2)
		}, want{make: []int{1, 2}}},
		"still in hand": {func(s *stocker) {
			s.killed(1)
			s.busy[jobID(1)] = true
		}, want{}},
		"a failed trial": {func(s *stocker) { s.killed(2, trial) }, want{}},
		"an older leader has deleted its blobs": {func(s *stocker) {
			s.killed(1)
			s.delete(topology.JarKey(jobID(1)))
		}, want{}},
		"somebody has written its jar since": {func(s *stocker) {
			s.killed(1)
			s.write(topology.JarKey(jobID(1)))
		}, want{}},
		"it awaits a recovery, and so do its releases": {func(s *stocker) {
			s.kept("ann", 1)
			s.killed(2)
			s.Generation = 2
		}, want{}},
		"left out of a recovery, and submitted anew": {func(s *stocker) {
			s.killed(1)
			s.Generation = 2
			s.at.Generation = 2
			s.live(2)
		}, want{make: []int{1}}},
		"made already": {func(s *stocker) {
			s.killed(1)
			s.kept("ann", 1)
		}, want{}},
		"half of it reached the bucket: not the jar": {func(s *stocker) {
			s.killed(1)
			s.kept("ann", 1)
			s.delete(s.releases[jobID(1)].Value.Jar.Key)
		}, want{make: []int{1}}},
		"half of it reached the bucket: not the manifest": {func(s *stocker) {
			s.killed(1)
			s.kept("ann", 1)
			s.delete(topology.ReleaseKey(jobID(1)))
			clear(s.releases)
		}, want{make: []int{1}}},
		"it was put back, and rebalanced": {func(s *stocker) {
			s.kept("ann", 1)
			s.killed(1, func(m *topology.Manifest) { m.Base.NumWorkers = 3 })
		}, want{make: []int{1}}},
		"half of it was dropped": {func(s *stocker) {
			s.kept("ann", 1)
			s.delete(topology.ReleaseKey(jobID(1)))
			clear(s.releases)
		}, want{drop: []int{1}}},
		"too many": {func(s *stocker) {
			s.kept("ann", 1, 2, 3)
			s.live(4)
		}, want{drop: []int{1}}},
		"one that may not be durable pushes none out": {func(s *stocker) {
			s.killed(3)
			s.kept("ann", 1, 2, 3)
		}, want{}},
		"another owner pushes none out": {func(s *stocker) {
			s.kept("ann", 1)
			s.kept("bob", 2, 3, 4)
			s.live(5)
		}, want{drop: []int{2}}},
		"one that is out of reach stays, and does not count": {func(s *stocker) {
			s.kept("ann", 1, 2, 3)
			s.live(4)
			s.releases[jobID(3)] = stored.Release{Record: s.releases[jobID(3)].Record, Problem: errors.New("out of reach")}
		}, want{}},
		"none are to be kept": {func(s *stocker) {
			s.keep = 0
			s.kept("ann", 1)
			s.killed(2)
		}, want{drop: []int{1}}},
		"the name has just lost its topology": {func(s *stocker) { s.kept("ann", 1) }, want{retire: true}},
		"retired a while ago": {func(s *stocker) {
			s.kept("ann", 1)
			s.retired["job"] = counting
		}, want{}},
		"retired before a recovery": {func(s *stocker) {
			s.kept("ann", 1)
			s.retired["job"] = void
		}, want{retire: true}},
		"retired long ago": {func(s *stocker) {
			s.kept("ann", 1, 2)
			s.retired["job"] = expired
		}, want{drop: []int{2, 1}}},
		"retired long ago, and being submitted": {func(s *stocker) {
			s.kept("ann", 1)
			s.retired["job"] = expired
			s.busy[jobID(2)] = true
		}, want{unretire: true}},
		"retired, with no release left": {func(s *stocker) { s.retired["job"] = expired }, want{unretire: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &stocker{at: blobstore.Revision{Generation: 1}, shelf: shelf{
				Survey: &stored.Survey{
					Inventory: &stored.Inventory{Generation: 1, Manifests: map[string]stored.Manifest{}}, Live: map[string]bool{},
				},
				releases: map[string]stored.Release{}, busy: map[string]bool{}, retired: map[string]retirement{}, keep: 2,
			}}
			c.arrange(s)
			plan := planReleases(s.shelf)
			numberOf := func(id string) int { return 9 - int(id[len("job-")]-'0') }
			got := want{retire: slices.Contains(plan.retire, "job"), unretire: slices.Contains(plan.unretire, "job")}
			for _, id := range plan.make {
				got.make = append(got.make, numberOf(id))
			}
			for _, d := range plan.drop {
				got.drop = append(got.drop, numberOf(d.id))
				drive.Equal(t, "the keys that go", d.records, s.OfRelease(d.id))
			}
			drive.Equal(t, "the plan", got, c.want)
		})
	}
}
