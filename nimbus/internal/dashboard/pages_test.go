package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// cluster is a Source with a leader and a sound store, unless a test says otherwise.
type cluster struct {
	topology.Source // for the methods that no page calls
	t               *testing.T
	topologies      []*topology.Topology
	records         []*blobstore.Record
	releases        map[string][]stored.Version
	releasesProblem error
	listings        int // calls of Releases and Deleted
	status          *status.Status
	head            blobstore.Revision
	history         []*blobstore.Record
	deleted         []blobstore.Deletion
	deletedProblem  error
	lost            map[string]bool
	holders         map[string][]string // by object
	supervisors     map[string]*wire.SupervisorInfo
	hosts           Hosts

	pages http.Handler
	log   bytes.Buffer
}

func (c *cluster) Serving(context.Context) error { return nil }
func (c *cluster) Topologies() topology.Source   { return c }

func (c *cluster) Status(context.Context) (*status.Status, error) {
	return cmp.Or(c.status, &status.Status{Nimbuses: []status.Peer{{Address: "one:6627", Leader: true}}}), nil
}

func (c *cluster) Records(context.Context) ([]*blobstore.Record, error) {
	return slices.Clone(c.records), nil
}

func (c *cluster) History(context.Context, string) ([]*blobstore.Record, error) {
	return c.history, nil
}

func (c *cluster) Head(context.Context) (blobstore.Revision, error) { return c.head, nil }
func (c *cluster) Lost(context.Context) (map[string]bool, error)    { return c.lost, nil }
func (c *cluster) Hosts(context.Context) (Hosts, error)             { return c.hosts, nil }

func (c *cluster) Deleted(context.Context) ([]blobstore.Deletion, error) {
	c.listings++
	return slices.Clone(c.deleted), c.deletedProblem
}

func (c *cluster) Supervisors(context.Context) (map[string]*wire.SupervisorInfo, error) {
	return c.supervisors, nil
}

func (c *cluster) Holders(_ context.Context, contents ...blobstore.Content) ([][]string, int, error) {
	var holders [][]string
	for _, content := range contents {
		holders = append(holders, c.holders[content.Object])
	}
	return holders, 1, nil
}

func (c *cluster) All(context.Context) ([]*topology.Topology, error) {
	return slices.Clone(c.topologies), nil
}

func (c *cluster) ByID(_ context.Context, id string) (*topology.Topology, error) {
	if i := slices.IndexFunc(c.topologies, func(t *topology.Topology) bool { return t.ID == id }); i >= 0 {
		return c.topologies[i], nil
	}
	return nil, &topology.NotAliveError{Name: id}
}

func (c *cluster) Releases(_ context.Context, name string) ([]stored.Version, error) {
	c.listings++
	return c.releases[name], c.releasesProblem
}

func (c *cluster) ReleasedNames(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(c.releases)), c.releasesProblem
}

func idOf(name string, counter int) string { return fmt.Sprintf("%s-%d-1700000000", name, counter) }

// add adds a topology that has no assignment and no definition, which no page may hold against it.
func (c *cluster) add(name string, counter int, state topology.HealthState, reason string) *topology.Topology {
	t := &topology.Topology{
		ID: idOf(name, counter), Base: &wire.StormBase{Name: name, Status: wire.TopologyStatus_ACTIVE, NumWorkers: 2},
		Health: topology.Health{State: state, Reason: reason},
	}
	c.topologies = append(c.topologies, t)
	return t
}

// keep adds a name's next release.
func (c *cluster) keep(name string, edit func(*stored.Version)) {
	number := len(c.releases[name]) + 1
	v := stored.Version{Release: topology.Release{Number: number, ID: idOf(name, number), Name: name, Ended: time.Now()}, Kept: true}
	edit(&v)
	if c.releases == nil {
		c.releases = map[string][]stored.Version{}
	}
	c.releases[name] = slices.Insert(c.releases[name], 0, v)
}

func expiring(v *stored.Version) { v.Expires = time.Date(2031, 2, 3, 4, 5, 6, 0, time.UTC) }

// rendered is the HTML of a page.
type rendered struct {
	t          *testing.T
	path, body string
}

func (c *cluster) get(path string, want int) rendered {
	c.t.Helper()
	if c.pages == nil {
		c.pages = New(c, &conf.Settings{}, "one:6627", slog.New(slog.NewTextHandler(&c.log, nil)))
	}
	response := httptest.NewRecorder()
	c.pages.ServeHTTP(response, httptest.NewRequestWithContext(c.t.Context(), http.MethodGet, path, nil))
	if response.Code != want || c.log.Len() > 0 {
		c.t.Fatalf("%s: status %d, want %d; log: %s", path, response.Code, want, &c.log)
	}
	return rendered{c.t, path, response.Body.String()}
}

var tags = regexp.MustCompile(`<[^>]*>`)

func (r rendered) text() string {
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(r.body, "")), " "))
}

// says checks that the page's text has the phrases, in that order.
func (r rendered) says(phrases ...string) rendered {
	r.t.Helper()
	rest := r.text()
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			r.t.Fatalf("%s lacks %q, or has it too early:\n%.3000s", r.path, phrase, r.text())
		}
	}
	return r
}

// omits looks in the markup too.
func (r rendered) omits(phrases ...string) rendered {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(r.body, phrase) {
			r.t.Errorf("%s has %q:\n%.3000s", r.path, phrase, r.text())
		}
	}
	return r
}

func (r rendered) linksTo(target string) rendered {
	r.t.Helper()
	if !strings.Contains(r.body, `href="`+target+`"`) {
		r.t.Errorf("%s has no link to %s", r.path, target)
	}
	return r
}

func TestAllIsWellOnlyWhenEachTopologyIsHealthyOrStopped(t *testing.T) {
	c := &cluster{t: t}
	c.add("healthy", 1, topology.Healthy, "").Problem = errors.New("only this Nimbus cannot read it")
	killed := c.add("killed", 2, topology.Stopped, "It has been killed")
	killed.Base.Status = wire.TopologyStatus_KILLED
	c.get("/", http.StatusOK).says("all is well").omits("trouble")
	c.get("/topology?id="+killed.ID, http.StatusOK).says("It is stopped", "It has been killed").omits("trouble", `role="alert"`)
	c.get("/topology?id="+idOf("healthy", 1), http.StatusOK).says("cannot show the graph", "only this Nimbus").omits("trouble")

	third := c.add("third", 3, "", "Its reason")
	for state, want := range map[topology.HealthState]string{
		topology.Starting: "1 starting", topology.Trouble: "1 in trouble", topology.Unknown: "1 unknown", "of a later release": "1 unknown",
	} {
		third.Health.State = state
		c.get("/", http.StatusOK).says(want, "Its reason").omits("all is well")
		c.get("/topologies", http.StatusOK).says(want, "Its reason")
		c.get("/topology?id="+third.ID, http.StatusOK).says("Its reason")
	}
}

func TestTroubleComesFirstWithItsReason(t *testing.T) {
	c := &cluster{t: t}
	c.add("aaa", 1, topology.Healthy, "")
	c.add("bbb", 2, topology.Starting, "It is waiting")
	c.add("ccc", 3, topology.Unknown, "No Nimbus leads")
	short := c.add("ddd", 4, topology.Trouble, "Too few slots")
	short.SchedStatus = "Too few slots"
	short.Health.Since = time.Now().Add(-5 * time.Hour)
	c.get("/", http.StatusOK).says("1 topology in trouble ddd: Too few slots", "nimbo describe ddd").
		says("The health of 1 topology is unknown", "No Nimbus leads", "nimbo status").
		linksTo("topology?id=" + short.ID)
	c.get("/topologies", http.StatusOK).says("ddd", "Too few slots", "ccc", "bbb", "aaa")
	c.get("/topology?id="+short.ID, http.StatusOK).omits("From the scheduler").
		says("It is in trouble for 5 h", "Too few slots", "nimbo describe ddd")

	short.Health.Reason = "Its worker went silent"
	c.get("/topology?id="+short.ID, http.StatusOK).says("Its worker went silent", "From the scheduler", "Too few slots")
}

func TestDeployShowsOnBothVersionsAndKeepsItsSecrets(t *testing.T) {
	c := &cluster{t: t}
	old, next := c.add("words", 2, topology.Healthy, ""), c.add("words", 3, topology.Starting, "")
	next.Base.Name = "words-standby"
	c.keep("words", func(*stored.Version) {})
	deploy := &topology.Deploy{
		Name: "words", Standby: "words-standby", Old: old.ID, New: next.ID, LastError: "hunter2",
		DeployOptions: topology.DeployOptions{Ticket: "the-ticket"},
		Steps: []topology.DeployStep{
			{Phase: topology.DeployStarting, Text: "The new version starts."}, {Phase: topology.DeployDraining, Text: "The old one drains."},
		},
	}
	old.Deploy = deploy
	next.Deploy = deploy
	get := func(path string) rendered { return c.get(path, http.StatusOK).omits("hunter2", "the-ticket") }

	for this, other := range map[string]string{old.ID: next.ID, next.ID: old.ID} {
		get("/topology?id="+this).linksTo("topology?id="+other).omits("--to").
			says("Deploy draining", "as words-standby", "The new version starts.", "The old one drains.", "nimbo rollback words").
			says("only if its deploy succeeds", idOf("words", 1))
	}
	for _, path := range []string{"/", "/topologies"} {
		get(path).says("New version of a deploy: draining", "Old version of a deploy: draining")
	}
	get("/topologies?q=standby").says("1 of 2 topologies")

	deploy.Steps = append(deploy.Steps, topology.DeployStep{Phase: topology.DeployFailed, Text: "The old version carries on."})
	deploy.Reason = "Its worker <b>crashed</b>"
	c.topologies = c.topologies[:1]
	get("/topology?id="+old.ID).omits("topology?id="+next.ID, "Turn it back").
		says("Last deploy failed", deploy.Reason, next.ID+" has ended", "The old version carries on.", "nimbo rollback --to 1 words")
	get("/").says("all is well", "Its last deploy failed")
}

func TestReleasesOfLiveAndKilledNames(t *testing.T) {
	c := &cluster{t: t}
	c.keep("words", func(v *stored.Version) { v.Version = "1.4" })
	c.keep("words", func(v *stored.Version) { v.Problem = errors.New("it lacks its jar") })
	c.keep("words", func(v *stored.Version) { v.Running = true })
	live := c.add("words", 3, topology.Healthy, "")
	c.keep("old one", expiring)

	c.get("/topology?id="+live.ID, http.StatusOK).
		says("Releases", live.ID, "running", idOf("words", 2), "it lacks its jar", "version 1.4", "nimbo rollback --to 1 words")
	c.get("/topology?id="+idOf("words", 1), http.StatusNotFound).says("No such topology").linksTo("topology?id=" + live.ID)
	for _, path := range []string{"/topologies", "/topologies?q=OLD", "/killed"} {
		c.get(path, http.StatusOK).linksTo("releases?name=old%20one").omits("releases?name=words", "Nothing matches")
	}
	c.get("/topologies?q=words", http.StatusOK).omits("old one")
	c.get("/releases?name=old+one", http.StatusOK).says("killed", "kept until 2031-02-03 04:05:06", "nimbo rollback --to 1 'old one'")
	c.get("/releases?name=never", http.StatusNotFound).says("never")

	c.releasesProblem = errors.New("the bucket is down")
	c.get("/topology?id="+live.ID, http.StatusOK).says("healthy", "Releases cannot be listed", "the bucket is down", "Blobs")
	c.get("/topologies", http.StatusOK).says("words", "the bucket is down")
	c.get("/releases?name=words", http.StatusServiceUnavailable).says("the bucket is down")
	c.get("/killed", http.StatusServiceUnavailable).says("the bucket is down")
}

func TestPagesStaySmallWithThousandsOfTopologies(t *testing.T) {
	c := &cluster{t: t, records: []*blobstore.Record{{Key: "shared"}}}
	mapsShared := &topology.Definition{Code: &wire.StormTopology{}, Conf: conf.Map{"topology.blobstore.map": map[string]any{"shared": nil}}}
	for i := range 5000 {
		c.add(fmt.Sprint("live", i), i, topology.Trouble, strings.Repeat("long ", 1000)).Definition = mapsShared
		c.keep(fmt.Sprint("killed", i), expiring)
	}
	for range 1000 {
		c.keep("live0", func(*stored.Version) {})
	}
	for path, want := range map[string]string{
		"/": "4,997 more", "/topologies": "All 5,000", "/killed?page=50": "4,901–5,000 of 5,000", "/blob?key=shared": "and 4,900 more",
		"/topology?id=" + idOf("live0", 0): "shows 900 more",
	} {
		if page := c.get(path, http.StatusOK).says(want); len(page.body) > 64<<10 {
			t.Errorf("%s has %d bytes", path, len(page.body))
		}
	}
	if c.listings != 1 {
		t.Errorf("releases were listed %d times, for one page that shows them", c.listings)
	}
}
