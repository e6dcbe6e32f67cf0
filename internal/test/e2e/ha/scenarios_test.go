package ha

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Each test here restates a public bug report against Storm or Flink.

const twoCopies = `{"topology.min.replication.count": 2, "topology.max.replication.wait.time.sec": -1}`

// STORM-1977
func TestBrandNewNimbusTakesOverTheTopologies(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	id := a.Submit("words", "{}")
	blobs := a.contents()
	a.crash()

	b := bed.leader()
	info, err := b.GetClusterInfo(t.Context())
	drive.Must(t, err)
	if len(info.Topologies) != 1 || info.Topologies[0].ID != id || info.Topologies[0].Status != "ACTIVE" {
		t.Errorf("the topologies are %v", info.Topologies)
	}
	drive.Equal(t, "leader", leaderOf(t, b), b.Addr)
	drive.Equal(t, "keys", b.Keys(), drive.TopologyKeys(id))
	drive.Equal(t, "blobs", b.contents(), blobs)
}

// STORM-3798
func TestNimbusStartedBeforeZooKeeperLeadsUnaided(t *testing.T) {
	bed := newPrivateBed(t)
	a := bed.leader()
	a.Submit("words", "{}")
	blobs := a.contents()
	a.crash()

	bed.whileStopped(func() {
		a.Start()
		a.Client = drive.Dial(t, a.Addr)
		// This call lasts until Nimbo's patience with ZooKeeper has run out.
		_, err := a.GetLeader(t.Context())
		drive.Throws[undeclared](t, err, "ZooKeeper is unavailable")
	})
	a.awaitLead()
	drive.Equal(t, "status", a.Status("words"), "ACTIVE")
	drive.Equal(t, "blobs", a.contents(), blobs)
}

// STORM-2723
func TestCopyUnderWayOutlivesTheLeader(t *testing.T) {
	bed := newBed(t)
	a, large := bed.leader(), drive.Noise(20*mib)
	a.Put("large", large)
	proxy, viaProxy := bed.s3Proxy()
	tail := bed.hold(proxy, func(r *http.Request) bool {
		return r.Header.Get("Range") != "" && !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-")
	})
	b := bed.follower(viaProxy)
	tail.await()
	var early []byte
	reader := drive.Dial(t, b.Addr)
	read := inBackground(func() (err error) {
		early, err = reader.TryGet("large")
		return err
	})

	a.crash()
	b.awaitLead()
	drive.Equal(t, "copies before the last range", len(b.copies()), 0)
	tail.release()
	drive.Must(t, read())
	drive.SameBytes(t, "a download begun during the copy", early, large)
	bed.await("the copy", func() bool { return len(b.copies()) == 1 })
	copied, err := os.ReadFile(b.copies()[0])
	drive.Must(t, err)
	drive.SameBytes(t, "the copy", copied, large)
}

// STORM-4154
func TestKeyDeletedUnderAFollowerStaysDeleted(t *testing.T) {
	bed := newBed(t)
	a, b := bed.leader(), bed.follower()
	for i := range 10 {
		id := a.Submit(fmt.Sprint("brief", i), "{}")
		a.KillAfter(fmt.Sprint("brief", i), 0)
		a.Put("blob", []byte(id))
		drive.Must(t, a.DeleteBlob(t.Context(), "blob"))
		for _, n := range []*node{a, b} {
			drive.Must(t, n.CreateStateInZookeeper(t.Context(), "blob"))
			drive.Must(t, n.CreateStateInZookeeper(t.Context(), drive.JarKey(id)))
			_, err := n.TryGet("blob")
			drive.Throws[*wire.KeyNotFoundException](t, err)
		}
	}
	bed.await("the topologies' blobs to go", func() bool { return len(a.Keys())+len(b.Keys()) == 0 })
	a.Terminate()
	drive.Equal(t, "the leader's exit status", a.Wait(), 0)
	b.awaitLead()
	drive.Equal(t, "keys after a failover", b.Keys(), nil)
}

// Storm's GitHub issue 7978
func TestNewBlobIsReadAtOnceFromAFollower(t *testing.T) {
	bed := newBed(t)
	a, b := bed.leader(), bed.follower()
	var readers []*drive.Client
	for range 6 {
		readers = append(readers, drive.Dial(t, b.Addr))
	}
	loggedA, loggedB := len(a.Log()), len(b.Log())
	for i := range 5 {
		key, data := fmt.Sprint("fresh", i), drive.Noise(mib+i)
		a.Put(key, data)
		var reads sync.WaitGroup
		for _, reader := range readers {
			reads.Go(func() {
				got, err := reader.TryGet(key)
				drive.Equal(t, "error", err, nil)
				drive.SameBytes(t, key, got, data)
			})
		}
		reads.Wait()
	}
	if log := a.Log()[loggedA:] + b.Log()[loggedB:]; strings.Contains(log, "level=WARN") || strings.Contains(log, "level=ERROR") {
		t.Errorf("trouble was logged:\n%s", log)
	}
}

// STORM-2736
func TestExpiredSessionNeedsNoRestart(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.zooKeeperProxy()
	a := bed.leader(viaProxy)
	a.Put("blob", []byte("before"))
	a.Submit("words", "{}")

	proxy.Blackhole()
	bed.await("both sessions to expire", func() bool { return bed.registration(a).Owner == 0 && bed.latchOf(a) == "" })
	proxy.Heal()
	bed.awaitJoined(a)
	bed.await("the copy to count again", func() bool {
		copies, err := a.GetBlobReplication(t.Context(), "blob")
		return err == nil && copies == 1
	})
	drive.SameBytes(t, "content", a.Get("blob"), []byte("before"))
	a.Update("blob", []byte("after"))
	drive.SameBytes(t, "content", a.Get("blob"), []byte("after"))
	a.awaitLead()
	a.Client.Kill("words")
}

// STORM-4077
func TestVersionFollowsTheContentAlone(t *testing.T) {
	bed := newBed(t)
	a, b := bed.leader(), bed.follower()
	a.Put("blob", []byte("first"))
	version := a.Meta("blob").Version
	bed.await("the follower's copy", func() bool { return len(b.copies()) == 1 })
	for i, path := range slices.Concat(a.copies(), b.copies()) {
		touched := time.Now().Add(time.Duration(i+1) * time.Hour)
		drive.Must(t, os.Chtimes(path, touched, touched))
	}
	sameOn := func(n *node, when string) {
		t.Helper()
		begun, err := n.BeginBlobDownload(t.Context(), "blob")
		drive.Must(t, err)
		drive.Equal(t, "versions "+when, []int64{n.Meta("blob").Version, begun.Version}, []int64{version, version})
	}
	sameOn(a, "on the leader")
	sameOn(b, "on the follower")

	a.Terminate()
	b.awaitLead()
	sameOn(b, "after a failover")
	b.Update("blob", []byte("second"))
	if b.Meta("blob").Version == version {
		t.Error("new content kept the version")
	}
	version = b.Meta("blob").Version
	a.start()
	sameOn(a, "on a Nimbus that missed the update")
}

// STORM-2412
func TestWaitForCopiesEndsWithLeadership(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.zooKeeperProxy()
	a, b := bed.leader(viaProxy), bed.follower(longSession)
	b.Freeze()
	submitter, jar := drive.Dial(t, a.Addr), a.PutJar([]byte("jar"))
	submit := inBackground(func() error {
		return submitter.SubmitTopology(t.Context(), "words", jar, twoCopies, drive.WordCount())
	})
	bed.await("the submit to store its blobs", func() bool { return len(a.Keys()) == 3 })

	// The topology was committed with its blobs, so it lives even if the cut keeps the leader from confirming that.
	proxy.Cut()
	if err := submit(); err != nil {
		t.Log(err)
		drive.Throws[undeclared](t, err, "ZooKeeper is unavailable")
	}
	bed.await("the leader's session to expire", func() bool { return bed.latchOf(a) == "" })
	b.Thaw()
	b.awaitLead()
	proxy.Heal()
	bed.awaitJoined(a)
	drive.Equal(t, "topologies", len(bed.Znodes("/storms")), 1)
	drive.Equal(t, "status", b.Status("words"), "ACTIVE")
}

// STORM-1451
func TestSubmitWaitsForCopiesNotForTheSyncPeriod(t *testing.T) {
	bed := newBed(t)
	bed.Settings["nimbus.code.sync.freq.secs"] = 3600 // far beyond the client's patience
	a, b := bed.leader(), bed.follower()
	id := a.Submit("words", twoCopies)
	if copies := b.copies(); len(copies) < 3 { // that of the manifest is not waited for
		t.Errorf("the follower's copies are %q, want those of the three blobs", copies)
	}
	for _, key := range drive.TopologyKeys(id) {
		copies, err := a.GetBlobReplication(t.Context(), key)
		drive.Must(t, err)
		drive.Equal(t, "copies of "+key, copies, 2)
	}
}

// STORM-1941
func TestRegistrationOutlivesTheOldSession(t *testing.T) {
	bed := newBed(t)
	a := bed.leader(map[string]any{"storm.zookeeper.session.timeout": 8000})
	bed.awaitJoined(a)
	old := bed.registration(a).Owner
	drive.Equal(t, "the session is listed", bed.sessionLives(old), true)
	a.crash()
	a.start()

	var renewed int64
	bed.await("a new registration", func() bool {
		renewed = bed.registration(a).Owner
		return renewed != 0 && renewed != old
	})
	bed.await("the old session to expire", func() bool { return !bed.sessionLives(old) })
	drive.Equal(t, "the registration's session", bed.registration(a).Owner, renewed)
	a.awaitLead()
	info, err := a.GetClusterInfo(t.Context())
	drive.Must(t, err)
	if len(info.Nimbuses) != 1 || addressOf(info.Nimbuses[0]) != a.Addr || !info.Nimbuses[0].IsLeader {
		t.Errorf("the Nimbuses are %v", info.Nimbuses)
	}
}

func (b *bed) sessionLives(session int64) bool {
	conn, err := net.Dial("tcp", b.ZooKeeper.Addrs()[0])
	drive.Must(b.t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "dump")
	drive.Must(b.t, err)
	dump, err := io.ReadAll(conn)
	drive.Must(b.t, err)
	return strings.Contains(string(dump), fmt.Sprintf("0x%x", uint64(session)))
}

// STORM-3107
func TestRestartedNimbusDoesNotInheritLeadership(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	jar, latch := a.PutJar([]byte("jar")), bed.latchOf(a)
	data := bed.Znodes("/leader-lock")[latch].Data
	a.crash()
	// The test's session stands in for the dead one, so that it lingers however slow the restart is. As after
	// an older release, there is no node to challenge.
	drive.Must(t, coord.DeleteTree(t.Context(), bed.ZK, "/nimbo/candidates"))
	drive.Must(t, coord.DeleteTree(t.Context(), bed.ZK, latch))
	drive.Must(t, bed.ZK.Multi(t.Context(), coord.Create(latch, data).Ephemeral()))

	a.start()
	submitter := drive.Dial(t, a.Addr)
	submit := inBackground(func() error { return submitter.SubmitTopology(t.Context(), "words", jar, "{}", drive.WordCount()) })
	_, err := a.GetLeader(t.Context())
	drive.Throws[undeclared](t, err, "no Nimbus is the leader")
	drive.Throws[undeclared](t, submit(), "not the leader")
	info, err := a.GetClusterInfo(t.Context())
	drive.Must(t, err)
	if len(info.Nimbuses) != 1 || info.Nimbuses[0].IsLeader {
		t.Errorf("the Nimbuses are %v", info.Nimbuses)
	}

	drive.Must(t, coord.DeleteTree(t.Context(), bed.ZK, latch))
	a.awaitLead()
	drive.Equal(t, "leader", leaderOf(t, a), a.Addr)
	a.SubmitJar("words", jar, "{}")
}

// FLINK-4150
func TestGracefulStopKeepsBlobsAndDropsUnfinishedUploads(t *testing.T) {
	bed := newBed(t)
	a, b := bed.leader(), bed.follower()
	a.Submit("words", "{}")
	blobs, unchanged := a.contents(), bed.Unchanged()
	drive.Must(t, a.Send(a.Begin("unfinished"), drive.Noise(9*mib), drive.Chunk))
	bed.await("the upload to reach the bucket", func() bool { return len(bed.Multiparts()) == 1 })

	a.Terminate()
	drive.Equal(t, "blobs", b.contents(), blobs)
	_, err := b.TryGet("unfinished")
	drive.Throws[*wire.KeyNotFoundException](t, err)
	unchanged()
	drive.Equal(t, "spool files", len(a.files("*.tmp")), 0)
}

func addressOf(n *wire.NimbusSummary) string {
	return net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
}

// leaderOf returns the address that a Nimbo gives for the leader.
func leaderOf(t *testing.T, n *node) string {
	t.Helper()
	leader, err := n.GetLeader(t.Context())
	drive.Must(t, err)
	return addressOf(leader)
}
