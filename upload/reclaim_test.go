package upload

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
)

// connect returns the context of a new connection. All have one address.
func connect(t *testing.T) context.Context {
	return limits.WithPeer(t.Context(), &limits.Peer{Client: "127.0.0.1"})
}

func hangUp(ctx context.Context) { limits.PeerOf(ctx).Gone.Store(true) }

func TestAbandonedSessionsMakeWayFirst(t *testing.T) {
	table := newTable(3)
	defer table.close()
	staying := connect(t)
	gone := connect(t)
	ok(t, table.begin(staying, "first", "key", openCounter))
	ok(t, table.begin(staying, "second", "key", openCounter))
	ok(t, table.begin(gone, "abandoned", "key", openCounter))
	hangUp(gone)

	ok(t, table.begin(connect(t), "new", "key", openCounter))
	says(t, table.use(connect(t), "abandoned", carryOn), "was ended to make room for others at the limit of 3 sessions")
	ok(t, table.use(staying, "first", carryOn))
}

func TestSessionFollowsItsClientToANewConnection(t *testing.T) {
	table := newTable(2)
	defer table.close()
	first := connect(t)
	second := connect(t)
	ok(t, table.begin(connect(t), "older", "key", openCounter))
	ok(t, table.begin(first, "moved", "key", openCounter))
	hangUp(first)
	ok(t, table.use(second, "moved", carryOn))

	ok(t, table.begin(connect(t), "new", "key", openCounter))
	ok(t, table.use(second, "moved", done))
	equal(t, "sessions of the first connection", limits.PeerOf(first).Sessions.Load(), 0)
	equal(t, "sessions of the second", limits.PeerOf(second).Sessions.Load(), 0)
}

func TestHoarderThatKeepsTouchingItsSessionsLosesOnlyItsOwn(t *testing.T) {
	table := newTable(64)
	defer table.close()
	quiet := connect(t)
	hoarder := connect(t)
	ok(t, table.begin(quiet, "quiet", "key", openCounter))
	for i := range 200 {
		ok(t, table.begin(hoarder, fmt.Sprint(i), "key", openCounter))
		_ = table.use(hoarder, fmt.Sprint(i/2), carryOn)
	}
	ok(t, table.begin(connect(t), "new", "key", openCounter))
	ok(t, table.use(quiet, "quiet", carryOn))
	if n := table.count(); n > 64 {
		t.Errorf("%d sessions are open", n)
	}
}

func TestSessionInACallIsNotReclaimed(t *testing.T) {
	table := newTable(1)
	defer table.close()
	ctx := connect(t)
	ok(t, table.begin(ctx, "busy", "key", openCounter))
	ok(t, table.use(ctx, "busy", func(counter) (bool, error) {
		err := table.begin(connect(t), "new", "key", openCounter)
		name, _ := limits.Of(err)
		equal(t, "the limit", name, table.name)
		return false, nil
	}))
}

func TestLoweredLimitIsEnforced(t *testing.T) {
	table := newTable(10)
	defer table.close()
	for i := range 10 {
		ok(t, table.begin(t.Context(), fmt.Sprint(i), "key", openCounter))
	}
	table.enforce()
	equal(t, "sessions at the limit", table.count(), 10)
	table.limit = func() int { return 4 }
	table.enforce()
	equal(t, "sessions", table.count(), 3)
}

func TestCleanUpCannotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(16)
		defer table.close()
		var tidying atomic.Int32
		table.tidy = func(counter) {
			if n := tidying.Add(1); n > 17 {
				t.Errorf("%d sessions are being released", n)
			}
			time.Sleep(time.Second)
			tidying.Add(-1)
		}
		for range 100 {
			ok(t, table.begin(t.Context(), "id", "key", openCounter))
			ok(t, table.use(t.Context(), "id", done))
		}
	})
}

// A smallSpool shares a few bytes with the others of its node.
type smallSpool struct {
	spool
	free *atomic.Int64
	size int64
}

func (s *smallSpool) Write(p []byte) (int, error) {
	if s.free.Load() < int64(len(p)) {
		return 0, spoolLimit.Errorf("no room")
	}
	s.free.Add(-int64(len(p)))
	s.size += int64(len(p))
	return s.spool.Write(p)
}

func (s *smallSpool) Close() error {
	s.free.Add(s.size)
	return s.spool.Close()
}

func TestSpoolSpaceIsReclaimedBeforeAnUploadIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		held      int // of 10 bytes, by the other upload
		then      func(n *node, other context.Context, jar string)
		reclaimed bool
	}{
		"abandoned":         {3, func(_ *node, other context.Context, _ string) { hangUp(other) }, true},
		"idle":              {3, func(n *node, _ context.Context, jar string) { n.jars.find(jar).used = time.Now().Add(-time.Minute) }, true},
		"larger and active": {8, func(*node, context.Context, string) {}, true},
		"smaller and active": {3, func(n *node, _ context.Context, jar string) {
			n.jars.find(jar).used = time.Now().Add(time.Minute) // however slowly the test runs
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := alone(t)
			var free atomic.Int64
			free.Store(10)
			n.newSpool = func() (spool, error) { return &smallSpool{spool: must(n.mirror.NewSpool()), free: &free}, nil }
			other := connect(t)
			jar := must(n.BeginJar(other))
			ok(t, n.AppendJar(other, jar, make([]byte, c.held)))
			c.then(n, other, jar)

			ctx := connect(t)
			session := n.creating(ctx, "key", strings.Repeat("x", 10-c.held))
			err := n.Append(ctx, session, []byte("y"))
			if !c.reclaimed {
				says(t, err, "no room")
				ok(t, n.FinishJar(other, jar))
				return
			}
			ok(t, err)
			ok(t, n.Finish(ctx, session))
			n.holds("key", strings.Repeat("x", 10-c.held)+"y")
			says(t, n.FinishJar(other, jar), "make room for others at the limit of spool space")
		})
	}
}

func TestReclaimedUploadLeavesNothingAndCanBeCancelled(t *testing.T) {
	n := alone(t)
	n.stopEnforcing()
	n.enforcing.Wait()
	n.blobs.limit = func() int { return 1 }
	ctx := connect(t)
	first := n.creating(ctx, "first", "lost")
	ok(t, n.Finish(ctx, must(n.BeginCreate(ctx, "second", blobstore.Meta{}))))

	is(t, n.Finish(ctx, first), errReclaimed)
	ok(t, n.Cancel(ctx, first))
	n.lacks("first")
	n.awaitReleased()
}
