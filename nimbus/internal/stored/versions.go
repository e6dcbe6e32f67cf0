package stored

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// listWait bounds the reading of the blobs that a listing needs and this Nimbus has not seen yet.
const listWait = 10 * time.Second

// A Version is a row in the list of a name's releases.
type Version struct {
	// Release has the number that it will get, unless it is Kept. The number is 0 if its manifest cannot be read.
	topology.Release
	// Running is set for the version that has the name, or has it unless a deploy succeeds.
	Running bool
	// Kept is set once the clean-up has made the release. One that is neither Running nor Kept has just ended.
	Kept bool
	// Expires is set while no topology has the name.
	Expires time.Time
	// Problem is why it could not be started again, as far as the records tell.
	Problem error
}

// Versions lists releases. It only reads, checks no caller, and works the same on every Nimbus.
type Versions struct {
	Guard   Guard
	Options options.Releases
}

// Names returns those that have kept releases, sorted.
func (v Versions) Names(ctx context.Context) ([]string, error) {
	records, _, err := v.Guard.Store.Records(ctx)
	names := map[string]bool{}
	for id, keys := range Records(records).ReleaseKeys() {
		if keys[0].Key == topology.ReleaseKey(id) {
			names[topology.NameOf(id)] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), err
}

// List returns a name's releases, newest first, with the running version among them. A deploy's new version is left out
// until the deploy has succeeded.
func (v Versions) List(ctx context.Context, name string) ([]Version, error) {
	records, at, err := v.Guard.Store.Records(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := v.Guard.State.IDs(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, listWait, ErrNotFetched)
	defer cancel()
	l := &listing{Versions: v, name: name, records: records, generation: at.Generation, rows: map[string]Version{}}
	l.live = slices.DeleteFunc(ids, func(id string) bool { return topology.NameOf(id) != name })
	if err := l.addKept(ctx); err != nil {
		return nil, err
	}
	if err := l.addUnkept(ctx); err != nil {
		return nil, err
	}
	expires, err := l.expiry(ctx)
	rows := slices.Collect(maps.Values(l.rows))
	for i := range rows {
		rows[i].Expires = expires
	}
	slices.SortFunc(rows, func(a, b Version) int { return cmp.Or(b.Number-a.Number, strings.Compare(a.ID, b.ID)) })
	return rows, err
}

// listing is one call of List.
type listing struct {
	Versions
	name       string
	records    Records
	generation int64
	live       []string // the ids of the name's live versions

	rows    map[string]Version // by id
	highest int                // of their numbers
}

func (l *listing) addKept(ctx context.Context) error {
	for id, r := range l.Guard.Manifests.readReleases(ctx, l.records, func(id string) bool { return topology.NameOf(id) == l.name }) {
		switch {
		case r.Problem == nil:
			l.rows[id] = Version{Release: r.Value, Kept: true, Problem: l.records.CheckRelease(r.Value)}
		case Damaged(r.Problem):
			r.Value.Ended = r.Record.Time
			l.rows[id] = Version{Release: r.Value, Kept: true, Problem: r.Problem}
		default:
			return fmt.Errorf("the release of topology %s: %w", id, r.Problem)
		}
		l.highest = max(l.highest, r.Value.Number)
	}
	return nil
}

// addUnkept adds the versions that are live, and those that the clean-up has yet to keep.
func (l *listing) addUnkept(ctx context.Context) error {
	ids := slices.Clone(l.live)
	for _, record := range l.records.under(topology.ManifestPrefix + l.name + "-") {
		id := strings.TrimPrefix(record.Key, topology.ManifestPrefix)
		if topology.NameOf(id) == l.name && !slices.Contains(l.live, id) && !l.rows[id].Kept {
			ids = append(ids, id)
		}
	}
	l.records.SortBySubmit(ids)
	running := ""
	for _, id := range ids {
		row, err := l.describe(ctx, id)
		if err != nil {
			return fmt.Errorf("topology %s: %w", id, err)
		}
		if row == nil {
			continue
		}
		row.Number = cmp.Or(l.rows[id].Number, l.highest+1)
		l.highest = max(l.highest, row.Number)
		l.rows[id] = *row
		if slices.Contains(l.live, id) {
			running = id // the later of two has replaced the other, which is on its way out
		}
	}
	if row, ok := l.rows[running]; ok {
		row.Running = true
		row.Ended = time.Time{}
		l.rows[running] = row
	}
	return nil
}

// describe returns nil for a version that is not going to be a release.
func (l *listing) describe(ctx context.Context, id string) (*Version, error) {
	var m Manifest
	if record := l.records.Find(topology.ManifestKey(id)); record != nil {
		m = l.Guard.Manifests.Read(ctx, record)
	}
	switch _, hasBlobs := l.records.Submitted(id); {
	case m.Record == nil && !hasBlobs: // it was submitted after the records were read
		return nil, nil
	case m.Problem != nil && !Damaged(m.Problem):
		return nil, m.Problem
	case m.Value.Replaces != "" && (m.Value.Killed() || slices.Contains(l.live, m.Value.Replaces)):
		return nil, nil
	case slices.Contains(l.live, id):
		return l.describeLive(ctx, id, m)
	}
	return l.describeEnded(ctx, m)
}

func (l *listing) describeLive(ctx context.Context, id string, m Manifest) (*Version, error) {
	t, err := l.Guard.State.Topology(ctx, id)
	if topology.IsNotAlive(err) {
		l.live = slices.DeleteFunc(l.live, func(live string) bool { return live == id })
		return l.describeEnded(ctx, m)
	} else if err != nil {
		return nil, err
	}
	t.Definition, t.Problem = l.Guard.Definitions.Get(ctx, id)
	row := &Version{Release: l.records.describe(t, m.Value.OwnedJars), Problem: t.Problem}
	row.Ended = time.Now().UTC()
	return row, nil
}

func (l *listing) describeEnded(ctx context.Context, m Manifest) (*Version, error) {
	if l.Options.Keep == 0 || !l.records.Releasable(m) || m.Before(l.generation) {
		return nil, nil
	}
	r, err := l.Guard.Definitions.DescribeEnded(ctx, m, l.records)
	if Damaged(err) {
		return nil, nil
	}
	return &Version{Release: r}, err
}

func (l *listing) expiry(ctx context.Context) (time.Time, error) {
	if len(l.live) > 0 || len(l.rows) == 0 {
		return time.Time{}, nil
	}
	retired, err := l.Guard.State.Retired(ctx, l.generation)
	return cmp.Or(retired[l.name], time.Now().UTC()).Add(l.Options.Retention), err
}

// CheckRelease returns an error that names a blob which a release needs and the records lack.
func (rs Records) CheckRelease(r topology.Release) error {
	for _, h := range r.Contents() {
		if !rs.Holds(h) {
			return fmt.Errorf("it lacks its copy of blob %q", h.From)
		}
	}
	if missing := rs.Missing(r.Mapped...); missing != nil {
		return fmt.Errorf("blob %q, which its topology.blobstore.map names, does not exist", missing[0])
	}
	return nil
}
