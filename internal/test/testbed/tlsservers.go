package testbed

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// KMSKey is the one key of a NewSecureMinIO.
const KMSKey = "nimbo-test-key"

// NewSecureZooKeeper starts a server for this test alone, and returns the address on which it wants mutual TLS under ca.
func NewSecureZooKeeper(t testing.TB, ca *Certificate) string {
	t.Helper()
	port := FreePort(t)
	e, err := newEnsemble(t.TempDir(), 1, quickTiming+fmt.Sprintf(
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n"+
			"secureClientPortAddress=%s\nsecureClientPort=%d\n"+
			"ssl.keyStore.location=%s\nssl.keyStore.password=%s\nssl.trustStore.location=%s\n"+
			"ssl.hostnameVerification=false\n",
		loopback, port, ca.Issue(t, "zookeeper").JKS, StorePassword, ca.PEM))
	check(t, err)
	e.nodes[0].belongTo(t)
	check(t, e.start(e.nodes...))
	Eventually(t, startTimeout, "ZooKeeper's TLS port", func() bool { return accepts(address(port)) })
	return address(port)
}

// NewSecureMinIO starts a MinIO for this test alone that speaks TLS under ca, and can encrypt with KMSKey.
func NewSecureMinIO(t testing.TB, ca *Certificate) *S3 {
	t.Helper()
	s, err := newMinIO(t.TempDir())
	check(t, err)
	certs, own := s.argv[slices.Index(s.argv, "--certs-dir")+1], ca.Issue(t, "minio")
	check(t, os.MkdirAll(certs, 0o700))
	check(t, os.WriteFile(filepath.Join(certs, "public.crt"), []byte(readText(own.PEM)), 0o600))
	check(t, os.WriteFile(filepath.Join(certs, "private.key"), []byte(readText(own.KeyPEM)), 0o600))
	s.env = append(s.env, "MINIO_KMS_SECRET_KEY="+KMSKey+":"+base64.StdEncoding.EncodeToString(make([]byte, 32)))

	roots := x509.NewCertPool()
	roots.AddCert(ca.cert)
	addr := strings.TrimPrefix(s.Endpoint, "http://")
	s.t, s.Endpoint, s.tls = t, "https://"+addr, &tls.Config{RootCAs: roots}
	s.client, err = minio.New(addr, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: "us-east-1",
		Secure: true, Transport: &http.Transport{TLSClientConfig: s.tls},
	})
	check(t, err)
	s.server.belongTo(t)
	s.Start()
	return s
}

// Restrict gives the rest of the test credentials that MinIO limits to an IAM policy.
func (s *S3) Restrict(t testing.TB, policy string) {
	t.Helper()
	role := credentials.STSAssumeRole{
		Client: &http.Client{Transport: &http.Transport{TLSClientConfig: s.tls}}, STSEndpoint: s.Endpoint,
		Options: credentials.STSAssumeRoleOptions{AccessKey: accessKey, SecretKey: secretKey, Policy: policy},
	}
	keys, err := role.RetrieveWithCredContext(nil)
	check(t, err)
	t.Setenv("AWS_ACCESS_KEY_ID", keys.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", keys.SecretAccessKey)
	t.Setenv("AWS_SESSION_TOKEN", keys.SessionToken)
}
