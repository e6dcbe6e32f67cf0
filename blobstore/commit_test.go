package blobstore

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestBlobLifeIsSeenByAnotherProcess(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, a, b := t.Context(), site.open(), site.open()
		const key = "tab\there 𐐷"
		first := create(t, a, key, "123456789")
		if first.Version != 0xE3069283 {
			t.Errorf("version %x is not the CRC32C", first.Version)
		}
		wantBlob(t, b, key, "123456789")
		wantError(t, errorOf(writing(t, b, nil).Create(ctx, key, Meta{})), ErrExists)

		set := must(b.SetMeta(ctx, key, func(m Meta) (Meta, error) { m.Replication = 2; return m, nil }))
		second := update(t, a, key, "")
		if set.Version != first.Version || second.Version == first.Version || second.Replication != 2 || len(second.ACL) != 1 {
			t.Errorf("metadata and content disturb each other: %+v, then %+v", set, second)
		}
		wantBlob(t, b, key, "")

		ok(t, b.Delete(ctx, key))
		wantError(t, errorOf(a.Get(ctx, key)), ErrNotFound)
		wantError(t, a.Delete(ctx, key), ErrNotFound)
		wantError(t, errorOf(writing(t, a, nil).Update(ctx, key)), ErrNotFound)
	})
}

func TestAcknowledgedRecordIsInTheBucket(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s := site.open()
		r := create(t, s, "k", "x")
		copied := must(decodeRecord("", must(bucket.ReadAll(t.Context(), s.bucket, recordName(r)))))
		if !reflect.DeepEqual(copied, r) {
			t.Errorf("the bucket has %+v, want %+v", copied, r)
		}
	})
}

func TestSizesAroundAPart(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s := site.open()
		for _, size := range []int{partSize, partSize + 1, 2 * partSize} {
			key, data := fmt.Sprint(size), string(noise(size))
			create(t, s, key, data)
			wantBlob(t, s, key, data)
		}
	})
}

func TestClosedUploadLeavesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, s := t.Context(), site.open()
		w := writing(t, s, noise(partSize+1))
		object := must(w.object())
		w.seal()
		must(w.send())
		ok(t, w.Close())
		wantCounts(t, s, 0, 0)
		left := slices.Concat(must(s.bucket.Unfinished(ctx, objectName(object))),
			must(s.zk.Children(ctx, leasesDir)), must(s.zk.Children(ctx, revokedDir)))
		if len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestRevokedUploadCannotCommit(t *testing.T) {
	s := embeddedSite(t).open()
	w := writing(t, s, []byte("late"))
	ok(t, s.revoke(t.Context(), must(w.object()), coord.AnyVersion))
	wantError(t, errorOf(w.Create(t.Context(), "k", Meta{})), nil, "expired")
	wantError(t, errorOf(s.Get(t.Context(), "k")), ErrNotFound)
}

func TestOneOfRacingCreatesWins(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		stores := []*Store{site.open(), site.open()}
		var wins atomic.Int32
		var racers sync.WaitGroup
		for i := range 20 {
			w := writing(t, stores[i%2], []byte{byte(i)})
			racers.Go(func() {
				if _, err := w.Create(t.Context(), "k", Meta{}); err == nil {
					wins.Add(1)
				} else if !errors.Is(err, ErrExists) {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		if wins.Load() != 1 {
			t.Errorf("%d creates won", wins.Load())
		}
	})
}

// Records near the size limit make the batches overflow one transaction.
func TestConcurrentCommitsLoseNoUpdate(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		stores := []*Store{site.open(), site.open()}
		large := ACL{{User: true, Name: new(strings.Repeat("n", 60_000))}}
		const keys, rounds = 20, 4
		for k := range keys {
			create(t, stores[0], fmt.Sprint(k), "")
		}
		var writers sync.WaitGroup
		for i := range keys * rounds {
			writers.Go(func() {
				if _, err := stores[i/keys%2].SetMeta(t.Context(), fmt.Sprint(i%keys), func(m Meta) (Meta, error) {
					return Meta{ACL: large, Replication: m.Replication + 1}, nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		records, at, err := stores[1].Records(t.Context())
		ok(t, err)
		if at.Sequence != keys*(rounds+1) || slices.ContainsFunc(records, func(r *Record) bool { return r.Replication != rounds }) {
			t.Errorf("commits were lost or repeated; the head is %s", at)
		}
	})
}

func TestFailedConditionStopsOnlyItsCommit(t *testing.T) {
	s := embeddedSite(t).open()
	var writers sync.WaitGroup
	for i := range 16 {
		w, condition := writing(t, s, nil), coord.Check([]string{storePath, "/absent"}[i%2], coord.AnyVersion)
		writers.Go(func() {
			if _, err := w.Create(t.Context(), fmt.Sprint(i), Meta{}, condition); (i%2 == 1) != condition.Caused(err) {
				t.Errorf("create %d: %v", i, err)
			}
		})
	}
	writers.Wait()
	if keys := must(s.List(t.Context(), "", 100)); len(keys) != 8 {
		t.Errorf("created %v", keys)
	}
}

func TestLostReplyCommitsExactlyOnce(t *testing.T) {
	var late func() error
	for name, fault := range map[string]func(t *testing.T, other *Store, send func() error){
		"applied":     func(t *testing.T, _ *Store, send func() error) { ok(t, send()) },
		"not applied": func(_ *testing.T, _ *Store, send func() error) { late = send },
		"overtaken":   func(t *testing.T, other *Store, _ func() error) { create(t, other, "other", "") },
	} {
		t.Run(name, func(t *testing.T) {
			site := embeddedSite(t)
			s, other := site.open(), site.open()
			create(t, s, "k", "")
			meddle(s, func(send func() error) error {
				fault(t, other, send)
				return coord.ErrUncertain
			})
			must(s.SetMeta(t.Context(), "k", func(m Meta) (Meta, error) { m.Replication++; return m, nil }))
			if name == "not applied" {
				wantError(t, late(), coord.ErrVersion)
			}
			if got := must(s.Get(t.Context(), "k")).Replication; got != 1 {
				t.Errorf("applied %d times", got)
			}
		})
	}
}

func TestLinkSharesTheObject(t *testing.T) {
	ctx, s := t.Context(), embeddedSite(t).open()
	create(t, s, "inbox/a", "jar")
	must(s.Link(ctx, "k", "inbox/a", Meta{}))
	wantCounts(t, s, 1, 2)
	if keys := must(s.List(ctx, "", 10)); !slices.Equal(keys, []string{"k"}) {
		t.Errorf("listed %v", keys)
	}
	ok(t, s.Delete(ctx, "inbox/a"))
	wantBlob(t, s, "k", "jar")
	wantError(t, errorOf(s.Link(ctx, "again", "inbox/a", Meta{})), ErrNotFound)
}

func TestAnotherProcessFinishesTheCopying(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, s := t.Context(), site.open()
		create(t, s, "a", "1")
		ok(t, s.bucket.Delete(ctx, recordName(create(t, s, "b", "2"))))
		create(t, s, "c", "3")

		site.settings.Store.Retention = 0
		ok(t, site.open().tidyLog(ctx))
		wantCounts(t, s, 3, 3)
		if names := must(s.zk.Children(ctx, logDir)); len(names) != 0 {
			t.Errorf("the log still has %v", names)
		}
	})
}

func TestListingFollowsTheLogAndSurvivesItsTrimming(t *testing.T) {
	site := embeddedSite(t)
	site.settings.Store.Retention = 0
	ctx, writer, reader := t.Context(), site.open(), site.open()
	want := func(after string, limit int, keys ...string) {
		t.Helper()
		if got := must(reader.List(ctx, after, limit)); !slices.Equal(got, keys) {
			t.Errorf("listed %v, want %v", got, keys)
		}
	}
	want("", 10)
	for _, key := range []string{"c", "a", "b"} {
		create(t, writer, key, "")
	}
	want("", 2, "a", "b")
	ok(t, writer.Delete(ctx, "b"))
	want("b", 2, "c")
	create(t, writer, "d", "")
	ok(t, writer.Delete(ctx, "a"))
	ok(t, writer.tidyLog(ctx))
	want("", 10, "c", "d")
}
