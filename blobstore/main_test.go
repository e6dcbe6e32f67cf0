package blobstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

// A site is a bucket and a ZooKeeper root, on which a test opens as many stores as it has processes to play.
type site struct {
	t        *testing.T
	settings conf.Settings
	dir      string // of a directory bucket
	connect  func() coord.Client
}

func embeddedSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	s.settings.Store.URL, s.settings.Store.Retention, s.settings.BlobSessionExpiry = "file://"+s.dir, time.Hour, time.Minute
	s.emptyZooKeeper()
	return s
}

func realSite(t *testing.T) *site {
	s, server := embeddedSite(t), testbed.AnyS3(t)
	// MinIO lists the multipart uploads of all buckets together, so only the prefix tells them apart.
	bucket := server.NewBucket(t)
	s.settings.Store.URL, s.settings.Store.Endpoint = "s3://"+bucket+"/in-"+bucket, server.Endpoint
	location := coord.Location{Servers: testbed.ZooKeeper(t).Addrs(), Root: testbed.Root(t)}
	s.connect = func() coord.Client {
		zk := coord.Connect(coord.Config{Location: location, SessionTimeout: 30 * time.Second, Patience: 30 * time.Second, Log: quiet})
		t.Cleanup(func() { _ = zk.Close() })
		return zk
	}
	return s
}

// onBoth runs a test on the embedded back ends and on the real ones.
func onBoth(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, embeddedSite(t)) })
	t.Run("real", func(t *testing.T) { test(t, realSite(t)) })
}

// emptyZooKeeper gives later stores a new, empty tree.
func (s *site) emptyZooKeeper() {
	zk := must(coord.OpenEmbedded(filepath.Join(s.t.TempDir(), "state.db")))
	s.t.Cleanup(func() { _ = zk.Close() })
	s.connect = func() coord.Client { return zk }
}

func (s *site) unpaired() *Store { return must(Open(&s.settings, s.connect(), quiet)) }

func (s *site) open() *Store {
	s.t.Helper()
	store := s.unpaired()
	ok(s.t, store.Pair(s.t.Context()))
	return store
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

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	for _, word := range words {
		if !bytes.Contains([]byte(err.Error()), []byte(word)) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// writing returns an upload that has been given data.
func writing(t *testing.T, s *Store, data []byte) *Writer {
	t.Helper()
	spool := must(os.CreateTemp(t.TempDir(), ""))
	w := s.NewWriter(spool)
	t.Cleanup(func() { _, _ = w.Close(), spool.Close() })
	_, _ = w.Write(data) // a failure shows at the commit
	return w
}

func create(t *testing.T, s *Store, key, text string) *Record {
	t.Helper()
	r, err := writing(t, s, []byte(text)).Create(t.Context(), key, Meta{ACL: ACL{{Rights: All}}})
	ok(t, err)
	return r
}

func update(t *testing.T, s *Store, key, text string) *Record {
	t.Helper()
	r, err := writing(t, s, []byte(text)).Update(t.Context(), key)
	ok(t, err)
	return r
}

func wantBlob(t *testing.T, s *Store, key, want string) {
	t.Helper()
	r, err := s.Get(t.Context(), key)
	ok(t, err)
	body := s.ReadRange(t.Context(), r.Content, 0, r.Size)
	defer body.Close()
	got, err := io.ReadAll(body)
	ok(t, err)
	if string(got) != want {
		t.Fatalf("%s holds %.40q (%d bytes), want %.40q (%d bytes)", key, got, len(got), want, len(want))
	}
}

func count(t *testing.T, s *Store, prefix string) (n int) {
	t.Helper()
	for _, err := range s.bucket.List(t.Context(), prefix, "") {
		ok(t, err)
		n++
	}
	return n
}

func wantCounts(t *testing.T, s *Store, objects, records int) {
	t.Helper()
	if o, r := count(t, s, objectsPrefix), count(t, s, recordsPrefix); o != objects || r != records {
		t.Fatalf("the bucket has %d objects and %d records, want %d and %d", o, r, objects, records)
	}
}

// meddler lets a test stand between a store and its next commit.
type meddler struct {
	coord.Client
	mu   sync.Mutex
	once func(send func() error) error
}

func meddle(s *Store, once func(send func() error) error) {
	s.zk = &meddler{Client: s.zk, once: once}
}

func (m *meddler) Multi(ctx context.Context, ops ...coord.Op) error {
	send := func() error { return m.Client.Multi(context.WithoutCancel(ctx), ops...) }
	var once func(func() error) error
	if len(ops) >= 3 { // the head, a key and the log
		m.mu.Lock()
		once, m.once = m.once, nil
		m.mu.Unlock()
	}
	if once == nil {
		return send()
	}
	return once(send)
}
