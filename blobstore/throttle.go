package blobstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	// busyWait is how long a write waits for a bucket that answers 503 without saying that it throttles. It may be down,
	// and the client should hear of that.
	busyWait = 10 * time.Second
	// defaultClientWait is how long Storm's clients wait for a reply, unless they are told otherwise.
	defaultClientWait = 10 * time.Minute
	maxThrottlePause  = 8 * time.Second
)

// rideOut repeats a step of a write while the bucket throttles it, until shortly before the client would give up.
func (s *Store) rideOut(ctx context.Context, step func() error) error {
	began := time.Now()
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, maxThrottlePause) {
		err := step()
		busy, ok := errors.AsType[bucket.Busy](err)
		if !ok {
			return err
		}
		limit := s.clientWait * 9 / 10
		if !busy.Throttled {
			limit = min(limit, busyWait)
		}
		if time.Since(began)+pause > limit || !loop.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return err
		}
	}
}

// awaitWritable is writable for a client's write, which rides out throttling.
func (s *Store) awaitWritable(ctx context.Context) (generation int64, err error) {
	err = s.rideOut(ctx, func() (err error) {
		generation, err = s.writable(ctx)
		return err
	})
	return generation, err
}
