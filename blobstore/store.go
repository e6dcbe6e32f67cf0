// Package blobstore keeps blobs in a bucket and their state in ZooKeeper.
//
// A blob's bytes are an object in the bucket. A record says which object a key has, and a commit writes new records. The
// head is the ZooKeeper node that holds the number of the latest commit. docs/architecture.md defines the other terms.
//
// Three rules give the order of every write:
//
//   - An object is in the bucket before a record points at it, and never changes.
//   - Each commit is one ZooKeeper transaction that advances the head, so all commits have a single order.
//   - A commit is acknowledged only when its record is in the bucket too, so the bucket alone can rebuild the store.
//
// The package is exported for Nimbo's own use; programs should use nimbus/client.
package blobstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/metrics"
)

// Store is one process's handle on a blob store. Any number of processes can read and write the same store.
type Store struct {
	bucket    bucket.Bucket
	zk        coord.Client
	log       *slog.Logger
	metrics   *metrics.Store
	retention time.Duration
	leaseTime time.Duration
	// clientWait is how long a client is taken to wait for a reply.
	clientWait time.Duration

	pairing   pairing
	commits   commitQueue
	backlog   backlog
	catalog   catalog
	twins     *twins
	recent    recentRecords
	deletions deletions
	collector collector
	// logged is when commits were seen in the log.
	logged timeline
}

// Open returns the store that the settings name. It makes no network call.
func Open(settings *conf.Settings, zk coord.Client, log *slog.Logger) (*Store, error) {
	m := metrics.NewStore()
	b, err := bucket.Open(bucket.Config{
		URL: settings.Store.URL, Endpoint: settings.Store.Endpoint, Region: settings.Store.Region,
		CAFile: settings.Store.CAFile, Encryption: settings.Store.Encryption, KMSKeyID: settings.Store.KMSKeyID,
		Addressing: settings.Options.S3Addressing, Log: log, Measure: m.MeasureS3,
	})
	if err != nil {
		return nil, err
	}
	s := &Store{
		bucket: b, zk: zk, log: log, metrics: m,
		retention: settings.Store.Retention, leaseTime: settings.BlobSessionExpiry,
		clientWait: cmp.Or(settings.SocketTimeout, defaultClientWait),
		twins:      newTwins(),
	}
	s.catalog.draft.reset(nil, Revision{})
	s.addGauges()
	return s, nil
}

// Get returns the key's record as of a moment during the call.
func (s *Store) Get(ctx context.Context, key string) (*Record, error) {
	if err := s.checkNewSession(ctx); err != nil {
		return nil, err
	}
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	node, err := s.zk.Get(ctx, blobPath(key))
	if errors.Is(err, coord.ErrNoNode) {
		if err := s.checkComplete(ctx); err != nil {
			return nil, err
		}
		return nil, notFound(key)
	}
	if err == nil {
		err = s.checkCurrent()
	}
	if err != nil {
		return nil, err
	}
	return decodeRecord(blobPath(key), node.Data)
}

func notFound(key string) error { return fmt.Errorf("%w: %q", ErrNotFound, key) }
