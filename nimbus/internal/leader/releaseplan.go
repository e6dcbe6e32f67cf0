package leader

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// shelf is what the releases are planned from.
type shelf struct {
	*stored.Survey
	releases map[string]stored.Release // by id
	// busy has the ids that the leader still has in hand.
	busy map[string]bool
	// retired has the names that ZooKeeper records as having no topology.
	retired map[string]retirement
	// keep is nimbo.releases.keep.
	keep int
}

// retirement is what a retired name's node means now.
type retirement int

const (
	counting retirement = iota + 1
	expired
	void // it is from before a recovery
)

// A releasePlan is what the clean-up is to do about releases.
type releasePlan struct {
	// make has the ids of the ended topologies to make releases of, in the order of their submits.
	make []string
	drop []drop
	// retire and unretire are the names whose retention time begins, and those for which it no longer runs.
	retire, unretire []string
}

// A drop is the deletion of a release's keys.
type drop struct {
	id      string
	reason  string
	records stored.Records
}

// planReleases never drops the release of a topology that still has a manifest, nor counts it against the others. Until
// then it may not be durable, and would be made again.
func planReleases(s shelf) (plan releasePlan) {
	plan.make = s.unreleased()
	present := s.present()
	inUse := map[string]bool{}
	for id := range present {
		inUse[topology.NameOf(id)] = true
	}
	surplus := s.surplus(present)
	keys := s.ReleaseKeys()
	shelved := map[string]bool{} // the names that keep releases, and have no topology
	for _, id := range slices.Sorted(maps.Keys(keys)) {
		name := topology.NameOf(id)
		d := drop{id: id, records: keys[id]}
		switch {
		case present[id]:
		case s.releases[id].Record == nil:
			d.reason = "its release has no manifest"
		case surplus[id] || s.keep == 0:
			d.reason = fmt.Sprintf("nimbo.releases.keep is %d", s.keep)
		case inUse[name]:
		case s.retired[name] == expired:
			d.reason = "no topology has had its name for nimbo.releases.retention.secs"
			shelved[name] = true // the node stays until all have gone
		default:
			shelved[name] = true
		}
		if d.reason != "" {
			plan.drop = append(plan.drop, d)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shelved)) {
		if r, ok := s.retired[name]; !ok || r == void {
			plan.retire = append(plan.retire, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.retired)) {
		if !shelved[name] {
			plan.unretire = append(plan.unretire, name)
		}
	}
	return plan
}

// present returns the ids of the topologies that are live, or that the clean-up has not finished with.
func (s shelf) present() map[string]bool {
	ids := map[string]bool{}
	maps.Copy(ids, s.Live)
	maps.Copy(ids, s.busy)
	for id := range s.Manifests {
		ids[id] = true
	}
	return ids
}

func (s shelf) unreleased() (ids []string) {
	if s.keep == 0 {
		return nil
	}
	resubmitted := latestSubmissions(s.Survey)
	for id, m := range s.Manifests {
		ended := !s.Live[id] && !s.busy[id] && (!m.Before(s.Generation) || superseded(m, resubmitted))
		if ended && s.Releasable(m) && !s.released(m.Value) {
			ids = append(ids, id)
		}
	}
	s.SortBySubmit(ids)
	return ids
}

// released reports whether a topology's release is whole, and is of the topology as it ended. A recovery may have found
// only half of it, or the topology may have been put back and run on.
func (s shelf) released(m topology.Manifest) bool {
	kept, ok := s.releases[m.ID]
	if !ok || kept.Problem != nil {
		return false
	}
	r := kept.Value
	lost := func(h topology.Held) bool { return h.SHA256 != "" && !s.Holds(h) }
	changed := func(h topology.Held) bool {
		own := s.Find(h.From)
		return own != nil && own.SHA256 != h.SHA256
	}
	return !slices.ContainsFunc(r.Contents(), lost) && !slices.ContainsFunc([]topology.Held{r.Jar, r.Code, r.Conf}, changed) &&
		r.Workers == m.Base.NumWorkers && maps.Equal(r.Executors, m.Base.ComponentExecutors)
}

// surplus returns the ids of the releases that later ones have pushed out. Each owner's are counted apart, so that
// nobody loses a release because somebody else has used the name.
func (s shelf) surplus(present map[string]bool) map[string]bool {
	var releases []topology.Release
	for id, r := range s.releases {
		if r.Problem == nil && !present[id] {
			releases = append(releases, r.Value)
		}
	}
	slices.SortFunc(releases, func(a, b topology.Release) int { return cmp.Or(b.Number-a.Number, cmp.Compare(a.ID, b.ID)) })
	type series struct{ name, owner string }
	seen := map[series]int{}
	surplus := map[string]bool{}
	for _, r := range releases {
		of := series{r.Name, r.Owner}
		seen[of]++
		surplus[r.ID] = seen[of] > s.keep
	}
	return surplus
}

// highestNumbers returns the highest number among each name's releases, and the names for which that cannot be told now.
func highestNumbers(releases map[string]stored.Release) (highest map[string]int, unknown map[string]error) {
	highest = map[string]int{}
	unknown = map[string]error{}
	for id, r := range releases {
		name := r.Value.Name
		highest[name] = max(highest[name], r.Value.Number)
		if r.Problem != nil && !stored.Damaged(r.Problem) {
			unknown[name] = fmt.Errorf("the release of topology %s: %w", id, r.Problem)
		}
	}
	return highest, unknown
}
