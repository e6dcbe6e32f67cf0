package nimbus

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	javaPoll = 250 * time.Millisecond
	// verdictWait is how long a call waits to learn whether a Java Nimbus has the cluster.
	verdictWait = 10 * time.Second
)

var errNoVerdict = errors.New("it has yet to learn whether a Java Nimbus has this cluster")

// awaitJava returns when no Java Nimbus is running, which may hold our port, and fails if its blobs are not imported.
// If ZooKeeper cannot be reached, it leaves the verdict to confirmHandover.
func (s *service) awaitJava(ctx context.Context) error {
	connecting, cancel := context.WithTimeout(ctx, firstCheckWait)
	defer cancel()
	if _, err := s.ZK.Session(connecting); err != nil {
		return nil
	}
	for waiting := false; ctx.Err() == nil; loop.Sleep(ctx, javaPoll) {
		switch err := s.checkHandover(ctx); {
		case errors.Is(err, handover.ErrJava) && !waiting:
			waiting = true
			s.setUnready("it is waiting for a Java Nimbus to stop")
			s.Log.Warn("waiting: to take over, run `nimbo blobstore import` and stop every Java Nimbus", "reason", err)
		case refuses(err):
			return err
		case err == nil:
			close(s.handedOver)
			return nil
		case !waiting:
			return nil
		}
	}
	return nil
}

// confirmHandover returns when this Nimbus may join the others, or why it must not.
func (s *service) confirmHandover(ctx context.Context) (verdict error) {
	if s.isHandedOver() {
		return nil
	}
	loop.Until(ctx, s.Log, "looking for a Java Nimbus", func(ctx context.Context) error {
		err := s.checkHandover(ctx)
		if err == nil {
			close(s.handedOver)
		} else if refuses(err) || errors.Is(err, handover.ErrJava) {
			verdict = err
			return nil
		}
		return err
	})
	return verdict
}

func (s *service) isHandedOver() bool {
	select {
	case <-s.handedOver:
		return true
	default:
		return false
	}
}

// awaitHandover holds a call back until the verdict is in, since the store may lack a Java Nimbus's latest blobs.
func (s *service) awaitHandover(ctx context.Context) error {
	if s.isHandedOver() {
		return nil
	}
	if _, err := s.ZK.Session(ctx); err != nil {
		return err
	}
	select {
	case <-s.handedOver:
		return nil
	case <-time.After(verdictWait):
	case <-ctx.Done():
	}
	return errNoVerdict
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
