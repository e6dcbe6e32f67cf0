package nimbus

import (
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/metrics"
)

const httpLimit limits.Name = "http_connections"

// A connection whose client does not read holds a whole page.
var maxHTTPConns = limits.Count{Most: 2048, PerMemory: 2 << 20, PerDescriptors: 32}

// httpConns limits the HTTP server's connections. At the limit, older ones make way.
type httpConns struct {
	limit   func() int
	metrics *metrics.Limits

	mu   sync.Mutex
	open map[net.Conn]limits.Holding[net.Conn]
}

func newHTTPConns(limit func() int, m *metrics.Limits) *httpConns {
	return &httpConns{limit: limit, metrics: m, open: map[net.Conn]limits.Holding[net.Conn]{}}
}

// track is an http.Server's ConnState.
func (h *httpConns) track(conn net.Conn, state http.ConnState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, open := h.open[conn]
	switch {
	case state == http.StateNew:
		h.makeRoom()
	case state == http.StateClosed, !open:
		delete(h.open, conn)
		return
	}
	h.open[conn] = limits.Holding[net.Conn]{Thing: conn, Client: limits.Host(conn.RemoteAddr()), Group: state, Size: 1, Used: time.Now()}
}

// makeRoom needs the lock.
func (h *httpConns) makeRoom() {
	surplus := limits.Surplus(len(h.open), h.limit())
	if surplus == 0 {
		return
	}
	all := slices.Collect(maps.Values(h.open))
	limits.Rank(all)
	for _, victim := range all[:surplus] {
		h.metrics.Reclaimed(httpLimit)
		delete(h.open, victim.Thing)
		_ = victim.Thing.Close()
	}
}
