package upload

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

var quiet = slog.New(slog.DiscardHandler)

// A node is the transfers of one Nimbus, on the embedded back ends.
type node struct {
	*Transfers
	t      *testing.T
	zk     coord.Client
	bucket string // a directory
	local  string // storm.local.dir
}

type option func(*conf.Settings)

// alone returns the only node of a new store.
func alone(t *testing.T, options ...option) *node {
	zk := must(coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db")))
	t.Cleanup(func() { _ = zk.Close() })
	return newNode(t, "a:6627", zk, t.TempDir(), options...)
}

// peer returns a second node of the same store, with an empty disk.
func (n *node) peer(options ...option) *node {
	return newNode(n.t, "b:6627", n.zk, n.bucket, options...)
}

func newNode(t *testing.T, self string, zk coord.Client, bucket string, options ...option) *node {
	local := t.TempDir()
	settings := must(conf.FromMap(conf.Map{
		"storm.local.hostname": "127.0.0.1", "storm.local.dir": local, "nimbo.store.url": "file://" + bucket,
	}))
	for _, apply := range options {
		apply(settings)
	}
	store := must(blobstore.Open(settings, zk, quiet))
	ok(t, store.Pair(t.Context()))
	mirror := must(blobsync.Open(settings, self, store, zk, quiet))
	t.Cleanup(func() { _ = mirror.Close() })
	transfers := New(settings, store, mirror, quiet)
	t.Cleanup(transfers.Close)
	return &node{Transfers: transfers, t: t, zk: zk, bucket: bucket, local: local}
}

// as returns the context of a user who has only the rights that ACLs give.
func as(t *testing.T, user string) context.Context {
	return blobstore.As(t.Context(), blobstore.Caller{Name: user})
}

// granting returns metadata that gives one user the rights.
func granting(user string, rights blobstore.Rights) blobstore.Meta {
	return blobstore.Meta{ACL: blobstore.ACL{{User: true, Name: &user, Rights: rights}}}
}

func (n *node) put(key, content string, meta blobstore.Meta) *blobstore.Record {
	return must(n.Put(n.t.Context(), key, []byte(content), &meta))
}

// creating returns the session of a new blob that only needs finishing.
func (n *node) creating(ctx context.Context, key, content string) (session string) {
	n.t.Helper()
	session = must(n.BeginCreate(ctx, key, blobstore.Meta{}))
	ok(n.t, n.Append(ctx, session, []byte(content)))
	return session
}

// updating is creating for a blob that exists.
func (n *node) updating(ctx context.Context, key, content string) (session string) {
	n.t.Helper()
	session = must(n.BeginUpdate(ctx, key))
	ok(n.t, n.Append(ctx, session, []byte(content)))
	return session
}

func (n *node) downloading(ctx context.Context, key string) (session string) {
	n.t.Helper()
	session, _, err := n.BeginDownload(ctx, key)
	ok(n.t, err)
	return session
}

func allocate(_ context.Context, size int) []byte { return make([]byte, size) }

// rest returns what is left of a download.
func (n *node) rest(ctx context.Context, session string) (content string) {
	for {
		chunk := must(n.NextChunk(ctx, session, 4, allocate))
		if len(chunk) == 0 {
			return content
		}
		content += string(chunk)
	}
}

// holds checks a key's content in the bucket.
func (n *node) holds(key, want string) {
	n.t.Helper()
	var got bytes.Buffer
	ok(n.t, n.store.Copy(n.t.Context(), &got, must(n.store.Get(n.t.Context(), key)).Content))
	equal(n.t, "the content of "+key, got.String(), want)
}

func (n *node) lacks(key string) {
	n.t.Helper()
	is(n.t, failure(n.store.Get(n.t.Context(), key)), blobstore.ErrNotFound)
}

// diskBytes adds up the local copies and the files of unfinished uploads.
func (n *node) diskBytes() (total int64) {
	ok(n.t, filepath.WalkDir(n.local, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if info, err := entry.Info(); err == nil { // it may have just been removed
			total += info.Size()
		}
		return nil
	}))
	return total
}

func (n *node) leases() int { return len(must(coord.List(n.t.Context(), n.zk, "/nimbo/leases"))) }

// awaitReleased waits until no upload has a lease, and the disk has only the copies of these contents.
func (n *node) awaitReleased(contents ...string) {
	n.t.Helper()
	want := int64(len(strings.Join(contents, "")))
	await(n.t, "uploads to be released", func() bool { return n.diskBytes() == want && n.leases() == 0 })
}

func await(t *testing.T, what string, cond func() bool) {
	t.Helper()
	testbed.Eventually(t, time.Minute, what, cond)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want an error that matches %q", err, target)
	}
}

func says(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error that says %q", err, phrase)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
