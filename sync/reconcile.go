package blobsync

import (
	"context"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	parallelFetches = 8
	// minPause is the least time between two passes. Under a stream of commits, each pass deals with many.
	minPause = 50 * time.Millisecond
)

// reconciler brings the mirror in line with the store. Every pass compares all of both, so a notification only makes
// the next pass come sooner, and none can be missed.
type reconciler struct {
	*Mirror
	publisher publisher
	scanned   time.Time
	queued    loop.Signal

	// Guarded by the Mirror's lock.
	queue  []*blobstore.Record // to fetch, from the end
	failed map[string]bool     // objects not to try again until the next scan
}

// Run reconciles the directory with the store until ctx ends: on every change, and at the sync interval regardless.
func (m *Mirror) Run(ctx context.Context) {
	r := &reconciler{Mirror: m, publisher: publisher{zk: m.zk}, queued: loop.NewSignal()}
	var workers sync.WaitGroup
	for range parallelFetches {
		workers.Go(func() { r.prefetch(ctx) })
	}
	loop.Run(ctx, m.log, "syncing local copies", r.step)
	workers.Wait()
}

func (r *reconciler) step(ctx context.Context) error {
	began := time.Now()
	committed, err := r.store.Changed(ctx)
	if err != nil {
		return err
	}
	if err := coord.MakeDirs(ctx, r.zk, membersDir); err != nil {
		return err
	}
	joined, err := r.zk.WatchChildren(ctx, membersDir)
	if err != nil {
		return err
	}
	if time.Since(r.scanned) >= r.interval {
		if err := r.scan(); err != nil {
			return err
		}
	}
	if err := r.pass(ctx); err != nil {
		return err
	}
	loop.Sleep(ctx, max(minPause, min(4*time.Since(began), time.Second)))
	select {
	case <-committed:
	case <-joined:
	case <-r.changed:
	case <-time.After(r.interval - time.Since(r.scanned)):
	case <-ctx.Done():
	}
	return nil
}

// scan makes the mirror's idea of its files true, and has the next pass repeat all that it claims.
func (r *reconciler) scan() error {
	began := time.Now()
	if err := r.dir.claim(); err != nil {
		return err
	}
	entries, err := r.dir.entries()
	if err != nil {
		return err
	}
	files := copiesAmong(entries)
	r.mu.Lock()
	defer r.mu.Unlock()
	whole := make(map[string]bool, len(files))
	for _, file := range files {
		if c := r.copies[file.Name()]; c == nil {
			r.dir.remove(file.Name())
		} else {
			whole[c.object] = file.Size() == c.size
		}
	}
	for object, c := range r.copies {
		if !whole[object] && c.fetch == nil && c.completed.Before(began) {
			r.drop(c)
		}
	}
	r.scanned, r.failed, r.publisher.session = began, map[string]bool{}, 0
	return nil
}

func (r *reconciler) pass(ctx context.Context) error {
	began := time.Now()
	records, revision, err := r.store.Records(ctx)
	if err != nil {
		return err
	}
	members, err := r.members(ctx)
	if err != nil {
		return err
	}
	member := Member{Address: r.self, Revision: revision, Scanned: r.scanned.UTC().Truncate(time.Second)}
	claims := r.compare(records, newPlacement(members, memberName(r.self)), began, &member)
	r.member.Store(&member)
	r.queued.Raise()
	return r.publisher.publish(ctx, member, claims)
}

// compare queues what is missing, drops what no record points at, and counts the rest.
func (r *reconciler) compare(records []*blobstore.Record, place placement, read time.Time, member *Member) (claims []claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = nil
	missing := map[string]bool{} // keys can share an object
	for _, record := range records {
		c := r.copies[record.Object]
		if c != nil && c.fetch == nil && c.size != record.Size { // left so by an earlier process
			r.drop(c)
			c = nil
		} else if c != nil {
			c.wanted = read
		}
		factor := int(record.Replication)
		if factor <= 0 {
			factor = r.factor
		}
		if (c == nil || c.fetch != nil) && !missing[record.Object] && place.chosen(record.Object, factor) {
			missing[record.Object] = true
			member.Missing++
			r.queue = append(r.queue, record)
		}
	}
	// The newest go first: a submit may be waiting for them.
	slices.SortFunc(r.queue, func(a, b *blobstore.Record) int { return a.Revision.Compare(b.Revision) })
	for _, c := range r.copies {
		switch {
		case c.fetch != nil:
		case c.wanted.Before(read) && c.completed.Before(read):
			r.drop(c)
		default:
			member.Copies, member.Bytes = member.Copies+1, member.Bytes+c.size
			claims = append(claims, claimOf(c.object))
		}
	}
	return claims
}

func (r *reconciler) prefetch(ctx context.Context) {
	for {
		record, f := r.startNext()
		if f == nil {
			select {
			case <-r.queued:
				continue
			case <-ctx.Done():
				return
			}
		}
		r.queued.Raise() // for the next worker
		select {
		case <-f.done:
		case <-ctx.Done():
			return
		}
		if f.err != nil {
			r.log.Warn("cannot fetch a local copy", "key", record.Key, "error", f.err)
			r.mu.Lock()
			r.failed[record.Object] = true
			r.mu.Unlock()
		}
	}
}

// startNext never evicts: a copy that a client asked for is worth more than one that none has.
func (r *reconciler) startNext() (*blobstore.Record, *fetch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		record := r.queue[len(r.queue)-1]
		r.queue = r.queue[:len(r.queue)-1]
		if r.copies[record.Object] != nil || r.failed[record.Object] || r.committing[record.Size] > 0 ||
			r.bytes+record.Size > r.maxBytes {
			continue
		}
		if c, err := r.startFetch(record.Content); err == nil {
			return record, c.fetch
		}
	}
	return nil, nil
}

// placement chooses an object's holders by rendezvous hashing, so a Nimbus that comes or goes moves only its own share.
type placement struct {
	self    uint64
	members []uint64
}

func newPlacement(members []string, self string) placement {
	hash := func(name string) uint64 {
		h := fnv.New64a()
		_, _ = h.Write([]byte(name))
		return h.Sum64()
	}
	p := placement{self: hash(self)}
	for _, name := range members {
		p.members = append(p.members, hash(name))
	}
	return p
}

// chosen reports whether this Nimbus is among the factor members that score highest for the object.
func (p placement) chosen(object string, factor int) bool {
	id := uint64(claimOf(object))
	score := func(member uint64) uint64 { // the finalizer of SplitMix64
		x := member ^ id
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		return x ^ x>>31
	}
	ahead := 0
	for _, member := range p.members {
		if score(member) > score(p.self) {
			ahead++
		}
	}
	return ahead < factor
}
