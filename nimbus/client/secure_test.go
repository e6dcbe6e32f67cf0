package client

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"testing"

	"github.com/nimbo-project/nimbo/internal/keystore"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/sasl"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A signpost only names a leader.
type signpost struct {
	wire.Nimbus
	leader wire.NimbusSummary
}

func (s *signpost) GetLeader(context.Context) (*wire.NimbusSummary, error) { return &s.leader, nil }

// startSignpost lets point fill in the leader, given the signpost's own port.
func startSignpost(t *testing.T, transport rpc.Transport, point func(leader *wire.NimbusSummary, own int32)) []string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s := &signpost{leader: wire.NimbusSummary{Host: "127.0.0.1"}}
	point(&s.leader, int32(l.Addr().(*net.TCPAddr).Port))
	server := &rpc.Server{Processor: wire.NewNimbusProcessor(s), Log: slog.New(slog.DiscardHandler)}
	go func() { _ = server.ServeWith(l, transport) }()
	t.Cleanup(func() { check(t, server.Shutdown(context.Background())) })
	return []string{l.Addr().String()}
}

func TestFollowsTLSPort(t *testing.T) {
	ca := testbed.NewCA(t)
	cert := ca.Issue(t, "n")
	files := keystore.Files{Cert: cert.PEM, Key: cert.KeyPEM, Truststore: ca.PEM}
	server, err := files.Server(true)
	check(t, err)
	config, err := files.Client(true)
	check(t, err)
	transport := rpc.Transport{TLS: server}

	var port int32
	leader := startSignpost(t, transport, func(l *wire.NimbusSummary, own int32) { port, l.TlsPort = own, &own })
	c, err := Dial(t.Context(), Config{TLS: config, Seeds: startSignpost(t, transport, func(l *wire.NimbusSummary, _ int32) { l.TlsPort = &port })})
	check(t, err)
	defer c.Close()
	if got := c.idle[0].address; got != leader[0] {
		t.Errorf("connected to %s, want %s", got, leader[0])
	}
	_, err = Dial(t.Context(), Config{TLS: config, Seeds: startSignpost(t, transport, func(l *wire.NimbusSummary, own int32) { l.Port = own })})
	wantError(t, err, ErrUnavailable, "has no TLS port")
	_, err = Dial(t.Context(), Config{Seeds: leader})
	wantError(t, err, ErrUnavailable, "this port needs TLS")
}

func TestRefusedLogins(t *testing.T) {
	seeds := startSignpost(t, rpc.Transport{SASL: &sasl.Server{Mechanism: sasl.Plain}}, func(l *wire.NimbusSummary, own int32) { l.Port = own })
	_, err := Dial(t.Context(), Config{Seeds: seeds, User: "alice"})
	wantError(t, err, ErrDenied, "needs the SASL mechanism PLAIN")
	for want, config := range map[string]Config{
		"this port needs SASL": {},
		"needs a user":         {Password: "p"},
		"is neither":           {User: "u", Mechanism: "GSSAPI"},
		"cannot go with TLS":   {User: "u", TLS: &tls.Config{}},
	} {
		config.Seeds = seeds
		_, err := Dial(t.Context(), config)
		wantError(t, err, nil, want)
	}
}

func TestLoginToJavaNimbus(t *testing.T) {
	nimbus := testbed.Storm(t).Nimbus(t, testbed.With(testbed.Settings(t, testbed.ZooKeeper(t), nil), map[string]any{
		"storm.local.hostname":   "localhost", // the only name under which Storm takes DIGEST-MD5
		"storm.thrift.transport": testbed.DigestTransport,
		testbed.JAASKey:          testbed.JAAS(t, map[string]string{"alice": "pässword"}, "alice"),
	}))
	c, err := Dial(t.Context(), Config{Seeds: []string{nimbus.Addr}, User: "alice", Password: "pässword"})
	check(t, err)
	defer c.Close()
	wantError(t, c.Kill(t.Context(), "none", 0), ErrNotAlive, "")
	_, err = Dial(t.Context(), Config{Seeds: []string{nimbus.Addr}, User: "alice", Password: "wrong"})
	wantError(t, err, ErrDenied, "refused the login")
}
