package leader

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// refusing is a ZooKeeper that refuses to write below one path.
type refusing struct {
	coord.Client
	path atomic.Pointer[string]
}

func (r *refusing) Multi(ctx context.Context, ops ...coord.Op) error {
	if path := r.path.Load(); path != nil {
		denial := &coord.OpError{Index: len(ops) - 1, Path: *path, Err: coord.ErrDenied}
		if slices.ContainsFunc(ops, func(op coord.Op) bool { return op.Caused(denial) }) {
			return denial
		}
	}
	return r.Client.Multi(ctx, ops...)
}

// A bench is one Nimbus on the embedded back ends, with a supervisor "node" that takes no pushes.
type bench struct {
	*Term
	t    *testing.T
	zk   *refusing
	stop func()
}

func newBench(t *testing.T) *bench {
	t.Parallel()
	ctx := t.Context()
	embedded := must(coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db")))
	t.Cleanup(func() { _ = embedded.Close() })
	zk := &refusing{Client: embedded}
	settings := must(conf.FromMap(conf.Map{
		"storm.local.hostname": "127.0.0.1", "storm.local.dir": t.TempDir(), "nimbo.store.url": "file://" + t.TempDir(),
	}))
	store := must(blobstore.Open(settings, zk, quiet))
	drive.Must(t, store.Pair(ctx))
	mirror := must(blobsync.Open(settings, "127.0.0.1:6627", store, zk, quiet))
	t.Cleanup(func() { _ = mirror.Close() })
	transfers := upload.New(settings, store, mirror, quiet)
	t.Cleanup(transfers.Close)

	drive.Must(t, coord.MakeDirs(ctx, zk, "/leader-lock/latch-1", "/supervisors"))
	closed := new(int32(testbed.FreePort(t)))
	info := &wire.SupervisorInfo{Hostname: "127.0.0.1", ServerPort: closed, Meta: []int64{6700, 6701}}
	drive.Must(t, zk.Multi(ctx, coord.Create("/supervisors/node", must(wire.Marshal(info)))))

	b := &bench{t: t, zk: zk}
	b.begin(Parts{
		Settings: settings, ZK: zk, State: state.New(zk, quiet), Store: store, Mirror: mirror, Transfers: transfers,
		Definitions: stored.NewDefinitions(store, mirror.ReadAll), Manifests: stored.NewManifests(mirror.ReadAll),
		Policy: must(auth.New(settings.Storm)), Log: quiet, Metrics: metrics.NewNimbus(store.Metrics()),
	})
	return b
}

func (b *bench) begin(parts Parts) {
	ctx, cancel := context.WithCancel(b.t.Context())
	term := must(Begin(ctx, parts, "/leader-lock/latch-1"))
	var running sync.WaitGroup
	running.Go(func() { _ = term.Run() })
	b.Term = term
	b.stop = func() {
		cancel()
		running.Wait()
	}
	b.t.Cleanup(b.stop)
}

// between ends the Term, calls f, and begins another.
func (b *bench) between(f func()) {
	b.stop()
	f()
	b.begin(b.parts)
}

func (b *bench) await(what string, cond func() bool) {
	b.t.Helper()
	testbed.Eventually(b.t, drive.Patience, what, cond)
}

func (b *bench) submit(name string, code *wire.StormTopology) string {
	ctx := b.t.Context()
	jar := must(b.parts.Transfers.BeginJar(ctx))
	drive.Must(b.t, b.parts.Transfers.FinishJar(ctx, jar))
	return must(b.Submissions.Submit(auth.Nimbus, Submission{Name: name, Jar: jar, ConfJSON: "{}", Code: code})).ID
}

// get returns nil for a topology that is not live.
func (b *bench) get(id string) *topology.Topology {
	t, _ := b.Topologies.ByID(b.t.Context(), id)
	return t
}

func (b *bench) assigned(name string) string {
	id := b.submit(name, drive.WordCount())
	b.await("an assignment", func() bool { return b.get(id).Assignment != nil })
	return id
}

// poll returns the ids in the supervisor's view.
func (b *bench) poll() []string {
	b.t.Helper()
	view, err := b.Delivery.AssignmentsOf(b.t.Context(), "node")
	drive.Must(b.t, err)
	return slices.Sorted(maps.Keys(view.StormAssignment))
}

// manifest returns one whose Record is nil if the topology has none.
func (b *bench) manifest(id string) stored.Manifest { return must(b.manifests.read(b.t.Context(), id)) }
