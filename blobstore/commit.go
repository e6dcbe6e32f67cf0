package blobstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	maxBatch = 256
	// batchTimeout bounds the attempts at one batch, and the search for the outcome of one whose reply was lost.
	batchTimeout = time.Minute
)

// A change is a commit that waits for its turn.
type change struct {
	key    string
	source string // another key that next needs to see, if any
	// next returns the key's new record, or why there is none. It may be called again with a later view.
	next       func(view) (Record, error)
	conditions []coord.Op
	imported   bool

	ctx        context.Context
	generation int64
	record     *Record
	done       chan error
}

// view is the state that a change builds on. A nil record is an absent key.
type view struct {
	head            head
	current, source *Record
}

// commitQueue lets the concurrent commits of a process share one transaction.
type commitQueue struct {
	mu      sync.Mutex
	waiting []*change
	running bool
}

// commit applies the change in ZooKeeper, then makes it durable in the bucket.
func (s *Store) commit(ctx context.Context, c *change) (_ *Record, err error) {
	if c.generation, err = s.writable(ctx); err != nil {
		return nil, err
	}
	c.ctx, c.done = ctx, make(chan error, 1)
	q := &s.commits
	q.mu.Lock()
	q.waiting = append(q.waiting, c)
	if !q.running {
		q.running = true
		go s.runCommits()
	}
	q.mu.Unlock()

	select {
	case err = <-c.done:
	case <-ctx.Done():
		err = fmt.Errorf("gave up waiting for the commit of %q, which may still happen: %w", c.key, context.Cause(ctx))
	}
	if err != nil {
		return nil, err
	}
	crashpoint.At("commit.applied")
	if err := s.makeDurable(ctx, c.record); err != nil {
		return nil, fmt.Errorf("the change to %q took effect, but is not known to be durable yet: %w", c.key, err)
	}
	crashpoint.At("commit.copied")
	return c.record, nil
}

func (s *Store) makeDurable(ctx context.Context, r *Record) error {
	if err := s.copyRecord(ctx, r); err != nil {
		return err
	}
	// A recovery may have listed the bucket before the record got there.
	generation, err := s.writable(ctx)
	if err == nil && generation != r.Revision.Generation {
		return recovered(generation)
	}
	return err
}

func (s *Store) runCommits() {
	for batch := s.commits.take(); batch != nil; batch = s.commits.take() {
		ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
		var err error
		for attempt := 0; err == nil && len(batch) > 0; attempt++ {
			if attempt > 0 { // Nimbuses that lost the race for the head spread out
				time.Sleep(rand.N(2 * time.Millisecond))
			}
			batch, err = s.attempt(ctx, batch)
		}
		for _, c := range batch {
			c.done <- err
		}
		cancel()
	}
}

// take returns the next batch, which changes no key twice, or nil to end the run.
func (q *commitQueue) take() (batch []*change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	keys := map[string]bool{}
	q.waiting = slices.DeleteFunc(q.waiting, func(c *change) bool {
		if keys[c.key] || len(batch) == maxBatch {
			return false
		}
		keys[c.key], batch = true, append(batch, c)
		return true
	})
	q.running = batch != nil
	return batch
}

// attempt sends one transaction and answers the changes that it settles. It returns the others.
func (s *Store) attempt(ctx context.Context, batch []*change) (left []*change, err error) {
	h, nodes, err := s.readState(ctx, batch)
	if err != nil {
		return batch, err
	}
	var sent []*change
	ops, owners, size := []coord.Op{h.set()}, []*change{nil}, 1024
	for _, c := range batch {
		own, err := c.plan(h, nodes)
		if err != nil {
			c.done <- err
			continue
		}
		for _, op := range own {
			size += op.Size()
		}
		if size > coord.MaxRequest && len(sent) > 0 {
			left = append(left, c)
			continue
		}
		h.Sequence++
		sent, ops, owners = append(sent, c), append(ops, own...), append(owners, slices.Repeat([]*change{c}, len(own))...)
	}
	if len(sent) == 0 {
		return nil, nil
	}
	ops[0] = h.set()

	err = s.zk.Multi(ctx, ops...)
	landed := err == nil
	if failed, ok := errors.AsType[*coord.OpError](err); ok && failed.Index > 0 {
		culprit := owners[failed.Index]
		culprit.done <- err
		sent, err = slices.DeleteFunc(sent, func(c *change) bool { return c == culprit }), nil
	} else if errors.Is(err, coord.ErrVersion) {
		err = nil
	} else if errors.Is(err, coord.ErrUncertain) {
		landed, err = s.settle(ctx, h.version, sent[0].record)
	}
	if !landed {
		return append(sent, left...), err
	}
	for _, c := range sent {
		c.done <- nil
	}
	return left, nil
}

// blobNodes holds the data of keys' nodes, by name.
type blobNodes map[string][]byte

func (nodes blobNodes) record(key string) (*Record, error) {
	data, ok := nodes[escapeKey(key)]
	if !ok {
		return nil, nil
	}
	return decodeRecord(blobPath(key), data)
}

// readState reads the head before the keys, so that a transaction built on keys that have since changed fails.
func (s *Store) readState(ctx context.Context, batch []*change) (head, blobNodes, error) {
	h, err := s.readHead(ctx)
	if err != nil {
		return h, nil, err
	}
	var names []string
	for _, c := range batch {
		names = append(names, escapeKey(c.key))
		if c.source != "" {
			names = append(names, escapeKey(c.source))
		}
	}
	nodes := blobNodes{}
	return h, nodes, coord.Each(ctx, s.zk, blobsDir, names, func(name string, node coord.Node) error {
		nodes[name] = node.Data
		return nil
	})
}

// plan makes c.record the revision after h, and returns the operations that commit it.
func (c *change) plan(h head, nodes blobNodes) ([]coord.Op, error) {
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	if h.Generation != c.generation {
		return nil, recovered(h.Generation)
	}
	current, err := nodes.record(c.key)
	if err != nil {
		return nil, err
	}
	source, err := nodes.record(c.source)
	if err != nil {
		return nil, err
	}
	r, err := c.next(view{head: h, current: current, source: source})
	if err != nil {
		return nil, err
	}
	r.Format, r.Key, r.Operation, r.Time = formatVersion, c.key, newID(), time.Now().UTC().Truncate(time.Millisecond)
	r.Revision, r.Imported = Revision{Generation: h.Generation, Sequence: h.Sequence + 1}, c.imported
	data, err := r.encode()
	if err != nil {
		return nil, err
	}
	c.record = &r

	write := coord.Create(blobPath(c.key), data)
	if r.Deleted {
		write = coord.Delete(blobPath(c.key), coord.AnyVersion)
	} else if current != nil {
		write = coord.Set(blobPath(c.key), data, coord.AnyVersion)
	}
	return append([]coord.Op{write, coord.Create(logPath(r.Revision.Sequence), data)}, c.conditions...), nil
}

// settle finds out whether a transaction whose reply was lost happened. Once the head has left the version that the
// transaction expects, it cannot happen any more, and the log has the answer.
func (s *Store) settle(ctx context.Context, version int32, first *Record) (landed bool, err error) {
	h, err := s.readHead(ctx)
	for err != nil || h.version == version {
		if err == nil {
			err = s.zk.Multi(ctx, h.set())
		}
		if err != nil && !errors.Is(err, coord.ErrVersion) && !loop.Sleep(ctx, 100*time.Millisecond) {
			return false, coord.ErrUncertain
		}
		h, err = s.readHead(ctx)
	}
	if h.Compare(first.Revision) < 0 {
		return false, nil
	}
	logged, err := s.readLog(ctx, first.Revision.Sequence, first.Revision.Sequence)
	if err != nil {
		return false, fmt.Errorf("%w: %w", coord.ErrUncertain, err)
	}
	return logged[0].Operation == first.Operation, nil
}
