package leader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A releaseBench is a bench whose topologies are all versions of "job".
type releaseBench struct{ *bench }

func newReleaseBench(t *testing.T) releaseBench { return releaseBench{newBench(t)} }

func (b releaseBench) configure(o options.Releases) {
	b.between(func() {
		b.parts.Settings.Options.Releases = o
		b.parts.Settings.MonitorInterval = 50 * time.Millisecond
	})
}

func (b releaseBench) run(confJSON string, code *wire.StormTopology, deploy *topology.DeployOptions) string {
	ctx := b.t.Context()
	jar := must(b.parts.Transfers.BeginJar(ctx))
	drive.Must(b.t, b.parts.Transfers.FinishJar(ctx, jar))
	return must(b.Submissions.Submit(auth.Nimbus, Submission{Name: "job", Jar: jar, ConfJSON: confJSON, Code: code, Deploy: deploy})).ID
}

// remove returns as soon as the name is free.
func (b releaseBench) remove(id string) {
	b.t.Helper()
	drive.Must(b.t, b.Deploys.Kill(b.get(id), new(int32(0))))
	b.await("the removal", func() bool { return b.get(id) == nil })
}

// end waits for the clean-up too.
func (b releaseBench) end(id string) {
	b.t.Helper()
	b.remove(id)
	b.await("the clean-up", func() bool { return b.manifest(id).Record == nil })
}

func (b releaseBench) rollBack(number int) (Rollback, error) {
	return b.Rollbacks.Begin(auth.Nimbus, "job", number, topology.NewDeployOptions(-1, -1))
}

func (b releaseBench) refuses(number int, phrases ...string) {
	b.t.Helper()
	before := must(b.parts.State.IDs(b.t.Context()))
	_, err := b.rollBack(number)
	drive.Throws[*topology.InvalidError](b.t, err, phrases...)
	drive.Equal(b.t, "the number of topologies", len(must(b.parts.State.IDs(b.t.Context()))), len(before))
}

func (b releaseBench) versions() []stored.Version {
	return must(b.parts.Versions().List(b.t.Context(), "job"))
}

// listed returns the versions' numbers, with a star after the running one's.
func (b releaseBench) listed() string {
	var rows []string
	for _, v := range b.versions() {
		rows = append(rows, fmt.Sprint(v.Number, map[bool]string{true: "*"}[v.Running]))
	}
	return strings.Join(rows, " ")
}

func (b releaseBench) releaseKeys() int {
	records, _, err := b.parts.Store.Records(b.t.Context())
	drive.Must(b.t, err)
	return len(slices.DeleteFunc(records, func(r *blobstore.Record) bool { return !strings.HasPrefix(r.Key, topology.ReleasePrefix) }))
}

func (b releaseBench) put(key, content string) {
	must(b.parts.Transfers.Put(b.t.Context(), key, []byte(content), &blobstore.Meta{}))
}

func (b releaseBench) content(key string) string {
	return string(must(stored.FromBucket(b.parts.Store)(b.t.Context(), must(b.parts.Store.Get(b.t.Context(), key)).Content)))
}

// file returns where the bucket has a key's object.
func (b releaseBench) file(key string) string {
	object := must(b.parts.Store.Get(b.t.Context(), key)).Object
	return filepath.Join(strings.TrimPrefix(b.parts.Settings.Store.URL, "file://"), "objects", object)
}

func TestOnlyTheLastReleasesAreKept(t *testing.T) {
	b := newReleaseBench(t)
	b.configure(options.Releases{Keep: 2, Retention: time.Hour})
	for range 3 {
		b.remove(b.run("{}", drive.WordCount(), nil))
	}
	b.run("{}", drive.WordCount(), nil)
	b.await("the oldest to go", func() bool { return b.listed() == "4* 3 2" && b.releaseKeys() == 8 })
	b.refuses(1, "no release 1", "`nimbo releases job`")
	b.refuses(4, "the one that is running")
	b.refuses(-1, "count from 1")

	b.configure(options.Releases{})
	b.await("all to go", func() bool { return b.releaseKeys() == 0 })
	b.refuses(0, "no earlier release")
}

func TestReleasesExpireOnlyOnceZooKeepersClockAgrees(t *testing.T) {
	b := newReleaseBench(t)
	ctx := t.Context()
	b.configure(options.Releases{Keep: 5, Retention: time.Hour})
	retired := func() bool { return !must(b.parts.State.Retired(ctx, 1))["job"].IsZero() }
	b.end(b.run("{}", drive.WordCount(), nil))
	b.await("the retention time to begin", retired)
	drive.Equal(t, "the expiry", b.versions()[0].Expires, must(b.parts.State.Retired(ctx, 1))["job"].Add(time.Hour))

	// A leader whose clock was years behind has written the node.
	drive.Must(t, b.zk.Multi(ctx, coord.Set("/nimbo/retired/job", []byte(`{"time":"2001-01-01T00:00:00Z","generation":1}`), coord.AnyVersion)))
	for _, name := range []string{"first", "second"} { // a whole pass lies between two clean-ups
		b.end(b.submit(name, drive.WordCount()))
	}
	id := must(b.rollBack(0)).ID
	b.await("the retention time to stop", func() bool { return !retired() })

	b.configure(options.Releases{Keep: 5})
	b.await("the other names' releases to go", func() bool { return b.releaseKeys() == 4 })
	drive.Equal(t, "releases while the name is in use", b.listed(), "2* 1")
	b.end(id)
	b.await("all to go", func() bool { return b.releaseKeys() == 0 && len(must(b.parts.State.Retired(ctx, 1))) == 0 })
}

func TestRollbackFindsTheVersionThatHasJustEnded(t *testing.T) {
	b := newReleaseBench(t)
	b.end(b.run(`{"colour": "red"}`, drive.WordCount(), nil))
	id := b.run(`{"colour": "blue"}`, drive.WordCount(), nil)
	grow := &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(2)), NumExecutors: map[string]int32{"count": 3}}
	drive.Must(t, b.Changes.Rebalance(auth.Nimbus, b.get(id), grow))
	b.await("the rebalance", func() bool { return b.get(id).Base.Status == wire.TopologyStatus_ACTIVE })
	sizes := b.get(id).Base.ComponentExecutors

	drive.Must(t, b.Changes.Kill(b.get(id), new(int32(1000))))
	b.refuses(0, id, "--for gone")
	b.remove(id)
	begun := must(b.rollBack(0))
	again := b.get(begun.ID)
	drive.Equal(t, "what has begun", begun, Rollback{Release: 2, ID: again.ID})
	drive.Equal(t, "the conf", again.Conf().String("colour")+" "+again.Conf().String("storm.id"), "blue "+again.ID)
	drive.Equal(t, "workers", again.Base.NumWorkers, 2)
	drive.Equal(t, "executors", again.Base.ComponentExecutors, sizes)
	drive.Equal(t, "releases", b.listed(), "3* 2 1")
}

func TestRollbackChangesNoBlobThatExists(t *testing.T) {
	b := newReleaseBench(t)
	ctx := t.Context()
	code := drive.WordCount()
	code.DependencyJars = []string{"dep-gone.jar", "dep-taken.jar"}
	code.DependencyArtifacts = []string{"dep-shared.jar", "dep-deleted.jar", "dep-updated.jar"}
	keys := topology.DependencyKeys(code)
	for _, key := range keys {
		b.put(key, "first "+key)
	}
	b.end(b.run("{}", code, nil))
	b.put("dep-taken.jar", "another's")
	drive.Must(t, b.parts.Guard().Delete(ctx, "dep-deleted.jar")) // a release guards no visible key
	must(b.parts.Transfers.Put(ctx, "dep-updated.jar", []byte("another's"), nil))

	for range 2 { // the second time, from the release of the first rollback
		id := must(b.rollBack(0)).ID
		for i, key := range topology.DependencyKeys(b.get(id).Definition.Code) {
			drive.Equal(t, "the content of "+key, b.content(key), "first "+keys[i])
			drive.Equal(t, key+" is the key that it had", key == keys[i], keys[i] != "dep-taken.jar" && keys[i] != "dep-updated.jar")
		}
		b.end(id)
		left := []string{"dep-deleted.jar", "dep-shared.jar", "dep-taken.jar", "dep-updated.jar"}
		drive.Equal(t, "the blobs left", must(b.parts.Store.List(ctx, "", 100)), left)
		drive.Equal(t, "the other's blobs", b.content("dep-taken.jar")+b.content("dep-updated.jar"), "another'sanother's")
	}
}

func TestReleaseWithMoreDependenciesThanOneTransactionTakes(t *testing.T) {
	b := newReleaseBench(t)
	b.put("library", "content")
	code := drive.WordCount()
	var edits []blobstore.Edit
	for i := range maxEdits + 1 {
		key := fmt.Sprintf("dep-%d.jar", i)
		code.DependencyJars = append(code.DependencyJars, key)
		edits = append(edits, blobstore.Edit{Key: key, Source: "library"})
	}
	must(b.parts.Store.Apply(t.Context(), edits))
	b.end(b.run("{}", code, nil))
	drive.Equal(t, "dependencies", b.get(must(b.rollBack(1)).ID).Definition.Code.DependencyJars, code.DependencyJars)
}

func TestRollbackRefusesWhatTheBucketLacks(t *testing.T) {
	b := newReleaseBench(t)
	ctx := t.Context()
	b.put("dep-own.jar", "library")
	b.put("dictionary", "words")
	code := drive.WordCount()
	code.DependencyJars = []string{"dep-own.jar"}
	first := b.run(`{"topology.blobstore.map": {"dictionary": {}}}`, code, nil)
	files := map[string]string{}
	for _, key := range append(topology.BlobKeys(first), "dep-own.jar", "dictionary") {
		files[key] = b.file(key)
	}
	b.end(first)
	running := b.run("{}", drive.WordCount(), nil)

	delete(files, topology.JarKey(first)) // which is empty
	for key, file := range files {
		content := must(os.ReadFile(file))
		drive.Must(t, os.Remove(file))
		b.refuses(1, "release 1 of job cannot be started", key)
		if key != "dictionary" {
			drive.Must(t, os.WriteFile(file, make([]byte, len(content)), 0o600))
			b.refuses(1, key, "SHA-256")
		}
		drive.Must(t, os.WriteFile(file, content, 0o600))
	}

	drive.Must(t, b.parts.Guard().Delete(ctx, "dictionary"))
	b.refuses(0, `"dictionary"`, "topology.blobstore.map")
	drive.Must(t, b.parts.Store.Delete(ctx, b.versions()[1].Jar.Key))
	b.refuses(0, topology.JarKey(first))
	drive.Mentions(t, b.versions()[1].Problem.Error(), topology.JarKey(first))
	drive.Equal(t, "the running version's deploy", b.get(running).Deploy, nil)
}

func TestRollbackDoesNotPassOverAnUnreadableRelease(t *testing.T) {
	b := newReleaseBench(t)
	b.end(b.run("{}", drive.WordCount(), nil))
	latest := b.run("{}", drive.WordCount(), nil)
	b.end(latest)
	must(b.parts.Transfers.Put(t.Context(), topology.ReleaseKey(latest), []byte("{}"), nil))
	drive.Equal(t, "releases", b.listed(), "1 0")
	b.refuses(0, "the latest release of job cannot be read")
	drive.Equal(t, "the release", must(b.rollBack(1)).Release, 1)
}

func TestRollbackDuringADeployTurnsItBack(t *testing.T) {
	b := newReleaseBench(t)
	b.end(b.run("{}", drive.WordCount(), nil))
	old := b.run("{}", drive.WordCount(), nil)
	begun := must(b.rollBack(0))
	trial := begun.ID
	drive.Equal(t, "the deploy", []string{begun.Deploy.Old, begun.Deploy.New}, []string{old, trial})
	drive.Equal(t, "releases during the deploy", b.listed(), "2* 1")
	b.refuses(1, "during the deploy of "+trial)
	_, err := b.Rollbacks.Begin(auth.Nimbus, "job-standby", 0, nil)
	drive.Throws[*topology.InvalidError](t, err, "roll back job instead")

	turned := must(b.rollBack(0))
	drive.Equal(t, "what has begun", Rollback{Release: turned.Release, ID: turned.ID}, Rollback{ID: old})
	drive.Throws[*topology.InvalidError](t, b.Deploys.Await(t.Context(), turned.Deploy), "turned back by Nimbus")
	b.await("the clean-up", func() bool { return b.manifest(trial).Record == nil })
	drive.Equal(t, "releases after the failed deploy", b.listed(), "2* 1")
}

func TestNoBlobGoesUntilItsReleaseIsKept(t *testing.T) {
	b := newReleaseBench(t)
	id := b.run("{}", drive.WordCount(), nil)
	b.zk.path.Store(new("/nimbo/blobs/releases%2F" + id))
	b.remove(id)
	b.end(b.submit("other", drive.WordCount()))
	drive.Equal(t, "its blobs", must(b.parts.Store.List(t.Context(), "", 100)), drive.TopologyKeys(id))
	drive.Equal(t, "it is listed already", b.listed(), "1")
	b.zk.path.Store(nil)
	b.await("the clean-up", func() bool { return b.manifest(id).Record == nil })
	drive.Equal(t, "it is kept", b.versions()[0].Kept, true)
	_, err := b.parts.Store.Get(t.Context(), topology.JarKey(id))
	drive.Equal(t, "its jar has gone", errors.Is(err, blobstore.ErrNotFound), true)
}
