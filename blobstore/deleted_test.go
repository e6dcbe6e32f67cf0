package blobstore

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

func as(t *testing.T, user string) context.Context { return As(t.Context(), Caller{Name: user}) }

func createFor(t *testing.T, s *Store, user, key, text string) *Record {
	return must(writing(t, s, []byte(text)).Create(t.Context(), key, Meta{ACL: ACL{{User: true, Name: &user, Rights: All}}}))
}

func wantDeleted(ctx context.Context, t *testing.T, s *Store, want string) {
	t.Helper()
	var got []string
	for _, d := range must(s.Deleted(ctx)) {
		got = append(got, fmt.Sprint(d.Last.Key, ":", d.Last.Size))
		if !d.Until.Equal(d.Time.Add(s.retention)) {
			t.Errorf("%s was deleted at %v, and is kept until %v", d.Last.Key, d.Time, d.Until)
		}
	}
	if fmt.Sprint(got) != want {
		t.Errorf("the deleted keys are %v, want %s", got, want)
	}
}

func TestDeletedListsWhatCanBeRestored(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s, ctx := site.open(), t.Context()
		for _, key := range []string{"b", "a", "again", "kept", "inbox/hidden"} {
			create(t, s, key, "1")
		}
		update(t, s, "a", "22")
		for _, key := range []string{"b", "a", "again", "inbox/hidden"} {
			ok(t, s.Delete(ctx, key))
		}
		create(t, s, "again", "333")
		wantDeleted(ctx, t, s, "[a:2 b:1]")
		wantCost(t, s, 0, 22, func() { wantDeleted(ctx, t, s, "[a:2 b:1]") })

		must(s.Restore(ctx, "a", Revision{}, false))
		wantDeleted(ctx, t, site.open(), "[b:1]")

		s.retention = 0
		must(s.Collect(ctx, false))
		must(s.Collect(ctx, false))
		ok(t, s.Delete(ctx, "kept")) // whose content is from behind the horizon
		wantDeleted(ctx, t, s, "[kept:1]")
	})
}

func TestCreatingADeletedKeyGivesNobodyItsHistory(t *testing.T) {
	s, alice, bob := embeddedSite(t).open(), as(t, "alice"), as(t, "bob")
	hers := createFor(t, s, "alice", "k", "secret").Revision
	ok(t, s.Delete(alice, "k"))
	wantDeleted(alice, t, s, "[k:6]")
	wantDeleted(bob, t, s, "[]")
	wantError(t, errorOf(s.History(bob, "k")), ErrDenied)
	wantError(t, errorOf(s.GetRevision(bob, "k", hers)), ErrDenied)
	wantError(t, errorOf(s.Restore(bob, "k", Revision{}, false)), ErrDenied)
	if len(must(s.History(alice, "k"))) != 2 || must(s.GetRevision(alice, "k", hers)).Size != 6 {
		t.Error("alice does not see her own")
	}

	his := createFor(t, s, "bob", "k", "mine")
	if history := must(s.History(bob, "k")); len(history) != 1 || history[0].Revision != his.Revision {
		t.Errorf("bob sees %d revisions", len(history))
	}
	wantError(t, errorOf(s.GetRevision(bob, "k", hers)), nil, "has no revision", "nimbo blobstore history k")
	wantError(t, errorOf(s.Restore(bob, "k", hers, false)), nil, "has no revision")
	wantError(t, errorOf(s.Restore(bob, "k", Revision{}, false)), nil, "has no earlier content")
	wantError(t, errorOf(s.Restore(alice, "k", hers, false)), ErrDenied) // which would overwrite bob's
	wantError(t, errorOf(s.History(alice, "k")), ErrDenied)
	wantBlob(t, s, "k", "mine")
}

func TestRestoreOnceCanBeRepeated(t *testing.T) {
	s, ctx := embeddedSite(t).open(), t.Context()
	first := create(t, s, "k", "one").Revision
	asOf := update(t, s, "k", "two").Revision
	ok(t, s.RestoreOnce(ctx, "k", first, asOf))
	head := must(s.Head(ctx))
	ok(t, s.RestoreOnce(ctx, "k", first, asOf))
	wantBlob(t, s, "k", "one")
	if must(s.Head(ctx)) != head {
		t.Error("the repeat made a commit")
	}
	update(t, s, "k", "three")
	wantError(t, s.RestoreOnce(ctx, "k", first, asOf), ErrChanged)
	ok(t, s.Delete(ctx, "k"))
	wantError(t, s.RestoreOnce(ctx, "k", first, asOf), ErrChanged)
}

func TestUsageCountsEachObjectOnce(t *testing.T) {
	s, ctx := embeddedSite(t).open(), t.Context()
	for key, size := range map[string]int{"live": 1, "inbox/submitted": 10, "inbox/waiting": 100, "inbox/released": 1000, "replaced": 10_000} {
		create(t, s, key, string(noise(size)))
	}
	update(t, s, "replaced", string(noise(1)))
	for key, source := range map[string]string{"z.jar": "inbox/submitted", "releases/1": "inbox/submitted", "releases/2": "inbox/released"} {
		must(s.Link(ctx, key, source, Meta{}))
	}
	u := must(s.Usage(ctx, "releases/", "inbox/"))
	if want := (Usage{Live: 11, Under: []int64{1000, 100}, Restorable: 10_000, Records: u.Records}); !reflect.DeepEqual(u, want) || u.Records == 0 {
		t.Errorf("got %+v, want %+v", u, want)
	}
}

func TestTheCollectorRemovesProbesThatACrashLeft(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s, ctx := site.open(), t.Context()
		left := func() int {
			return count(t, s, bucket.ProbesPrefix) + len(must(s.bucket.Unfinished(ctx, bucket.ProbesPrefix)))
		}
		ok(t, bucket.WriteAll(ctx, s.bucket, "probes/object", []byte("x")))
		must(s.bucket.Begin(ctx, "probes/upload"))
		must(s.Collect(ctx, false))
		must(s.Collect(ctx, false))
		if left() != 2 {
			t.Error("a probe that may still be in use was removed")
		}
		ok(t, bucket.WriteAll(ctx, s.bucket, "probes/new", []byte("x")))
		s.collector.probes.next = time.Now()
		must(s.Collect(ctx, false))
		if left() != 1 {
			t.Errorf("%d probes are left, want only the new one", left())
		}
	})
}
