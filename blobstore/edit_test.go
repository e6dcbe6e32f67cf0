package blobstore

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestApplyCommitsAllOrNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s, ctx := site.open(), t.Context()
		source, doomed := create(t, s, "source", "linked"), create(t, s, "doomed", "gone")
		apply := func(more ...Edit) ([]*Record, error) {
			edits := []Edit{
				{Key: "new", Writer: writing(t, s, []byte("written"))}, {Key: "link", Source: "source"},
				{Key: "doomed", Old: doomed, Delete: true},
			}
			return s.Apply(ctx, append(edits, more...), coord.Create("/beside", nil))
		}

		wantError(t, errorOf(apply(Edit{Key: "absent", MustExist: true})), ErrNotFound, "absent")
		wantError(t, errorOf(apply(Edit{Key: "source", Old: doomed})), ErrChanged, "source")
		wantError(t, errorOf(apply(Edit{Key: "source", Source: "doomed"})), ErrChanged, "source")
		wantError(t, errorOf(s.zk.Get(ctx, "/beside")), coord.ErrNoNode)
		if keys := must(s.List(ctx, "", 10)); !slices.Equal(keys, []string{"doomed", "source"}) {
			t.Errorf("refused commits left %q", keys)
		}

		records := must(apply(Edit{Key: "source", Old: source}))
		must(s.zk.Get(ctx, "/beside"))
		ok(t, s.MakeDurable(ctx, records...))
		newest := must(s.Newest(ctx))
		for i, key := range []string{"new", "link", "doomed", "source"} {
			if r := newest[key]; r.Revision.Sequence != int64(3+i) || r.Deleted != (key == "doomed") {
				t.Errorf("the bucket has %+v", r)
			}
		}
		if newest["link"].Content != source.Content || newest["source"].Version != source.Version || newest["new"].Size != 7 {
			t.Errorf("wrong contents: %v", newest)
		}
	})
}

func TestOversizedCommitFailsAlone(t *testing.T) {
	s := embeddedSite(t).open()
	r := create(t, s, "key", "text")
	_, err := s.Apply(t.Context(), []Edit{{Key: "key", Old: r}}, coord.Create("/large", noise(coord.MaxRequest)))
	wantError(t, err, coord.ErrTooLarge)
	update(t, s, "key", "more")
}

func TestSnapshotIsNoticedWithinOneSession(t *testing.T) {
	s, ctx := embeddedSite(t).open(), t.Context()
	old := must(s.zk.Get(ctx, headPath))
	create(t, s, "key", "text")
	must(s.Head(ctx))
	ok(t, s.zk.Multi(ctx, coord.Set(headPath, old.Data, coord.AnyVersion)))
	wantError(t, s.Delete(ctx, "key"), ErrMismatch, "old snapshot")
	wantError(t, errorOf(s.Vouch(ctx)), ErrMismatch, "old snapshot")
}

// renewed is a client whose session can be replaced.
type renewed struct {
	coord.Client
	session atomic.Int64
}

func (r *renewed) Session(context.Context) (int64, error) { return r.session.Load() + 1, nil }

func TestSnapshotIsNotReadInANewSession(t *testing.T) {
	site, ctx := embeddedSite(t), t.Context()
	zk := &renewed{Client: site.connect()}
	site.connect = func() coord.Client { return zk }
	s := site.open()
	old := must(zk.Get(ctx, headPath))
	create(t, s, "key", "text")
	must(s.Head(ctx))
	ok(t, zk.Multi(ctx, coord.Set(headPath, old.Data, coord.AnyVersion), coord.Delete(blobPath("key"), coord.AnyVersion)))
	zk.session.Add(1)
	wantError(t, errorOf(s.Get(ctx, "key")), ErrMismatch, "old snapshot")
}
