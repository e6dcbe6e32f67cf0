package nimbus

import (
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/api"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
)

// service is one Nimbus's parts, wired together.
type service struct {
	leader.Parts
	api      *api.Service
	role     *leader.Role
	latchZK  coord.Client
	latch    *election.Latch
	registry *election.Registry
	started  time.Time
	unready  atomic.Pointer[string] // see setUnready
	// handedOver closes once it is known that no Java Nimbus stands in the way.
	handedOver chan struct{}
}

func newService(parts leader.Parts, latchZK coord.Client) (*service, error) {
	settings := parts.Settings
	policy, err := auth.New(settings.Storm)
	if err != nil {
		return nil, err
	}
	accessLog, err := api.OpenAccessLog(settings.AccessLog, parts.Log)
	if err != nil {
		return nil, err
	}
	parts.Policy = policy
	parts.Metrics = metrics.NewNimbus(parts.Store.Metrics())
	s := &service{Parts: parts, latchZK: latchZK, started: time.Now(), handedOver: make(chan struct{})}
	s.addGauges()
	s.setUnready("it is starting")

	tlsPort, _ := settings.Storm.Int("nimbus.thrift.tls.port")
	self := &wire.NimbusSummary{
		Host: settings.Host, Port: int32(settings.Port), TlsPort: new(int32(tlsPort)),
		UptimeSecs: int32(s.started.Unix()), Version: wire.StormVersion,
	}
	s.latch = election.NewLatch(latchZK, self, parts.Log)
	s.registry = election.NewRegistry(parts.ZK, s.latch, self, parts.Log)
	s.role = leader.NewRole(parts, s.registry)
	s.api = &api.Service{
		Settings: settings, Store: parts.Store, Mirror: parts.Mirror, Transfers: parts.Transfers,
		State: parts.State, Definitions: parts.Definitions, Guard: parts.Guard(), Role: s.role, Registry: s.registry,
		Policy: policy, AccessLog: accessLog, Metrics: parts.Metrics, Started: s.started, Await: s.awaitHandover,
	}
	return s, nil
}
