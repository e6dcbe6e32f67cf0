package transport

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	transportKey = "storm.thrift.transport"
	server       = "nimbus.thrift.tls.server."
	client       = "nimbus.thrift.tls.client."
)

type values = map[string]any

func TestMain(m *testing.M) { testbed.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load goes through storm.yaml, as a user does.
func load(t *testing.T, v values) *conf.Settings {
	t.Helper()
	text, err := json.Marshal(v)
	check(t, err)
	s, err := conf.LoadClient(conf.Source{File: write(t, string(text))})
	check(t, err)
	return s
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A mirror tells its callers who they are, as the name of its one topology.
type mirror struct {
	wire.Nimbus
	port int32
}

func (m mirror) GetLeader(context.Context) (*wire.NimbusSummary, error) {
	return &wire.NimbusSummary{Host: "127.0.0.1", Port: m.port, TlsPort: &m.port, IsLeader: true}, nil
}

func (mirror) GetTopologySummaries(ctx context.Context) ([]*wire.TopologySummary, error) {
	return []*wire.TopologySummary{{Name: "<" + rpc.Caller(ctx).Principal + ">"}}, nil
}

// serve runs a mirror on the last endpoint, and returns the settings with the port filled in.
func serve(t *testing.T, v values, tokens Tokens) values {
	endpoints, err := NimbusEndpoints(load(t, v), tokens)
	check(t, err)
	endpoint := endpoints[len(endpoints)-1]
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	port := l.Addr().(*net.TCPAddr).Port
	s := &rpc.Server{Processor: wire.NewNimbusProcessor(mirror{port: int32(port)}), Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	go func() { _ = s.ServeWith(l, endpoint.Transport) }()
	t.Cleanup(func() { check(t, s.Shutdown(context.Background())) })
	return testbed.With(v, values{endpoint.Setting: port, "nimbus.seeds": []string{"127.0.0.1"}, "storm.nimbus.retry.times": 1})
}

// whoAmI returns the mirror's answer, or the error's text.
func whoAmI(t *testing.T, v values) string {
	opts, port, err := ToNimbus(load(t, v))
	check(t, err)
	conn, err := rpc.Dial(t.Context(), fmt.Sprint("127.0.0.1:", port), opts)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	topologies, err := wire.NewNimbusClient(conn).GetTopologySummaries(t.Context())
	if err != nil {
		return err.Error()
	}
	return topologies[0].Name
}

func digest(t *testing.T, user, password string) values {
	return values{transportKey: testbed.DigestTransport, jaasKey: testbed.JAAS(t, map[string]string{user: password}, user)}
}

// mutualTLS gives the server a certificate that names no host, as keytool's are by default.
func mutualTLS(t *testing.T, ca *testbed.Certificate) values {
	nameless := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = nil, nil }
	return testbed.With(values{tlsPortKey: 6067, "nimbus.thrift.client.use.tls": true},
		ca.Issue(t, "nimbus", nameless).Stores(server), ca.Issue(t, "alice").Stores(client))
}

func TestClientsOverEachTransport(t *testing.T) {
	me, err := user.Current()
	check(t, err)
	ca := testbed.NewCA(t)
	bob := ca.Issue(t, "bob")
	for name, c := range map[string]struct {
		settings values
		want     string
	}{
		"plain":          {values{transportKey: testbed.PlainTransport}, me.Username},
		"digest":         {digest(t, "alice", `pä"ss\ word`), "alice"},
		"digest unicode": {digest(t, "zoë", "пароль"), "zoë"},
		"tls":            {testbed.With(mutualTLS(t, ca), values{client + "auth.required": false}), "CN=ANONYMOUS"},
		"mutual tls":     {mutualTLS(t, ca), "CN=alice"},
		"mutual tls pem": {testbed.With(mutualTLS(t, ca), values{client + "cert.path": bob.PEM, client + "key.path": bob.KeyPEM}), "CN=bob"},
	} {
		t.Run(name, func(t *testing.T) {
			settings, want := serve(t, c.settings, nil), "<"+c.want+">"
			if got := whoAmI(t, settings); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			t.Run("java", func(t *testing.T) {
				t.Setenv("LC_ALL", "C.UTF-8")
				if out := testbed.Storm(t).MustRun(t, settings, "list"); !strings.Contains(out, want) {
					t.Errorf("storm list lacks %s:\n%s", want, out)
				}
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	ca, other := testbed.NewCA(t), testbed.NewCA(t)
	secure, login := mutualTLS(t, ca), digest(t, "alice", "right")
	for name, c := range map[string]struct {
		server, client values
		want           string
	}{
		"wrong password":   {login, digest(t, "alice", "wrong"), `refused the login: "authentication failed"`},
		"unknown user":     {login, digest(t, "eve", ""), `refused the login: "authentication failed"`},
		"other mechanism":  {login, values{transportKey: testbed.PlainTransport}, "needs the SASL mechanism DIGEST-MD5"},
		"no login":         {login, values{transportKey: nil}, "this port needs SASL"},
		"open server":      {values{portKey: 6627}, login, "SASL login: "},
		"no certificate":   {secure, values{client + "keystore.path": nil}, "certificate required"},
		"expired client":   {secure, ca.Issue(t, "alice", testbed.Expired).Stores(client), "expired certificate"},
		"untrusted client": {secure, values{client + "keystore.path": other.Issue(t, "alice").P12}, "unknown certificate authority"},
		"untrusted server": {secure, values{client + "truststore.path": other.P12}, "unknown authority"},
		"expired server":   {testbed.With(secure, ca.Issue(t, "nimbus", testbed.Expired).Stores(server)), nil, "has expired"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := whoAmI(t, testbed.With(serve(t, c.server, nil), c.client)); !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestAccounts(t *testing.T) {
	v := testbed.With(digest(t, "both", "jaas"), values{"nimbus.childopts": "-Xmx1g -Dstorm.SASLAuthenticationProvider.superPassword=root"})
	settings := serve(t, v, func(_ context.Context, name string) (string, string, bool) { return "token", "owner", name == "both" })
	for login, want := range map[[2]string]string{{"both", "token"}: "<owner>", {"both", "jaas"}: "refused", {"super", "root"}: "<super>"} {
		if got := whoAmI(t, testbed.With(settings, digest(t, login[0], login[1]))); !strings.Contains(got, want) {
			t.Errorf("%v: got %s, want %s", login, got, want)
		}
	}
}

func TestToSupervisor(t *testing.T) {
	s := load(t, testbed.With(digest(t, "nimbus", "secret"), values{"nimbus.thrift.transport": testbed.PlainTransport}))
	opts, err := ToSupervisor(s)
	if err != nil || opts.SASL.User != "nimbus" || opts.Timeout != 5*time.Second || TakesTokens(s) {
		t.Errorf("got %+v, %v", opts, err)
	}
	opts, err = ToSupervisor(load(t, values{"supervisor.thrift.client.use.tls": true}))
	if err != nil || opts.TLS == nil {
		t.Errorf("got %+v, %v", opts, err)
	}
}

func TestBadSettings(t *testing.T) {
	secure := mutualTLS(t, testbed.NewCA(t))
	jaas := func(text string) values {
		return values{transportKey: testbed.DigestTransport, jaasKey: write(t, text)}
	}
	for want, v := range map[string]values{
		"needs the setting " + jaasKey: {transportKey: testbed.DigestTransport},
		"has no section StormServer":   jaas(""),
		"file:1: the login module of the section StormServer is not for the DIGEST-MD5": jaas("StormServer {\n com.sun.security.auth.module.Krb5LoginModule required;};"),
		"needs a username and a password":                                               jaas(`StormServer {M required;}; StormClient {M required password="s3cret";};`),
		"names the TLS plug-in":                                                         {transportKey: "org.apache.storm.security.auth.tls.TlsTransportPlugin"},
		tlsOnlyKey + " needs":                                                           {tlsOnlyKey: true},
		"use.tls needs " + tlsPortKey:                                                   {"nimbus.thrift.client.use.tls": true},
		"must differ":                                                                   {tlsPortKey: 6627},
		server + "keystore.path: no file":                                               {tlsPortKey: 6067},
		server + "truststore.path: no file":                                             testbed.With(secure, values{server + "truststore.path": nil}),
		"password incorrect":                                                            testbed.With(secure, values{server + "keystore.password": "s3cret"}),
		client + "truststore.path: open":                                                testbed.With(secure, values{client + "truststore.path": filepath.Join(t.TempDir(), "none")}),
	} {
		s := load(t, v)
		_, err := NimbusEndpoints(s, nil)
		if err == nil {
			_, _, err = ToNimbus(s)
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAKerberosPortTakesTicketsAndWorkerTokensOnly(t *testing.T) {
	realm := testbed.NewRealm(t)
	t.Setenv("KRB5_CONFIG", realm.Conf)
	const service = "storm/127.0.0.1"
	own := testbed.KeytabLogin(service, realm.Keytab(service))
	alice := testbed.KeytabLogin("alice", realm.Keytab("alice"))
	realm.Keytab("other/127.0.0.1")
	kerberos := func(section, login string) values {
		return values{transportKey: testbed.KerberosTransport, jaasKey: testbed.JAASOf(t, map[string]string{section: login})}
	}
	settings := serve(t, kerberos("StormServer", strings.Replace(own, ";", ` user_eve="password";`, 1)),
		func(_ context.Context, name string) (string, string, bool) { return "secret", "owner", name == "token" })
	for want, client := range map[string]values{
		"<alice@NIMBO.TEST>":       kerberos("StormClient", alice),
		"<bob>":                    testbed.With(kerberos("StormClient", alice), values{"storm.doAsUser": "bob"}),
		"<owner>":                  digest(t, "token", "secret"),
		"refused the login":        digest(t, "eve", "password"),
		"authentication failed":    kerberos("StormClient", strings.Replace(alice, `"storm"`, `"other"`, 1)),
		"a ticket for nosuch/":     kerberos("StormClient", strings.Replace(alice, `"storm"`, `"nosuch"`, 1)),
		"the SASL mechanism GSSAP": {transportKey: testbed.PlainTransport},
	} {
		if got := whoAmI(t, testbed.With(settings, client)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
