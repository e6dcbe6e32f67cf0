package nimbus

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/dashboard"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// statusWait keeps a silent bucket from holding up the overview.
const statusWait = 3 * time.Second

// dashboard returns the handler of the pages, for a server that listens on the address.
func (s *service) dashboard(address net.Addr) http.Handler {
	if !s.Settings.Dashboard {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			plainText(w, http.StatusNotFound, "The dashboard is off. It has no login; nimbo.dashboard.enabled turns it on.")
		})
	}
	pages := dashboard.New(dashboardSource{s}, s.Settings, s.Mirror.Member().Address, s.Log)
	if !isLoopback(address.String()) {
		return pages
	}
	// Any web site can point a name of its own at 127.0.0.1, and a browser would then let it read the pages.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.Host) {
			plainText(w, http.StatusForbidden, "This dashboard listens on loopback, and answers only to localhost or a loopback address.")
			return
		}
		pages.ServeHTTP(w, r)
	})
}

// isLoopback takes a host with or without a port.
func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// dashboardSource implements dashboard.Source.
type dashboardSource struct{ s *service }

func (d dashboardSource) Serving(ctx context.Context) error { return d.s.serving(ctx) }
func (d dashboardSource) Topologies() topology.Source       { return d.s.role.Topologies() }

func (d dashboardSource) Status(ctx context.Context) (*status.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusWait)
	defer cancel()
	cluster, err := status.Read(ctx, d.s.Store, d.s.ZK, d.s.Manifests)
	if err != nil {
		return nil, err
	}
	if err := d.s.Store.LastCheck(); err != nil && ctx.Err() != nil {
		cluster.Store.Problem = err.Error() // says more than that time ran out
	}
	return cluster, nil
}

func (d dashboardSource) Records(ctx context.Context) ([]*blobstore.Record, error) {
	records, _, err := d.s.Store.Records(ctx)
	return records, err
}

func (d dashboardSource) History(ctx context.Context, key string) ([]*blobstore.Record, error) {
	return d.s.Store.History(ctx, key)
}

func (d dashboardSource) Holders(ctx context.Context, contents ...blobstore.Content) ([][]string, int, error) {
	return d.s.Mirror.Holders(ctx, contents...)
}

func (d dashboardSource) Releases(ctx context.Context, name string) ([]stored.Version, error) {
	return d.s.Versions().List(ctx, name)
}

func (d dashboardSource) ReleasedNames(ctx context.Context) ([]string, error) {
	return d.s.Versions().Names(ctx)
}

func (d dashboardSource) Head(ctx context.Context) (blobstore.Revision, error) {
	return d.s.Store.Head(ctx)
}

func (d dashboardSource) Deleted(ctx context.Context) ([]blobstore.Deletion, error) {
	return d.s.Store.Deleted(ctx)
}

func (d dashboardSource) Lost(ctx context.Context) (map[string]bool, error) {
	return d.s.Mirror.Lost(ctx)
}

func (d dashboardSource) Hosts(ctx context.Context) (dashboard.Hosts, error) {
	if term := d.s.role.Term(); term != nil {
		return dashboard.Hosts{Drained: term.Scheduler.DrainedHosts(), Blacklisted: term.Scheduler.Blacklisted}, nil
	}
	drained, err := d.s.State.Drained(ctx)
	return dashboard.Hosts{Drained: drained}, err
}
