package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// counting is a bucket that counts the records that are read and listed.
type counting struct {
	bucket.Bucket
	read, listed atomic.Int64
}

func (b *counting) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if strings.HasPrefix(name, recordsPrefix) {
		b.read.Add(1)
	}
	return b.Bucket.Get(ctx, name, offset, length)
}

func (b *counting) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Entry, error] {
	return func(yield func(bucket.Entry, error) bool) {
		for entry, err := range b.Bucket.List(ctx, prefix, after) {
			b.listed.Add(1)
			if !yield(entry, err) {
				return
			}
		}
	}
}

// wantCost checks how many records f reads, and that it lists no more than so many.
func wantCost(t *testing.T, s *Store, read, listed int64, f func()) {
	t.Helper()
	b := &counting{Bucket: s.bucket}
	s.bucket = b
	f()
	s.bucket = b.Bucket
	if b.read.Load() != read || b.listed.Load() > listed {
		t.Errorf("read %d records and listed %d, want %d and at most %d", b.read.Load(), b.listed.Load(), read, listed)
	}
}

// dropHints makes a key's latest record what an older Nimbo would have written.
func dropHints(t *testing.T, s *Store, r *Record) {
	data := toJSON(r.withoutHints())
	ok(t, bucket.WriteAll(t.Context(), s.bucket, recordName(r), data))
	if !r.Deleted {
		ok(t, s.zk.Multi(t.Context(), coord.Set(blobPath(r.Key), data, coord.AnyVersion)))
	}
}

func setHorizon(t *testing.T, s *Store, to Revision) {
	h := must(s.readHead(t.Context()))
	h.Horizon = to
	ok(t, s.zk.Multi(t.Context(), h.set()))
}

// pad moves the head on by that many commits of other keys, which is quicker than making them, and empties the log.
func pad(t *testing.T, s *Store, commits int) Revision {
	h := must(s.readHead(t.Context()))
	for range commits {
		h.Sequence++
		r := &Record{Format: 1, Key: fmt.Sprint("other-", h.Sequence), Revision: h.Revision, Deleted: true}
		ok(t, os.WriteFile(filepath.Join(strings.TrimPrefix(s.bucket.String(), "file://"), recordName(r)), toJSON(r), 0o600))
	}
	ops := []coord.Op{h.set()}
	for _, name := range must(s.zk.Children(t.Context(), logDir)) {
		ops = append(ops, coord.Delete(logDir+"/"+name, coord.AnyVersion))
	}
	ok(t, coord.Batches(t.Context(), s.zk, ops))
	return h.Revision
}

func revisions(records []*Record) (list []Revision) {
	for _, r := range records {
		list = append(list, r.Revision)
	}
	return list
}

func TestHistoryAndRestoreCostWhatIsAskedFor(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), embeddedSite(t)
	s := site.open()
	records := []*Record{create(t, s, "k", "0")}
	setHorizon(t, s, pad(t, s, 2*firstWindow))
	for i := range 20 {
		records = append(records, update(t, s, "k", fmt.Sprint(i+1)))
	}
	create(t, s, "new", "")
	pad(t, s, 9)
	restores := func(revision Revision, want *Record) func() {
		return func() {
			if got := must(s.Restore(ctx, "k", revision, true)); got.Revision != want.Revision {
				t.Errorf("it would restore %s, want %s", got.Revision, want.Revision)
			}
		}
	}
	history := func() {
		if got := revisions(must(s.History(ctx, "k"))); !slices.Equal(got, revisions(records)) {
			t.Errorf("the history is %v", got)
		}
	}
	wantCost(t, s, 1, 0, restores(Revision{}, records[19]))
	wantCost(t, s, 20, 30, history)
	wantCost(t, s, 20, 0, history)
	wantCost(t, s, 3, 0, restores(records[7].Revision, records[7]))
	wantCost(t, s, 0, 0, func() { must(s.History(ctx, "new")) })
	wantCost(t, s, 0, 0, func() { wantError(t, errorOf(s.History(ctx, "never")), ErrNotFound) })

	dropHints(t, s, records[20])
	wantCost(t, s, 1, firstWindow, restores(Revision{}, records[19]))
	dropHints(t, s, records[1])
	dropHints(t, s, records[20])
	wantCost(t, s, 20, 4*firstWindow, history)

	ok(t, s.Delete(ctx, "k"))
	wantCost(t, s, 2, firstWindow, restores(Revision{}, records[20]))
}

func TestHistoryHasRecordsThatArriveLate(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), embeddedSite(t)
	s := site.open()
	records := []*Record{create(t, s, "k", "first")}
	wantHistory := func(want ...*Record) {
		t.Helper()
		if got := revisions(must(s.History(ctx, "k"))); !slices.Equal(got, revisions(want)) {
			t.Errorf("the history is %v, want %v", got, revisions(want))
		}
	}
	records = append(records, must(s.Apply(ctx, []Edit{{Key: "k", Old: records[0]}}))[0])
	records = append(records, update(t, s, "k", "second"), update(t, s, "k", "third"))
	wantHistory(records...)

	ok(t, s.MakeDurable(ctx, records[1]))
	ok(t, s.bucket.Delete(ctx, recordName(records[2])))
	pad(t, s, 1)
	wantHistory(records[0], records[1], records[3])
	ok(t, s.copyRecord(ctx, records[2]))
	wantHistory(records...)
}

// The model keeps every commit, and knows nothing of hints, windows or indexes.
func TestHistoryAndUndoAgreeWithAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		ctx, site, random := t.Context(), embeddedSite(t), rand.New(rand.NewPCG(seed, 14))
		s := site.open()
		for i := range 3 {
			create(t, s, fmt.Sprint("source-", i), fmt.Sprint(i))
		}
		commits := map[string][]*Record{}
		var horizon Revision
		for step := range 60 {
			key := fmt.Sprint("k", random.IntN(3))
			edit := Edit{Key: key, Source: fmt.Sprint("source-", random.IntN(3))}
			edit.Old, _ = s.Get(ctx, key)
			if edit.Old != nil && random.IntN(4) == 0 {
				edit = Edit{Key: key, Old: edit.Old, Delete: true}
			}
			r := must(s.Apply(ctx, []Edit{edit}))[0]
			commits[key] = append(commits[key], r)
			switch random.IntN(8) {
			case 0, 1, 2:
				dropHints(t, s, r)
			case 3: // it stays in the log alone
			case 4:
				must(s.flush(ctx))
				horizon = Revision{Generation: 1, Sequence: max(horizon.Sequence, r.Revision.Sequence-random.Int64N(8))}
				setHorizon(t, s, horizon)
				if random.IntN(2) == 0 {
					collect(t, s)
				}
			default:
				ok(t, s.MakeDurable(ctx, r))
			}
			for key, all := range commits {
				if err := compareWithModel(ctx, s, key, all, horizon); err != nil {
					t.Fatalf("seed %d, step %d, key %s, horizon %s: %v", seed, step, key, horizon, err)
				}
			}
		}
	}
}

func compareWithModel(ctx context.Context, s *Store, key string, kept []*Record, horizon Revision) error {
	for len(kept) > 1 && kept[1].Revision.Compare(horizon) <= 0 {
		kept = kept[1:]
	}
	history, err := s.History(ctx, key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	pastDelete := func(r *Record) bool { return r.Deleted && r.Revision.Compare(horizon) <= 0 } // which may be collected or not
	got, want := revisions(slices.DeleteFunc(history, pastDelete)), revisions(slices.DeleteFunc(slices.Clone(kept), pastDelete))
	if !slices.Equal(got, want) {
		return fmt.Errorf("the history is %v, want %v", got, want)
	}
	latest := kept[len(kept)-1]
	var undone *Record
	for _, r := range kept {
		if !r.Deleted && r.SHA256 != latest.SHA256 {
			undone = r
		}
		if _, err := s.Restore(ctx, key, r.Revision, true); (err == nil) != (r != latest && !r.Deleted) {
			return fmt.Errorf("restoring %s gives %w", r.Revision, err)
		}
	}
	old, err := s.Restore(ctx, key, Revision{}, true)
	if (undone == nil) != (err != nil) || undone != nil && old.Revision != undone.Revision {
		return fmt.Errorf("an undo gives %v and %w, want %v", old, err, undone)
	}
	return nil
}

func TestCheckAcceptsARecordThatAnOlderNimboHasCopied(t *testing.T) {
	t.Parallel()
	s := embeddedSite(t).open()
	r := create(t, s, "k", "x")
	ok(t, bucket.WriteAll(t.Context(), s.bucket, recordName(r), toJSON(r.withoutHints())))
	if result := must(s.Check(t.Context(), CheckOptions{Sample: 1})); len(result.Damages) != 0 {
		t.Errorf("got %v", result.Damages)
	}
}

func TestHintNeverMakesARecordTooLarge(t *testing.T) {
	r := &Record{Format: 1}
	r.Key = strings.Repeat("k", maxRecordBytes-len(toJSON(r)))
	r.Previous = &Revision{Generation: 1, Sequence: 1}
	if data, err := r.encode(); err != nil || len(data) != maxRecordBytes {
		t.Errorf("got %d bytes, %v", len(data), err)
	}
}
