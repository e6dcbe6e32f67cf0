package ha

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// The crash points of each procedure on topologies.
var (
	submitPoints  = []string{"manifest.uploaded", "manifest.applied", "manifest.copied"}
	changePoints  = []string{"manifest.behind", "manifest.uploaded", "manifest.applied"}
	cleanupPoints = []string{"release.applied", "release.copied", "cleanup.applied"}
	restorePoints = []string{"recover.blobs", "recover.topology"}
)

const (
	hourSecs = 3600
	// manifestWait is how long a change waits for its manifest before it is acknowledged without.
	manifestWait = 3 * time.Second
)

var promptCleanup = map[string]any{
	"nimbus.monitor.freq.secs":                    1,
	"nimbus.topology.blobstore.deletion.delay.ms": 0,
}

// A version is what a name has. Reading one downloads each of its blobs, so it is whole.
type version struct {
	id, status, jar    string
	workers, executors int32
	colour             string // a value in its conf
}

// versions is by name.
type versions map[string]version

// with returns a copy in which "words" has been edited.
func (all versions) with(edit func(*version)) versions {
	v := all["words"]
	edit(&v)
	all = maps.Clone(all)
	all["words"] = v
	return all
}

func (all versions) without(name string) versions {
	all = maps.Clone(all)
	delete(all, name)
	return all
}

// bases returns what ZooKeeper has of each topology, by id.
func (b *bed) bases() map[string]*wire.StormBase {
	b.t.Helper()
	bases := map[string]*wire.StormBase{}
	for path, znode := range b.Znodes(wire.StormsDir) {
		base := &wire.StormBase{}
		drive.Must(b.t, wire.Unmarshal(znode.Data, base))
		bases[strings.TrimPrefix(path, wire.StormsDir+"/")] = base
	}
	return bases
}

// versions waits until no short wait is pending, and fails if a name has two versions.
func (b *bed) versions(n *node) versions {
	b.t.Helper()
	var bases map[string]*wire.StormBase
	b.await("kills and rebalances to end", func() bool {
		bases = b.bases()
		return !slices.ContainsFunc(slices.Collect(maps.Values(bases)), endsSoon)
	})
	all := versions{}
	for id, base := range bases {
		if other, taken := all[base.Name]; taken {
			b.t.Errorf("%s has two versions: %s and %s", base.Name, other.id, id)
		}
		b.await("the leader to agree with ZooKeeper on "+id, func() bool { return n.Status(base.Name) == base.Status.String() })
		text, err := n.GetTopologyConf(b.t.Context(), id)
		drive.Must(b.t, err)
		var conf struct{ Colour string }
		drive.Must(b.t, json.Unmarshal([]byte(text), &conf))
		n.Get(drive.ConfKey(id))
		n.Get(drive.CodeKey(id))
		all[base.Name] = version{
			id: id, status: base.Status.String(), jar: string(n.Get(drive.JarKey(id))),
			workers: base.NumWorkers, executors: base.ComponentExecutors["count"], colour: conf.Colour,
		}
	}
	return all
}

func endsSoon(base *wire.StormBase) bool {
	switch base.Status {
	case wire.TopologyStatus_KILLED:
		return base.TopologyActionOptions.KillOptions.GetWaitSecs() < hourSecs
	case wire.TopologyStatus_REBALANCING:
		return base.TopologyActionOptions.RebalanceOptions.GetWaitSecs() < hourSecs
	}
	return false
}

// deployed runs the Nimbo long enough to leave "words" in its second version, "paused" inactive, and "gone" killed.
func (b *bed) deployed(n *node) versions {
	b.t.Helper()
	n.start()
	n.awaitLead()
	defer n.Terminate()
	for _, name := range []string{"words", "gone"} {
		n.Submit(name, "{}")
		n.Client.Kill(name)
	}
	n.SubmitJar("words", n.PutJar([]byte("second")), `{"colour":"red"}`)
	n.Submit("paused", "{}")
	drive.Must(b.t, n.Deactivate(b.t.Context(), "paused"))
	all := b.versions(n)
	b.awaitOnly(n, all)
	return all
}

// awaitOnly waits until the blobs are those of the topologies, and the bucket has their latest state.
func (b *bed) awaitOnly(n *node, all versions) {
	b.t.Helper()
	var keys []string
	for _, v := range all {
		keys = append(keys, drive.TopologyKeys(v.id)...)
	}
	slices.Sort(keys)
	b.await(fmt.Sprint("the only blobs to be ", keys), func() bool {
		return slices.Equal(n.Keys(), keys) && b.StaleManifests() == nil && n.status().Store.Uncopied == 0
	})
}

// endSessions stands in for the time until crashed processes lose their places in the election.
func (b *bed) endSessions() {
	b.t.Helper()
	for path := range b.Znodes(wire.LatchDir) {
		drive.Must(b.t, coord.DeleteTree(b.t.Context(), b.ZK, path))
	}
}

func (b *bed) startsToLead(n *node) {
	b.t.Helper()
	b.endSessions()
	n.start()
	n.awaitLead()
}

// leadsWith starts the Nimbo, and expects it to lead with just these topologies.
func (b *bed) leadsWith(n *node, when string, want versions) {
	b.t.Helper()
	b.startsToLead(n)
	b.has(n, when, want)
}

// has expects the Nimbo to come to lead, with just these topologies.
func (b *bed) has(n *node, when string, want versions) {
	b.t.Helper()
	n.awaitLead()
	drive.Equal(b.t, "topologies "+when, b.versions(n), want)
	if b.t.Failed() {
		b.t.FailNow()
	}
	b.awaitOnly(n, want)
	n.Run("blobstore check --content")
}

// recoversTopologies loses ZooKeeper and the disk, and expects the bucket alone to bring back the topologies.
func (b *bed) recoversTopologies(n *node, want versions) {
	b.t.Helper()
	b.loseZooKeeper()
	n.Wipe()
	n.Run("recover")
	b.leadsWith(n, "after a recovery", want)
}

// canRollBack expects the second version of "words", which has been killed, to be its second release, and whole.
func (b *bed) canRollBack(n *node, all versions) {
	b.t.Helper()
	if _, running := all["words"]; running {
		return
	}
	drive.Equal(b.t, "releases", len(n.Releases("words")), 2)
	drive.Equal(b.t, "the jar after a rollback", string(n.Get(drive.JarKey(n.Rollback("words", 2)))), "second")
	n.Client.Kill("words")
}

// killsAll expects nothing to be left of the topologies but their history.
func (b *bed) killsAll(n *node, all versions) {
	b.t.Helper()
	for name := range all {
		n.Client.Kill(name)
	}
	b.awaitOnly(n, nil)
	for _, dir := range []string{wire.StormsDir, "/assignments", "/workerbeats", "/errors", "/credentials", "/nimbo/deadlines"} {
		b.await(dir+" to be empty", func() bool { return len(b.Znodes(dir)) == 0 })
	}
	// Until now the inbox has kept its jars, so that none expired before its submit.
	n.Terminate()
	last := b.leader(promptCleanup, map[string]any{
		"storm.local.dir": n.Dir, "nimbus.inbox.jar.expiration.secs": 0, "nimbus.cleanup.inbox.freq.secs": 1,
		"nimbo.releases.retention.secs": 0,
	})
	b.leavesNothingBeyond(last, 0)
}

// A topologyCrash begins with a stopped Nimbo and its topologies, and leaves it stopped. It returns the topologies that
// have to be there afterwards: while ZooKeeper lasts, and if it is lost before anything else runs.
type topologyCrash func(bed *bed, n *node, point string, before versions) (want, ifLost versions)

// topologiesSurvive runs a crash at each point twice: a Nimbo starts again, or ZooKeeper is lost straight afterwards.
func topologiesSurvive(t *testing.T, points []string, crash topologyCrash) {
	t.Parallel()
	for _, point := range points {
		t.Run(point, func(t *testing.T) {
			bed := newBed(t)
			n := bed.prepare(promptCleanup)
			want, _ := crash(bed, n, point, bed.deployed(n))
			bed.leadsWith(n, "after the crash", want)
			bed.canRollBack(n, want)
			bed.killsAll(n, want)
		})
		t.Run(point+" and ZooKeeper lost", func(t *testing.T) {
			bed := newBed(t)
			n := bed.prepare(promptCleanup)
			_, want := crash(bed, n, point, bed.deployed(n))
			bed.recoversTopologies(n, want)
			bed.canRollBack(n, want)
			bed.killsAll(n, want)
		})
	}
}

// crashesIn has the Nimbo lead, and makes a call that has to take it to the crash point. It reports whether the call
// was acknowledged.
func (b *bed) crashesIn(n *node, point string, call func() error) (acknowledged bool) {
	b.t.Helper()
	n.LaunchToCrash(point)
	b.awaitJoined(n)
	n.dial()
	n.awaitLead()
	err := call()
	drive.Equal(b.t, "exit status", n.Wait(), crashStatus)
	return err == nil
}

// crashesInChange is crashesIn for a call that may be acknowledged only after it has waited for the manifest.
func (b *bed) crashesInChange(n *node, point string, call func() error) {
	b.t.Helper()
	b.crashesIn(n, point, func() error {
		began := time.Now()
		err := call()
		if err == nil && time.Since(began) < manifestWait {
			b.t.Error("the change was acknowledged before ", point)
		}
		return err
	})
}

func TestCrashDuringASubmit(t *testing.T) {
	topologiesSurvive(t, submitPoints, func(bed *bed, n *node, point string, before versions) (want, ifLost versions) {
		if bed.crashesIn(n, point, func() error {
			return n.SubmitTopology(n.t.Context(), "gone", n.PutJar([]byte("back")), `{"colour":"blue"}`, drive.WordCount())
		}) {
			bed.t.Fatal("the submit was acknowledged before ", point)
		}
		if point == "manifest.uploaded" {
			return before, before
		}
		submitted := version{status: "ACTIVE", jar: "back", workers: 1, executors: 2, colour: "blue"}
		for id, base := range bed.bases() {
			if base.Name == "gone" {
				submitted.id = id
			}
		}
		after := maps.Clone(before)
		after["gone"] = submitted
		if point == "manifest.applied" {
			return after, before
		}
		return after, after
	})
}

func TestCrashDuringAKill(t *testing.T) {
	topologiesSurvive(t, changePoints, func(bed *bed, n *node, point string, before versions) (want, ifLost versions) {
		bed.crashesInChange(n, point, func() error {
			return n.KillTopologyWithOpts(n.t.Context(), "words", &wire.KillOptions{WaitSecs: new(int32(hourSecs))})
		})
		return before.with(func(v *version) { v.status = "KILLED" }), before
	})
}

// grow is a rebalance, and grown its effect. The wait keeps its end from racing with its beginning.
func grow() *wire.RebalanceOptions {
	return &wire.RebalanceOptions{WaitSecs: new(int32(1)), NumWorkers: new(int32(2)), NumExecutors: map[string]int32{"count": 3}}
}

func grown(v *version) {
	v.workers = 2
	v.executors = 3
}

func TestCrashDuringARebalance(t *testing.T) {
	topologiesSurvive(t, changePoints, func(bed *bed, n *node, point string, before versions) (want, ifLost versions) {
		bed.crashesInChange(n, point, func() error { return n.Rebalance(n.t.Context(), "words", grow()) })
		return before.with(grown), before
	})
}

// The rebalance has been acknowledged, and the crash is in the commit of the new conf when its wait is over.
func TestCrashWhileStoringOverrides(t *testing.T) {
	topologiesSurvive(t, changePoints[1:], func(bed *bed, n *node, point string, before versions) (want, ifLost versions) {
		proxy, behindProxy := bed.s3Proxy()
		proxy.Intercept(failAllButManifests)
		first := bed.leader(behindProxy)
		options := grow()
		options.TopologyConfOverrides = new(`{"colour":"green"}`)
		drive.Must(bed.t, first.Rebalance(bed.t.Context(), "words", options))
		bed.awaitOnly(first, before)
		first.crash()
		bed.endSessions()

		n.LaunchToCrash(point)
		drive.Equal(bed.t, "exit status", n.Wait(), crashStatus)
		after := before.with(grown).with(func(v *version) { v.colour = "green" })
		return after, after
	})
}

// failAllButManifests fails the upload of any other object.
func failAllButManifests(r *http.Request) testbed.Fault {
	if !putsObject(r) {
		return testbed.Pass
	}
	body, err := io.ReadAll(r.Body)
	if err != nil || !bytes.Contains(body, []byte(`"base":`)) {
		return testbed.Fail
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return testbed.Pass
}

func TestCrashDuringACleanUp(t *testing.T) {
	topologiesSurvive(t, cleanupPoints, func(bed *bed, n *node, point string, before versions) (want, ifLost versions) {
		bed.crashesIn(n, point, func() error {
			return n.KillTopologyWithOpts(n.t.Context(), "words", &wire.KillOptions{WaitSecs: new(int32(0))})
		})
		return before.without("words"), before.without("words")
	})
}

func TestCrashDuringARecoveryOfTopologies(t *testing.T) {
	t.Parallel()
	// interrupted has a topology to end as well as two to restore.
	interrupted := func(t *testing.T, point string) (*bed, *node, versions) {
		bed := newBed(t)
		n := bed.prepare(promptCleanup)
		want := bed.deployed(n)
		bed.leadsWith(n, "before the loss", want)
		n.Submit("dying", "{}")
		n.KillAfter("dying", hourSecs)
		bed.awaitOnly(n, bed.versions(n))
		n.Terminate()
		bed.loseZooKeeper()
		n.Wipe()
		n.crashes(point, "recover")
		return bed, n, want
	}
	for _, point := range slices.Concat(recoverPoints, restorePoints) {
		t.Run(point, func(t *testing.T) {
			bed, n, want := interrupted(t, point)
			if slices.Contains(recoverPoints, point) {
				n.failsToStart("still recovering")
				n.Run("recover")
				bed.leadsWith(n, "after a second recovery", want)
			} else {
				bed.startsToLead(n)
				for name, v := range bed.versions(n) {
					drive.Equal(t, name+" after half a recovery", v, want[name])
				}
				n.Run("recover")
				bed.has(n, "after a second recovery", want)
			}
			bed.killsAll(n, want)
		})
		t.Run(point+" and ZooKeeper lost", func(t *testing.T) {
			bed, n, want := interrupted(t, point)
			bed.recoversTopologies(n, want)
			bed.killsAll(n, want)
		})
	}
}
