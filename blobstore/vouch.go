package blobstore

import (
	"context"
	"fmt"
	"time"
)

// vouchWait is how long Vouch waits for the bucket.
const vouchWait = 2 * time.Second

// Vouch returns the store's generation, unless there is reason to doubt what ZooKeeper holds now. Where the bucket
// answers, that is a new check of the pair. Where it does not, ZooKeeper has to hold a store, and to agree with all that
// this process has seen of it.
func (s *Store) Vouch(ctx context.Context) (generation int64, err error) {
	unchecked := s.checkAnew(ctx)
	if unchecked == nil {
		return s.known().Generation, nil
	}
	if m := s.standingMismatch(); m != nil {
		return 0, m
	}
	if _, err := s.Head(ctx); err != nil {
		return 0, err
	}
	r, err := s.readRegistration(ctx)
	if err != nil {
		return 0, err
	}
	known := s.known()
	ready := r != nil && r.State == stateReady
	switch {
	case known.Store == "" && !ready:
		return 0, fmt.Errorf("%s holds no store, and the bucket cannot be checked: %w", s.zk.Location(), unchecked)
	case known.Store != "" && (!ready || r.Store != known.Store || r.Generation < known.Generation || s.wentBack()):
		m := &mismatch{stale: true, detail: fmt.Sprintf("%s no longer holds what it did, and %s does not answer; once it does, %s",
			s.zk.Location(), s.bucket, runRecover)}
		s.pairing.mu.Lock()
		defer s.pairing.mu.Unlock()
		s.noteMismatch(m)
		return 0, m
	}
	return r.Generation, nil
}

// checkNewSession keeps a session that no check has passed in from serving an old snapshot. It asks the bucket only if
// the head has gone back.
func (s *Store) checkNewSession(ctx context.Context) error {
	session, err := s.zk.Session(ctx)
	if err != nil {
		return err
	}
	s.pairing.mu.Lock()
	judged := s.pairing.session == 0 || s.pairing.session == session || s.pairing.mismatch != nil
	s.pairing.mu.Unlock()
	if judged {
		return nil
	}
	if _, err := s.Head(ctx); err != nil || !s.wentBack() {
		return err
	}
	_, err = s.Vouch(ctx)
	return err
}

// checkAnew does not go by a check that began before the call.
func (s *Store) checkAnew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, vouchWait)
	defer cancel()
	called := time.Now()
	if err := s.check(ctx); err != nil {
		return err
	}
	s.pairing.mu.Lock()
	fresh := !s.pairing.began.Before(called)
	s.pairing.mu.Unlock()
	if fresh {
		return nil
	}
	return s.check(ctx)
}

func (s *Store) newestSeen() Revision {
	s.pairing.mu.Lock()
	defer s.pairing.mu.Unlock()
	return s.pairing.newest
}

// noteHead takes a head, and the newest that had been seen before it was asked for. A session can outlive the restore
// of a snapshot, so a new session is not the only sign of one.
func (s *Store) noteHead(seen, head Revision) {
	p := &s.pairing
	p.mu.Lock()
	defer p.mu.Unlock()
	if head.Compare(seen) < 0 {
		p.rewound = true
	} else if head.Compare(p.newest) > 0 {
		p.newest = head
	}
}

func (s *Store) wentBack() bool {
	s.pairing.mu.Lock()
	defer s.pairing.mu.Unlock()
	return s.pairing.rewound
}
