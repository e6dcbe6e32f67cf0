package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	namesPerPage = 100
	maxReleases  = 100
	// releasesWait keeps a silent bucket from holding up a page that has more to show.
	releasesWait = 3 * time.Second
)

var errReleasesLate = errors.New("they were not read in time; the bucket may be slow or out of reach")

// releaseList is the releases of one name.
type releaseList struct {
	Rows  []stored.Version // newest first
	Older int              // that are not shown
	// Expires is set if no topology has the name.
	Expires time.Time
	// Rollback is the command that goes back to release Latest, which is the newest that could be started again.
	Rollback string
	Latest   int
	// OnTrial is set while a deploy has a new version that is not among the Rows.
	OnTrial bool
	// Problem leaves the rest of the page standing.
	Problem error
}

func (d *dashboard) releasesOf(ctx context.Context, name string) releaseList {
	ctx, cancel := context.WithTimeoutCause(ctx, releasesWait, errReleasesLate)
	defer cancel()
	rows, err := d.source.Releases(ctx, name)
	if err != nil || len(rows) == 0 {
		return releaseList{Problem: err}
	}
	list := releaseList{Rows: rows[:min(len(rows), maxReleases)], Older: max(len(rows)-maxReleases, 0), Expires: rows[0].Expires}
	if i := slices.IndexFunc(rows, func(v stored.Version) bool { return v.Kept && !v.Running && v.Problem == nil }); i >= 0 {
		list.Latest = rows[i].Number
		list.Rollback = hint.Command(fmt.Sprint("rollback --to ", list.Latest), name)
	}
	return list
}

// killedNames returns the sorted names that have releases, and none of the live topologies.
func (d *dashboard) killedNames(ctx context.Context, live []*topology.Topology) ([]string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, releasesWait, errReleasesLate)
	defer cancel()
	names, err := d.source.ReleasedNames(ctx)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	taken := make(map[string]bool, len(live))
	for _, t := range live {
		taken[topology.NameOf(t.ID)] = true
	}
	return slices.DeleteFunc(names, func(name string) bool { return taken[name] }), nil
}

func searchNames(names []string, query string) []string {
	return search(names, query, func(name string) string { return name })
}

type killedData struct {
	Paging paging
	Names  []string
}

func (d *dashboard) killed(ctx context.Context, r request) (page, error) {
	live, err := d.source.Topologies().All(ctx)
	if err != nil {
		return page{}, err
	}
	names, err := d.killedNames(ctx, live)
	shown, paging := paginate(r, len(names), searchNames(names, r.param("q")), namesPerPage)
	return page{template: "killed", Title: "Killed topologies", Data: killedData{paging, shown}}, err
}

type releasesData struct {
	Releases releaseList
	// Gone is the id that was asked for, if this page stands in for that of a topology.
	Gone string
}

func (d *dashboard) releases(ctx context.Context, r request) (page, error) {
	name := r.param("name")
	list := d.releasesOf(ctx, name)
	if list.Problem == nil && len(list.Rows) == 0 {
		return notFound("No releases", name, "No topology of this name is running or has releases."), nil
	}
	return page{template: "releases", Title: name, Data: releasesData{Releases: list}}, list.Problem
}

// notAlive is the page of an id that no topology has. A deploy or a kill leaves links to such ids behind, so it leads on to
// the name's other versions, if there are any.
func (d *dashboard) notAlive(ctx context.Context, id string) page {
	p := notFound("No such topology", id, "No running topology has this id.")
	if name, ok := topology.NameOfID(id); ok {
		if list := d.releasesOf(ctx, name); len(list.Rows) > 0 {
			return page{template: "releases", status: p.status, Title: name, Data: releasesData{Releases: list, Gone: id}}
		}
	}
	return p
}
