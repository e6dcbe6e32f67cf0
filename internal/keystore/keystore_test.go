package keystore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const password = testbed.StorePassword

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func stores(keystore, truststore string) Files {
	return Files{Keystore: keystore, KeystorePassword: password, Truststore: truststore, TruststorePassword: password}
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// meet returns the server's name after a handshake that both sides accept, and otherwise "".
func meet(t *testing.T, server, client *tls.Config) string {
	l, err := tls.Listen("tcp", "127.0.0.1:0", server)
	check(t, err)
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			_, _ = io.WriteString(conn, "welcome")
			conn.Close()
		}
	}()
	conn, err := tls.Dial("tcp", l.Addr().String(), client)
	if err != nil {
		return ""
	}
	defer conn.Close()
	if text, _ := io.ReadAll(conn); string(text) != "welcome" {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func configs(t *testing.T, f Files, verifyHostname bool) (server, client *tls.Config) {
	t.Helper()
	server, err := f.Server(true)
	check(t, err)
	client, err = f.Client(verifyHostname)
	check(t, err)
	return server, client
}

func TestFormats(t *testing.T) {
	ca := testbed.NewCA(t)
	cert := ca.Issue(t, "n")
	windows := func(path string) string { return "\ufeff" + strings.ReplaceAll(read(t, path), "\n", " \r\n  ") }
	for _, f := range []Files{
		stores(cert.P12, ca.P12), stores(cert.JKS, ca.JKS), {Cert: cert.PEM, Key: cert.KeyPEM, Truststore: ca.PEM},
		stores(write(t, windows(cert.KeyPEM)+windows(cert.PEM)), write(t, windows(ca.PEM))),
	} {
		if server, client := configs(t, f, true); meet(t, server, client) != "n" {
			t.Errorf("no handshake with %+v", f)
		}
	}
}

func TestKeytoolStores(t *testing.T) {
	ca := testbed.NewCA(t)
	_, stranger := configs(t, stores(ca.Issue(t, "c").P12, ca.P12), false)
	stranger.VerifyConnection = nil
	for _, kind := range []string{"PKCS12", "JKS"} {
		keys, trust := filepath.Join(t.TempDir(), "keys.jks"), filepath.Join(t.TempDir(), "trust.jks")
		keytool := func(store string, args ...string) string {
			return testbed.Keytool(t, append(args, "-keystore", store, "-storetype", kind, "-storepass", password, "-noprompt")...)
		}
		keytool(keys, "-genkeypair", "-alias", "Nimbus", "-keyalg", "RSA", "-keysize", "2048", "-dname", "CN=n", "-keypass", password)
		keytool(trust, "-importcert", "-file", write(t, keytool(keys, "-exportcert", "-alias", "Nimbus", "-rfc")))
		if server, client := configs(t, stores(keys, trust), false); meet(t, server, client) != "n" {
			t.Errorf("no handshake with %s stores", kind)
		}
		keytool(keys, "-importcert", "-alias", "ca", "-file", ca.PEM)
		if server, _ := configs(t, stores(keys, keys), false); meet(t, server, stranger) != "n" {
			t.Errorf("no handshake with one %s store for both", kind)
		}
	}
}

func TestVerification(t *testing.T) {
	ca := testbed.NewCA(t)
	cert := ca.Issue(t, "n", func(c *x509.Certificate) { c.IPAddresses = []net.IP{{127, 0, 0, 2}} })
	server, lenient := configs(t, stores(cert.P12, ca.P12), false)
	_, strict := configs(t, stores(cert.P12, ca.P12), true)
	_, distrusting := configs(t, stores(cert.P12, testbed.NewCA(t).P12), false)
	chainOnly, _ := configs(t, stores(cert.P12, ca.Issue(t, "a key's issuer is not trusted").P12), false)
	got := [...]string{meet(t, server, lenient), meet(t, server, strict), meet(t, server, distrusting), meet(t, chainOnly, lenient)}
	if got != [4]string{"n"} {
		t.Errorf("got %q", got)
	}
}

func TestReload(t *testing.T) {
	first, second := testbed.NewCA(t), testbed.NewCA(t)
	f := stores(first.Issue(t, "old").P12, first.JKS)
	server, oldClient := configs(t, f, true)
	renewed, err := f.Client(false)
	check(t, err)
	clients, err := f.Clients(true)
	check(t, err)
	_, newClient := configs(t, stores(second.Issue(t, "c").P12, second.P12), true)

	check(t, os.Truncate(f.Keystore, 100))
	check(t, os.Remove(f.Truststore))
	if meet(t, server, oldClient) != "old" || meet(t, server, newClient) != "" {
		t.Error("broken files did not leave the old ones in use")
	}
	check(t, os.Rename(second.Issue(t, "new").JKS, f.Keystore))
	check(t, os.Rename(second.PEM, f.Truststore))
	if meet(t, server, newClient) != "new" || meet(t, server, renewed) != "new" ||
		meet(t, server, clients()) != "new" || meet(t, server, oldClient) != "" {
		t.Error("the new files are not in use")
	}
}

func TestBadFiles(t *testing.T) {
	ca := testbed.NewCA(t)
	cert := ca.Issue(t, "n")
	for want, f := range map[string]Files{
		"password incorrect":        {Keystore: cert.P12, KeystorePassword: "s3cret"},
		"password is incorrect":     {Keystore: cert.JKS, KeystorePassword: "s3cret"},
		"no private key":            stores(ca.JKS, ""),
		"not PKCS12, JKS or PEM":    stores(write(t, ""), ""),
		"cut off":                   {Truststore: write(t, read(t, ca.PEM)+read(t, ca.PEM)[:99])},
		"key: no file":              {Cert: cert.PEM},
		"does not match public key": {Cert: ca.PEM, Key: cert.KeyPEM},
	} {
		_, err := f.Client(true)
		if e, ok := errors.AsType[*Error](err); !ok || !strings.Contains(e.Error(), want) || strings.Contains(e.Error(), "s3cret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
