package ha

import (
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/reset"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestManualForALostBucketWithKeysOverOneMegabyte(t *testing.T) {
	const planted = 1100
	bed := newBed(t)
	old := bed.leader()
	old.Submit("words", "{}")
	old.refuses("blobstore reset", nil, "the bucket holds this store")
	n := bed.prepare(map[string]any{"nimbo.store.url": "s3://" + bed.S3.NewBucket(t) + "/anew"})
	n.refuses("blobstore reset", nil, "stop every Nimbus first", old.Addr)
	old.Terminate()
	blobs := len(bed.Znodes("/nimbo/blobs")) + planted
	var ops []coord.Op
	for i := range planted {
		ops = append(ops, coord.Create(fmt.Sprintf("/nimbo/blobs/%01000d", i), nil))
	}
	drive.Must(t, coord.Batches(t.Context(), bed.ZK, ops))

	n.failsToStart("nimbo blobstore reset")
	n.refuses("blobstore reset", []string{"-c", fmt.Sprint("nimbo.s3.endpoint=http://127.0.0.1:", testbed.FreePort(t))}, "store unavailable")
	for _, words := range []string{"blobstore reset --json --dry-run", "blobstore reset --json"} {
		drive.Equal(t, words, decode[reset.Result](t, n.Run(words)), reset.Result{Needed: true, Blobs: blobs})
	}
	drive.Mentions(t, n.Run("blobstore reset").Stderr, "Nothing to reset")
	n.Run("blobstore import --partial")
	n.start()
	n.awaitLead()
	drive.Must(t, n.TryPut("again", []byte("content")))
	drive.Equal(t, "keys", n.Keys(), []string{"again"})
}
