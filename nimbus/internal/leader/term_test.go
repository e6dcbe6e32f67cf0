package leader

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestSubmitIsOneCommit(t *testing.T) {
	b := newBench(t)
	id := b.submit("job", drive.WordCount())
	var sequences []int64
	for _, key := range append(topology.BlobKeys(id), topology.ManifestKey(id)) {
		sequences = append(sequences, must(b.parts.Store.Get(t.Context(), key)).Revision.Sequence)
	}
	drive.Equal(t, "sequences, after the inbox's", sequences, []int64{2, 3, 4, 5})

	b.zk.path.Store(new("/nimbo/head")) // the fence is not to blame, and the Term goes on
	jar := must(b.parts.Store.Get(t.Context(), topology.JarKey(id)))
	records, _, err := b.parts.Store.Records(t.Context())
	drive.Must(t, err)
	inbox := records[slices.IndexFunc(records, func(r *blobstore.Record) bool { return r.Hidden() && r.Object == jar.Object })]
	_, err = b.Submissions.Submit(auth.Nimbus, Submission{Name: "refused", Jar: inbox.Key, ConfJSON: "{}", Code: drive.WordCount()})
	drive.Equal(t, "the submit is refused", errors.Is(err, coord.ErrDenied), true)
	drive.Equal(t, "topologies", must(b.parts.State.IDs(t.Context())), []string{id})
	drive.Equal(t, "blobs", len(must(b.parts.Store.List(t.Context(), "", 100))), 3)
}

func TestTermMakesAndCorrectsManifests(t *testing.T) {
	b := newBench(t)
	ctx := t.Context()
	must(b.parts.Transfers.Put(ctx, "dep-own.jar", nil, &blobstore.Meta{}))
	code := drive.WordCount()
	code.DependencyJars = []string{"dep-own.jar"}
	bare := b.submit("bare", code)
	stale := b.submit("stale", drive.WordCount())
	garbled := b.submit("garbled", drive.WordCount())
	b.between(func() { // as another Nimbus would
		drive.Must(t, b.parts.Store.Delete(ctx, topology.ManifestKey(bare)))
		must(b.parts.Transfers.Put(ctx, topology.ManifestKey(garbled), []byte("{}"), nil))
		base := *b.get(stale).Base
		base.NumWorkers = 2
		drive.Must(t, b.zk.Multi(ctx, coord.Set("/storms/"+stale, must(wire.Marshal(&base)), coord.AnyVersion)))
	})
	b.await("the manifests", func() bool {
		return b.manifest(bare).Record != nil && b.manifest(garbled).Problem == nil && b.manifest(stale).Value.Base.NumWorkers == 2
	})
	drive.Equal(t, "owned jars", b.manifest(bare).Value.OwnedJars, code.DependencyJars)

	head := must(b.parts.Store.Head(ctx))
	b.between(func() {})
	for _, e := range b.Topologies.entries() {
		drive.Must(t, b.manifests.save(ctx, e))
	}
	drive.Equal(t, "the head after a Term with nothing to correct", must(b.parts.Store.Head(ctx)), head)
}

func TestFailingWriteDelaysNoOtherTopology(t *testing.T) {
	b := newBench(t)
	supervisor := must(b.zk.Get(t.Context(), "/supervisors/node"))
	b.between(func() { drive.Must(t, coord.DeleteTree(t.Context(), b.zk, "/supervisors/node")) })
	failing := b.submit("failing", drive.WordCount())
	b.zk.path.Store(new("/assignments/" + failing))
	drive.Must(t, b.zk.Multi(t.Context(), coord.Create("/supervisors/node", supervisor.Data)))
	b.await("the reason", func() bool { return strings.Contains(b.get(failing).SchedStatus, "its assignment cannot be written") })

	// The failing one is older, and does not keep a slot to itself either.
	drive.Equal(t, "the others' assignments", []string{b.assigned("first"), b.assigned("second")}, b.poll())
	b.zk.path.Store(nil)
	drive.Must(t, b.Changes.Kill(must(b.Topologies.ByName(t.Context(), "first")), new(int32(0))))
	b.Liveness.Heartbeats("node", &wire.SupervisorWorkerHeartbeat{StormID: b.poll()[0]})
	b.await("its assignment", func() bool { return b.get(failing).Assignment != nil })
}

func TestKillWorksWithoutTheHistory(t *testing.T) {
	b := newBench(t)
	id := b.submit("job", drive.WordCount())
	b.zk.path.Store(new("/nimbo/history/" + id))
	drive.Must(t, b.Changes.Kill(b.get(id), new(int32(0))))
	b.await("the removal", func() bool { return b.get(id) == nil && b.manifest(id).Record == nil })
}

func TestDeadlineOfAnotherLeadersChangeIsNotReused(t *testing.T) {
	b := newBench(t)
	id := b.submit("job", drive.WordCount())
	drive.Must(t, b.Changes.Kill(b.get(id), new(int32(1000))))
	deadline := b.get(id).Deadline
	b.between(func() {})
	drive.Equal(t, "the deadline is kept", b.get(id).Deadline.Equal(deadline), true)

	b.between(func() {
		drive.Must(t, b.zk.Multi(t.Context(), coord.Set("/storms/"+id, must(wire.Marshal(b.get(id).Base)), coord.AnyVersion)))
	})
	drive.Equal(t, "the wait starts again", b.get(id).Deadline.After(deadline), true)
}

func TestRemovalWaitsForASupervisorThatIsFetching(t *testing.T) {
	for name, fetched := range map[string]func(b *bench, id string){
		"it reports a worker": func(b *bench, id string) {
			b.Liveness.Heartbeats("node", &wire.SupervisorWorkerHeartbeat{StormID: id})
		},
		"it downloads conf and code": func(b *bench, id string) {
			b.Delivery.Downloaded(topology.ConfKey(id))
			b.Delivery.Downloaded(topology.CodeKey(id))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			id := b.assigned("job")
			drive.Equal(t, "the view", b.poll(), []string{id})
			drive.Must(t, b.Changes.Kill(b.get(id), new(int32(0))))
			drive.Equal(t, "it is held", b.Delivery.withdraw(id), true)
			drive.Equal(t, "the view", b.poll(), []string{id})
			b.Delivery.mu.Lock()
			if h := b.Delivery.handouts[id]; h != nil { // so that only what the supervisor does can end the wait
				h.receipts["node"] = receipt{fetching: time.Now().Add(time.Hour)}
			}
			b.Delivery.mu.Unlock()
			fetched(b, id)
			b.await("the removal", func() bool { return b.get(id) == nil })
		})
	}
}

func TestWithdrawnTopologyReachesNoFurtherSupervisor(t *testing.T) {
	b := newBench(t)
	id := b.assigned("job")
	drive.Equal(t, "it is held", b.Delivery.withdraw(id), false)
	drive.Equal(t, "the view", b.poll(), nil)
}

func TestTopologyWithoutBlobsStaysOnlyWhereItRuns(t *testing.T) {
	b := newBench(t)
	running, absent := b.assigned("running"), b.assigned("absent")
	b.between(func() {
		for _, id := range []string{running, absent} {
			drive.Must(t, b.parts.Store.Delete(t.Context(), topology.JarKey(id)))
		}
	})
	_, err := b.Delivery.AssignmentsOf(t.Context(), "node")
	drive.Equal(t, "the poll before a report", err, errNoReport)
	b.Liveness.Heartbeats("node", &wire.SupervisorWorkerHeartbeat{StormID: running})
	drive.Equal(t, "the view", b.poll(), []string{running})

	must(b.parts.Store.Restore(t.Context(), topology.JarKey(absent), blobstore.Revision{}, false))
	b.await("it to be handed out again", func() bool { return len(b.poll()) == 2 })
}

func TestDeposedTermWritesNothing(t *testing.T) {
	b := newBench(t)
	id := b.submit("job", drive.WordCount())
	drive.Must(t, b.zk.Multi(t.Context(), coord.Set("/leader-lock/latch-1", nil, coord.AnyVersion)))
	drive.Equal(t, "the refusal", errors.Is(b.Changes.SetStatus(id, wire.TopologyStatus_INACTIVE), ErrNotLeader), true)
	drive.Equal(t, "the stored status", must(b.parts.State.Topology(t.Context(), id)).Base.Status, wire.TopologyStatus_ACTIVE)
}
