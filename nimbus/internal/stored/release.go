package stored

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Release is a kept release as the store has it.
type Release struct {
	// Record is that of its manifest.
	Record *blobstore.Record
	// Value is what that says. If there is a Problem, it has only the id and the name.
	Value   topology.Release
	Problem error
}

// Releases reads every release among the records, and returns them by id.
func (ms *Manifests) Releases(ctx context.Context, records Records) map[string]Release {
	return ms.readReleases(ctx, records, func(string) bool { return true })
}

func (ms *Manifests) readReleases(ctx context.Context, records Records, wanted func(id string) bool) map[string]Release {
	var manifests Records
	for _, record := range records.under(topology.ReleasePrefix) {
		if id := topology.IDOfReleaseKey(record.Key); record.Key == topology.ReleaseKey(id) && wanted(id) {
			manifests = append(manifests, record)
		}
	}
	releases := map[string]Release{}
	var mu sync.Mutex
	InParallel(manifests, func(record *blobstore.Record) {
		r := ms.readRelease(ctx, record)
		mu.Lock()
		defer mu.Unlock()
		releases[r.Value.ID] = r
	})
	ms.mu.Lock()
	defer ms.mu.Unlock()
	maps.DeleteFunc(ms.releases, func(_ string, r Release) bool { return records.Find(r.Record.Key) == nil })
	return releases
}

func (ms *Manifests) readRelease(ctx context.Context, record *blobstore.Record) Release {
	id := topology.IDOfReleaseKey(record.Key)
	ms.mu.Lock()
	known, ok := ms.releases[id]
	ms.mu.Unlock()
	if ok && known.Record.Content == record.Content {
		return Release{Record: record, Value: known.Value}
	}
	r := Release{Record: record}
	err := decode(ctx, ms.read, record.Content, func(plain []byte) (err error) {
		r.Value, err = topology.DecodeRelease(id, plain)
		return err
	})
	if err != nil {
		r.Value = topology.Release{ID: id, Name: topology.NameOf(id)}
		r.Problem = fmt.Errorf("its manifest cannot be read: %w", err)
		return r
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.releases[id] = r
	return r
}

// ReleaseKeys returns the records of all releases' keys, by topology id. A release's manifest comes first, if it has one.
func (rs Records) ReleaseKeys() map[string]Records {
	keys := map[string]Records{}
	for _, record := range rs.under(topology.ReleasePrefix) {
		id := topology.IDOfReleaseKey(record.Key)
		keys[id] = append(keys[id], record)
	}
	return keys
}

// OfRelease returns the records of one release's keys.
func (rs Records) OfRelease(id string) Records {
	return rs.under(topology.ReleaseKey(id)).ReleaseKeys()[id]
}

// Holds reports whether a release's key has the content that the release says.
func (rs Records) Holds(h topology.Held) bool {
	record := rs.Find(h.Key)
	return record != nil && record.SHA256 == h.SHA256
}

// Releasable reports whether a release can be made of the topology that a manifest describes, once that has ended. A
// deploy's version that never took over is not worth one. A blob that was written after the manifest may be anybody's.
func (rs Records) Releasable(m Manifest) bool {
	if !m.Readable() || m.Value.Replaces != "" {
		return false
	}
	if name, ok := topology.NameOfID(m.Value.ID); !ok || topology.CheckName(name) != nil {
		return false
	}
	return !slices.ContainsFunc(topology.BlobKeys(m.Value.ID), func(key string) bool {
		record := rs.Find(key)
		return record == nil || record.Revision.Compare(m.Record.Revision) > 0
	})
}

// SortBySubmit puts the ids of topologies in the order in which they were submitted, and so are numbered as releases.
func (rs Records) SortBySubmit(ids []string) {
	slices.SortFunc(ids, func(a, b string) int {
		first, _ := rs.Submitted(a)
		second, _ := rs.Submitted(b)
		return cmp.Or(first.Compare(second), strings.Compare(a, b))
	})
}

// DescribeEnded returns the release to make of an ended topology, without its number.
func (d *Definitions) DescribeEnded(ctx context.Context, m Manifest, records Records) (topology.Release, error) {
	id := m.Value.ID
	definition, err := d.Read(ctx, id, records.Find(topology.ConfKey(id)), records.Find(topology.CodeKey(id)))
	if err != nil {
		return topology.Release{}, err
	}
	r := records.describe(&topology.Topology{ID: id, Base: m.Value.Base, Definition: definition}, m.Value.OwnedJars)
	r.Ended = time.Now().UTC().Truncate(time.Millisecond)
	if m.Value.Killed() {
		r.Ended = m.Record.Time
	}
	return r, nil
}

// Read decodes the conf and code of a topology that is not live. It keeps nothing, and so takes no room from those that are.
func (d *Definitions) Read(ctx context.Context, id string, confBlob, codeBlob *blobstore.Record) (*topology.Definition, error) {
	return readDefinition(ctx, d.read, id, confBlob.Content, codeBlob.Content)
}

// describe is topology.NewRelease, with what the records say of the contents.
func (rs Records) describe(t *topology.Topology, ownedJars []string) topology.Release {
	r := topology.NewRelease(t, ownedJars)
	for _, h := range []*topology.Held{&r.Jar, &r.Code, &r.Conf} {
		if record := rs.Find(h.From); record != nil {
			h.SHA256, h.Size = record.SHA256, record.Size
		}
	}
	for i := range r.Dependencies {
		d := &r.Dependencies[i]
		// An update of the code blob can name any key, and nobody has checked it.
		if record := rs.Find(d.From); record != nil && !record.Hidden() {
			d.SHA256, d.Size = record.SHA256, record.Size
			d.Public, d.Readers = readersOf(record.ACL)
		}
	}
	return r
}

func readersOf(acl blobstore.ACL) (public bool, users []string) {
	for _, a := range acl {
		switch {
		case a.Rights&blobstore.Read == 0:
		case !a.User:
			return true, nil
		case a.Name != nil:
			users = append(users, *a.Name)
		}
	}
	return false, topology.Shortlist(users)
}
