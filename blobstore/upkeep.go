package blobstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/loop"
)

// Run keeps the store in order until ctx ends: it checks the pairing and finishes commits that others left undone.
// It returns an error only if the first verdict on the pairing is a mismatch or an unfit bucket. A later one stops writes instead.
func (s *Store) Run(ctx context.Context) (verdict error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var tasks sync.WaitGroup
	tasks.Go(func() {
		loop.Run(ctx, s.log, "checking the store", func(ctx context.Context) error {
			err := s.watchPairing(ctx)
			if (errors.Is(err, ErrMismatch) || errors.Is(err, bucket.ErrUnfit)) && s.known().Store == "" {
				verdict = err
				stop()
			}
			return err
		})
	})
	tasks.Go(func() {
		interval := min(max(s.retention, time.Second), checkInterval)
		loop.Every(ctx, s.log, "tidying the commit log", interval, func(ctx context.Context) error {
			if paired := s.known().Store != "" && s.standingMismatch() == nil; !paired {
				return nil
			}
			return s.tidyLog(ctx)
		})
	})
	tasks.Wait()
	return verdict
}

// watchPairing checks once, and waits until the next check is due: on time, on a new session, or when a recovery begins.
func (s *Store) watchPairing(ctx context.Context) error {
	changed, err := s.zk.Watch(ctx, storePath)
	if err != nil {
		return err
	}
	if err := s.Pair(ctx); err != nil {
		return err
	}
	select {
	case <-changed:
	case <-time.After(checkInterval):
	case <-ctx.Done():
	}
	return nil
}
