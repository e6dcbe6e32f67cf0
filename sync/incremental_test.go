package blobsync

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// settle runs passes, and the fetches that they ask for, until one asks for none.
func (n *node) settle(r *reconciler) {
	for fetched := true; fetched; {
		must(r.pass(n.t.Context()))
		fetched = false
		for _, f := r.startNext(); f != nil; _, f = r.startNext() {
			<-f.done
			fetched = true
		}
	}
}

// state is all that a pass decides, and what it has published.
func (n *node) state(r *reconciler) string {
	var text strings.Builder
	fmt.Fprintln(&text, "copies", slices.Sorted(maps.Keys(n.copies)), "of the store's bytes", r.references.bytes)
	fmt.Fprintln(&text, "needed", n.needed)
	for _, object := range slices.Sorted(maps.Keys(r.missing)) {
		fmt.Fprintln(&text, "missing", object, r.missing[object].Revision)
	}
	for _, dir := range []string{membersDir, copiesDir} {
		nodes := must(coord.ReadDir(n.t.Context(), n.zk, dir))
		for _, name := range slices.Sorted(maps.Keys(nodes)) {
			fmt.Fprintf(&text, "%s %q\n", name, nodes[name].Data)
		}
	}
	return text.String()
}

// disturb makes one random change to the store, the members or the mirror.
func (n *node) disturb(random *rand.Rand) {
	ctx := n.t.Context()
	anyKey := func() string { return fmt.Sprint([]string{"live ", "cold ", "cold "}[random.IntN(3)], random.IntN(5)) }
	key := anyKey()
	record, _ := n.store.Get(ctx, key)
	switch choice := random.IntN(12); {
	case choice < 4:
		n.upload(key, 100*(1+random.IntN(6)), choice > 0)
	case choice == 4:
		other := report{Member: Member{Problem: []string{"", "broken"}[random.IntN(2)]}}
		path := fmt.Sprint(membersDir, "/other-", random.IntN(3))
		ok(n.t, coord.DeleteTree(ctx, n.zk, path))
		if random.IntN(3) > 0 {
			ok(n.t, coord.Announce(ctx, n.zk, path, must(json.Marshal(other))))
		}
	case record == nil:
		_, _ = n.store.Link(ctx, key, anyKey(), blobstore.Meta{Replication: random.Int32N(4)}) // the source may be absent too
	case choice < 8:
		ok(n.t, n.store.Delete(ctx, key))
	case choice < 10:
		must(n.store.SetMeta(ctx, key, func(blobstore.Meta) (blobstore.Meta, error) {
			return blobstore.Meta{Replication: random.Int32N(4)}, nil
		}))
	default:
		must(n.ReadAll(ctx, record.Content))
		n.serves(blob{record, must(os.ReadFile(n.object(blob{Record: record})))})
	}
}

func TestIncrementalPassesEndWhereAFullOneWould(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 14))
		n := alone(t, capAt([]int64{1 << 30, 1200}[seed%2]))
		n.factor = 2
		n.needLive()
		r := newReconciler(n.Mirror)
		for step := range 50 {
			for range 1 + random.IntN(3) {
				n.disturb(random)
				if random.IntN(3) == 0 { // which leaves its queue to the next
					must(r.pass(t.Context()))
				}
			}
			n.settle(r)
			got := n.state(r)

			touched := maps.Clone(n.touched)
			full := newReconciler(n.Mirror)
			n.settle(full)
			if want := n.state(full); got != want {
				t.Fatalf("seed %d, step %d: the incremental passes left\n%s\nand a full one\n%s", seed, step, got, want)
			}
			n.touched = touched
		}
	}
}

func TestSharedCopyGoesWithItsLastKey(t *testing.T) {
	t.Parallel()
	n := alone(t)
	r := newReconciler(n.Mirror)
	b := n.put("a", size)
	must(n.store.Link(t.Context(), "b", "a", blobstore.Meta{}))
	n.settle(r)
	ok(t, n.store.Delete(t.Context(), "a"))
	n.settle(r)
	n.keeps(b)
	ok(t, n.store.Delete(t.Context(), "b"))
	n.settle(r)
	n.keeps()
}

// plant gives a new store that many blobs in ZooKeeper alone, each with its own object.
func (n *node) plant(count int) (objects []string) {
	var ops []coord.Op
	for i := range count {
		r := blobstore.Record{Format: 1, Key: fmt.Sprint("planted-", i), Content: blobstore.Content{Object: fmt.Sprintf("000001-%032x", i), Size: 1}}
		ops = append(ops, coord.Create("/nimbo/blobs/"+r.Key, must(json.Marshal(r))))
		objects = append(objects, r.Object)
	}
	ok(n.t, coord.Batches(n.t.Context(), n.zk, ops))
	return objects
}

// Half of the blobs are held, and the others wait for room.
func TestPassLooksOnlyAtWhatHasChanged(t *testing.T) {
	t.Parallel()
	const count = 2000
	n := alone(t, capAt(count/2))
	asked := 0
	n.SetNeeded(func(_ context.Context, records []*blobstore.Record) map[string]bool {
		asked = len(records)
		return map[string]bool{"planted-0": true}
	})
	objects := n.plant(count)
	for _, object := range objects[:count/2] {
		c := n.add(object, 1)
		c.recent = n.recency.PushFront(c)
	}
	r := newReconciler(n.Mirror)
	n.settle(r)

	// A review of either would show.
	n.copies[objects[1]].size = 2
	delete(r.missing, objects[count-1])
	b := n.putRemote("new", 1)
	must(r.pass(t.Context()))
	if queued := r.queue.rest.Items(); len(queued) != 1 || queued[0].Object != b.Object || asked != 2 {
		t.Errorf("the pass queued %d objects, and asked about %d keys", len(queued), asked)
	}
	if !n.holds(objects[1]) || r.missing[objects[count-1]] != nil {
		t.Error("the pass looked at objects that had not changed")
	}

	r.reviewAll = true
	must(r.pass(t.Context()))
	if n.holds(objects[1]) || r.missing[objects[count-1]] == nil {
		t.Error("a full pass did not look at every object")
	}
}
