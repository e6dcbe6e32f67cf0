package blobstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// distant is a ZooKeeper whose answers to reads take a while.
type distant struct {
	coord.Client
	latency time.Duration
	syncs   atomic.Int32
}

func (d *distant) Get(ctx context.Context, path string) (coord.Node, error) {
	time.Sleep(d.latency / 2)
	defer time.Sleep(d.latency / 2)
	return d.Client.Get(ctx, path)
}

func (d *distant) Children(ctx context.Context, path string) ([]string, error) {
	time.Sleep(d.latency / 2)
	defer time.Sleep(d.latency / 2)
	return d.Client.Children(ctx, path)
}

func (d *distant) Sync(ctx context.Context) error {
	d.syncs.Add(1)
	time.Sleep(d.latency)
	return ctx.Err()
}

// plant puts keys in ZooKeeper alone, which is quick.
func plant(t *testing.T, s *Store, like Record, keys int) {
	var ops []coord.Op
	for i := range keys {
		like.Key = fmt.Sprint("planted-", i)
		ops = append(ops, coord.Create(blobPath(like.Key), toJSON(like)))
	}
	ok(t, coord.Batches(t.Context(), s.zk, ops))
}

// churn commits a change to one of a few keys, notes it in state and returns its revision.
func churn(t *testing.T, s *Store, turn int, state map[string]Revision) Revision {
	key := fmt.Sprint("busy-", turn%5)
	edit := Edit{Key: key, Source: "source"}
	if _, exists := state[key]; exists {
		edit.Old = must(s.Get(t.Context(), key))
		edit.Delete = turn%3 == 0
	}
	if edit.Delete {
		edit.Source = ""
	}
	r := must(s.Apply(t.Context(), []Edit{edit}))[0]
	ok(t, s.MakeDurable(t.Context(), r))
	state[key] = r.Revision
	if r.Deleted {
		delete(state, key)
	}
	return r.Revision
}

func TestFirstCatalogReadFinishesThoughItOutlastsTheLog(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys      int
		retention time.Duration
		tidy      func(ctx context.Context, s *Store) error
	}{
		"14,000 keys": {14_000, time.Hour, func(ctx context.Context, s *Store) error { return s.tidyLog(ctx) }},
		"an older Nimbus with a fast clock empties the log": {3000, 0, func(ctx context.Context, s *Store) error { return s.tidyLog(ctx) }},
		"the bucket's records are collected too": {3000, 0, func(ctx context.Context, s *Store) error {
			must(s.Collect(ctx, false))
			return s.tidyLog(ctx)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				site := embeddedSite(t)
				site.settings.Store.Retention = c.retention
				writer, reader := site.open(), site.open()
				plant(t, writer, *create(t, writer, "source", "x"), c.keys)
				reader.zk = &distant{Client: reader.zk, latency: 700 * time.Millisecond}

				var records []*Record
				var at Revision
				var done atomic.Bool
				ctx, giveUp := context.WithCancel(t.Context())
				var reading sync.WaitGroup
				reading.Go(func() {
					records, at, _ = reader.Records(ctx)
					done.Store(true)
				})
				state, states := map[string]Revision{}, map[Revision]string{}
				for turn := 1; turn < 200 && !done.Load(); turn++ {
					head := churn(t, writer, turn, state)
					states[head] = fmt.Sprint(state)
					if turn%10 == 0 {
						ok(t, c.tidy(t.Context(), writer))
					}
					time.Sleep(time.Second)
				}
				giveUp()
				reading.Wait()
				if len(records) <= c.keys {
					t.Fatalf("read %d records in 200 s", len(records))
				}
				got := map[string]Revision{}
				for _, r := range records[:len(records)-c.keys-1] {
					got[r.Key] = r.Revision
				}
				if fmt.Sprint(got) != states[at] {
					t.Errorf("at %s it has %v, want %v", at, got, states[at])
				}
			})
		})
	}
}

func TestCatalogDoesNotGoByABucketThatHasLostARecord(t *testing.T) {
	t.Parallel()
	site := embeddedSite(t)
	site.settings.Store.Retention = 0
	ctx, writer, reader := t.Context(), site.open(), site.open()
	create(t, writer, "a", "old")
	must(reader.List(ctx, "", 1))
	reader.catalog.readTime = time.Minute
	lost := update(t, writer, "a", "new")
	create(t, writer, "b", "")
	ok(t, writer.tidyLog(ctx))
	ok(t, writer.bucket.Delete(ctx, recordName(lost)))
	records, _, err := reader.Records(ctx)
	if err != nil || records[0].Revision != lost.Revision {
		t.Errorf("got %v, %v", records, err)
	}
}

func TestWaitingListingsShareOneUpdate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := embeddedSite(t).open()
		must(s.List(t.Context(), "", 1))
		zk := &distant{Client: s.zk, latency: time.Second}
		s.zk = zk
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { must(s.List(t.Context(), "", 1)) })
		}
		callers.Wait()
		if n := zk.syncs.Load(); n > 2 {
			t.Errorf("read the head %d times", n)
		}
	})
}
