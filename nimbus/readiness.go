package nimbus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// sessionWait is how long a probe waits for ZooKeeper to come back. It is well within a probe's usual second.
const sessionWait = 200 * time.Millisecond

// setUnready gives the reason why this Nimbus takes no calls, for /readyz and the dashboard. Empty means that it does.
func (s *service) setUnready(reason string) { s.unready.Store(&reason) }

// ready returns why clients should go to another Nimbus. An unreachable bucket is no reason: it is the same for all,
// and this one still schedules and serves its local copies.
func (s *service) ready(ctx context.Context) error {
	if err := s.serving(ctx); err != nil {
		return err
	}
	if err := s.Store.LastCheck(); errors.Is(err, blobstore.ErrMismatch) {
		return err
	}
	return s.diskProblem()
}

// diskProblem returns why this Nimbus cannot take uploads, and so submits.
func (s *service) diskProblem() error {
	if problem := s.Mirror.Member().Problem; problem != "" {
		return errors.New(problem)
	}
	return nil
}

// ableNimbuses returns the addresses of the live Nimbuses that report no problem. An older release never reports one.
func (s *service) ableNimbuses(ctx context.Context) (addresses []string, err error) {
	members, err := blobsync.Members(ctx, s.ZK)
	for _, member := range members {
		if member.Problem == "" {
			addresses = append(addresses, member.Address)
		}
	}
	return addresses, err
}

// serving fails soon if this Nimbus takes no calls, or has no ZooKeeper session. It sends no request.
func (s *service) serving(ctx context.Context) error {
	if reason := *s.unready.Load(); reason != "" {
		return errors.New(reason)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, sessionWait,
		fmt.Errorf("no connection to %s (storm.zookeeper.servers)", strings.Join(s.Settings.ZooKeeper.Servers, ",")))
	defer cancel()
	if _, err := s.ZK.Session(ctx); err != nil {
		return err
	}
	if !s.isHandedOver() {
		return errNoVerdict
	}
	return nil
}
