package blobstore

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestSnapshotStaysAsItWasAndTellsWhatHasChanged(t *testing.T) {
	t.Parallel()
	site := embeddedSite(t)
	site.settings.Store.Retention = 0
	ctx, writer, reader := t.Context(), site.open(), site.open()
	old := create(t, writer, "a", "old")
	create(t, writer, "b", "")
	create(t, writer, "still", "")
	first := must(reader.Snapshot(ctx))
	update(t, writer, "a", "new")
	update(t, writer, "a", "newer")
	second := must(reader.Snapshot(ctx))
	ok(t, writer.Delete(ctx, "b"))
	create(t, writer, "ab", "")
	third := must(reader.Snapshot(ctx))

	if first.Find("a").Revision != old.Revision || first.Find("b") == nil || len(first.Under("a")) != 1 {
		t.Errorf("the first snapshot has become %v", first.Under(""))
	}
	if third.Find("b") != nil || len(third.Under("a")) != 2 {
		t.Errorf("the third snapshot has %v", third.Under(""))
	}
	create(t, writer, "unlogged", "")
	ok(t, writer.tidyLog(ctx))
	reread := must(reader.Snapshot(ctx))
	for i, c := range []struct {
		from, to *Snapshot
		want     string
	}{
		{first, second, "[a] true"},
		{first, third, "[a ab b] true"},
		{second, third, "[ab b] true"},
		{third, third, "[] true"},
		{third, first, "[] false"},
		{nil, first, "[] false"},
		{third, reread, "[] false"},
	} {
		if got := fmt.Sprint(c.to.ChangedSince(c.from)); got != c.want {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestSnapshotForgetsOldChanges(t *testing.T) {
	var draft Snapshot
	draft.reset(nil, Revision{Generation: 1})
	var snapshots []*Snapshot
	for i := range maxChanges + 2 {
		snapshots = append(snapshots, draft.clone())
		draft.put(&Record{Key: fmt.Sprint(i), Deleted: true})
		draft.Revision.Sequence++
	}
	if keys, known := draft.ChangedSince(snapshots[2]); !known || len(keys) != maxChanges || slices.Contains(keys, "1") {
		t.Errorf("got %d keys, %v", len(keys), known)
	}
	if _, known := draft.ChangedSince(snapshots[1]); known {
		t.Error("it claims to know more than it keeps")
	}
}

func TestCallerThatGivesUpLeavesTheUpdateToTheOthers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := embeddedSite(t).open()
		plant(t, s, *create(t, s, "source", "x"), 3)
		zk := &distant{Client: s.zk, latency: time.Second}
		s.zk = zk
		for _, patience := range []time.Duration{1500 * time.Millisecond, 2500 * time.Millisecond} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if _, err := s.Snapshot(ctx); err == nil {
					t.Error("a caller outstayed its context")
				}
			}()
		}
		if n := len(must(s.Snapshot(t.Context())).Under("")); n != 4 {
			t.Errorf("got %d records", n)
		}
	})
}
