package nimbus

import (
	"context"
	"io"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/preflight"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
)

// Check tries the configuration and all that Run needs, writes a report to out, and fails if it found a problem.
// It serves nothing and makes no store, so it is safe beside a running Nimbus.
func Check(ctx context.Context, source conf.Source, out io.Writer) error {
	return preflight.Run(ctx, source, out)
}

// Status is the state of a cluster's Nimbuses and of their store, as `nimbo status` prints it.
type Status = status.Status

// ReadStatus asks ZooKeeper and the bucket, so it needs no Nimbus to be up.
func ReadStatus(ctx context.Context, store *blobstore.Store, zk coord.Client) (*Status, error) {
	return status.Read(ctx, store, zk, stored.NewManifests(stored.FromBucket(store)))
}
