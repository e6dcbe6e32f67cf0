package nimbus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
)

// sessionWait is how long a probe waits for ZooKeeper to come back. It is well within a probe's usual second.
const sessionWait = 200 * time.Millisecond

// setUnready gives the reason why this Nimbus takes no calls, for /readyz and the dashboard. Empty means that it does.
func (s *service) setUnready(reason string) { s.unready.Store(&reason) }

// ready returns why clients should go to another Nimbus. An unreachable bucket is no reason: it is the same for all,
// and this one still schedules and serves its local copies.
func (s *service) ready(ctx context.Context) error {
	if reason := *s.unready.Load(); reason != "" {
		return errors.New(reason)
	}
	if err := s.connected(ctx); err != nil {
		return err
	}
	if err := s.Store.LastCheck(); errors.Is(err, blobstore.ErrMismatch) {
		return err
	}
	return nil
}

// connected fails soon without a ZooKeeper session, and sends no request.
func (s *service) connected(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, sessionWait,
		fmt.Errorf("no connection to %s (storm.zookeeper.servers)", strings.Join(s.Settings.ZooKeeper.Servers, ",")))
	defer cancel()
	_, err := s.ZK.Session(ctx)
	return err
}
