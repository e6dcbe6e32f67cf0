package nimbus

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const javaPoll = 250 * time.Millisecond

// awaitJava returns when no Java Nimbus is running, which may hold our port, and fails if its blobs are not imported.
// If ZooKeeper gives no answer, it leaves the verdict to confirmHandover.
func (s *service) awaitJava(ctx context.Context) error {
	for waiting := false; ctx.Err() == nil; loop.Sleep(ctx, javaPoll) {
		attempt, cancel := context.WithTimeout(ctx, firstCheckWait)
		err := s.checkHandover(attempt)
		cancel()
		switch {
		case errors.Is(err, handover.ErrJava) && !waiting:
			waiting = true
			s.setUnready("it is waiting for a Java Nimbus to stop")
			s.Log.Warn("waiting: to take over, run `nimbo blobstore import` and stop every Java Nimbus", "reason", err)
		case refuses(err):
			return err
		case err == nil || !waiting:
			s.handedOver = err == nil
			return nil
		}
	}
	return nil
}

// confirmHandover returns when this Nimbus may join the others, or why it must not.
func (s *service) confirmHandover(ctx context.Context) (verdict error) {
	if s.handedOver {
		return nil
	}
	loop.Until(ctx, s.Log, "looking for a Java Nimbus", func(ctx context.Context) error {
		err := s.checkHandover(ctx)
		if refuses(err) || errors.Is(err, handover.ErrJava) {
			verdict, err = err, nil
		}
		return err
	})
	return verdict
}

func (s *service) checkHandover(ctx context.Context) error {
	err := handover.Check(ctx, s.Store, s.ZK)
	if errors.Is(err, handover.ErrNotImported) { // which is also how a ZooKeeper that has lost our nodes looks
		if mismatch := s.Store.Pair(ctx); errors.Is(mismatch, blobstore.ErrMismatch) {
			return mismatch
		}
	}
	return err
}

func refuses(err error) bool {
	return errors.Is(err, handover.ErrNotImported) || errors.Is(err, blobstore.ErrMismatch)
}
