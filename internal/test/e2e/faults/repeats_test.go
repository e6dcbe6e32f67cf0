package faults

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
)

const (
	blobsDir = "/nimbo/blobs"
	// recentContents is about what the clients upload in twice the retention time.
	recentContents = 128
	// firstRepeater is a client's id, beyond those of all others.
	firstRepeater = 100
)

// A recipe stands for the bytes that it makes.
type recipe struct {
	seed uint64
	size int
}

func newRecipe(r *rand.Rand, large bool) recipe {
	content := recipe{seed: r.Uint64(), size: 8 + r.IntN(4000)}
	if large {
		content.size += partSize
	}
	return content
}

func (r recipe) bytes() []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], r.seed)
	data := make([]byte, r.size)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// nextRecipe returns new content, or one time in three what some client has uploaded lately. The object of that may be
// current, replaced, condemned or gone. One new content in every so many needs a multipart upload.
func (c *client) nextRecipe(large int) recipe {
	content := newRecipe(c.rand, c.rand.IntN(large) == 0)
	repeat := c.rand.IntN(3) == 0
	age := c.rand.IntN(1 + c.rand.IntN(recentContents))
	c.mu.Lock()
	defer c.mu.Unlock()
	if repeat && age < len(c.recent) {
		return c.recent[len(c.recent)-1-age]
	}
	c.recent = append(c.recent[max(len(c.recent)-recentContents, 0):], content)
	return content
}

// A repeater passes one content on from key to key, so that its object depends on a key that is about to go. Nobody else
// writes to its keys.
type repeater struct {
	*workload
	large   bool
	rand    *rand.Rand
	content recipe
	holder  *key   // the latest key
	object  string // and its object, if that is known
}

func sizeName(large bool) string {
	if large {
		return "large"
	}
	return "small"
}

// repeat runs a repeater until ctx ends.
func (w *workload) repeat(ctx context.Context, id int, large bool, pause time.Duration) {
	r := &repeater{workload: w, large: large, rand: random(1 + id)}
	r.content = newRecipe(r.rand, large)
	for ; ctx.Err() == nil; time.Sleep(pause) {
		r.step(id)
	}
}

func (r *repeater) step(id int) {
	old, oldObject := r.holder, r.object
	deleteOld := func() {}
	if old != nil {
		r.checkObject(old)
		deleter := r.nodes[r.rand.IntN(nimbos)]
		deleteOld = func() {
			r.call(id+1, deleter, func(c *client) (op, error) {
				return c.write(old, op{verb: remove}, func() error { return c.DeleteBlob(c.ctx, old.name) })
			})
		}
	}
	var deleting sync.WaitGroup
	defer deleting.Wait()
	switch n := r.rand.IntN(20); {
	case n < 12: // the object outlives the key that it was written for
		defer deleteOld()
	case n < 17: // the key goes during the upload
		delay := time.Duration(r.rand.Int64N(int64(20*time.Millisecond) + 40*int64(r.content.size)))
		deleting.Go(func() {
			time.Sleep(delay)
			deleteOld()
		})
	case n < 19: // the upload meets the collector
		deleteOld()
		time.Sleep(time.Duration(r.rand.Int64N(int64(2 * retention))))
	default: // the key has to last to the end
		r.content = newRecipe(r.rand, r.large)
	}

	k := r.addKey()
	data := r.content.bytes()
	version, _ := k.admit(data)
	r.call(id, r.nodes[r.rand.IntN(nimbos)], func(c *client) (op, error) { return c.uploadContent(k, create, data, version) })
	r.holder = k
	r.object = r.checkObject(k)
	if r.object != "" && r.object == oldObject {
		r.repeats.add(sizeName(r.large) + ", shared")
	} else if r.object != "" {
		r.repeats.add(sizeName(r.large) + ", written")
	}
}

func (r *repeater) call(id int, n *node, do func(*client) (op, error)) {
	c := r.newClient(id, n)
	c.rand = r.rand // a deletion draws nothing from it
	defer c.close()
	if c.connect() == nil {
		c.count(do(c))
	}
}

// checkObject returns the key's object, if ZooKeeper shows one. It looks in the bucket, since a local copy would hide a loss.
func (r *repeater) checkObject(k *key) string {
	var record blobstore.Record
	znode, err := r.ZK.Get(r.t.Context(), blobsDir+"/"+k.name)
	if err != nil || json.Unmarshal(znode.Data, &record) != nil {
		return ""
	}
	if len(r.Objects("objects/"+record.Object)) == 0 {
		r.t.Errorf("%s has the object %s, which is not in the bucket", k.name, record.Object)
	}
	return record.Object
}

// addKey returns a new key that is not hot.
func (w *workload) addKey() *key {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.newKey(0)
}

// checkSharing fails if the run has not tested what it is meant to.
func (w *workload) checkSharing() {
	for _, large := range []bool{false, true} {
		if w.repeats.total(sizeName(large)+", shared") == 0 {
			w.t.Errorf("no %s upload shared an object", sizeName(large))
		}
	}
}

// currentObjects returns the names in the bucket of the objects that keys have.
func (c *cluster) currentObjects() (map[string]bool, error) {
	names := map[string]bool{}
	for path, znode := range c.Znodes(blobsDir) {
		var record blobstore.Record
		if err := json.Unmarshal(znode.Data, &record); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		names["objects/"+record.Object] = true
	}
	return names, nil
}
