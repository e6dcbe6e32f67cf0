package blobstore

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestSimultaneousFirstStartsAgree(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		stores := []*Store{site.unpaired(), site.unpaired(), site.unpaired(), site.unpaired()}
		var starts sync.WaitGroup
		for _, s := range stores {
			starts.Go(func() {
				if err := s.Pair(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		starts.Wait()
		for _, s := range stores {
			if s.known() != stores[0].known() || s.known().Store == "" {
				t.Errorf("one start found %v, another %v", s.known(), stores[0].known())
			}
		}
	})
}

func TestFirstStartResumes(t *testing.T) {
	site := embeddedSite(t)
	begun := must(site.unpaired().register(t.Context()))
	if got := site.open().known(); got != begun.identity {
		t.Errorf("made store %v in place of %v", got, begun.identity)
	}
}

func TestMismatchesNameTheWayOut(t *testing.T) {
	for name, c := range map[string]struct {
		harm func(*testing.T, *site, *Store)
		want string
	}{
		"empty ZooKeeper": {func(_ *testing.T, site *site, _ *Store) { site.emptyZooKeeper() }, "nimbo blobstore recover"},
		"empty bucket": {func(t *testing.T, site *site, _ *Store) {
			site.settings.Store.URL = "file://" + t.TempDir()
		}, "correct nimbo.store.url"},
		"another store's bucket": {func(t *testing.T, site *site, _ *Store) {
			other := embeddedSite(t)
			other.open()
			site.settings = other.settings
		}, "belongs to store"},
		"old snapshot": {func(t *testing.T, _ *site, s *Store) {
			h := must(s.readHead(t.Context()))
			h.Sequence--
			ok(t, s.zk.Multi(t.Context(), h.set()))
		}, "old snapshot"},
		"format.json lost with ZooKeeper": {func(t *testing.T, site *site, _ *Store) {
			site.emptyZooKeeper()
			ok(t, os.Remove(filepath.Join(site.dir, formatName)))
		}, "no format.json"},
		"newer format": {func(t *testing.T, _ *site, s *Store) {
			f := s.newFormat(s.known())
			f.Format, f.OldestWriter = 2, 2
			ok(t, bucket.WriteAll(t.Context(), s.bucket, formatName, toJSON(f)))
		}, "upgrade Nimbo"},
	} {
		t.Run(name, func(t *testing.T) {
			site := embeddedSite(t)
			before := site.open()
			create(t, before, "k", "x")
			c.harm(t, site, before)

			s := site.unpaired()
			wantError(t, s.Pair(t.Context()), ErrMismatch, c.want, site.settings.Store.URL, s.zk.Location().Root)
			wantError(t, errorOf(writing(t, s, nil).Create(t.Context(), "new", Meta{})), ErrMismatch)
			wantError(t, errorOf(s.Get(t.Context(), "absent")), ErrMismatch)
			wantError(t, errorOf(s.List(t.Context(), "", 1)), ErrMismatch)
			wantCounts(t, before, 1, 1)
		})
	}
}

func TestRunningStoreDoesNotStartAfreshWhenBothSidesVanish(t *testing.T) {
	site := embeddedSite(t)
	s := site.open()
	ok(t, os.Remove(filepath.Join(site.dir, formatName)))
	ok(t, coord.DeleteTree(t.Context(), s.zk, rootPath))
	wantError(t, s.Pair(t.Context()), ErrMismatch)
}
