package nimbus

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/api"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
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
	// leadersCounts is how many topologies have each verdict, as a follower last read it.
	leadersCounts atomic.Pointer[map[topology.HealthState]int]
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
	s.latch.YieldWhen(s.diskProblem, s.ableNimbuses)
	parts.Mirror.SetNeeded(s.neededKeys)
	s.registry = election.NewRegistry(parts.ZK, s.latch, self, parts.Log)
	s.role = leader.NewRole(parts, s.registry)
	s.api = &api.Service{
		Settings: settings, Store: parts.Store, Mirror: parts.Mirror, Transfers: parts.Transfers,
		State: parts.State, Definitions: parts.Definitions, Guard: parts.Guard(), Role: s.role, Registry: s.registry,
		Policy: policy, Pools: parts.Pools, AccessLog: accessLog, Metrics: parts.Metrics, Started: s.started, Await: s.awaitHandover,
		Status: func(ctx context.Context) (*status.Status, error) {
			return status.Read(ctx, parts.Store, parts.ZK, parts.Manifests)
		},
	}
	return s, nil
}

// neededKeys returns the keys whose local copies matter most: topologies' own blobs, their manifests, and what those say
// that workers download. A wrong answer costs only a fetch, so a key's form is enough.
func (s *service) neededKeys(ctx context.Context, records []*blobstore.Record) map[string]bool {
	keys := map[string]bool{}
	for _, record := range records {
		if _, own := topology.IDOfKey(record.Key); own {
			keys[record.Key] = true
		}
	}
	for _, manifest := range s.Manifests.Inventory(ctx, records, 0).Manifests {
		keys[manifest.Record.Key] = true
		for _, key := range manifest.Value.Needs {
			keys[key] = true
		}
	}
	return keys
}
