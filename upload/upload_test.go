package upload

import (
	"fmt"
	"sync"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestCreateIsVisibleOnlyOnceFinished(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	session := must(n.BeginCreate(ctx, "key", blobstore.Meta{Replication: 2}))
	buffer := make([]byte, 3)
	for _, chunk := range []string{"one", "two"} {
		copy(buffer, chunk)
		ok(t, n.Append(ctx, session, buffer))
	}
	equal(t, "the session's key", n.KeyOf(session), "key")
	n.lacks("key")

	ok(t, n.Finish(ctx, session))
	n.holds("key", "onetwo")
	equal(t, "replication", must(n.store.Get(ctx, "key")).Replication, 2)
	says(t, n.Finish(ctx, session), "unknown upload session")
	is(t, failure(n.BeginCreate(ctx, "key", blobstore.Meta{})), blobstore.ErrExists)
	n.awaitReleased("onetwo")
}

func TestCancelLeavesNothing(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	session := n.creating(ctx, "key", "content")
	await(t, "the lease", func() bool { return n.leases() == 1 })
	equal(t, "bytes on disk", n.diskBytes(), int64(len("content")))

	ok(t, n.Cancel(ctx, session))
	says(t, n.Finish(ctx, session), "unknown upload session")
	n.awaitReleased()
	n.lacks("key")
}

func TestOneOfRacingCreatesWins(t *testing.T) {
	a := alone(t)
	nodes := []*node{a, a.peer()}
	ctx := t.Context()
	sessions := make([]string, 8)
	for i := range sessions {
		sessions[i] = nodes[i%2].creating(ctx, "key", fmt.Sprint("from ", i))
	}
	results := make([]error, len(sessions))
	var racing sync.WaitGroup
	for i, session := range sessions {
		racing.Go(func() { results[i] = nodes[i%2].Finish(ctx, session) })
	}
	racing.Wait()

	winners := 0
	for i, err := range results {
		if err != nil {
			is(t, err, blobstore.ErrExists)
			continue
		}
		winners++
		a.holds("key", fmt.Sprint("from ", i))
	}
	equal(t, "winners", winners, 1)
}

func TestRacingUploadsOfOneArtifactBothGoOn(t *testing.T) {
	n := alone(t)
	for name, c := range map[string]struct {
		key, content string
		rights       blobstore.Rights // that the loser has
		want         error
	}{
		"the same bytes":      {"dep-same.jar", "artifact", blobstore.Read, nil},
		"other bytes":         {"dep-other.jar", "artefact", blobstore.Read, blobstore.ErrExists},
		"a blob of another's": {"dep-private.jar", "artifact", blobstore.Write, blobstore.ErrExists},
		"no artifact":         {"key", "artifact", blobstore.Read, blobstore.ErrExists},
	} {
		t.Run(name, func(t *testing.T) {
			bob := as(t, "bob")
			session := n.creating(bob, c.key, c.content)
			winner := n.put(c.key, "artifact", granting("bob", c.rights))
			is(t, n.Finish(bob, session), c.want)
			equal(t, "revision", must(n.store.Get(t.Context(), c.key)).Revision, winner.Revision)
		})
	}
	await(t, "the losers' leases to go", func() bool { return n.leases() == 0 })
}

func TestFailedUploadRepeatsItsErrorUntilCancelled(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	session := n.creating(ctx, "key", "the loser")
	n.put("key", "first", blobstore.Meta{})
	is(t, n.Finish(ctx, session), blobstore.ErrExists)
	n.awaitReleased("first")

	ok(t, n.store.Delete(ctx, "key")) // even with the cause gone
	is(t, n.Append(ctx, session, []byte("more")), blobstore.ErrExists)
	is(t, n.Finish(ctx, session), blobstore.ErrExists)
	ok(t, n.Cancel(ctx, session))
	says(t, n.Finish(ctx, session), "unknown upload session")
	n.lacks("key")
}

func TestLastUpdateToFinishWinsAndKeepsTheMetadata(t *testing.T) {
	n := alone(t)
	alice := as(t, "alice")
	n.put("key", "original", granting("alice", blobstore.Write))
	slow := n.updating(alice, "key", "slow")
	quick := n.updating(alice, "key", "quick")
	n.holds("key", "original")

	ok(t, n.Finish(alice, quick))
	n.holds("key", "quick")
	ok(t, n.Finish(alice, slow))
	n.holds("key", "slow")
	ok(t, failure(n.BeginUpdate(alice, "key")))
	is(t, failure(n.BeginUpdate(as(t, "bob"), "key")), blobstore.ErrDenied)
}

func TestUpdateNeedsTheBlobAtBothEnds(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	is(t, failure(n.BeginUpdate(ctx, "key")), blobstore.ErrNotFound)

	n.put("key", "original", blobstore.Meta{})
	session := n.updating(ctx, "key", "changed")
	ok(t, n.store.Delete(ctx, "key"))
	is(t, n.Finish(ctx, session), blobstore.ErrNotFound)
	n.lacks("key")
}

func TestUpdateNeedsTheWriteRightAtBothEnds(t *testing.T) {
	n := alone(t)
	alice := as(t, "alice")
	n.put("key", "original", granting("alice", blobstore.Write))
	session := n.updating(alice, "key", "changed")
	must(n.store.SetMeta(t.Context(), "key", func(blobstore.Meta) (blobstore.Meta, error) {
		return granting("alice", blobstore.Read), nil
	}))

	is(t, n.Finish(alice, session), blobstore.ErrDenied)
	is(t, failure(n.BeginUpdate(alice, "key")), blobstore.ErrDenied)
	n.holds("key", "original")
}

func TestPutCreatesWithMetadataAndUpdatesWithout(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	is(t, failure(n.Put(ctx, "key", []byte("lost"), nil)), blobstore.ErrNotFound)
	must(n.Put(ctx, "key", []byte("first"), &blobstore.Meta{}))
	is(t, failure(n.Put(ctx, "key", []byte("lost"), &blobstore.Meta{})), blobstore.ErrExists)
	must(n.Put(ctx, "key", []byte("second"), nil))
	is(t, failure(n.Put(ctx, "key", []byte("lost"), nil, unmet)), coord.ErrNoNode)

	n.holds("key", "second")
	n.awaitReleased("first", "second")
}

// unmet is a condition that fails, as the fence of a deposed leader does.
var unmet = coord.Check("/absent", coord.AnyVersion)
