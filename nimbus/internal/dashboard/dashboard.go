// Package dashboard serves read-only pages about a cluster's Nimbuses, blobs, topologies and supervisors. The pages are
// rendered on the server, and have no script. They have no login either, so they show nothing that could be a secret: no
// blob's content, none of Nimbo's own keys, and no text that a topology's code has reported.
package dashboard

import (
	"context"
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	pageWait = 15 * time.Second
	// policy admits our stylesheet and icon, and nothing else.
	policy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed static templates
var files embed.FS

// Source is a cluster as one Nimbus sees it, leader or not.
type Source interface {
	// Serving returns why the other methods must not be called: they would wait for ZooKeeper, or pass a verdict on
	// a store that start-up has yet to create.
	Serving(ctx context.Context) error
	Status(ctx context.Context) (*status.Status, error)
	// Records returns a slice that the caller owns, in key order. It is asked on every page, so it has to be cheap.
	Records(ctx context.Context) ([]*blobstore.Record, error)
	History(ctx context.Context, key string) ([]*blobstore.Record, error)
	// Head returns the revision of the latest commit.
	Head(ctx context.Context) (blobstore.Revision, error)
	// Deleted returns the keys that can be restored, in a slice that the caller owns. It lists the bucket's records.
	Deleted(ctx context.Context) ([]blobstore.Deletion, error)
	// Lost returns the objects that a Nimbus has found missing or damaged in the bucket.
	Lost(ctx context.Context) (map[string]bool, error)
	// Holders returns the Nimbuses that have each content on disk, and how many are live.
	Holders(ctx context.Context, contents ...blobstore.Content) (holders [][]string, live int, err error)
	Topologies() topology.Source
	Hosts(ctx context.Context) (Hosts, error)
	// Releases returns a name's releases, newest first, with its running version among them.
	Releases(ctx context.Context, name string) ([]stored.Version, error)
	// ReleasedNames returns the names that have releases, sorted, in a slice that the caller owns.
	ReleasedNames(ctx context.Context) ([]string, error)
}

type dashboard struct {
	source   Source
	settings *conf.Settings
	self     string
	log      *slog.Logger
	pages    *template.Template

	listing   chan struct{} // held while a page lists the bucket's records
	deletions deletions     // guarded by listing
}

// New returns the dashboard of the Nimbus whose address is self. Its links are relative, so it works under a prefix.
func New(source Source, settings *conf.Settings, self string, log *slog.Logger) http.Handler {
	d := &dashboard{
		source: source, settings: settings, self: self, log: log, listing: make(chan struct{}, 1),
		pages: template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html")),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", d.handle("Overview", d.overview))
	mux.Handle("GET /blobs", d.handle("Blobs", d.blobs))
	mux.Handle("GET /blob", d.handle("Blobs", d.blob))
	mux.Handle("GET /deleted", d.handle("Blobs", d.deleted))
	mux.Handle("GET /topologies", d.handle("Topologies", d.topologies))
	mux.Handle("GET /topology", d.handle("Topologies", d.topology))
	mux.Handle("GET /killed", d.handle("Topologies", d.killed))
	mux.Handle("GET /releases", d.handle("Topologies", d.releases))
	mux.Handle("GET /supervisors", d.handle("Supervisors", d.supervisors))
	mux.Handle("GET /static/style.css", http.FileServerFS(files))
	mux.Handle("GET /static/icon.svg", http.FileServerFS(files))
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		d.render(w, r, notFound("No such page", r.URL.Path, "The dashboard has no page at this path."))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// page is a template and what it shows.
type page struct {
	template string
	status   int // 200 if zero
	Title    string
	Data     any

	Section, Self string
	Now           time.Time
	// Root leads from the path that was asked for back to the top of the dashboard. It is empty for every known page.
	Root string
}

// request is what a page is built from. Its context is the client's, and so outlives the building.
type request struct {
	*http.Request
	flush func() error
}

func (r request) param(name string) string { return r.URL.Query().Get(name) }

func (d *dashboard) handle(section string, build func(context.Context, request) (page, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), pageWait)
		defer cancel()
		var p page
		if err := d.source.Serving(ctx); err != nil {
			p = failure("This Nimbus is not ready", err)
		} else if p, err = build(ctx, request{r, http.NewResponseController(w).Flush}); err != nil {
			p = failure("This page cannot be shown", err)
		}
		p.Section = section
		d.render(w, r, p)
	})
}

func (d *dashboard) render(w http.ResponseWriter, r *http.Request, p page) {
	p.Self = d.self
	p.Now = time.Now()
	p.Root = strings.Repeat("../", max(strings.Count(r.URL.EscapedPath(), "/")-1, 0))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(max(p.status, http.StatusOK))
	if r.Method == http.MethodHead {
		return
	}
	if err := d.pages.ExecuteTemplate(w, p.template+".html", p); err != nil && r.Context().Err() == nil {
		d.log.Error("cannot render a page of the dashboard", "error", err)
	}
}

// notFound is the page that names what was asked for, and links to the list of its section.
func notFound(title, name, why string) page {
	return page{template: "absent", status: http.StatusNotFound, Title: title, Data: struct{ Name, Why string }{name, why}}
}

func failure(title string, err error) page {
	return page{template: "failure", status: http.StatusServiceUnavailable, Title: title, Data: err}
}
