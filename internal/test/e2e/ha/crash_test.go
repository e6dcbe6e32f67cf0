package ha

import (
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const crashStatus = 86

// The crash points of each procedure.
var (
	commitPoints  = []string{"commit.uploaded", "commit.applied", "commit.copied"}
	collectPoints = []string{"collect.condemned", "collect.revoked", "collect.objects-deleted", "collect.record-deleted"}
	initPoints    = []string{"init.registered", "init.formatted"}
	recoverPoints = []string{"recover.begun", "recover.rebuilt"}
)

func TestEveryCrashPointHasACase(t *testing.T) {
	t.Parallel()
	module, call := os.DirFS("../../../.."), regexp.MustCompile(`crashpoint\.At\("?([^")]*)`)
	var found []string
	drive.Must(t, fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(module, path)
		for _, match := range call.FindAllSubmatch(source, -1) {
			found = append(found, string(match[1]))
		}
		return err
	}))
	tested := slices.Concat(commitPoints, collectPoints, initPoints, recoverPoints, submitPoints, changePoints, cleanupPoints, restorePoints)
	tested = append(tested, "deploy.") // and a phase, each of which has a case in package deploys
	slices.Sort(found)
	slices.Sort(tested)
	drive.Equal(t, "the crash points in the source", slices.Compact(found), slices.Compact(tested))
}

// A crash leaves a Nimbo stopped, and returns the blobs that have to be there afterwards: while ZooKeeper lasts, and
// if it is lost before anything else runs.
type crash func(bed *bed, n *node, point string) (want, ifLost map[string]blob)

// survives runs a crash at each point. With alsoLost it runs each again, and loses ZooKeeper straight afterwards.
func survives(t *testing.T, points []string, alsoLost bool, crash crash) {
	t.Parallel()
	for _, point := range points {
		t.Run(point, func(t *testing.T) {
			bed := newBed(t)
			n := bed.prepare()
			want, _ := crash(bed, n, point)
			n.start()
			drive.Equal(t, "blobs after the crash", n.contents(), want)
			bed.await("every commit to be in the bucket", func() bool { return n.status().Store.Uncopied == 0 })
			n.Run("blobstore check --content")
			bed.leavesNothingBeyond(n, len(want))
			n.crash()
			bed.recovers(n, want)
		})
		if alsoLost {
			t.Run(point+" and ZooKeeper lost", func(t *testing.T) {
				bed := newBed(t)
				n := bed.prepare()
				_, want := crash(bed, n, point)
				bed.recovers(n, want)
			})
		}
	}
}

// recovers loses ZooKeeper and the disk, and expects the bucket alone to bring back the blobs. Then it deletes them all.
func (b *bed) recovers(n *node, want map[string]blob) {
	b.t.Helper()
	b.loseZooKeeper()
	n.Wipe()
	n.Run("blobstore recover")
	n.start()
	drive.Equal(b.t, "blobs after a recovery", n.contents(), want)
	n.Run("blobstore check --content")
	for key := range want {
		drive.Must(b.t, n.DeleteBlob(b.t.Context(), key))
	}
	b.leavesNothingBeyond(n, 0)
}

// leavesNothingBeyond collects, and expects all that remains to belong to so many blobs.
func (b *bed) leavesNothingBeyond(n *node, blobs int) {
	b.t.Helper()
	b.expireLeases()
	var left map[string]int
	defer func() {
		if b.t.Failed() {
			b.t.Logf("left, beside %d blobs: %v", blobs, left)
		}
	}()
	testbed.Eventually(b.t, drive.Patience/3, "nothing to be left behind", func() bool {
		n.Run("blobstore gc", noRetention...)
		left = map[string]int{
			"objects":    len(b.Objects("objects/")) - blobs,
			"records":    max(len(b.Objects("records/"))-blobs-1, 0), // the newest stays, even if it is a delete
			"multiparts": len(b.Multiparts()),
			"znodes":     len(b.Znodes("/nimbo/blobs")) + len(b.Znodes("/nimbo/leases")) + len(b.Znodes("/nimbo/revoked")) - blobs,
			"files":      len(n.files("*")) - blobs,
		}
		maps.DeleteFunc(left, func(_ string, count int) bool { return count == 0 })
		return len(left) == 0
	})
}

// expireLeases stands in for the time that passes after their writer has died.
func (b *bed) expireLeases() {
	for path := range b.Znodes("/nimbo/leases") {
		drive.Must(b.t, b.ZK.Multi(b.t.Context(), coord.Set(path, []byte(`{"expires":"2000-01-01T00:00:00Z"}`), coord.AnyVersion)))
	}
}

// populated runs the Nimbo long enough to populate the store, and returns the blobs.
func (n *node) populated() map[string]blob {
	n.start()
	n.populate()
	defer n.Terminate()
	return n.contents()
}

// crashes runs a command that has to end at the crash point.
func (n *node) crashes(point, words string, args ...string) {
	n.t.Helper()
	if out := n.TryToCrash(point, words, args...); out.Status != crashStatus {
		n.t.Fatalf("nimbo %s did not reach %s: %+v", words, point, out)
	}
}

// duringCommit crashes in a change, which takes the blobs from one state to the one that outcome makes of it.
func duringCommit(change func(*node) error, outcome func(blobs map[string]blob)) crash {
	return func(bed *bed, n *node, point string) (want, ifLost map[string]blob) {
		before := n.populated()
		after := maps.Clone(before)
		outcome(after)
		n.LaunchToCrash(point)
		bed.awaitJoined(n)
		n.dial()
		if change(n) == nil {
			bed.t.Fatal("the change was acknowledged before ", point)
		}
		drive.Equal(bed.t, "exit status", n.Wait(), crashStatus)
		switch point {
		case "commit.uploaded":
			return before, before
		case "commit.applied":
			return after, before
		}
		return after, after
	}
}

func TestCrashDuringAnUpdate(t *testing.T) {
	data := []byte("fourth") // which no key has, so it is uploaded
	survives(t, commitPoints, true, duringCommit(
		func(n *node) error { return n.TryUpdate("kept", data) },
		func(blobs map[string]blob) {
			version := int64(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
			blobs["kept"] = blob{describeContent(data), version, blobs["kept"].meta}
		},
	))
}

func TestCrashDuringADelete(t *testing.T) {
	survives(t, commitPoints[1:], true, duringCommit(
		func(n *node) error { return n.DeleteBlob(n.t.Context(), "updated") },
		func(blobs map[string]blob) { delete(blobs, "updated") },
	))
}

func TestCrashDuringACollection(t *testing.T) {
	survives(t, collectPoints, true, func(bed *bed, n *node, point string) (want, ifLost map[string]blob) {
		n.start()
		n.populate()
		want = n.contents()
		drive.Must(bed.t, n.Send(n.Begin("abandoned"), drive.Noise(9*mib), drive.Chunk))
		bed.await("the upload to reach the bucket", func() bool { return len(bed.Multiparts()) == 1 })
		n.crash()
		bed.expireLeases()
		n.crashes(point, "blobstore gc", noRetention...)
		n.Run("blobstore check --content")
		return want, want
	})
}

func TestCrashDuringFirstStart(t *testing.T) {
	survives(t, initPoints, false, func(bed *bed, n *node, point string) (want, ifLost map[string]blob) {
		n.LaunchToCrash(point)
		drive.Equal(bed.t, "exit status", n.Wait(), crashStatus)
		return n.populated(), nil
	})
}

func TestCrashDuringARecovery(t *testing.T) {
	survives(t, recoverPoints, false, func(bed *bed, n *node, point string) (want, ifLost map[string]blob) {
		want = n.populated()
		bed.loseZooKeeper()
		n.crashes(point, "blobstore recover")
		n.failsToStart("still recovering", "nimbo blobstore recover")
		n.Run("blobstore recover")
		return want, nil
	})
}
