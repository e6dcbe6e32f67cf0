package blobstore

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// A process has one clock, so these tests move everybody else's.

const skew = 11 * time.Minute

// skewedZooKeeper has a clock that is ahead by so much.
type skewedZooKeeper struct {
	coord.Client
	ahead func(path string) time.Duration
}

func (z skewedZooKeeper) Get(ctx context.Context, path string) (coord.Node, error) {
	node, err := z.Client.Get(ctx, path)
	node.Modified = node.Modified.Add(z.ahead(path))
	return node, err
}

// skewedBucket has a clock that was ahead by one amount when its objects were written, and is by another now.
type skewedBucket struct {
	bucket.Bucket
	then, now time.Duration
	written   time.Time
}

func (b skewedBucket) Now() time.Time { return time.Now().Add(b.now) }

func (b skewedBucket) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Entry, error] {
	return func(yield func(bucket.Entry, error) bool) {
		for entry, err := range b.Bucket.List(ctx, prefix, after) {
			entry.Modified = b.written.Add(b.then)
			if !yield(entry, err) {
				return
			}
		}
	}
}

func TestLeaseExpiresOnTimeWhateverOneClockSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		writer, zooKeeperThen, zooKeeperNow time.Duration // ahead of the collector
		released, needsWatching             bool
	}{
		"clocks agree":                       {},
		"the leader is 11 minutes fast":      {writer: -skew, zooKeeperThen: -skew, zooKeeperNow: -skew},
		"and the writer is the release":      {writer: -skew, zooKeeperThen: -skew, zooKeeperNow: -skew, released: true},
		"the leader is a year fast":          {writer: -365 * longOverdue, zooKeeperThen: -365 * longOverdue, zooKeeperNow: -365 * longOverdue},
		"the writer is slow":                 {writer: -skew},
		"the writer is fast":                 {writer: skew, needsWatching: true},
		"ZooKeeper has gained a fast leader": {zooKeeperNow: skew},
		"ZooKeeper has gained a slow leader": {zooKeeperNow: -skew, needsWatching: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				site := embeddedSite(t)
				length := site.settings.BlobSessionExpiry
				newLeader := func() *Store {
					s := site.open()
					s.zk = skewedZooKeeper{s.zk, func(path string) time.Duration {
						if path == rootPath {
							return c.zooKeeperNow
						}
						return c.zooKeeperThen
					}}
					return s
				}
				leader, path := newLeader(), leasePath(newObject(1))
				ok(t, leader.zk.Multi(t.Context(), coord.Create(path, nil)))
				for range 6 {
					l := lease{Expires: time.Now().Add(c.writer + length)}
					if !c.released {
						l.Millis = length.Milliseconds()
					}
					ok(t, leader.zk.Multi(t.Context(), coord.Set(path, toJSON(l), coord.AnyVersion)))
					time.Sleep(length / 4)
					if collect(t, leader).Uploads+collect(t, newLeader()).Uploads > 0 {
						t.Fatal("revoked a live upload")
					}
				}
				time.Sleep(length)
				if !c.needsWatching {
					leader = newLeader()
				}
				if collect(t, leader).Uploads != 1 {
					t.Error("kept an abandoned upload")
				}
			})
		})
	}
}

func TestRetentionEndsOnTimeWhateverOneClockSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		then, now     time.Duration // the bucket's clock is ahead of the collector's
		needsWatching bool
	}{
		"clocks agree":                 {},
		"the leader is fast":           {then: -skew, now: -skew},
		"the leader is slow":           {then: skew, now: skew, needsWatching: true},
		"the bucket's clock has leapt": {now: skew},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				site := embeddedSite(t)
				written := time.Now()
				newLeader := func() *Store {
					s := site.open()
					s.bucket = skewedBucket{Bucket: s.bucket, then: c.then, now: c.now, written: written}
					return s
				}
				leader := newLeader()
				create(t, leader, "k", "first")
				update(t, leader, "k", "second")
				collect(t, leader)
				time.Sleep(leader.retention - time.Second)
				if collect(t, leader).Objects+collect(t, newLeader()).Objects > 0 {
					t.Fatal("collected within the retention time")
				}
				time.Sleep(time.Second)
				if !c.needsWatching {
					leader = newLeader()
				}
				if collect(t, leader).Objects != 1 {
					t.Error("kept what has expired")
				}
			})
		})
	}
}

func TestLogKeepsACommitForAMinuteWhateverItsTimeSays(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), embeddedSite(t).open()
		for key, ahead := range map[string]time.Duration{"slow": -70 * time.Second, "fast": 70 * time.Second} {
			r := *create(t, s, key, "")
			r.Time = r.Time.Add(ahead)
			ok(t, s.zk.Multi(ctx, coord.Set(logPath(r.Revision.Sequence), toJSON(r), coord.AnyVersion)))
		}
		for _, want := range []int{2, 2, 0} {
			ok(t, s.tidyLog(ctx))
			if names := must(s.zk.Children(ctx, logDir)); len(names) != want {
				t.Fatalf("the log has %v, want %d", names, want)
			}
			time.Sleep(logAge / 2)
		}
	})
}
