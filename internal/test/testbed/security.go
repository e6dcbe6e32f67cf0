package testbed

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// Storm's SASL plug-ins, and the setting that names a JAAS file.
const (
	PlainTransport  = "org.apache.storm.security.auth.plain.PlainSaslTransportPlugin"
	DigestTransport = "org.apache.storm.security.auth.digest.DigestSaslTransportPlugin"
	JAASKey         = "java.security.auth.login.config"
)

// StorePassword opens every PKCS12 and JKS file of a Certificate.
const StorePassword = "store-s3cret"

// A Certificate is one in every format, by the files' paths. An authority's P12 and JKS are truststores; the others'
// are keystores.
type Certificate struct {
	PEM, KeyPEM, P12, JKS string

	cert   *x509.Certificate
	key    *ecdsa.PrivateKey
	issuer *Certificate
}

// NewCA makes a certificate authority.
func NewCA(t testing.TB) *Certificate {
	t.Helper()
	c := newCertificate(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "Test CA " + rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	data, err := pkcs12.Modern2023.EncodeTrustStore([]*x509.Certificate{c.cert}, StorePassword)
	check(t, err)
	store := jks.New()
	check(t, store.SetTrustedCertificateEntry("ca", jks.TrustedCertificateEntry{Certificate: c.forJKS()}))
	c.P12, c.JKS = writeTemp(t, "trust.p12", data), writeJKS(t, store)
	return c
}

// Issue makes a certificate for CN=name that serves a client, or a server on loopback, unless edits change it.
func (ca *Certificate) Issue(t testing.TB, name string, edits ...func(*x509.Certificate)) *Certificate {
	t.Helper()
	c := newCertificate(t, ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
	}, edits...)
	key, err := x509.MarshalPKCS8PrivateKey(c.key)
	check(t, err)
	sec1, err := x509.MarshalECPrivateKey(c.key) // Storm's client cannot read PKCS8 from PEM
	check(t, err)
	c.KeyPEM = writeTemp(t, "key.pem", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1}))
	data, err := pkcs12.Modern2023.Encode(c.key, c.cert, []*x509.Certificate{ca.cert}, StorePassword)
	check(t, err)
	store, entry := jks.New(), jks.PrivateKeyEntry{PrivateKey: key, CertificateChain: []jks.Certificate{c.forJKS(), ca.forJKS()}}
	check(t, store.SetPrivateKeyEntry("key", entry, []byte(StorePassword)))
	c.P12, c.JKS = writeTemp(t, "key.p12", data), writeJKS(t, store)
	return c
}

// Expired is an edit for Issue.
func Expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }

// Stores returns the settings under a prefix, such as "nimbus.thrift.tls.server.", that show an issued certificate and
// trust its authority.
func (c *Certificate) Stores(prefix string) map[string]any {
	return map[string]any{
		prefix + "keystore.path": c.P12, prefix + "keystore.password": StorePassword,
		prefix + "truststore.path": c.issuer.JKS, prefix + "truststore.password": StorePassword,
	}
}

func newCertificate(t testing.TB, issuer *Certificate, template *x509.Certificate, edits ...func(*x509.Certificate)) *Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	for _, edit := range edits {
		edit(template)
	}
	c := &Certificate{cert: template, key: key, issuer: issuer}
	if issuer == nil {
		issuer = c
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	check(t, err)
	c.cert, err = x509.ParseCertificate(der)
	check(t, err)
	c.PEM = writeTemp(t, "cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return c
}

func (c *Certificate) forJKS() jks.Certificate {
	return jks.Certificate{Type: "X.509", Content: c.cert.Raw}
}

func writeJKS(t testing.TB, store jks.KeyStore) string {
	t.Helper()
	var data bytes.Buffer
	check(t, store.Store(&data, []byte(StorePassword)))
	return writeTemp(t, "store.jks", data.Bytes())
}

func writeTemp(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

// JAAS writes a file whose StormServer admits the users, by name and password, and whose StormClient logs in as one of
// them. It returns the path.
func JAAS(t testing.TB, users map[string]string, client string) string {
	t.Helper()
	const module = "  org.apache.storm.shade.org.apache.zookeeper.server.auth.DigestLoginModule required"
	var options strings.Builder
	for user, password := range users {
		fmt.Fprintf(&options, "\n  user_%s=%q", user, password)
	}
	return writeTemp(t, "jaas.conf", fmt.Appendf(nil, "StormServer {\n%s%s;\n};\nStormClient {\n%s\n  username=%q\n  password=%q;\n};\n",
		module, &options, module, client, users[client]))
}

// Keytool runs the JDK's keytool, which has to succeed, and returns its output.
func Keytool(t testing.TB, args ...string) string {
	t.Helper()
	path, ok := jdkProgram("keytool")
	if !ok {
		check(t, missing("a JDK"))
	}
	var options []string
	for _, option := range quickJVM {
		options = append(options, "-J"+option)
	}
	out, err := exec.CommandContext(t.Context(), path, slices.Concat(options, args)...).CombinedOutput()
	if err != nil {
		t.Fatalf("keytool %q: %v\n%s", args, err, out)
	}
	return string(out)
}
