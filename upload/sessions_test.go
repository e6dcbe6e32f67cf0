package upload

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
)

// A counter is a session's value: the number of times that it has been released.
type counter = *atomic.Int32

func newTable(limit int) *sessions[counter] {
	return &sessions[counter]{kind: "test", name: "tests", limit: func() int { return limit }, idle: time.Minute, free: func(c counter) { c.Add(1) }}
}

func openCounter() (counter, error) { return new(atomic.Int32), nil }
func carryOn(counter) (bool, error) { return false, nil }
func done(counter) (bool, error)    { return true, nil }

func TestSessionExpiresOnlyWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		table := newTable(1)
		released := new(atomic.Int32)
		ok(t, table.begin(ctx, "id", "key", func() (counter, error) { return released, nil }))
		for range 3 {
			time.Sleep(table.idle - time.Second)
			ok(t, table.use(ctx, "id", carryOn))
		}
		equal(t, "releases while in use", released.Load(), 0)

		time.Sleep(table.idle)
		synctest.Wait()
		says(t, table.use(ctx, "id", carryOn), "was idle for 1m0s")
		table.close()
		equal(t, "releases", released.Load(), 1)
	})
}

func TestSessionLimitCountsOnlyOpenSessions(t *testing.T) {
	ctx := t.Context()
	table := newTable(2)
	defer table.close()
	broken := errors.New("cannot open")
	is(t, table.begin(ctx, "failed", "key", func() (counter, error) { return nil, broken }), broken)
	ok(t, table.begin(ctx, "first", "key", openCounter))
	ok(t, table.begin(ctx, "second", "key", openCounter))

	ok(t, table.use(ctx, "second", done))
	ok(t, table.begin(ctx, "third", "key", openCounter))
	ok(t, table.use(ctx, "first", carryOn))
}

func TestSessionBelongsToWhoBeganIt(t *testing.T) {
	n := alone(t)
	alice := as(t, "alice")
	n.put("shared", "content", granting("alice", blobstore.Read))
	upload := n.creating(alice, "key", "hers")
	download := n.downloading(alice, "shared")
	jar := must(n.BeginJar(alice))

	for _, caller := range []blobstore.Caller{{Name: "bob"}, {}, {Name: "admin", Always: blobstore.All}} {
		other := blobstore.As(t.Context(), caller)
		is(t, n.Append(other, upload, []byte("theirs")), blobstore.ErrDenied)
		is(t, n.Finish(other, upload), blobstore.ErrDenied)
		is(t, n.Cancel(other, upload), blobstore.ErrDenied)
		is(t, failure(n.NextChunk(other, download, 1, allocate)), blobstore.ErrDenied)
		is(t, n.AppendJar(other, jar, []byte("theirs")), blobstore.ErrDenied)
		is(t, n.FinishJar(other, jar), blobstore.ErrDenied)
	}

	ok(t, n.Finish(alice, upload))
	n.holds("key", "hers")
	equal(t, "the download", n.rest(alice, download), "content")
	ok(t, n.FinishJar(alice, jar))
	n.holds(jar, "")
}

func TestSessionIsKnownOnlyToItsKindAndNimbus(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	upload := n.creating(ctx, "key", "content")
	says(t, n.FinishJar(ctx, upload), "unknown jar upload session")
	says(t, failure(n.NextChunk(ctx, upload, 1, allocate)), "unknown download session")
	says(t, n.Finish(ctx, must(n.BeginJar(ctx))), "unknown upload session")
	says(t, n.peer().Finish(ctx, upload), "another Nimbus")
}

func TestIdleUploadIsDiscarded(t *testing.T) {
	n := alone(t, func(s *conf.Settings) { s.BlobSessionExpiry = time.Millisecond })
	ctx := t.Context()
	jar := must(n.BeginJar(ctx)) // jars have an expiry of their own
	session := must(n.BeginCreate(ctx, "key", blobstore.Meta{}))

	await(t, "the session to expire", func() bool { return n.KeyOf(session) == "" })
	says(t, n.Finish(ctx, session), "unknown upload session")
	n.lacks("key")
	ok(t, n.FinishJar(ctx, jar))
	n.awaitReleased()
}

func TestCloseReleasesEverySessionBeforeItReturns(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	n.put("kept", "content", blobstore.Meta{})
	download := n.downloading(ctx, "kept")
	upload := n.creating(ctx, "key", "unfinished")
	jar := must(n.BeginJar(ctx))
	ok(t, n.AppendJar(ctx, jar, []byte("unfinished")))
	await(t, "both leases", func() bool { return n.leases() == 2 })

	n.Close()
	equal(t, "bytes on disk", n.diskBytes(), int64(len("content")))
	equal(t, "leases", n.leases(), 0)
	says(t, n.Finish(ctx, upload), "unknown upload session")
	says(t, n.FinishJar(ctx, jar), "unknown jar upload session")
	says(t, failure(n.NextChunk(ctx, download, 1, allocate)), "unknown download session")
}
