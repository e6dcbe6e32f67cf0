package nimbus

import (
	"context"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/recovery"
)

// RecoverOptions say what Recover may do.
type RecoverOptions = recovery.Options

// Recovered is what Recover did, or would do.
type Recovered = recovery.Result

// Recover brings blobs and topologies back from the bucket, as `nimbo recover` does. It needs no Nimbus to be up, and
// running ones carry on afterwards. A topology that it has to set aside is in the result, and is no error.
func Recover(ctx context.Context, store *blobstore.Store, zk coord.Client, options RecoverOptions) (Recovered, error) {
	return recovery.Run(ctx, store, zk, options)
}
