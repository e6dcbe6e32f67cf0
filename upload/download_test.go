package upload

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
)

// noCopies has a node read everything from the bucket.
func noCopies(s *conf.Settings) { s.MirrorMaxBytes = 1 }

func TestDownloadComesInChunksAndEndsWithAnEmptyOne(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	stored := n.put("key", "0123456789", blobstore.Meta{})
	session, record, err := n.BeginDownload(ctx, "key")
	ok(t, err)
	equal(t, "the record's content", record.Content, stored.Content)

	for _, want := range []string{"0123", "4567", "89", ""} {
		equal(t, "the chunk", string(must(n.NextChunk(ctx, session, 4, allocate))), want)
	}
	says(t, failure(n.NextChunk(ctx, session, 4, allocate)), "unknown download session")
}

func TestDownloadNeedsTheBlobAndTheReadRight(t *testing.T) {
	n := alone(t)
	n.put("key", "content", granting("alice", blobstore.Write))
	for key, want := range map[string]error{"key": blobstore.ErrDenied, "absent": blobstore.ErrNotFound} {
		_, _, err := n.BeginDownload(as(t, "alice"), key)
		is(t, err, want)
	}
}

func TestDownloadOutlivesAnUpdateAndADelete(t *testing.T) {
	for name, reader := range map[string]func(*node) *node{
		"from a local copy":  func(n *node) *node { return n },
		"from an empty disk": func(n *node) *node { return n.peer() },
		"from the bucket":    func(n *node) *node { return n.peer(noCopies) },
	} {
		t.Run(name, func(t *testing.T) {
			writer := alone(t)
			n := reader(writer)
			ctx := t.Context()
			writer.put("key", "the first content", blobstore.Meta{})
			first := n.downloading(ctx, "key")
			equal(t, "the first chunk", string(must(n.NextChunk(ctx, first, 4, allocate))), "the ")

			must(writer.Put(ctx, "key", []byte("the second content"), nil))
			second := n.downloading(ctx, "key")
			ok(t, writer.store.Delete(ctx, "key"))
			equal(t, "the rest of the first download", n.rest(ctx, first), "first content")
			equal(t, "the second download", n.rest(ctx, second), "the second content")
		})
	}
}

func TestDownloadMakesDoWithWhatItIsLent(t *testing.T) {
	local := alone(t)
	ctx := t.Context()
	local.put("key", "content", blobstore.Meta{})
	for _, n := range []*node{local, local.peer(noCopies)} {
		session := n.downloading(ctx, "key")
		chunk := must(n.NextChunk(ctx, session, 100, func(context.Context, int) []byte { return make([]byte, 3) }))
		equal(t, "the chunk", string(chunk), "con")
		equal(t, "the rest", n.rest(ctx, session), "tent")
	}
}

func TestDownloadOfDamagedContentFailsAndEnds(t *testing.T) {
	n := alone(t, noCopies)
	ctx := t.Context()
	record := n.put("key", "content", blobstore.Meta{})
	ok(t, os.WriteFile(filepath.Join(n.bucket, "objects", record.Object), []byte("CONTENT"), 0o600))

	session := n.downloading(ctx, "key")
	is(t, failure(n.NextChunk(ctx, session, 100, allocate)), blobstore.ErrCorrupt)
	says(t, failure(n.NextChunk(ctx, session, 100, allocate)), "unknown download session")
}
