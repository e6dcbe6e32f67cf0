package blobstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

const (
	checkInterval = 10 * time.Second
	// checkValidity is how long after a check began a write may still be acknowledged on its word.
	checkValidity = 12 * time.Second
	checkTimeout  = 30 * time.Second
)

// runRecover is the way out of a mismatch in which the bucket is right.
const runRecover = "run `nimbo blobstore recover` for the blobs alone, or run `nimbo recover` to bring back the topologies too"

// The states of a store in ZooKeeper.
const (
	stateInitialising = "initialising"
	stateReady        = "ready"
	stateRecovering   = "recovering"
)

// identity is what a bucket and ZooKeeper have to agree on.
type identity struct {
	Store      string `json:"store"`
	Generation int64  `json:"generation"`
}

// format is the bucket's side of the pair.
type format struct {
	Format       int `json:"format"`
	OldestWriter int `json:"oldest_writer"`
	identity
	Owner coord.Location `json:"owner"`
}

// registration is ZooKeeper's side of the pair.
type registration struct {
	identity
	State string `json:"state"`

	version int32
}

// pairing is what the latest checks found.
type pairing struct {
	flight singleflight.Group
	// mayInitialise is set by Pair. A maintenance command never calls that, so it cannot make a store by mistake.
	mayInitialise atomic.Bool

	mu       sync.Mutex
	identity identity  // of the latest check that passed
	session  int64     // in which it ran
	began    time.Time // zero when a check has failed since
	failure  error     // of the latest check
	mismatch *mismatch // stands until a check passes
	newest   Revision  // the highest head that this process has read
	rewound  bool      // it has read a lower one since, and no check has passed after that
}

// mismatch is an ErrMismatch that names both sides and the way out.
type mismatch struct {
	detail string
	stale  bool // ZooKeeper has gone back in time, so even what it has is wrong
}

func (m *mismatch) Error() string { return ErrMismatch.Error() + ": " + m.detail }
func (m *mismatch) Unwrap() error { return ErrMismatch }

func recovered(generation int64) error {
	return &mismatch{detail: fmt.Sprintf("a recovery has moved the store to generation %d", generation)}
}

// Pair checks that the bucket and ZooKeeper belong together. When both are empty it makes them a new store.
// The first call also refuses a bucket that cannot keep the guarantees.
func (s *Store) Pair(ctx context.Context) error {
	first := !s.pairing.mayInitialise.Swap(true)
	if err := s.check(ctx); err != nil || !first {
		return err
	}
	return s.refuseUnfit(ctx, bucket.Learn)
}

// check shares a check that is under way.
func (s *Store) check(ctx context.Context) error {
	result := s.pairing.flight.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
		defer cancel()
		began := time.Now()
		id, session, err := s.compare(ctx)
		if errors.Is(err, ErrMismatch) {
			// The sides are read one after the other, so another process's first start or recovery can look like this.
			id, session, err = s.compare(ctx)
		}

		p := &s.pairing
		p.mu.Lock()
		defer p.mu.Unlock()
		p.began, p.failure = time.Time{}, err
		if err == nil {
			p.identity, p.session, p.began, p.mismatch = id, session, began, nil
			if p.rewound { // what ZooKeeper forgot was never in the bucket, and so never acknowledged
				p.newest, p.rewound = Revision{}, false
			}
		} else if m, ok := errors.AsType[*mismatch](err); ok {
			s.noteMismatch(m)
		}
		return nil, err
	})
	select {
	case r := <-result:
		return r.Err
	case <-ctx.Done():
		return fmt.Errorf("check %s: %w", s.bucket, context.Cause(ctx))
	}
}

// noteMismatch needs the pairing's lock.
func (s *Store) noteMismatch(m *mismatch) {
	p := &s.pairing
	if p.mismatch == nil && p.identity.Store != "" {
		s.log.Error("writing and collecting have stopped", "error", m)
	}
	p.mismatch = m
}

func (s *Store) compare(ctx context.Context) (id identity, session int64, err error) {
	f, err := s.readFormat(ctx)
	if err != nil {
		return id, 0, err
	}
	if session, err = s.zk.Session(ctx); err != nil {
		return id, 0, err
	}
	if err := s.zk.Sync(ctx); err != nil {
		return id, 0, err
	}
	r, err := s.readRegistration(ctx)
	if err != nil {
		return id, 0, err
	}
	known := s.known().Store
	if s.pairing.mayInitialise.Load() && known == "" && (r == nil && f == nil || r != nil && r.State == stateInitialising) {
		if f, r, err = s.initialise(ctx, f, r); err != nil {
			return id, 0, err
		}
	}
	if detail := s.differences(f, r); detail != "" {
		return id, 0, &mismatch{detail: detail}
	}
	if known != "" && known != f.Store {
		return id, 0, &mismatch{detail: fmt.Sprintf("%s and %s now hold store %s, not %s; restart Nimbo to use it",
			s.bucket, s.zk.Location(), f.Store, known)}
	}
	return f.identity, session, s.checkHead(ctx)
}

// differences explains why the two sides are no pair. Nil stands for an empty side.
func (s *Store) differences(f *format, r *registration) string {
	b, zk := s.bucket, s.zk.Location()
	switch {
	case f == nil && r == nil:
		return fmt.Sprintf("neither %s nor %s holds a store; check nimbo.store.url and storm.zookeeper.*, "+
			"or start a Nimbus to create one", b, zk)
	case f == nil:
		return fmt.Sprintf("%s belongs to store %s, but %s has no %s; correct nimbo.store.url, or, "+
			"if the bucket is lost for good, run `nimbo blobstore reset` to start with no blobs", zk, r.Store, b, formatName)
	case f.OldestWriter > formatVersion:
		return fmt.Sprintf("%s has format %d, and this Nimbo writes format %d; upgrade Nimbo before it uses %s",
			b, f.Format, formatVersion, zk)
	case r == nil && !sameEnsemble(f.Owner, zk):
		return fmt.Sprintf("%s holds store %s of %s, but %s has no store; give this cluster its own nimbo.store.url, or, "+
			"if it replaces the other, run `nimbo blobstore recover --take-over` for the blobs alone, or `nimbo recover --take-over` for the topologies too", b, f.Store, f.Owner, zk)
	case r == nil:
		return fmt.Sprintf("%s holds store %s, but %s is empty; %s", b, f.Store, zk, runRecover)
	case f.Store != r.Store:
		return fmt.Sprintf("%s holds store %s of %s, but %s belongs to store %s; correct nimbo.store.url or storm.zookeeper.*",
			b, f.Store, f.Owner, zk, r.Store)
	case r.State != stateReady:
		return fmt.Sprintf("store %s in %s is still %s in %s; wait for that to end, or %s", f.Store, b, r.State, zk, runRecover)
	case f.Generation != r.Generation && !sameEnsemble(f.Owner, zk):
		return fmt.Sprintf("%s was taken over by %s at generation %d, and %s is at generation %d; "+
			"stop this cluster, or take the store back with `nimbo recover --take-over`", b, f.Owner, f.Generation, zk, r.Generation)
	case f.Generation != r.Generation:
		return fmt.Sprintf("%s is at generation %d, but %s is at generation %d; %s", b, f.Generation, zk, r.Generation, runRecover)
	}
	return ""
}

// checkHead looks for a record that ZooKeeper has forgotten.
func (s *Store) checkHead(ctx context.Context) error {
	h, err := s.readHead(ctx)
	if err != nil {
		return err
	}
	entries, err := s.listRecords(ctx, h.Revision)
	if err != nil || len(entries) == 0 {
		return err
	}
	// These may be commits made since the head was read.
	newest := entries[len(entries)-1].revision
	if h, err = s.readHead(ctx); err != nil || newest.Compare(h.Revision) <= 0 {
		return err
	}
	return &mismatch{stale: true, detail: fmt.Sprintf(
		"%s has revision %s, but %s ends at %s, as if restored from an old snapshot; %s", s.bucket, newest, s.zk.Location(), h.Revision, runRecover)}
}

// writable returns the store's generation if a recent check, in this session, found a pair.
func (s *Store) writable(ctx context.Context) (generation int64, err error) {
	session, err := s.zk.Session(ctx)
	if err != nil {
		return 0, err
	}
	for range 3 {
		p := &s.pairing
		p.mu.Lock()
		fresh, generation := p.session == session && !p.rewound && time.Since(p.began) < checkValidity, p.identity.Generation
		p.mu.Unlock()
		if fresh {
			return generation, nil
		}
		if err := s.check(ctx); err != nil {
			return 0, err
		}
		if session, err = s.zk.Session(ctx); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("%s or ZooKeeper answers too slowly to be checked", s.bucket)
}

func (s *Store) known() identity {
	s.pairing.mu.Lock()
	defer s.pairing.mu.Unlock()
	return s.pairing.identity
}

func (s *Store) standingMismatch() *mismatch {
	s.pairing.mu.Lock()
	defer s.pairing.mu.Unlock()
	return s.pairing.mismatch
}

// checkCurrent fails when the records in ZooKeeper are known to be out of date.
func (s *Store) checkCurrent() error {
	if m := s.standingMismatch(); m != nil && m.stale {
		return m
	}
	return nil
}

// checkComplete fails when a key that ZooKeeper lacks may exist all the same. It needs no bucket while all is well.
func (s *Store) checkComplete(ctx context.Context) error {
	if m := s.standingMismatch(); m != nil {
		return m
	}
	r, err := s.readRegistration(ctx)
	if err != nil || r != nil && r.State == stateReady {
		return err
	}
	return s.check(ctx)
}

// readFormat returns nil when the bucket has no store.
func (s *Store) readFormat(ctx context.Context) (*format, error) {
	data, err := bucket.ReadAll(ctx, s.bucket, formatName)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var f format
	if decodeJSON(formatName, data, &f) != nil || f.Store == "" {
		return nil, &mismatch{detail: fmt.Sprintf("%s has a %s that Nimbo did not write; give the store a prefix of its own",
			s.bucket, formatName)}
	}
	return &f, nil
}

// readRegistration returns nil when ZooKeeper has no store.
func (s *Store) readRegistration(ctx context.Context) (*registration, error) {
	node, err := s.zk.Get(ctx, storePath)
	if errors.Is(err, coord.ErrNoNode) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := &registration{version: node.Version}
	return r, decodeJSON(storePath, node.Data, r)
}
