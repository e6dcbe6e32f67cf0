package blobstore

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

func init() { takeOverWait = 0 }

func wantHealthy(t *testing.T, s *Store) {
	t.Helper()
	if damages := must(s.Check(t.Context(), CheckOptions{Sample: 1})).Damages; len(damages) > 0 {
		t.Fatalf("found %+v", damages)
	}
}

func TestRecoveryBringsBackWhatWasAcknowledged(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		ctx, running := t.Context(), site.open()
		create(t, running, "kept", "old")
		kept := update(t, running, "kept", "new")
		create(t, running, "deleted", "x")
		ok(t, running.Delete(ctx, "deleted"))
		ok(t, running.bucket.Delete(ctx, objectName(create(t, running, "lost", "y").Object)))
		if must(running.Recover(ctx, RecoverOptions{})).Needed {
			t.Error("recovered a healthy store")
		}
		ok(t, coord.DeleteTree(ctx, running.zk, rootPath))

		must(site.unpaired().Recover(ctx, RecoverOptions{DryRun: true}))
		wantError(t, running.Pair(ctx), ErrMismatch, "is empty")
		r := must(site.unpaired().Recover(ctx, RecoverOptions{}))
		if r.Generation != 2 || r.Blobs != 1 || len(r.Lost) != 1 || r.Lost[0].Key != "lost" {
			t.Errorf("recovered %+v", r)
		}
		ok(t, running.Pair(ctx))
		if records, _, err := running.Records(ctx); err != nil || !reflect.DeepEqual(records, []*Record{kept}) {
			t.Errorf("found %+v, %v", records, err)
		}
		must(running.Restore(ctx, "kept", Revision{}, false))
		collect(t, site.impatient())
		wantBlob(t, running, "kept", "old")
		wantCounts(t, running, 1, 1)
	})
}

func TestRecoveryForgetsTheLeasesOfAnOldSnapshot(t *testing.T) {
	site := embeddedSite(t)
	ctx, s := t.Context(), site.open()
	h := must(s.readHead(ctx))
	r := create(t, s, "k", "x")
	h.version = coord.AnyVersion
	ok(t, s.zk.Multi(ctx, h.set(), coord.Delete(blobPath("k"), coord.AnyVersion), coord.Create(leasePath(r.Object), toJSON(lease{}))))

	must(s.Recover(ctx, RecoverOptions{}))
	collect(t, site.impatient())
	wantBlob(t, site.open(), "k", "x")
}

func TestTakeOverNeedsItsFlagAndStopsTheOldCluster(t *testing.T) {
	site := realSite(t)
	ctx, old := t.Context(), site.open()
	create(t, old, "k", "x")
	site.emptyZooKeeper()
	wantError(t, site.unpaired().Pair(ctx), ErrMismatch, "--take-over")
	wantError(t, errorOf(site.unpaired().Recover(ctx, RecoverOptions{})), nil, "--take-over")
	ok(t, old.Pair(ctx))

	must(site.unpaired().Recover(ctx, RecoverOptions{TakeOver: true}))
	wantBlob(t, site.open(), "k", "x")
	old.pairing.began = time.Now().Add(-checkValidity)
	wantError(t, old.Delete(ctx, "k"), ErrMismatch, "taken over")
	wantError(t, errorOf(old.Collect(ctx, false)), ErrMismatch)
}

func TestRecoveryLeavesAnotherStoresZooKeeperAlone(t *testing.T) {
	site, other := embeddedSite(t), embeddedSite(t)
	site.open()
	s := other.open()
	create(t, s, "k", "x")
	site.connect = other.connect
	wantError(t, errorOf(site.unpaired().Recover(t.Context(), RecoverOptions{TakeOver: true})), nil, "belongs to store")
	wantBlob(t, s, "k", "x")
}

func TestCheckFindsAndRepairsEachKindOfDamage(t *testing.T) {
	for want, harm := range map[string]func(*testing.T, *Store, *Record) error{
		"its record is not in the bucket": func(t *testing.T, s *Store, r *Record) error {
			return s.bucket.Delete(t.Context(), recordName(r))
		},
		"differs from ZooKeeper's": func(t *testing.T, s *Store, r *Record) error {
			return bucket.WriteAll(t.Context(), s.bucket, recordName(r), []byte("{"))
		},
		" is not in the bucket": func(t *testing.T, s *Store, r *Record) error {
			return s.bucket.Delete(t.Context(), objectName(r.Object))
		},
		"1 bytes in place of 4": func(t *testing.T, s *Store, r *Record) error {
			return bucket.WriteAll(t.Context(), s.bucket, objectName(r.Object), []byte("g"))
		},
		"wrong SHA-256": func(t *testing.T, s *Store, r *Record) error {
			return bucket.WriteAll(t.Context(), s.bucket, objectName(r.Object), []byte("evil"))
		},
		"missing or unreadable": func(t *testing.T, s *Store, r *Record) error {
			return coord.DeleteTree(t.Context(), s.zk, blobPath(r.Key))
		},
		"unreadable in ZooKeeper": func(t *testing.T, s *Store, r *Record) error {
			return s.zk.Multi(t.Context(), coord.Set(blobPath(r.Key), []byte("?"), coord.AnyVersion))
		},
	} {
		t.Run(want, func(t *testing.T) {
			ctx, s, copies := t.Context(), embeddedSite(t).impatient(), t.TempDir()
			r := create(t, s, "k", "good")
			create(t, s, "other", "")
			ok(t, s.tidyLog(ctx))
			ok(t, os.WriteFile(filepath.Join(copies, r.Object), []byte("good"), 0o600))
			ok(t, harm(t, s, r))
			for _, repair := range []bool{false, true} {
				d := must(s.Check(ctx, CheckOptions{Sample: 1, Repair: repair, Copies: copies})).Damages
				if len(d) != 1 || d[0].Key != "k" || !strings.Contains(d[0].Problem, want) || d[0].Repaired != repair {
					t.Fatalf("found %+v", d)
				}
			}
			wantHealthy(t, s)
			wantBlob(t, s, "k", "good")
			if must(s.Get(ctx, "k")).Version != r.Version {
				t.Error("the repair changed the version")
			}
		})
	}
}
