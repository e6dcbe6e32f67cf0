// Package upload holds the sessions through which clients move blobs and jars in chunks, and the jar inbox.
//
// The package is exported for Nimbo's own use; programs should use nimbus/client.
package upload

import (
	"log/slog"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

const (
	maxUploads   = 2048
	maxDownloads = 16384
)

// Transfers is the uploads and downloads of one Nimbus.
type Transfers struct {
	store       *blobstore.Store
	mirror      *blobsync.Mirror
	log         *slog.Logger
	inboxExpiry time.Duration

	blobs, jars sessions[*upload]
	downloads   sessions[*blobsync.Reader]
}

// New returns Transfers with no session. The caller closes it.
func New(settings *conf.Settings, store *blobstore.Store, mirror *blobsync.Mirror, log *slog.Logger) *Transfers {
	t := &Transfers{store: store, mirror: mirror, log: log, inboxExpiry: settings.InboxExpiry}
	t.blobs = sessions[*upload]{kind: "upload", limit: maxUploads, idle: settings.BlobSessionExpiry, release: t.release}
	t.jars = sessions[*upload]{kind: "jar upload", limit: maxUploads, idle: settings.FileSessionExpiry, release: t.release}
	t.downloads = sessions[*blobsync.Reader]{
		kind: "download", limit: maxDownloads, idle: settings.BlobSessionExpiry, release: (*blobsync.Reader).Close,
	}
	return t
}

// Close cancels the sessions that are open.
func (t *Transfers) Close() {
	t.blobs.close()
	t.jars.close()
	t.downloads.close()
}
