package blobsync

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const (
	chunk = 1000
	size  = 3 * chunk
)

var quiet = slog.New(slog.DiscardHandler)

// A node is the storage of one Nimbus. Its sync interval is so long that only a change starts a pass.
type node struct {
	*Mirror
	t        *testing.T
	settings *conf.Settings
	bucket   string // the directory, unless the store is on S3
	halt     func() // ends Run
}

type option func(*conf.Settings)

func capAt(limit int64) option   { return func(s *conf.Settings) { s.MirrorMaxBytes = limit } }
func scanOften(s *conf.Settings) { s.SyncInterval = 100 * time.Millisecond }

func onS3(t *testing.T) (option, *testbed.S3Proxy) {
	server := testbed.AnyS3(t)
	url, proxy := "s3://"+server.NewBucket(t)+"/nimbo", testbed.NewS3Proxy(t, server)
	return func(s *conf.Settings) { s.Store.URL, s.Store.Endpoint = url, proxy.Endpoint }, proxy
}

func embedded(t *testing.T) coord.Client {
	zk := must(coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db")))
	t.Cleanup(func() { _ = zk.Close() })
	return zk
}

// alone returns the only node of a new store.
func alone(t *testing.T, options ...option) *node {
	return newNode(t, "a:6627", embedded(t), t.TempDir(), options...)
}

func newNode(t *testing.T, self string, zk coord.Client, bucket string, options ...option) *node {
	settings := must(conf.FromMap(conf.Map{
		"storm.local.hostname": "127.0.0.1", "storm.local.dir": t.TempDir(), "nimbo.store.url": "file://" + bucket,
	}))
	settings.SyncInterval = time.Hour
	for _, apply := range options {
		apply(settings)
	}
	store := must(blobstore.Open(settings, zk, quiet))
	ok(t, store.Pair(t.Context()))
	n := &node{Mirror: must(Open(settings, self, store, zk, quiet)), t: t, settings: settings, bucket: bucket, halt: func() {}}
	t.Cleanup(func() {
		n.halt()
		_ = n.Close()
	})
	return n
}

func (n *node) run() {
	ctx, stop := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.halt = func() {
		stop()
		running.Wait()
	}
}

// restart plays the end of the process and the start of another.
func (n *node) restart(meanwhile func()) {
	n.halt()
	ok(n.t, n.Close())
	meanwhile()
	n.Mirror = must(Open(n.settings, n.self, n.store, n.zk, quiet))
}

// A blob is a committed record and its bytes.
type blob struct {
	*blobstore.Record
	data []byte
}

// upload creates or updates a key through this node. With remote, the bytes never enter its mirror.
func (n *node) upload(key string, length int, remote bool) blob {
	n.t.Helper()
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(length), key[0], key[len(key)-1]}).Read(data)
	spool := must(n.NewSpool())
	defer spool.Close()
	w := n.store.NewWriter(spool)
	defer w.Close()
	must(w.Write(data))
	commit := func() (*blobstore.Record, error) {
		if _, err := n.store.Get(n.t.Context(), key); err == nil {
			return w.Update(n.t.Context(), key)
		}
		return w.Create(n.t.Context(), key, blobstore.Meta{})
	}
	if remote {
		return blob{must(commit()), data}
	}
	return blob{must(spool.Commit(commit)), data}
}

func (n *node) put(key string, length int) blob       { return n.upload(key, length, false) }
func (n *node) putRemote(key string, length int) blob { return n.upload(key, length, true) }
func (n *node) file(b blob) string                    { return n.dir.file(b.Object) }
func (n *node) object(b blob) string                  { return filepath.Join(n.bucket, "objects", b.Object) }

// drain returns what a reader yields up to its end or its first error.
func drain(ctx context.Context, r *Reader, step int) (got []byte, err error) {
	for p := make([]byte, step); r.Left() > 0 && err == nil; {
		var part []byte
		part, err = r.Next(ctx, p)
		got = append(got, part...)
	}
	return got, err
}

func (n *node) read(b blob) ([]byte, error) {
	r := n.NewReader(b.Content)
	defer r.Close()
	return drain(n.t.Context(), r, chunk)
}

// serves checks a download, and waits for any fetch that it started.
func (n *node) serves(b blob) {
	n.t.Helper()
	if got, err := n.read(b); err != nil || !bytes.Equal(got, b.data) {
		n.t.Fatalf("%s: read %d bytes that are not the %d committed: %v", b.Key, len(got), len(b.data), err)
	}
	n.await("the fetches to end", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.recency.Len() == len(n.copies)
	})
}

// keeps waits until the directory has exactly these copies and its lock, and the mirror's account agrees.
func (n *node) keeps(blobs ...blob) {
	n.t.Helper()
	n.await("the right copies on "+n.self, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		var total int64
		for _, b := range blobs {
			if data, err := os.ReadFile(n.file(b)); err != nil || !bytes.Equal(data, b.data) {
				return false
			}
			total += b.Size
		}
		entries, _ := n.dir.entries()
		return len(entries) == len(blobs)+1 && n.bytes == total && n.fetching == 0
	})
}

// reports waits until the node says that it has compared itself with b's commit, and with what result.
func (n *node) reports(b blob, copies, missing int) {
	n.t.Helper()
	n.await("the member's report", func() bool {
		m := must(Members(n.t.Context(), n.zk))
		return len(m) == 1 && m[0].Revision.Compare(b.Revision) >= 0 && m[0].Copies == copies && m[0].Missing == missing
	})
}

func (n *node) await(what string, cond func() bool) {
	n.t.Helper()
	testbed.Eventually(n.t, 30*time.Second, what, cond)
}

// flip changes one byte of a file, and moves its modification time by shift.
func flip(t *testing.T, file string, at int, shift time.Duration) {
	info, data := must(os.Stat(file)), must(os.ReadFile(file))
	data[at] ^= 1
	ok(t, errors.Join(os.WriteFile(file, data, 0o600), os.Chtimes(file, time.Time{}, info.ModTime().Add(shift))))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
