package ha

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// These commands run beside live Nimbuses. cmd/nimbo/testdata has their wording, and --dev-dir.

func TestStatusShowsRolesAndMirrors(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.s3Proxy()
	a := bed.leader()
	a.Put("blob", []byte("content"))
	fetch := bed.hold(proxy, getsObject)
	b := bed.follower(viaProxy)
	shows := func(n *node, role string, copies, missing int) {
		t.Helper()
		row := regexp.MustCompile(fmt.Sprintf(`(?m)^%s +%s +\S+ +%d +\d+ B +%d +0$`, n.Addr, role, copies, missing))
		bed.await("the row "+row.String(), func() bool { return row.MatchString(a.Run("status").Stdout) })
	}
	shows(a, "leader", 1, 0)
	shows(b, "follower", 0, 1)
	fetch.release()
	shows(b, "follower", 1, 0)

	a.Begin("under way")
	bed.await("the upload to show", func() bool { return a.status().Store.Uploads == 1 })
	status := a.status()
	drive.Equal(t, "store", status.Store.URL, bed.Settings["nimbo.store.url"].(string))
	drive.Equal(t, "head", status.Store.Head.String(), "1.1")
	leads := map[string]bool{}
	for _, peer := range status.Nimbuses {
		leads[peer.Address] = peer.Leader
	}
	drive.Equal(t, "who leads", leads, map[string]bool{a.Addr: true, b.Addr: false})

	a.Terminate()
	b.Terminate()
	a.refuses("status", nil, "no Nimbus is the leader")
}

func TestStatusOfAnEmptyClusterCreatesNothing(t *testing.T) {
	bed := newBed(t)
	bed.prepare().refuses("status", nil, "start a Nimbus to create one")
	drive.Equal(t, "znodes", len(bed.Znodes("/")), 0)
	drive.Equal(t, "objects", len(bed.Objects("")), 0)
}

func TestCommandsNameAnUnreachableZooKeeper(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.zooKeeperProxy()
	proxy.Cut()
	n := bed.prepare(viaProxy, map[string]any{"storm.zookeeper.connection.timeout": 200})
	for _, words := range []string{
		"status", "blobstore check", "blobstore gc", "blobstore recover", "blobstore history key", "blobstore restore key",
	} {
		n.refuses(words, nil, "ZooKeeper is unavailable", proxy.Addr())
	}
	drive.Equal(t, "objects", len(bed.Objects("")), 0)
}

func TestCheckRepairsTheBucketFromALocalCopy(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	a.Put("blob", []byte("content"))
	blobs := a.contents()
	for name := range bed.Objects("objects/") {
		bed.overwrite(name, []byte("CONTENT"))
	}

	a.Run("blobstore check") // the size is right
	unchanged := bed.Unchanged()
	out := a.Try("blobstore check --content --repair --dry-run --json")
	damages := decode[blobstore.Checked](t, out).Damages
	if out.Status != 1 || len(damages) != 1 || damages[0].Key != "blob" || damages[0].Repaired {
		t.Errorf("the dry run gave %+v", out)
	}
	bed.prepare().refuses("blobstore check --content --repair", nil, "damaged") // on a machine with no copy
	unchanged()

	a.Run("blobstore check --content --repair")
	a.Run("blobstore check --content")
	drive.Equal(t, "blobs on a new Nimbo", bed.follower().contents(), blobs)
}

func TestRestoreUndoesWhatGCHasNotRemoved(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	a.Put("blob", []byte("first"))
	a.Run("blobstore set-acl blob --set u:alice:r")
	first := a.contents()
	a.Update("blob", []byte("second"))
	a.Run("blobstore restore blob")
	drive.Equal(t, "blobs after undoing an update", a.contents(), first)
	drive.Must(t, a.DeleteBlob(t.Context(), "blob"))

	unchanged := bed.Unchanged()
	drive.Equal(t, "collected within the retention time", decode[blobstore.Collected](t, a.Run("blobstore gc --json")), blobstore.Collected{})
	a.Run("blobstore gc --dry-run", noRetention...)
	a.Run("blobstore restore blob --dry-run")
	unchanged()
	a.Run("blobstore restore blob")
	drive.Equal(t, "blobs after undoing a delete", a.contents(), first)

	revisions := func() int { return len(decode[[]blobstore.Record](t, a.Run("blobstore history blob --json"))) }
	drive.Equal(t, "revisions", revisions(), 6)
	bed.leavesNothingBeyond(a, 1)
	drive.Equal(t, "revisions", revisions(), 1)
	a.refuses("blobstore restore blob", nil, "no earlier content")
	drive.Equal(t, "blobs after a collection", a.contents(), first)
}

func TestLeaderCollectsByItself(t *testing.T) {
	bed := newBed(t)
	bed.Settings["nimbo.store.retention.secs"] = 1
	a, b := bed.leader(), bed.follower()
	a.populate()
	blobs := a.contents()
	drive.Must(t, a.Send(a.Begin("abandoned"), drive.Noise(9*mib), drive.Chunk))
	bed.await("the upload to reach the bucket", func() bool { return len(bed.Multiparts()) == 1 })
	a.crash()
	bed.expireLeases()

	bed.await("the next leader to leave only the blobs", func() bool {
		return len(bed.Objects("objects/")) == len(blobs) && len(bed.Objects("records/")) == len(blobs) &&
			len(bed.Multiparts())+len(bed.Znodes("/nimbo/leases"))+len(bed.Znodes("/nimbo/log")) == 0
	})
	drive.Equal(t, "blobs", b.contents(), blobs)
}
