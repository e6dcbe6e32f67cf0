package blobstore

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
)

var errDeleteDenied = errors.New("s3:DeleteObject is denied")

// undeletable refuses to delete the names that have any of some parts.
type undeletable struct {
	bucket.Bucket
	parts []string
}

func (b undeletable) Delete(ctx context.Context, name string) error {
	for _, part := range b.parts {
		if strings.Contains(name, part) {
			return errDeleteDenied
		}
	}
	return b.Bucket.Delete(ctx, name)
}

func TestWhatCannotBeDeletedDoesNotStopTheRest(t *testing.T) {
	t.Parallel()
	site := embeddedSite(t)
	ctx, s := t.Context(), site.impatient()
	stuckObject := create(t, s, "object", "1")
	stuckRecord := create(t, s, "record", "22")
	create(t, s, "free", "333")
	for _, key := range []string{"object", "record", "free"} {
		ok(t, s.Delete(ctx, key))
	}
	create(t, s, "newest", "")
	stuckUpload := newObject(1)
	ok(t, s.zk.Multi(ctx, coord.Create(revokedPath(stuckUpload), nil), coord.Create(revokedPath(newObject(1)), nil)))
	s.bucket = undeletable{s.bucket, []string{stuckObject.Object, recordName(stuckRecord), stuckUpload}}

	c, err := s.Collect(ctx, false)
	wantError(t, err, errDeleteDenied, "3 of the deletions failed")
	if want := (Collected{Objects: 2, Bytes: 5, Records: 2, Uploads: 1}); c != want {
		t.Errorf("collected %+v, want %+v", c, want)
	}
	if newest := must(s.Newest(ctx)); !newest["object"].Deleted || !newest["record"].Deleted {
		t.Errorf("a tombstone went before what it hides: %v", newest)
	}
	collect(t, site.impatient())
	wantCounts(t, s, 1, 1)
}

func TestDeniedDeletesBackOffToTheUsualPeriod(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := embeddedSite(t).impatient()
		create(t, s, "k", "first")
		update(t, s, "k", "second")
		s.bucket = undeletable{s.bucket, []string{""}}
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		failures := 0
		loop.Every(ctx, quiet, "collecting", 10*time.Minute, func(ctx context.Context) error {
			_, err := s.Collect(ctx, false)
			if errors.Is(err, errDeleteDenied) {
				failures++
			}
			return err
		})
		if failures < 6 || failures > 10 {
			t.Errorf("%d collections failed in an hour", failures)
		}
	})
}
