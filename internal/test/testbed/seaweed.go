package testbed

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var sharedSeaweed = sharedS3(newSeaweed)

// Seaweed returns the SeaweedFS server that this process's tests share.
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
		"-volume.max=100",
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
	s.setUp = func() error { return shareVolumes("http://" + loopback + ":" + ports["filer.port"]) }
	return s, nil
}

// shareVolumes has every bucket stored in the same volumes. Otherwise each needs its own, and for its first 15 s
// SeaweedFS makes none after the first.
func shareVolumes(filer string) error {
	const rule = `{"locations": [{"locationPrefix": "/buckets/", "collection": "tests"}]}`
	req, err := http.NewRequest(http.MethodPut, filer+"/etc/seaweedfs/filer.conf?collection=tests", strings.NewReader(rule))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return fmt.Errorf("configure SeaweedFS: %s", resp.Status)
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
