package blobstore

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/reset"
)

// interrupted is a ZooKeeper that takes only so many more writes.
type interrupted struct {
	coord.Client
	writes int
}

func (z *interrupted) Multi(ctx context.Context, ops ...coord.Op) error {
	if z.writes == 0 {
		return coord.ErrUnavailable
	}
	z.writes--
	return z.Client.Multi(ctx, ops...)
}

func TestResetRefusesUnlessTheBucketAnswersAndIsEmpty(t *testing.T) {
	t.Parallel()
	site := embeddedSite(t)
	ctx, s := t.Context(), site.open()
	create(t, s, "k", "x")
	refuses := func(words string) {
		t.Helper()
		wantError(t, errorOf(reset.Run(ctx, s, s.zk, false)), nil, words)
		must(s.zk.Get(ctx, blobPath("k")))
	}
	refuses("the bucket holds this store")
	ok(t, s.zk.Multi(ctx, coord.Set(headPath, toJSON(head{Revision: Revision{Generation: 1}}), coord.AnyVersion)))
	refuses("old snapshot")
	ok(t, os.Remove(filepath.Join(site.dir, formatName)))
	refuses("put format.json back")
	ok(t, os.RemoveAll(site.dir))
	refuses("missing or not a directory")
	ok(t, os.Mkdir(site.dir, 0o700))
	ok(t, coord.Announce(ctx, s.zk, "/nimbo/members/host:6627", nil))
	refuses("stop every Nimbus first")
}

func TestInterruptedResetLeavesNoStoreAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	for writes, finished := 1, false; !finished; writes++ {
		site := embeddedSite(t)
		ctx, old := t.Context(), site.open()
		create(t, old, "k", "x")
		site.settings.Store.URL = "file://" + t.TempDir()
		_, err := reset.Run(ctx, site.unpaired(), &interrupted{Client: old.zk, writes: writes}, false)
		if finished = err == nil; !finished {
			wantError(t, old.Pair(ctx), ErrMismatch, "nimbo recover")
			wantError(t, site.unpaired().Pair(ctx), ErrMismatch, "nimbo blobstore reset")
		}
		if again := must(reset.Run(ctx, site.unpaired(), old.zk, false)); again.Needed == finished {
			t.Errorf("after %d writes, another run found %+v", writes, again)
		}
		if keys := must(site.open().List(ctx, "", 1)); keys != nil {
			t.Errorf("after %d writes, the new store has %v", writes, keys)
		}
	}
}
