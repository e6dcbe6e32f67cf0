package blobstore

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// impatient returns a store of the site for which the retention time is always over.
func (s *site) impatient() *Store {
	store := s.open()
	store.retention = -time.Minute // allows for the server's clock
	return store
}

func collect(t *testing.T, s *Store) Collected {
	t.Helper()
	c, err := s.Collect(t.Context(), false)
	ok(t, err)
	return c
}

func TestCollectionKeepsWhatIsRestorableAndThenOnlyWhatIsCurrent(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, s := t.Context(), site.open()
		create(t, s, "gone", "1")
		ok(t, s.Delete(ctx, "gone"))
		create(t, s, "inbox/jar", "22")
		must(s.Link(ctx, "linked", "inbox/jar", Meta{}))
		ok(t, s.Delete(ctx, "inbox/jar"))
		create(t, s, "kept", "333")
		update(t, s, "kept", "4444")
		ok(t, bucket.WriteAll(ctx, s.bucket, objectsPrefix+"not-ours", nil))
		ok(t, bucket.WriteAll(ctx, s.bucket, recordsPrefix+"not-ours", nil))

		if c := collect(t, s); c != (Collected{}) {
			t.Errorf("within the retention time, collected %+v", c)
		}
		want := Collected{Objects: 2, Bytes: 4, Records: 5}
		if c := must(site.impatient().Collect(ctx, true)); c != want {
			t.Errorf("a dry run found %+v, want %+v", c, want)
		}
		wantCounts(t, s, 4+1, 7+1)
		if c := collect(t, site.impatient()); c != want {
			t.Errorf("collected %+v, want %+v", c, want)
		}
		ok(t, s.tidyLog(ctx)) // must not copy the collected records again
		wantCounts(t, s, 2+1, 2+1)
		wantBlob(t, s, "linked", "22")
		wantBlob(t, s, "kept", "4444")
	})
}

func TestNewestRecordIsNeverCollected(t *testing.T) {
	s := embeddedSite(t).impatient()
	create(t, s, "k", "x")
	ok(t, s.Delete(t.Context(), "k"))
	collect(t, s)
	wantCounts(t, s, 0, 1)
}

func TestCollectionSparesAnUploadUntilItsLeaseExpires(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, s := t.Context(), site.impatient()
		whole, partial := writing(t, s, []byte("x")), writing(t, s, noise(partSize+1))
		whole.seal()
		must(whole.finishObject())
		partial.seal()
		must(partial.send())
		if c := collect(t, s); c != (Collected{}) {
			t.Fatalf("collected %+v of uploads under way", c)
		}
		for _, w := range []*Writer{whole, partial} {
			ok(t, s.zk.Multi(ctx, coord.Set(leasePath(must(w.object())), toJSON(lease{}), coord.AnyVersion)))
		}
		if c := collect(t, s); c.Uploads != 2 {
			t.Errorf("collected %+v", c)
		}
		wantCounts(t, s, 0, 0)
		if left := must(s.bucket.Unfinished(ctx, objectName(must(partial.object())))); len(left) > 0 {
			t.Errorf("left %v", left)
		}
		wantError(t, errorOf(whole.Create(ctx, "k", Meta{})), nil, "expired")
	})
}

func TestWriterKeepsItsLeaseAlive(t *testing.T) {
	site := embeddedSite(t)
	site.settings.BlobSessionExpiry = 40 * time.Millisecond
	s := site.open()
	path := leasePath(must(writing(t, s, nil).object()))
	testbed.Eventually(t, time.Minute, "renewals", func() bool { return must(s.zk.Get(t.Context(), path)).Version >= 2 })
}

func TestRecordCopiedAfterItsKeyWasCollectedGoesAgain(t *testing.T) {
	ctx, s := t.Context(), embeddedSite(t).impatient()
	old := create(t, s, "k", "x")
	ok(t, s.Delete(ctx, "k"))
	create(t, s, "other", "y")
	collect(t, s)
	ok(t, s.copyRecord(ctx, old)) // by a writer that was frozen
	collect(t, s)
	wantCounts(t, s, 1, 1)
}

func TestCollectionKeepsAKeyThatZooKeeperHasLost(t *testing.T) {
	site := embeddedSite(t)
	s := site.impatient()
	create(t, s, "k", "x")
	create(t, s, "other", "y")
	ok(t, s.tidyLog(t.Context()))
	ok(t, coord.DeleteTree(t.Context(), s.zk, blobPath("k")))
	collect(t, site.impatient())
	wantCounts(t, s, 2, 2)
}

func TestNothingIsCollectedFromAnotherStore(t *testing.T) {
	site := embeddedSite(t)
	s := site.impatient()
	create(t, s, "k", "1")
	update(t, s, "k", "2")
	ok(t, bucket.WriteAll(t.Context(), s.bucket, formatName, toJSON(s.newFormat(identity{Store: "other", Generation: 1}))))
	wantError(t, errorOf(s.Collect(t.Context(), false)), ErrMismatch)
	wantCounts(t, s, 2, 2)
}

func TestCollectionBesideWritersLosesNothing(t *testing.T) {
	site := embeddedSite(t)
	ctx, stop := context.WithCancel(t.Context())
	var collectors, writers sync.WaitGroup
	for range 2 {
		collector := site.impatient()
		collectors.Go(func() {
			for ctx.Err() == nil {
				if _, err := collector.Collect(t.Context(), false); err != nil {
					t.Error(err)
				}
			}
		})
	}
	s := site.open()
	for w := range 4 {
		writers.Go(func() {
			key := fmt.Sprint(w)
			create(t, s, key, "first")
			for i := range 15 {
				before, text := must(s.Get(ctx, key)), fmt.Sprint(i)
				update(t, s, key, text)
				wantBlob(t, s, key, text)
				if _, err := s.Restore(ctx, key, before.Revision, false); err == nil { // it may be too late
					must(s.bucket.Stat(ctx, objectName(before.Object)))
				}
			}
		})
	}
	writers.Wait()
	stop()
	collectors.Wait()
	collect(t, site.impatient())
	records, _, err := s.Records(t.Context())
	ok(t, err)
	objects := map[string]bool{} // the keys go through the same contents, so they share some
	for _, r := range records {
		objects[r.Object] = true
	}
	wantCounts(t, s, len(objects), 4)
	wantHealthy(t, s)
}

func TestRestoreUndoesAnOverwriteAndADelete(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, s := t.Context(), site.open()
		first := create(t, s, "k", "first")
		wantError(t, errorOf(s.Restore(ctx, "k", Revision{}, false)), nil, "no earlier content")
		second := update(t, s, "k", "second")
		must(s.SetMeta(ctx, "k", func(Meta) (Meta, error) { return Meta{Replication: 9}, nil }))

		must(s.Restore(ctx, "k", Revision{}, true))
		wantBlob(t, s, "k", "second")
		must(s.Restore(ctx, "k", Revision{}, false))
		wantBlob(t, s, "k", "first")
		if r := must(s.Get(ctx, "k")); r.Version != first.Version || r.Replication != 9 {
			t.Errorf("restored %+v", r)
		}
		ok(t, s.Delete(ctx, "k"))
		must(s.Restore(ctx, "k", second.Revision, false))
		if n := len(must(s.History(ctx, "k"))); n != 6 {
			t.Errorf("the history has %d records", n)
		}
		collect(t, site.impatient())
		wantBlob(t, s, "k", "second")
		wantError(t, errorOf(s.Restore(ctx, "k", first.Revision, false)), nil, "no revision 1.1")
		wantError(t, errorOf(s.History(ctx, "never")), ErrNotFound)
	})
}

func TestRestoreLosesARaceWithTheCollector(t *testing.T) {
	site := embeddedSite(t)
	s, collector := site.open(), site.impatient()
	create(t, s, "k", "first")
	update(t, s, "k", "second")
	meddle(s, func(send func() error) error {
		_, err := collector.Collect(t.Context(), false)
		if err != nil {
			return err
		}
		return send()
	})
	wantError(t, errorOf(s.Restore(t.Context(), "k", Revision{}, false)), nil, "has been collected")
	wantBlob(t, s, "k", "second")
}

// listingHook runs a function before the nth listing of all records.
type listingHook struct {
	bucket.Bucket
	nth int
	run func()
}

func (b *listingHook) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Entry, error] {
	if prefix == recordsPrefix && after == afterRevision(Revision{}) {
		if b.nth--; b.nth == 0 {
			b.run()
		}
	}
	return b.Bucket.List(ctx, prefix, after)
}

func TestOvertakenCollectorSparesARestoredObject(t *testing.T) {
	site := embeddedSite(t)
	s, slow := site.open(), site.open()
	create(t, s, "k", "first")
	update(t, s, "k", "second")
	slow.bucket = &listingHook{Bucket: slow.bucket, nth: 2, run: func() {
		must(s.Restore(t.Context(), "k", Revision{}, false))
		collect(t, site.impatient())
	}}
	collect(t, slow)
	wantBlob(t, s, "k", "first")
}
