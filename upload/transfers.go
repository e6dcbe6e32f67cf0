// Package upload holds the sessions through which clients move blobs and jars in chunks, and the jar inbox.
//
// The package is exported for Nimbo's own use; programs should use nimbus/client.
package upload

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/loop"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

var (
	maxUploads   = limits.Count{Most: 2048, PerMemory: 2 << 20, PerDescriptors: 16}
	maxDownloads = limits.Count{Most: 16384, PerMemory: 128 << 10, PerDescriptors: 4}
)

// Transfers is the uploads and downloads of one Nimbus.
type Transfers struct {
	store       *blobstore.Store
	mirror      *blobsync.Mirror
	log         *slog.Logger
	inboxExpiry time.Duration

	sweeping sync.Mutex
	jarsSeen map[string]time.Time // when a sweep first found each

	blobs, jars sessions[*upload]
	downloads   sessions[*blobsync.Reader]

	newSpool        func() (spool, error)
	reclaiming      sync.Mutex
	spoolsReclaimed atomic.Int64
	stopEnforcing   context.CancelFunc
	enforcing       sync.WaitGroup
}

// New returns Transfers with no session. The caller closes it.
func New(settings *conf.Settings, store *blobstore.Store, mirror *blobsync.Mirror, log *slog.Logger) *Transfers {
	t := &Transfers{store: store, mirror: mirror, log: log, inboxExpiry: settings.InboxExpiry}
	t.newSpool = func() (spool, error) { return mirror.NewSpool() }
	counted := store.Metrics().Limits
	t.blobs = sessions[*upload]{
		kind: "upload", name: "uploads", limit: maxUploads.Now, idle: settings.BlobSessionExpiry, metrics: counted,
		free: (*upload).free, tidy: (*upload).tidy,
	}
	t.jars = sessions[*upload]{
		kind: "jar upload", name: "jar_uploads", limit: maxUploads.Now, idle: settings.FileSessionExpiry, metrics: counted,
		free: (*upload).free, tidy: (*upload).tidy,
	}
	t.downloads = sessions[*blobsync.Reader]{
		kind: "download", name: "downloads", limit: maxDownloads.Now, idle: settings.BlobSessionExpiry, metrics: counted,
		free: (*blobsync.Reader).Close,
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stopEnforcing = stop
	t.enforcing.Go(func() { t.enforceLimits(ctx) })
	return t
}

// enforceLimits follows the descriptor limit down. Sessions could otherwise leave none for the call that would trim them.
func (t *Transfers) enforceLimits(ctx context.Context) {
	for loop.Sleep(ctx, time.Second) {
		t.blobs.enforce()
		t.jars.enforce()
		t.downloads.enforce()
	}
}

// Close cancels the sessions that are open.
func (t *Transfers) Close() {
	t.stopEnforcing()
	t.enforcing.Wait()
	t.blobs.close()
	t.jars.close()
	t.downloads.close()
}
