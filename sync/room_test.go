package blobsync

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
)

// needLive makes the keys that start with "live" the needed ones.
func (n *node) needLive() {
	n.SetNeeded(func(_ context.Context, records []*blobstore.Record) map[string]bool {
		keys := map[string]bool{}
		for _, record := range records {
			keys[record.Key] = strings.HasPrefix(record.Key, "live")
		}
		return keys
	})
}

func TestColdCopiesMakeRoomOnce(t *testing.T) {
	t.Parallel()
	n := newDiskNode(t, capAt(2*size))
	n.needLive()
	n.put("cold", size)
	warm, first := n.put("warm", size), n.putRemote("live 1", size)
	n.run() // as after a restart, nothing is fresh
	n.keeps(warm, first)

	fresh := n.putRemote("fresh", size)
	n.keeps(first, fresh)
	second := n.putRemote("live 2", size)
	n.keeps(first, second)
	third := n.putRemote("live 3", size)
	n.keeps(second, third)
	n.reports(n.putRemote("fresh, among the needed", size), 2, 5)
	n.awaitPasses(3)
	n.wantGets(4)

	n.serves(warm)
	n.keeps(second, third)
}

func TestNeededCopyTakesTheDiskFromColdOnes(t *testing.T) {
	onSmallDisks(t, 8*mib, func(t *testing.T, n *diskNode) {
		n.needLive()
		n.put("cold", 3*mib)
		warm, live := n.put("warm", 3*mib), n.putElsewhere("live", 2*mib)
		n.run()
		n.keeps(warm, live)

		n.serves(warm)
		n.keeps(live, n.put("upload", 4*mib))
	})
}

// A submit waits until the copies that Replicas counts are as many as it wants, or as Replicas says there can be.
func TestOthersStandInForANimbusThatCannotHoldACopy(t *testing.T) {
	t.Parallel()
	for name, impair := range map[string]func(*node){
		"over its cap": func(n *node) { n.maxBytes = size - 1 },
		"read-only": func(n *node) {
			n.probeInterval = 10 * time.Millisecond
			n.dir.writeAt = func(*os.File, []byte, int64) (int, error) { return 0, syscall.EROFS }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			zk, bucket := embedded(t), t.TempDir()
			var nodes []*node
			for _, name := range []string{"a:1", "b:1", "c:1"} {
				nodes = append(nodes, newNode(t, name, zk, bucket, func(s *conf.Settings) { s.Store.Replication = 2 }))
			}
			impair(nodes[2])
			for _, n := range nodes {
				n.needLive()
				n.run()
			}
			writer := nodes[0]
			writer.await("all to join", func() bool { return len(must(Members(t.Context(), zk))) == 3 })
			var contents []blobstore.Content
			for i := range 12 { // so that some are all but sure to be placed on the third
				contents = append(contents, writer.putRemote(fmt.Sprint("live ", i), size).Content)
			}
			must(writer.store.SetMeta(t.Context(), "live 0", func(blobstore.Meta) (blobstore.Meta, error) {
				return blobstore.Meta{Replication: 3}, nil
			}))
			writer.await("two copies of each, and no hope of a third", func() bool {
				counts, live, err := writer.Replicas(t.Context(), contents...)
				return err == nil && slices.Min(counts) == 2 && live == 2
			})
		})
	}
}
