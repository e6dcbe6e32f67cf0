package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Outcome is what a recovery does with one topology.
type Outcome string

// The outcomes.
const (
	Restored Outcome = "restored"
	Killed   Outcome = "killed"
	// SetAside leaves all of it as it is, so that a later recovery can bring it back.
	SetAside Outcome = "set aside"
)

// A step is one topology's part in a recovery.
type step struct {
	id       string
	outcome  Outcome
	reason   string
	manifest stored.Manifest // whose Record is nil if there is none
}

// world is what a plan is made from.
type world struct {
	*stored.Inventory
	// live has the ids of the topologies in ZooKeeper, and bases the StormBases of the doubtful ones.
	live  map[string]bool
	bases map[string]*topology.Topology
	// history has the topologies that ZooKeeper remembers the kill of.
	history map[string]state.Past
	// newest has the bucket's newest record of each of the absentKeys that has one.
	newest map[string]*blobstore.Record
}

// doubtful returns the ids of the topologies that have not been written since the latest recovery of the blobs, sorted.
// A cluster that never had one has none.
func (w *world) doubtful() []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(w.live)), maps.Keys(w.Manifests))
	// Key names serve only to tell the operator of a topology that has no manifest.
	for _, r := range w.Records {
		id, _ := topology.IDOfKey(r.Key)
		if _, isID := topology.NameOfID(id); isID && r.Key == topology.JarKey(id) && w.Missing(topology.BlobKeys(id)...) == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool {
		if m, ok := w.Manifests[id]; ok {
			return !m.Before(w.Generation)
		}
		submitted, _ := w.Submitted(id)
		return w.Generation <= 1 || submitted.Generation == w.Generation
	})
}

// absentKeys returns the keys of doubtful topologies that may have been either deleted or lost.
func (w *world) absentKeys() (keys []string) {
	for _, id := range w.doubtful() {
		keys = append(keys, w.Missing(append(topology.BlobKeys(id), topology.ManifestKey(id))...)...)
	}
	return keys
}

// plan returns a step for each topology that needs one, in the order of their ids. At most one version of a name is left
// running.
func (w *world) plan() (steps []step) {
	latest := w.latestVersions()
	restoring := map[string]string{} // ids by name
	planned := map[string]bool{}
	for _, id := range w.doubtful() {
		s, needed := w.decide(id, latest[topology.NameOf(id)])
		if !needed {
			continue
		}
		steps = append(steps, s)
		planned[id] = true
		if s.outcome == Restored {
			restoring[topology.NameOf(id)] = id
		}
	}
	for id := range w.live {
		if newer := restoring[topology.NameOf(id)]; newer != "" && !planned[id] {
			steps = append(steps, step{id: id, outcome: Killed, reason: replacedBy(newer), manifest: w.Manifests[id]})
		}
	}
	slices.SortFunc(steps, func(a, b step) int { return strings.Compare(a.id, b.id) })
	return steps
}

// latestVersions returns the id of each name's last submit, among the topologies that are live or have a manifest.
func (w *world) latestVersions() map[string]string {
	latest := map[string]string{}
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(w.live)), maps.Keys(w.Manifests)) {
		if w.tookTheName(id) && w.submittedAfter(id, latest[topology.NameOf(id)]) {
			latest[topology.NameOf(id)] = id
		}
	}
	return latest
}

// tookTheName reports whether a version's submit shows that the earlier ones had ended. That of a trial, which is a
// deploy's new version, does not. Nor does one that may have been a trial, because its manifest has been deleted.
func (w *world) tookTheName(id string) bool {
	if w.Manifests[id].Value.Replaces == "" {
		return !w.manifestDeleted(id)
	}
	return w.whyEnded(id) == "" && w.carriesOn(id) == ""
}

// carriesOn returns the id of the version that a trial was to replace, unless that has been killed.
func (w *world) carriesOn(trial string) string {
	old := w.Manifests[trial].Value.Replaces
	if w.Manifests[old].Readable() && w.whyEnded(old) == "" {
		return old
	}
	return ""
}

// submittedAfter is false for a topology that has no blobs left to tell by.
func (w *world) submittedAfter(id, other string) bool {
	submitted, known := w.Submitted(id)
	otherSubmitted, _ := w.Submitted(other)
	return known && submitted.Compare(otherSubmitted) > 0
}

func (w *world) decide(id, latest string) (s step, needed bool) {
	m, hasManifest := w.Manifests[id]
	s = step{id: id, manifest: m}
	if s.reason = w.whyKilled(id, latest); s.reason != "" {
		s.outcome = Killed
		// The leader sees to a kill that ZooKeeper knows of, and blobs that nothing owns stay.
		return s, hasManifest || w.live[id] && !w.inKillWait(id)
	}
	keys := topology.BlobKeys(id)
	if m.Readable() {
		keys = slices.Concat(m.Value.Blobs(), m.Value.Needs)
	}
	s.outcome = SetAside
	switch missing := w.Missing(keys...); {
	case m.Problem != nil:
		s.reason = m.Problem.Error()
	case missing != nil:
		s.reason = lacks(missing)
	case hasManifest:
		s.outcome = Restored
	case w.live[id]:
		return s, false
	default:
		s.reason = "it has no manifest, or that is lost; submit it again with the jar in blob " + topology.JarKey(id)
	}
	return s, true
}

// whyKilled returns why a topology must not run again, or "".
func (w *world) whyKilled(id, latest string) string {
	switch ended, old := w.whyEnded(id), w.carriesOn(id); {
	case ended != "":
		return ended
	case old != "":
		return "its deploy had not finished replacing " + old
	case latest != id && w.submittedAfter(latest, id):
		return replacedBy(latest)
	}
	return ""
}

// whyEnded returns a topology's own evidence that it was killed, or "".
func (w *world) whyEnded(id string) string {
	m := w.Manifests[id]
	_, inHistory := w.history[id]
	switch {
	case inHistory, w.inKillWait(id), m.Readable() && m.Value.Killed():
		return "it was killed"
	case w.wasDeleted(id):
		return "it was killed, or its blobs were deleted"
	}
	return ""
}

func (w *world) inKillWait(id string) bool {
	t := w.bases[id]
	return t != nil && t.Base.Status == wire.TopologyStatus_KILLED
}

// wasDeleted looks for a tombstone. Those are collected in time, and then none of the three blobs has a record.
func (w *world) wasDeleted(id string) bool {
	recorded := false
	for _, key := range topology.BlobKeys(id) {
		r := cmp.Or(w.Find(key), w.newest[key])
		if r != nil && r.Deleted {
			return true
		}
		recorded = recorded || r != nil
	}
	return !recorded || w.manifestDeleted(id)
}

func (w *world) manifestDeleted(id string) bool {
	manifest := w.newest[topology.ManifestKey(id)]
	return manifest != nil && manifest.Deleted
}

func replacedBy(id string) string { return "its name was submitted again, as " + id }

func lacks(keys []string) string {
	if len(keys) == 1 {
		return fmt.Sprintf("it lacks blob %q", keys[0])
	}
	return fmt.Sprintf("it lacks blob %q and %d more", keys[0], len(keys)-1)
}
