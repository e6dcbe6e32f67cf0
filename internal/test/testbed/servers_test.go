package testbed

import (
	"bytes"
	"io"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/minio/minio-go/v7"
)

func TestMain(m *testing.M) { MainIsolated(m) }

func connect(t *testing.T, addrs ...string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect(addrs, 10*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func create(t *testing.T, e *Ensemble, path string) {
	t.Helper()
	_, err := connect(t, e.Addrs()...).Create(path, nil, 0, zk.WorldACL(zk.PermAll))
	check(t, err)
}

func wantZnode(t *testing.T, addr, path string, want bool) {
	t.Helper()
	conn := connect(t, addr)
	_, err := conn.Sync("/")
	check(t, err)
	got, _, err := conn.Exists(path)
	if err != nil || got != want {
		t.Fatalf("%s exists = %v, %v; want %v", path, got, err, want)
	}
}

func TestSharedZooKeeper(t *testing.T) {
	root := Root(t)
	create(t, ZooKeeper(t), root)
	wantZnode(t, ZooKeeper(t).Addrs()[0], root, true)
	wantZnode(t, ZooKeeper(t).Addrs()[0], Root(t), false)
}

func TestEnsembleRestoresAndWipes(t *testing.T) {
	e := NewEnsemble(t, 1)
	restart := func(whileStopped func()) {
		e.Stop(0)
		whileStopped()
		e.Start(0)
	}
	var snapshot string
	create(t, e, "/old")
	restart(func() { snapshot = e.Snapshot() })
	create(t, e, "/new")
	restart(func() { e.Restore(snapshot) })
	wantZnode(t, e.Addrs()[0], "/old", true)
	wantZnode(t, e.Addrs()[0], "/new", false)
	restart(e.Wipe)
	wantZnode(t, e.Addrs()[0], "/old", false)
}

func TestEnsembleOfThreeReplicates(t *testing.T) {
	e := NewEnsemble(t, 3)
	create(t, e, "/kept")
	e.Stop(0)
	e.Start(0)
	for _, addr := range e.Addrs() {
		wantZnode(t, addr, "/kept", true)
	}
}

func put(t *testing.T, client *minio.Client, bucket, key string, data []byte) error {
	_, err := client.PutObject(t.Context(), bucket, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	return err
}

func get(t *testing.T, client *minio.Client, bucket, key string) ([]byte, error) {
	body, _, _, err := minio.Core{Client: client}.GetObject(t.Context(), bucket, key, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func wantObject(t *testing.T, client *minio.Client, bucket, key string, want []byte) {
	t.Helper()
	if got, err := get(t, client, bucket, key); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes of %s, %v; want the %d written", len(got), key, err, len(want))
	}
}

var content = []byte(strings.Repeat("0123456789", 10_000))

func eachS3(t *testing.T, test func(t *testing.T, s *S3)) {
	t.Run("minio", func(t *testing.T) { test(t, MinIO(t)) })
	t.Run("versitygw", func(t *testing.T) { test(t, Versity(t)) })
}

func TestS3RoundTrip(t *testing.T) {
	t.Parallel()
	roundTrip := func(t *testing.T, s *S3) {
		bucket := s.NewBucket(t)
		check(t, put(t, s.Client(), bucket, "a/b", content))
		wantObject(t, s.Client(), bucket, "a/b", content)
	}
	eachS3(t, roundTrip)
	t.Run("seaweedfs", func(t *testing.T) { roundTrip(t, Seaweed(t)) })
	t.Run("rclone", func(t *testing.T) { roundTrip(t, Rclone(t)) })
}

func TestPrivateS3KeepsDataOverRestart(t *testing.T) {
	s := NewS3(t)
	bucket := s.NewBucket(t)
	check(t, put(t, s.Client(), bucket, "key", content))
	s.Stop()
	if accepts(strings.TrimPrefix(s.Endpoint, "http://")) {
		t.Fatal("a stopped server accepts connections")
	}
	s.Start()
	wantObject(t, s.Client(), bucket, "key", content)
}
