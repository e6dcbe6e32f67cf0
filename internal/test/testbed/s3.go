package testbed

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Every S3 server takes the same credentials, so that parallel tests can share one environment.
const (
	accessKey = "nimbo-test"
	secretKey = "nimbo-test-secret"
)

// S3 is an S3 server in the region us-east-1.
type S3 struct {
	Endpoint  string // such as http://127.0.0.1:9000
	AccessKey string
	SecretKey string

	t      testing.TB // nil when shared
	server server
	argv   []string
	env    []string
	health string // a path that answers 200 once the server is ready, if it has one
	client *minio.Client
	tls    *tls.Config  // nil without TLS
	setUp  func() error // if not nil, runs once the server is ready
}

var (
	sharedMinIO   = sharedS3(newMinIO)
	sharedVersity = sharedS3(newVersity)
)

func sharedS3(create func(dir string) (*S3, error)) func() (*S3, error) {
	return shared(func(dir string) (*S3, error) {
		s, err := create(dir)
		if err != nil {
			return nil, err
		}
		atExit.add(s.server.kill)
		return s, s.start()
	})
}

// MinIO returns the MinIO server that this process's tests share, each with its own NewBucket.
func MinIO(t testing.TB) *S3 {
	t.Helper()
	return useShared(t, sharedMinIO)
}

// Versity returns the versitygw server that this process's tests share.
func Versity(t testing.TB) *S3 {
	t.Helper()
	return useShared(t, sharedVersity)
}

// AnyS3 returns MinIO if the machine has it, and otherwise Versity.
func AnyS3(t testing.TB) *S3 {
	t.Helper()
	if _, ok := program("minio"); ok {
		return MinIO(t)
	}
	return Versity(t)
}

func useShared(t testing.TB, get func() (*S3, error)) *S3 {
	t.Helper()
	s, err := get()
	check(t, err)
	s.server.showOnFailure(t)
	return s
}

// NewS3 starts a server of AnyS3's kind for this test alone.
func NewS3(t testing.TB) *S3 {
	t.Helper()
	s, err := newAnyS3(t.TempDir())
	check(t, err)
	s.t = t
	s.server.belongTo(t)
	s.Start()
	return s
}

func newAnyS3(dir string) (*S3, error) {
	s, err := newMinIO(dir)
	if errors.As(err, new(missing)) {
		return newVersity(dir)
	}
	return s, err
}

func newMinIO(dir string) (*S3, error) {
	path, ok := program("minio")
	if !ok {
		return nil, missing("MinIO (needs minio on PATH, or micromamba, mamba or conda and then `make tools`)")
	}
	s, addr, data, err := newS3(dir, "minio")
	if err != nil {
		return nil, err
	}
	s.argv = []string{path, "server", "--quiet", "--address", addr, "--certs-dir", data + "-certs", data}
	s.env = []string{
		"MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off",
		"MINIO_CI_CD=on", // accept the root disk, and preallocate less memory
	}
	s.health = "/minio/health/cluster"
	return s, nil
}

func newVersity(dir string) (*S3, error) {
	path, ok := program("versitygw")
	if !ok {
		return nil, missing("versitygw (needs `make tools`)")
	}
	s, addr, data, err := newS3(dir, "versitygw")
	if err != nil {
		return nil, err
	}
	s.health = "/_health"
	s.argv = []string{path, "--quiet", "--keep-alive", "--port", addr, "--health", s.health, "posix", data}
	s.env = []string{"ROOT_ACCESS_KEY_ID=" + accessKey, "ROOT_SECRET_ACCESS_KEY=" + secretKey}
	return s, nil
}

// newS3 prepares what every kind of server needs: an address, a data directory and a client.
func newS3(dir, name string) (s *S3, addr, data string, err error) {
	port, err := reservePort()
	if err != nil {
		return nil, "", "", err
	}
	addr, data = address(port), filepath.Join(dir, name)
	s = &S3{Endpoint: "http://" + addr, AccessKey: accessKey, SecretKey: secretKey}
	s.server.name, s.server.logPath = name, data+".log"
	s.client, err = minio.New(addr, &minio.Options{
		Creds:  credentials.NewStaticV4(accessKey, secretKey, ""),
		Region: "us-east-1",
	})
	return s, addr, data, errors.Join(err, os.MkdirAll(data, 0o755))
}

func (s *S3) start() error {
	if err := s.server.start(s.env, s.argv[0], s.argv[1:]...); err != nil {
		return err
	}
	if err := s.server.await(s.ready); err != nil || s.setUp == nil {
		return err
	}
	return s.setUp()
}

func (s *S3) ready() bool {
	probe := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: s.tls}}
	resp, err := probe.Get(s.Endpoint + s.health)
	if err != nil {
		return false
	}
	resp.Body.Close()
	if s.health != "" && resp.StatusCode != http.StatusOK {
		return false
	}
	_, err = s.client.ListBuckets(context.Background())
	return err == nil
}

// Stop kills the server.
func (s *S3) Stop() {
	private(s.t, "NewS3")
	s.server.kill()
}

// Start runs the server again, with the same address and data.
func (s *S3) Start() {
	private(s.t, "NewS3").Helper()
	check(s.t, s.start())
}

// Client returns a client that talks straight to the server.
func (s *S3) Client() *minio.Client { return s.client }

var buckets atomic.Int64

// NewBucket creates an empty bucket and returns its name.
func (s *S3) NewBucket(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("bucket-%d", buckets.Add(1))
	check(t, s.client.MakeBucket(context.Background(), name, minio.MakeBucketOptions{}))
	return name
}

// Env returns KEY=value entries that give a process the server's credentials and turn off every other AWS source.
func (s *S3) Env() []string { return s3Env() }

func s3Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + accessKey,
		"AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_REGION=",
		"AWS_DEFAULT_REGION=",
		"AWS_WEB_IDENTITY_TOKEN_FILE=",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=",
		"AWS_CONTAINER_CREDENTIALS_FULL_URI=",
		"AWS_ENDPOINT_URL=",
		"AWS_ENDPOINT_URL_S3=",
		"AWS_CA_BUNDLE=",
		"AWS_USE_FIPS_ENDPOINT=",
		"AWS_USE_DUALSTACK_ENDPOINT=",
		"AWS_REQUEST_CHECKSUM_CALCULATION=",
	}
}
