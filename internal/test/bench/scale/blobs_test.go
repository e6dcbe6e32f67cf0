package scale

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// BenchmarkManyBlobs measures a store of 100,000 blobs of 1 KiB, all with a local copy in the page cache.
//
// Uploading them would take many minutes. So the bucket is a file:// store, on tmpfs if there is one, and is written
// directly in the format of docs/storage-format.md. `nimbo blobstore recover` then fills ZooKeeper, and
// `nimbo blobstore check --content` confirms the result. Listing such a bucket costs Nimbo's own time, where S3 would
// do that work.
//
//	leading-ms     from exec until Nimbo leads and answers getBlobMeta; median of 3
//	first-pass-ms  from exec until it has published its first sync pass; median of 3
//	meta-ms        getBlobMeta of a random key, after that; median of 5,000
//	idle-pass-ms   a periodic sync pass with nothing to do; median of 3
func BenchmarkManyBlobs(b *testing.B) {
	atSize(b, "thousandth", 1000, manyBlobs)
	atBothSizes(b, manyBlobs)
}

func manyBlobs(b *testing.B, divisor int) {
	s := newFilledStore(b, 100_000/divisor)
	var leading, firstPass, meta timings
	for range 3 {
		s.nimbo.Terminate()
		began := time.Now()
		s.nimbo.Launch()
		s.awaitLeader()
		leading.since(began)
		s.awaitPass(began.Truncate(time.Second))
		firstPass.since(began)
	}

	c, random := drive.Dial(b, s.nimbo.Addr), rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		i := random.IntN(s.count)
		began := time.Now()
		got := c.Meta(blobKey(i))
		meta.since(began)
		drive.Equal(b, "version", got.Version, int64(checksum(blobContent(i))))
	}
	reportMemory(b, s.nimbo)
	drive.SameBytes(b, "the last blob", c.Get(blobKey(s.count-1)), blobContent(s.count-1))
	s.nimbo.Terminate()

	b.ReportMetric(leading.median(), "leading-ms")
	b.ReportMetric(firstPass.median(), "first-pass-ms")
	b.ReportMetric(meta.median(), "meta-ms")
	b.ReportMetric(s.idlePasses(3).median(), "idle-pass-ms")
}

func blobKey(i int) string     { return fmt.Sprintf("blob-%06d", i) }
func blobContent(i int) []byte { return fmt.Appendf(nil, "%1024d", i) }

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// filledStore is a store of count blobs, and a Nimbo that has a copy of each.
type filledStore struct {
	b        *testing.B
	count    int
	bucket   string
	http     string
	nimbo    *testbed.Nimbo
	settings *conf.Settings
	zk       coord.Client
}

var quiet = slog.New(slog.DiscardHandler)

// newFilledStore leaves Nimbo stopped.
func newFilledStore(b *testing.B, count int) *filledStore {
	bucket, err := os.MkdirTemp("/dev/shm", "nimbo-scale-")
	if err != nil {
		bucket = b.TempDir()
	}
	b.Cleanup(func() { _ = os.RemoveAll(bucket) })
	s := &filledStore{b: b, count: count, bucket: bucket, http: fmt.Sprintf("127.0.0.1:%d", testbed.FreePort(b))}
	settings := testbed.Settings(b, testbed.NewEnsemble(b, 1), nil)
	s.nimbo = testbed.NewNimbo(b, testbed.With(settings, map[string]any{"nimbo.store.url": "file://" + bucket, "nimbo.http.address": s.http}))
	s.settings, err = conf.LoadNimbus(conf.Source{File: s.nimbo.Config})
	drive.Must(b, err)
	config, err := coord.ConfigOf(s.settings, quiet)
	drive.Must(b, err)
	s.zk = coord.Connect(config)
	b.Cleanup(func() { _ = s.zk.Close() })

	s.nimbo.Start() // for its format.json
	drive.DialLeader(b, s.nimbo.Addr)
	s.nimbo.Terminate()
	drive.Must(b, coord.DeleteTree(b.Context(), s.zk, "/nimbo"))
	for _, dir := range []string{"objects", "records"} {
		drive.Must(b, os.MkdirAll(filepath.Join(bucket, dir), 0o700))
	}
	for i := range count {
		drive.Must(b, s.write(i))
	}
	s.maintain("recover")
	s.maintain("check", "--content")
	return s
}

// write stores a blob's object, record and local copy.
func (s *filledStore) write(i int) error {
	key, data := blobKey(i), blobContent(i)
	sum, keySum := sha256.Sum256(data), sha256.Sum256([]byte(key))
	object := fmt.Sprintf("000001-%x", sum[:16])
	record, err := json.Marshal(blobstore.Record{
		Format: 1, Key: key, Revision: blobstore.Revision{Generation: 1, Sequence: int64(i + 1)},
		Operation: fmt.Sprintf("%x", sum[16:]), Version: int64(checksum(data)), Time: time.Now().UTC(),
		Content: blobstore.Content{Object: object, Size: int64(len(data)), SHA256: fmt.Sprintf("%x", sum), CRC32C: checksum(data)},
	})
	return errors.Join(err,
		os.WriteFile(filepath.Join(s.bucket, "objects", object), data, 0o600),
		os.WriteFile(filepath.Join(s.bucket, "records", fmt.Sprintf("000001-%016d-%x", i+1, keySum[:16])), record, 0o600),
		os.WriteFile(filepath.Join(s.settings.BlobsDir, object), data, 0o600))
}

// maintain runs a `nimbo blobstore` command, which has to find every blob and no damage.
func (s *filledStore) maintain(args ...string) {
	cmd := exec.Command(testbed.Binary(s.b), append([]string{"blobstore", "--config", s.nimbo.Config}, append(args, "--json")...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), s.nimbo.Env...), s.b.Output()
	output, err := cmd.Output()
	var result struct{ Blobs int }
	if err != nil || json.Unmarshal(output, &result) != nil || result.Blobs != s.count {
		s.b.Fatalf("%s: want %d blobs, got %.1000s (%v)", cmd, s.count, output, err)
	}
}

func (s *filledStore) awaitLeader() {
	await(s.b, "Nimbo to listen", func() bool {
		conn, err := net.Dial("tcp", s.nimbo.Addr)
		return err == nil && conn.Close() == nil
	})
	c := drive.Dial(s.b, s.nimbo.Addr)
	await(s.b, "Nimbo to lead and answer", func() bool {
		_, err := c.GetBlobMeta(s.b.Context(), blobKey(0))
		return err == nil && c.Leads()
	})
}

// awaitPass waits for the result of a pass that began to read the directory at notBefore or later, in whole seconds.
func (s *filledStore) awaitPass(notBefore time.Time) {
	var members []blobsync.Member
	await(s.b, "a sync pass", func() bool {
		var err error
		members, err = blobsync.Members(s.b.Context(), s.zk)
		drive.Must(s.b, err)
		return len(members) == 1 && !members[0].Scanned.Before(notBefore)
	})
	if m := members[0]; m.Copies != s.count || m.Missing != 0 {
		s.b.Fatalf("the pass found %d copies and %d missing, want %d and none", m.Copies, m.Missing, s.count)
	}
}

// idlePasses times passes from their first call to ZooKeeper until their result is there. Nothing shows from outside
// when a pass begins, so they run in this process, on the stopped Nimbo's directory.
func (s *filledStore) idlePasses(count int) (passes timings) {
	ctx, stop := context.WithCancel(s.b.Context())
	defer stop()
	gate, settings := gatedClient{s.zk, make(chan struct{})}, *s.settings
	settings.SyncInterval = time.Nanosecond // makes every pass the periodic kind, which rereads the directory
	store, err := blobstore.Open(&settings, gate, quiet)
	drive.Must(s.b, err)
	drive.Must(s.b, store.Pair(ctx))
	mirror, err := blobsync.Open(&settings, s.nimbo.Addr, store, gate, quiet)
	drive.Must(s.b, err)
	var running sync.WaitGroup
	running.Go(func() { mirror.Run(ctx) })
	s.b.Cleanup(func() { running.Wait(); _ = mirror.Close() })

	for range 1 + count {
		time.Sleep(time.Second) // the member node tells passes apart by the second
		select {
		case gate.open <- struct{}{}:
		case <-time.After(drive.Patience):
			s.b.Fatal("no sync pass began by watching the head")
		}
		began := time.Now()
		s.awaitPass(began.Truncate(time.Second))
		passes.since(began)
	}
	return passes[1:] // the first reads every record
}

// gatedClient holds up each sync pass at its first step, which is to watch the head.
type gatedClient struct {
	coord.Client
	open chan struct{}
}

func (g gatedClient) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	if path == "/nimbo/head" {
		select {
		case <-g.open:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return g.Client.Watch(ctx, path)
}
