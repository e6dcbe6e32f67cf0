package blobstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	maxBatch = 256
	// maxTransaction leaves room for the head in a request to ZooKeeper.
	maxTransaction = coord.MaxRequest - 1024
	// batchTimeout bounds the attempts at one batch, and the search for the outcome of one whose reply was lost.
	batchTimeout = time.Minute
)

// A change is one key's part in a transaction.
type change struct {
	key    string
	source string // another key that next needs to see, if any
	// next returns the key's new record, or why there is none. It may be called again with a later view.
	next       func(view) (Record, error)
	conditions []coord.Op
	imported   bool
}

// A transaction is changes to different keys that are committed together, with consecutive revisions.
type transaction struct {
	changes    []*change
	required   []string // keys that have to exist
	conditions []coord.Op

	ctx        context.Context
	generation int64
	records    []*Record // one for each change
	done       chan error
}

// view is the state that a change builds on. A nil record is an absent key.
type view struct {
	head            head
	current, source *Record
}

// commitQueue lets the concurrent transactions of a process share one of ZooKeeper's.
type commitQueue struct {
	mu      sync.Mutex
	waiting []*transaction
	running bool
}

// commit applies the change in ZooKeeper, then makes it durable in the bucket.
func (s *Store) commit(ctx context.Context, c *change) (*Record, error) {
	records, err := s.apply(ctx, &transaction{changes: []*change{c}})
	if err != nil {
		return nil, err
	}
	crashpoint.At("commit.applied")
	if err := s.MakeDurable(ctx, records...); err != nil {
		return nil, err
	}
	crashpoint.At("commit.copied")
	return records[0], nil
}

// apply commits in ZooKeeper alone.
func (s *Store) apply(ctx context.Context, t *transaction) (_ []*Record, err error) {
	if t.generation, err = s.awaitWritable(ctx); err != nil {
		return nil, err
	}
	t.ctx = ctx
	t.done = make(chan error, 1)
	q := &s.commits
	q.mu.Lock()
	q.waiting = append(q.waiting, t)
	if !q.running {
		q.running = true
		go s.runCommits()
	}
	q.mu.Unlock()

	select {
	case err = <-t.done:
	case <-ctx.Done():
		err = fmt.Errorf("gave up waiting for the commit of %q, which may still happen: %w", t.changes[0].key, context.Cause(ctx))
	}
	if err != nil {
		return nil, err
	}
	for _, r := range t.records { // before the catalog has them, since the same bytes often come again at once
		s.twins.replace(nil, r)
	}
	return t.records, nil
}

// MakeDurable copies the records that Apply returned to the bucket. If it fails, a running Nimbus copies them later.
func (s *Store) MakeDurable(ctx context.Context, records ...*Record) error {
	if len(records) == 0 {
		return nil
	}
	if err := s.copyInGeneration(ctx, records); err != nil {
		return fmt.Errorf("the change to %q took effect, but is not known to be durable yet: %w", records[0].Key, err)
	}
	return nil
}

func (s *Store) copyInGeneration(ctx context.Context, records []*Record) error {
	err := inParallel(ctx, records, func(ctx context.Context, r *Record) error {
		return s.rideOut(ctx, func() error { return s.copyRecord(ctx, r) })
	})
	if err != nil {
		return err
	}
	// A recovery may have listed the bucket before the records got there.
	generation, err := s.awaitWritable(ctx)
	if err == nil && generation != records[0].Revision.Generation {
		return recovered(generation)
	}
	return err
}

func (s *Store) runCommits() {
	for batch := s.commits.take(); batch != nil; batch = s.commits.take() {
		ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
		var err error
		retries := raceForHead()
		for attempt := 0; err == nil && len(batch) > 0; attempt++ {
			if attempt > 0 {
				retries.Wait(ctx)
			}
			batch, err = s.attempt(ctx, batch)
		}
		for _, t := range batch {
			t.done <- err
		}
		cancel()
	}
}

// raceForHead spreads out those who lost the race for the head. Long pauses would leave it to those who never lose.
func raceForHead() loop.Backoff {
	return loop.Backoff{First: 500 * time.Microsecond, Longest: 16 * time.Millisecond}
}

// take returns the next batch, or nil to end the run. No transaction in it reads a key that an earlier one changes.
func (q *commitQueue) take() (batch []*transaction) {
	q.mu.Lock()
	defer q.mu.Unlock()
	changed := map[string]bool{}
	q.waiting = slices.DeleteFunc(q.waiting, func(t *transaction) bool {
		if len(batch) == maxBatch || slices.ContainsFunc(t.reads(), func(key string) bool { return changed[key] }) {
			return false
		}
		for _, c := range t.changes {
			changed[c.key] = true
		}
		batch = append(batch, t)
		return true
	})
	q.running = batch != nil
	return batch
}

// reads returns the keys that the transaction depends on.
func (t *transaction) reads() []string {
	keys := slices.Clone(t.required)
	for _, c := range t.changes {
		keys = append(keys, c.key)
		if c.source != "" {
			keys = append(keys, c.source)
		}
	}
	return keys
}

// attempt sends one request to ZooKeeper and answers the transactions that it decides. It returns the others.
func (s *Store) attempt(ctx context.Context, batch []*transaction) (left []*transaction, err error) {
	h, nodes, err := s.readState(ctx, batch)
	if err != nil {
		return batch, err
	}
	var sent []*transaction
	ops := []coord.Op{h.set()}
	owners := []*transaction{nil} // of ops
	room := maxTransaction
	for _, t := range batch {
		own, size, err := t.plan(h, nodes)
		switch {
		case err != nil:
			t.done <- err
		case size > room:
			left = append(left, t)
		default:
			room -= size
			h.Sequence += int64(len(t.changes))
			sent = append(sent, t)
			ops = append(ops, own...)
			owners = append(owners, slices.Repeat([]*transaction{t}, len(own))...)
		}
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
		sent = slices.DeleteFunc(sent, func(t *transaction) bool { return t == culprit })
		err = nil
	} else if errors.Is(err, coord.ErrVersion) {
		err = nil
	} else if errors.Is(err, coord.ErrUncertain) {
		landed, err = s.findOutcome(ctx, h.version, sent[0].records[0])
	}
	if !landed {
		return append(sent, left...), err
	}
	for _, t := range sent {
		t.done <- nil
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
func (s *Store) readState(ctx context.Context, batch []*transaction) (head, blobNodes, error) {
	h, err := s.readHead(ctx)
	if err == nil && s.wentBack() {
		err = s.check(ctx)
	}
	if err != nil {
		return h, nil, err
	}
	var names []string
	for _, t := range batch {
		for _, key := range t.reads() {
			names = append(names, escapeKey(key))
		}
	}
	nodes := blobNodes{}
	return h, nodes, coord.Each(ctx, s.zk, blobsDir, names, func(name string, node coord.Node) error {
		nodes[name] = node.Data
		return nil
	})
}

// plan makes t.records the revisions after h, and returns the operations that commit them.
func (t *transaction) plan(h head, nodes blobNodes) (ops []coord.Op, size int, err error) {
	if err := t.ctx.Err(); err != nil {
		return nil, 0, err
	}
	if h.Generation != t.generation {
		return nil, 0, recovered(h.Generation)
	}
	for _, key := range t.required {
		if _, exists := nodes[escapeKey(key)]; !exists {
			return nil, 0, notFound(key)
		}
	}
	t.records = nil
	for _, c := range t.changes {
		r, own, err := c.plan(h, nodes)
		if err != nil {
			return nil, 0, err
		}
		h.Sequence++
		t.records = append(t.records, r)
		ops = append(ops, own...)
	}
	ops = append(ops, t.conditions...)
	for _, op := range ops {
		size += op.Size()
	}
	if size > maxTransaction {
		return nil, 0, fmt.Errorf("%w: it has %d bytes", coord.ErrTooLarge, size)
	}
	return ops, size, nil
}

// plan returns the key's record for the revision after h, and the operations that commit it.
func (c *change) plan(h head, nodes blobNodes) (*Record, []coord.Op, error) {
	current, err := nodes.record(c.key)
	if err != nil {
		return nil, nil, err
	}
	source, err := nodes.record(c.source)
	if err != nil {
		return nil, nil, err
	}
	r, err := c.next(view{head: h, current: current, source: source})
	if err != nil {
		return nil, nil, err
	}
	r.Format = formatVersion
	r.Key = c.key
	r.Revision = Revision{Generation: h.Generation, Sequence: h.Sequence + 1}
	r.Previous = &Revision{}
	if current != nil {
		r.Previous = new(current.Revision)
	}
	r.Operation = newID()
	r.Imported = c.imported
	r.Time = time.Now().UTC().Truncate(time.Millisecond)
	data, err := r.encode()
	if err != nil {
		return nil, nil, err
	}

	write := coord.Create(blobPath(c.key), data)
	if r.Deleted {
		write = coord.Delete(blobPath(c.key), coord.AnyVersion)
	} else if current != nil {
		write = coord.Set(blobPath(c.key), data, coord.AnyVersion)
	}
	return &r, append([]coord.Op{write, coord.Create(logPath(r.Revision.Sequence), data)}, c.conditions...), nil
}

// findOutcome finds out whether a transaction whose reply was lost happened. Once the head has left the version that the
// transaction expects, it cannot happen any more, and the log has the answer.
func (s *Store) findOutcome(ctx context.Context, version int32, first *Record) (landed bool, err error) {
	retries := loop.Backoff{First: 100 * time.Millisecond, Longest: 2 * time.Second}
	h, err := s.readHead(ctx)
	for err != nil || h.version == version {
		if err == nil {
			err = s.zk.Multi(ctx, h.set())
		}
		if err != nil && !errors.Is(err, coord.ErrVersion) && !retries.Wait(ctx) {
			return false, coord.ErrUncertain
		}
		h, err = s.readHead(ctx)
	}
	if h.Compare(first.Revision) < 0 {
		return false, nil
	}
	logged, err := s.readLog(ctx, first.Revision.Sequence, first.Revision.Sequence)
	if err == nil && len(logged) == 0 {
		err = errors.New("the log no longer has that commit")
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", coord.ErrUncertain, err)
	}
	return logged[0].Operation == first.Operation, nil
}
