package leader

import (
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A removal is what the clean-up is to delete of one topology that is not live.
type removal struct {
	id     string
	reason string
	// delayed is set unless the topology is known to be over. Somebody may yet put its StormBase back.
	delayed bool

	nodes    []string
	blobs    []*blobstore.Record
	manifest *blobstore.Record
}

// planCleanUp decides by manifests alone which blobs go, and when in doubt leaves them. Nodes are topologies' remains in
// ZooKeeper, and busy is the ids that the leader still has in hand.
func planCleanUp(s *stored.Survey, nodes map[string][]string, busy map[string]bool) []removal {
	resubmitted := latestSubmissions(s)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(nodes)), maps.Keys(s.Manifests))
	slices.Sort(ids)
	var plan []removal
	for _, id := range slices.Compact(ids) {
		if s.Live[id] || busy[id] {
			continue
		}
		r := removal{id: id, nodes: nodes[id], reason: "its topology is not live", delayed: true}
		m := s.Manifests[id]
		ends := m.Readable() && (s.Doubt == nil || len(m.Value.OwnedJars) == 0)
		switch {
		case !ends:
		case m.Before(s.Generation) && superseded(m, resubmitted):
			r.reason = "its topology was left out of a recovery, and the name has been submitted anew"
			r.delayed = false
		case m.Before(s.Generation):
			ends = false
		case m.Value.Killed():
			r.reason = "its topology was killed"
			r.delayed = false
		case s.Missing(m.Value.Blobs()...) != nil:
			r.reason = "its topology was removed by a Nimbus that keeps no manifests"
			r.delayed = false
		}
		if ends {
			r.manifest = m.Record
			r.blobs = deletable(s, id, m)
		}
		if ends || r.nodes != nil {
			plan = append(plan, r)
		}
	}
	return plan
}

// deletable returns the blobs that a manifest owns, but for those that another topology needs and those that somebody has
// written since, by restoring them for example.
func deletable(s *stored.Survey, id string, m stored.Manifest) (records []*blobstore.Record) {
	for _, key := range m.Value.Owns() {
		r := s.Find(key)
		needed := slices.ContainsFunc(s.Users[key], func(user string) bool { return user != id })
		if r != nil && !needed && r.Revision.Compare(m.Record.Revision) < 0 {
			records = append(records, r)
		}
	}
	return records
}

// superseded reports whether a manifest's name has been submitted in a later generation than the manifest's.
func superseded(m stored.Manifest, latest map[string]int64) bool {
	return latest[m.Value.Name] > m.Record.Revision.Generation
}

// latestSubmissions returns the generation in which each name was last submitted. A deploy's version does not count until
// it has taken over.
func latestSubmissions(s *stored.Survey) map[string]int64 {
	latest := map[string]int64{}
	note := func(id string) {
		if s.Manifests[id].Value.Replaces != "" {
			return
		}
		name := topology.NameOf(id)
		submitted, _ := s.Submitted(id)
		latest[name] = max(latest[name], submitted.Generation)
	}
	for id := range s.Live {
		note(id)
	}
	for id := range s.Manifests {
		note(id)
	}
	return latest
}
