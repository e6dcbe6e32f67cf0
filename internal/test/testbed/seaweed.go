package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

var sharedSeaweed = sharedS3(newSeaweed)

// Seaweed returns the SeaweedFS server that this process's tests share. It takes 15 s to start, nearly all idle, so
// call it from a parallel test.
func Seaweed(t testing.TB) *S3 {
	t.Helper()
	return useShared(t, sharedSeaweed)
}

func newSeaweed(dir string) (*S3, error) {
	path, ok := programOf("seaweedfs", "weed")
	if !ok {
		return nil, missing("SeaweedFS (needs weed on PATH, or micromamba, mamba or conda and then `make tools`)")
	}
	s, addr, data, err := newS3(dir, "seaweedfs")
	if err != nil {
		return nil, err
	}
	s.health = "/healthz"
	s.argv = []string{
		path, "-logtostderr", "server", "-dir=" + data, "-ip=" + loopback, "-ip.bind=" + loopback,
		"-master.peers=none", // no election to wait for
		"-master.telemetry=false",
		"-volume.max=10000", // each bucket takes a volume
		"-volume.minFreeSpace=0",
		"-filer", "-s3", "-s3.iam=false", "-s3.port.iceberg=0",
	}
	ports := map[string]string{"s3.port": strings.TrimPrefix(addr, loopback+":")}
	for _, flag := range []string{
		"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc",
	} {
		port, err := reservePort()
		if err != nil {
			return nil, err
		}
		ports[flag] = fmt.Sprint(port)
	}
	for flag, port := range ports {
		s.argv = append(s.argv, "-"+flag+"="+port)
		atExit.add(func() { removeSeaweedSockets(port) })
	}
	s.env = append(s3Env(), "WEED_MASTER_VOLUME_GROWTH_COPY_1=1")
	s.setUp = s.awaitWarmUp
	return s, nil
}

// awaitWarmUp keeps a pause out of the tests. Once SeaweedFS 4.18 has taken one write, it holds up the next until it
// has run for 15 s, and no setting changes that.
func (s *S3) awaitWarmUp() error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	data := make([]byte, 4096)
	for _, bucket := range []string{"warm-up-1", "warm-up-2"} {
		if err := s.client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{}); err != nil {
			return err
		}
		if _, err := s.client.PutObject(ctx, bucket, "key", bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// removeSeaweedSockets removes the Unix sockets that SeaweedFS opens beside a port, and leaves when it is killed.
func removeSeaweedSockets(port string) {
	sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")
	for _, socket := range sockets {
		_ = os.Remove(socket)
	}
}
