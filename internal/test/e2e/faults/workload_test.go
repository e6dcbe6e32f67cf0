package faults

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	clientsPerNimbo = 5
	keyPrefix       = "key-"
	hotKeys         = 6
	// A key retires after some number of operations below keyLife, or at maxUncertain writes. That keeps each history
	// quick to check, and leaves blobs that have to last to the end.
	keyLife      = 600
	maxUncertain = 5

	// busyNames are changed throughout the faults, each with ownerPause between two changes.
	busyNames  = 4
	ownerPause = 150 * time.Millisecond
	firstOwner = nimbos*clientsPerNimbo + 1 // as a client's id
)

type key struct {
	name string

	mu       sync.Mutex
	history  []op
	contents map[int64][sha256.Size]byte // of every upload, by version
	damaged  map[op]error                // downloads
	life     int
	doubts   int
}

// workload is the clients, and all that they have seen.
type workload struct {
	*cluster
	began    time.Time
	outcomes tally // of operations on blobs
	changes  tally // and on topologies
	deployed tally // by their outcomes
	repeats  tally // of the repeaters' uploads
	owners   []*owner
	crashing sync.Map // ids of the versions that have been made to crash

	mu     sync.Mutex
	keys   []*key
	hot    [hotKeys]*key
	recent []recipe // the latest new contents
}

func newWorkload(c *cluster) *workload { return &workload{cluster: c, began: time.Now()} }

func (w *workload) now() time.Duration { return time.Since(w.began) }

// start runs the clients. Each blob client keeps to one Nimbo, so that a frozen one cannot hold them all up.
func (w *workload) start() (stop func()) {
	for _, s := range w.supervisors {
		s.CrashLoop(w.crashes)
	}
	deployers := w.beginDeploys()
	ctx, cancel := context.WithCancel(w.t.Context())
	pace := time.NewTicker(time.Second / time.Duration(*rate))
	var clients sync.WaitGroup
	for id := range nimbos * clientsPerNimbo {
		clients.Go(func() {
			c := w.newClient(id, w.nodes[id%nimbos])
			defer c.close()
			for ctx.Err() == nil {
				if c.connect() != nil {
					time.Sleep(100 * time.Millisecond)
					continue
				}
				<-pace.C
				c.act()
			}
		})
	}
	clients.Go(func() {
		operator := w.newClient(nimbos*clientsPerNimbo, nil)
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			operator.maintain()
		}
	})
	clients.Go(func() { w.repeat(ctx, firstRepeater, false, 300*time.Millisecond) })
	clients.Go(func() { w.repeat(ctx, firstRepeater+2, true, time.Second) })
	for i := range busyNames {
		o := w.newOwner(fmt.Sprint("busy", i))
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(ownerPause) {
				o.act()
			}
		})
	}
	for _, o := range deployers {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(deployerPause) {
				o.actAsDeployer()
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
		pace.Stop()
	}
}

// hotKey returns one of the keys that the clients contend for.
func (w *workload) hotKey(r *rand.Rand) *key {
	w.mu.Lock()
	defer w.mu.Unlock()
	slot, life := r.IntN(hotKeys), r.IntN(keyLife)
	if k := w.hot[slot]; k == nil || k.retired() {
		w.hot[slot] = w.newKey(life)
	}
	return w.hot[slot]
}

// newKey needs w.mu.
func (w *workload) newKey(life int) *key {
	k := &key{
		name: fmt.Sprint(keyPrefix, len(w.keys)), life: life,
		contents: map[int64][sha256.Size]byte{}, damaged: map[op]error{},
	}
	w.keys = append(w.keys, k)
	return k
}

// anyKey returns a key that has probably retired. There must be one.
func (w *workload) anyKey(r *rand.Rand) *key {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.keys[int(r.Float64()*float64(len(w.keys)))]
}

func (k *key) retired() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.history) > k.life || k.doubts >= maxUncertain
}

func (k *key) record(o op) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.history = append(k.history, o); o.outcome == uncertain {
		k.doubts++
	}
}

// readEverything reads every key on every Nimbo, as part of its history, and returns the blobs that exist. The
// listing has to have those and the topologies' blobs, and no more.
func (w *workload) readEverything(topologies snapshots) map[string]blob {
	blobs := map[string]blob{}
	for i, n := range w.nodes {
		c := w.newClient(i, n)
		var listed []string
		want := topologies.keys()
		for _, k := range w.keys {
			var content, stat op
			c.insist("reading "+k.name, func() (err error) {
				if content, err = c.download(k); isDamage(err) {
					w.t.Errorf("%s is damaged on Nimbo %d: %v", k.name, i, err)
				} else if content.outcome == failed {
					return err
				}
				if stat, err = c.getMeta(k); stat.outcome == failed {
					return err
				}
				return nil
			})
			if i == 0 && stat.outcome == succeeded {
				blobs[k.name] = stat.blob
			}
			if stat.blob != blobs[k.name] || content.version != stat.version {
				w.t.Errorf("%s on Nimbo %d: %v and %v, but Nimbo 0 has %v", k.name, i, content, stat, blobs[k.name])
			}
			if stat.outcome == succeeded {
				want = append(want, k.name)
			}
		}
		c.insist("a listing", func() (err error) {
			listed, err = c.list()
			return err
		})
		if slices.Sort(want); !slices.Equal(listed, want) {
			w.t.Errorf("Nimbo %d lists %v, want %v", i, listed, want)
		}
		c.close()
	}
	return blobs
}

func (w *workload) deleteAll(blobs map[string]blob) {
	c := w.newClient(0, w.nodes[0])
	defer c.close()
	for name := range blobs {
		c.insist("deleting "+name, func() error {
			if err := c.DeleteBlob(c.ctx, name); !isRefusal(err) {
				return err
			}
			return nil
		})
	}
}

// insist repeats calls to a healthy cluster, where a loaded machine can still lose a session.
func (c *client) insist(what string, try func() error) {
	c.await(what, func() error {
		if err := c.connect(); err != nil {
			return err
		}
		return try()
	})
}
