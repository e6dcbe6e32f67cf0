package blobsync

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// deaf is a client whose watches never fire.
type deaf struct{ coord.Client }

func (deaf) Watch(context.Context, string) (<-chan struct{}, error)         { return nil, nil }
func (deaf) WatchChildren(context.Context, string) (<-chan struct{}, error) { return nil, nil }

func TestMirrorFollowsTheStore(t *testing.T) {
	for name, follower := range map[string]func(t *testing.T, writer *node) *node{
		"on each change": func(t *testing.T, w *node) *node { return newNode(t, "b:6627", w.zk, w.bucket) },
		"by the periodic pass alone": func(t *testing.T, w *node) *node {
			n := newNode(t, "b:6627", deaf{w.zk}, w.bucket, scanOften)
			n.changed = nil // nor does its own work start a pass
			return n
		},
	} {
		t.Run(name, func(t *testing.T) {
			writer := alone(t)
			a, n := writer.put("a", size), follower(t, writer)
			n.run()
			n.reports(a, 1, 0)
			b := writer.put("b", 0)
			n.reports(b, 2, 0)
			n.keeps(a, b)
			a = writer.put("a", 2*size)
			n.reports(a, 2, 0)
			n.keeps(a, b)
			ok(t, writer.store.Delete(t.Context(), "a"))
			n.keeps(b)
		})
	}
}

func TestPeriodicPassMendsTheDirectory(t *testing.T) {
	n := alone(t, scanOften)
	b := n.put("a", size)
	n.run()
	stray := n.dir.file(fmt.Sprintf("000001-%032x", 1))
	for _, damage := range []func() error{
		func() error { return os.Remove(n.file(b)) },
		func() error { return os.Truncate(n.file(b), 1) },
		func() error { return os.WriteFile(stray, nil, 0o600) },
		func() error { return os.Rename(n.dir.path, n.dir.path+".old") },
	} {
		ok(t, damage())
		n.keeps(b)
	}
	ok(t, coord.DeleteTree(t.Context(), n.zk, membersDir+"/"+memberName(n.self)))
	n.reports(b, 1, 0)
}

func TestFirstPassSortsOutWhatAnEarlierProcessLeft(t *testing.T) {
	n := alone(t)
	kept, short := n.put("kept", size), n.put("short", size)
	n.put("stale", size)
	n.restart(func() {
		ok(t, os.Remove(n.object(kept)))
		ok(t, os.Truncate(n.file(short), 1))
		ok(t, n.store.Delete(t.Context(), "stale"))
	})
	n.run()
	n.keeps(kept, short)
}

func TestLostObjectHoldsUpNoOtherAndIsTriedAgain(t *testing.T) {
	n := alone(t, scanOften)
	good, lost := n.putRemote("good", size), n.putRemote("lost", size)
	link := blob{Record: must(n.store.Link(t.Context(), "link", "lost", blobstore.Meta{}))}
	ok(t, os.Remove(n.object(lost)))
	n.run()
	n.reports(link, 1, 1)
	ok(t, os.WriteFile(n.object(lost), lost.data, 0o600))
	n.keeps(good, lost)
}

func TestOwnUploadsAreNotFetched(t *testing.T) {
	s3, proxy := onS3(t)
	n := alone(t, s3)
	n.run()
	const large = 100 * size
	before := proxy.BytesRead()
	for i := range 8 {
		n.reports(n.put(fmt.Sprint(i), large), i+1, 0)
	}
	if read := proxy.BytesRead() - before; read >= large {
		t.Errorf("the bucket sent %d bytes", read)
	}
}

func TestSyncNeverEvictsToPrefetch(t *testing.T) {
	n := alone(t, capAt(2*size))
	// The newest is considered first, so by the time the small one is here the large one has been passed over.
	held, small, large := n.put("held", size), n.putRemote("small", 1), n.putRemote("large", size+1)
	n.run()
	n.reports(large, 2, 1)
	n.keeps(held, small)
	ok(t, n.store.Delete(t.Context(), "held"))
	n.keeps(small, large)
}

func holders(members []string, object string, factor int) []string {
	reports := map[string]report{}
	for _, name := range members {
		reports[name] = report{}
	}
	return slices.DeleteFunc(slices.Clone(members), func(self string) bool {
		return !newPlacement(reports, self).chosen(object, factor)
	})
}

func TestPlacement(t *testing.T) {
	const objects = 4000
	members := []string{"nimbus1:6627", "nimbus2:6627", "nimbus3:6627", "nimbus3:6628", "nimbus4:6627"}
	random := rand.New(rand.NewPCG(1, 2))
	for _, factor := range []int{1, 2, 3, 7} {
		want, load := min(factor, len(members)), map[string]int{}
		for range objects {
			object := fmt.Sprintf("000001-%032x", random.Uint64())
			all, fewer := holders(members, object, factor), holders(members[1:], object, factor)
			if len(all) != want {
				t.Fatalf("factor %d gives %v", factor, all)
			}
			for _, member := range all {
				if load[member]++; member != members[0] && !slices.Contains(fewer, member) {
					t.Fatalf("the holders go from %v to %v when %s leaves", all, fewer, members[0])
				}
			}
		}
		for _, member := range members {
			if fair := objects * want / len(members); load[member] < fair*9/10 || load[member] > fair*11/10 {
				t.Errorf("factor %d gives %s %d copies, where %d is fair", factor, member, load[member], fair)
			}
		}
	}
}

// agree waits until the nodes are the only members, and each of them counts the same copies of every blob.
func agree(nodes []*node, blobs []blob, copies int) {
	t := nodes[0].t
	t.Helper()
	var contents []blobstore.Content
	for _, b := range blobs {
		contents = append(contents, b.Content)
	}
	for _, n := range nodes {
		n.await(fmt.Sprintf("%s to count %d copies on %d nodes", n.self, copies, len(nodes)), func() bool {
			counts, live, err := n.Replicas(t.Context(), contents...)
			members, _ := Members(t.Context(), n.zk)
			return err == nil && live == len(nodes) && slices.Equal(counts, slices.Repeat([]int{copies}, len(blobs))) &&
				slices.EqualFunc(members, nodes, func(m Member, n *node) bool { return m.Address == n.self && m.Missing == 0 })
		})
	}
}

func TestReplication(t *testing.T) {
	server, root, bucket := testbed.ZooKeeper(t).Addrs()[0], testbed.Root(t), t.TempDir()
	proxy := testbed.NewProxy(t, server)
	var nodes []*node
	for i, address := range []string{server, server, proxy.Addr()} {
		zk := coord.Connect(coord.Config{
			Location:       coord.Location{Servers: []string{address}, Root: root},
			SessionTimeout: []time.Duration{time.Minute, time.Minute, 4 * time.Second}[i], Patience: time.Minute, Log: quiet,
		})
		t.Cleanup(func() { _ = zk.Close() })
		nodes = append(nodes, newNode(t, fmt.Sprintf("[::%d]:6627", i), zk, bucket, func(s *conf.Settings) { s.Store.Replication = 2 }))
	}
	first := nodes[0]
	if counts, live, err := first.Replicas(t.Context(), first.putRemote("early", 1).Content); err != nil || counts[0] != 1 || live != 1 {
		t.Fatalf("before any sync there are %v copies on %d nodes: %v", counts, live, err)
	}
	for _, n := range nodes {
		n.run()
	}
	agree(nodes, nil, 0)

	var blobs []blob
	for i := range 8 {
		blobs = append(blobs, first.putRemote(fmt.Sprint(i), size))
	}
	agree(nodes, blobs, 2)
	must(first.store.SetMeta(t.Context(), "0", func(blobstore.Meta) (blobstore.Meta, error) { return blobstore.Meta{Replication: 5}, nil }))
	agree(nodes, blobs[:1], 3)

	// The others take over the share of a node whose session expires, and it claims its copies again on its return.
	shared := slices.DeleteFunc(slices.Clone(blobs), func(b blob) bool { return !nodes[2].holds(b.Object) })
	proxy.Cut()
	agree(nodes[:2], blobs, 2)
	proxy.Heal()
	agree(nodes, shared, 3)
}
