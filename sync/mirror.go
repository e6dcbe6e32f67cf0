// Package blobsync keeps a Nimbus's local copies of blobs, which together are its mirror. Their directory is a cache: it
// can be wiped at any time, and a blob that it cannot hold is served straight from the bucket. Each Nimbus reports in
// ZooKeeper which copies it has, and which contents it has found missing from the bucket.
//
// The package is exported for Nimbo's own use; programs should use nimbus/client.
package blobsync

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
)

// Mirror is the local blobs directory.
type Mirror struct {
	dir      *directory
	store    *blobstore.Store
	zk       coord.Client
	log      *slog.Logger
	self     string
	maxBytes int64
	factor   int
	interval time.Duration
	budget   budget
	// probeInterval is the time between two probes of the disk.
	probeInterval time.Duration
	neededKeys    func(context.Context, []*blobstore.Record) map[string]bool // may be nil

	ctx      context.Context // of fetches, which outlive the call that starts them
	stop     context.CancelFunc
	fetchers sync.WaitGroup
	changed  loop.Signal
	parking  parking
	streams  chan struct{} // has an element for each chunk on its way from the bucket
	spooled  atomic.Int64
	report   atomic.Pointer[report] // as of the latest pass
	problem  atomic.Pointer[string] // nil while the disk works
	rescan   atomic.Bool            // the disk has had a problem since the latest scan

	mu       sync.Mutex
	copies   map[string]*localCopy // by object
	recency  list.List             // of the complete copies, most recently used first
	bytes    int64                 // of all copies, fetches under way included
	fetches  map[*fetch]bool       // under way
	fetching int64                 // their bytes
	setbacks map[string]setback    // by object
	// touched has the objects that the next pass has to look at, whatever the store says. It is nil unless Run is running.
	touched map[string]bool
	// needed has the objects that live topologies need, each with its latest commit. The other copies are cold.
	needed map[string]blobstore.Revision
	// Commits after freshAfter may evict cold copies.
	freshAfter blobstore.Revision
	// committing counts, by size, the spools that are about to become copies. Content of such a size is not prefetched.
	committing  map[int64]int
	spools      int       // that are open
	squeezed    time.Time // when an upload last found the disk full
	peakSpooled int64     // the most bytes in spools since that began
}

// localCopy is one object's file. Its fields are guarded by the Mirror's lock.
type localCopy struct {
	object string
	size   int64
	// revision is that of its latest record, once one has been seen.
	revision blobstore.Revision
	fetch    *fetch        // set until the copy is complete
	recent   *list.Element // set from then on
	// completed is when the file got its name.
	completed time.Time
	// verified is the modification time that the file had when its bytes were known to be right.
	verified time.Time

	verifying sync.Mutex
}

// Open locks the directory and takes stock of the copies that an earlier process left there.
// Self is this Nimbus's address.
func Open(settings *conf.Settings, self string, store *blobstore.Store, zk coord.Client, log *slog.Logger) (*Mirror, error) {
	dir, err := openDirectory(settings.BlobsDir)
	if err != nil {
		return nil, err
	}
	m := &Mirror{
		dir: dir, store: store, zk: zk, log: log, self: self,
		maxBytes: settings.MirrorMaxBytes, factor: settings.Store.Replication, interval: settings.SyncInterval,
		budget: processBudget(), probeInterval: probeInterval, changed: loop.NewSignal(),
		copies: map[string]*localCopy{}, fetches: map[*fetch]bool{}, setbacks: map[string]setback{}, committing: map[int64]int{},
	}
	m.parking.limit = m.budget.parked
	m.streams = make(chan struct{}, m.budget.streams)
	m.report.Store(&report{Member: Member{Address: self}})
	m.ctx, m.stop = context.WithCancel(context.Background())
	if err := m.adopt(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Mirror) adopt() error {
	files, err := m.dir.inventory()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, file := range files {
		c := m.add(file.Name(), file.Size())
		c.recent = m.recency.PushFront(c)
	}
	m.trim()
	return err
}

// Close ends the fetches under way and unlocks the directory.
func (m *Mirror) Close() error {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.fetchers.Wait()
	return m.dir.close()
}

// withDescriptor calls open, and once more if idle readers have a descriptor that it lacks.
func (m *Mirror) withDescriptor(open func() (*os.File, error)) (*os.File, error) {
	file, err := open()
	if isShortage(err) && m.parking.closeOldest() {
		return open()
	}
	return file, err
}

// touch needs the lock.
func (m *Mirror) touch(object string) {
	if m.touched != nil {
		m.touched[object] = true
	}
}

// add needs the lock.
func (m *Mirror) add(object string, size int64) *localCopy {
	c := &localCopy{object: object, size: size}
	m.copies[object] = c
	m.bytes += size
	m.touch(object)
	return c
}

// complete marks a copy whose file has just been given its final name. It needs the lock.
func (m *Mirror) complete(c *localCopy, info os.FileInfo) {
	c.fetch, c.recent, c.completed, c.verified = nil, m.recency.PushFront(c), time.Now(), info.ModTime()
	m.setLost(c.object, false)
	m.touch(c.object)
	m.changed.Raise()
}

// drop removes a copy. Those who have it open read on. It needs the lock.
func (m *Mirror) drop(c *localCopy) {
	if m.copies[c.object] != c {
		return
	}
	delete(m.copies, c.object)
	m.bytes -= c.size
	m.touch(c.object)
	if c.recent != nil {
		m.recency.Remove(c.recent)
		m.dir.remove(c.object)
		m.changed.Raise()
	}
}

// discard drops a copy that turned out to be damaged or gone.
func (m *Mirror) discard(c *localCopy, cause error) {
	m.mu.Lock()
	current := c.fetch == nil && m.copies[c.object] == c // a fetch cleans up after itself
	if current {
		m.drop(c)
		m.setBack(c.object)
	}
	m.mu.Unlock()
	if current && !errors.Is(cause, os.ErrNotExist) {
		m.log.Warn("replacing a local copy from the bucket", "object", c.object, "cause", cause)
	}
}
