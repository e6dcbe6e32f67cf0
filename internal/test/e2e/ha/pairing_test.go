package ha

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// eagerCollector would delete all that it could.
var eagerCollector = map[string]any{"nimbo.store.retention.secs": 0}

// failsToStart expects the Nimbo to exit with status 1 and the phrases, and to leave its local copies alone.
func (n *node) failsToStart(phrases ...string) {
	n.t.Helper()
	logged, copies := len(n.Log()), n.copies()
	n.Launch()
	drive.Equal(n.t, "exit status", n.Wait(), 1)
	_, message, _ := strings.Cut("\n"+n.Log()[logged:], "\nnimbo: ")
	drive.Mentions(n.t, message, phrases...)
	drive.Equal(n.t, "local copies", n.copies(), copies)
}

// commandsRefuse expects each command that needs a pair to fail with the phrases.
func (n *node) commandsRefuse(phrases ...string) {
	n.t.Helper()
	for _, words := range []string{"status", "blobstore gc", "blobstore check --repair", "blobstore restore updated"} {
		n.refuses(words, noRetention, phrases...)
	}
}

// writesStop expects a running Nimbo to log the phrases, and then to refuse writes with them.
func (n *node) writesStop(phrases ...string) {
	n.t.Helper()
	testbed.Eventually(n.t, drive.Patience, n.Addr+" to stop writing", func() bool {
		log := n.Log()
		return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(log, phrase) })
	})
	drive.Throws[undeclared](n.t, n.TryPut("refused", []byte("lost")), phrases...)
	drive.Throws[undeclared](n.t, n.DeleteBlob(n.t.Context(), "kept"), phrases...)
}

// carriesOn expects a Nimbo that has run throughout to have the blobs, to lead and to write.
func (n *node) carriesOn(blobs map[string]blob) {
	n.t.Helper()
	n.awaitWrites("after")
	drive.Must(n.t, n.DeleteBlob(n.t.Context(), "after"))
	drive.Equal(n.t, "blobs", n.contents(), blobs)
	n.awaitLead()
	n.Submit("after", "{}")
	n.Run("blobstore check --content")
}

// stoppedWithCopies returns a Nimbo that has copied so many blobs, and has then been stopped.
func (b *bed) stoppedWithCopies(count int) *node {
	n := b.follower()
	b.await("the follower's copies", func() bool { return len(n.copies()) == count })
	n.Terminate()
	return n
}

// loseState replaces ZooKeeper's data under a running Nimbo, and expects nothing to change until a recovery.
func (b *bed) loseState(running *node, replace func(), phrases ...string) {
	blobs := running.contents()
	stopped := b.stoppedWithCopies(len(blobs))
	objects, copies := slices.Sorted(maps.Keys(b.Objects(""))), running.copies()
	b.whileStopped(replace)

	// This write may come before Nimbo's own check does.
	if running.TryPut("early", []byte("lost")) == nil {
		b.t.Error("a write was acknowledged on the wrong ZooKeeper")
	}
	running.writesStop(phrases...)
	stopped.failsToStart(phrases...)
	stopped.commandsRefuse(phrases...)
	planned := decode[blobstore.Recovered](b.t, stopped.Run("blobstore recover --dry-run --json"))
	drive.Equal(b.t, "blobs that would be recovered", planned.Blobs, len(blobs))
	stopped.refuses("status", nil, phrases...)
	drive.Equal(b.t, "objects", slices.Sorted(maps.Keys(b.Objects(""))), objects)
	drive.Equal(b.t, "the running Nimbo's copies", running.copies(), copies)

	drive.Mentions(b.t, stopped.Run("blobstore recover").Stderr, fmt.Sprintf("Recovered %d blobs as generation 2", len(blobs)))
	running.carriesOn(blobs)
	stopped.start()
	drive.Equal(b.t, "blobs", stopped.contents(), running.contents())
	drive.Mentions(b.t, stopped.Run("blobstore recover").Stderr, "Nothing to recover")
}

func TestEmptyZooKeeperStopsNimboUntilARecovery(t *testing.T) {
	bed := newPrivateBed(t)
	a := bed.leader()
	a.populate()
	bed.loseState(a, bed.ZooKeeper.Wipe, bed.Bucket, bed.ZooKeeper.Addrs()[0], "is empty", "run `nimbo blobstore recover`")
}

func TestOldSnapshotStopsNimboUntilARecovery(t *testing.T) {
	bed := newPrivateBed(t)
	a := bed.leader()
	a.Put("deleted later", []byte("gone"))
	var snapshot string
	bed.whileStopped(func() { snapshot = bed.ZooKeeper.Snapshot() })
	a.awaitWrites("created later")
	drive.Must(t, a.DeleteBlob(t.Context(), "deleted later"))
	a.awaitLead()
	a.populate()
	bed.loseState(a, func() { bed.ZooKeeper.Restore(snapshot) },
		bed.Bucket, bed.ZooKeeper.Addrs()[0], "old snapshot", "run `nimbo blobstore recover`")
}

func TestWrongBucketStopsStartUp(t *testing.T) {
	bed := newBed(t)
	right, foreign, empty := bed.prepare(), bedOn(t, bed.ZooKeeper), bedOn(t, bed.ZooKeeper)
	blobs := right.populated()
	foreign.prepare().populated()
	checks := []func(){bed.Unchanged(), foreign.Unchanged(), empty.Unchanged()}

	for other, phrase := range map[*drive.Cluster]string{foreign.Cluster: "belongs to store", empty.Cluster: "has no format.json"} {
		wrong := bed.prepare(eagerCollector, map[string]any{
			"nimbo.store.url": other.Settings["nimbo.store.url"], "storm.local.dir": right.Dir,
		})
		phrases := []string{other.Bucket, bed.ZK.Location().Root, phrase, "correct nimbo.store.url"}
		wrong.failsToStart(phrases...)
		wrong.commandsRefuse(phrases...)
		wrong.refuses("blobstore recover --take-over", nil, append(phrases, "cannot recover")...)
	}
	for _, unchanged := range checks {
		unchanged()
	}
	right.start()
	right.carriesOn(blobs)
}

func TestBucketThatLosesItsIdentityStopsWrites(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	a.populate()
	blobs, s3, name := a.contents(), bed.S3.Client(), bed.Prefix+"format.json"
	object, err := s3.GetObject(t.Context(), bed.Bucket, name, minio.GetObjectOptions{})
	drive.Must(t, err)
	format, err := io.ReadAll(object)
	drive.Must(t, err)

	drive.Must(t, s3.RemoveObject(t.Context(), bed.Bucket, name, minio.RemoveObjectOptions{}))
	unchanged := bed.Unchanged()
	a.writesStop(bed.Bucket, "has no format.json")
	unchanged()
	bed.overwrite("format.json", format)
	a.carriesOn(blobs)
}

func (b *bed) overwrite(name string, data []byte) {
	_, err := b.S3.Client().PutObject(b.t.Context(), b.Bucket, b.Prefix+name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	drive.Must(b.t, err)
}

func TestSecondClusterOnABucketStopsUntilItTakesOver(t *testing.T) {
	bed := newBed(t)
	first, root := bed.leader(), testbed.Root(t)
	first.populate()
	second := bed.prepare(eagerCollector, map[string]any{"storm.zookeeper.root": root})
	blobs, unchanged := first.contents(), bed.Unchanged()

	phrases := []string{bed.Bucket, bed.ZK.Location().Root, root, "its own nimbo.store.url", "recover --take-over"}
	second.failsToStart(phrases...)
	second.commandsRefuse(phrases...)
	second.refuses("blobstore recover", nil, "add --take-over")
	drive.Mentions(t, second.Run("blobstore recover --take-over --dry-run").Stderr, "Would recover 2 blobs")
	unchanged()

	second.Run("blobstore recover --take-over")
	unchanged = bed.Unchanged()
	first.writesStop("was taken over by", root)
	first.commandsRefuse("was taken over by", root)
	unchanged()
	second.start()
	drive.Equal(t, "blobs", second.contents(), blobs)
	second.Update("updated", []byte("by the second cluster"))
	blobs = second.contents()

	first.Run("blobstore recover --take-over")
	second.writesStop("was taken over by")
	first.carriesOn(blobs)
}

// Here the collector finds the mismatch before the periodic check does.
func TestMismatchIsLoggedAsAnErrorWhoeverFindsIt(t *testing.T) {
	bed := newBed(t)
	a := bed.leader(eagerCollector)
	a.Put("kept", []byte("kept"))
	bed.overwrite("format.json", []byte("something else"))
	bed.await("the periodic check", func() bool {
		return strings.Contains(a.Log(), "checking the store failed") || strings.Contains(a.Log(), "level=ERROR")
	})
	drive.Mentions(t, a.Log(), `level=ERROR msg="writing and collecting have stopped"`)
}
