// Package transport turns Storm's settings into the transports of package rpc. Its errors name the setting at fault,
// and it never chooses less security than the settings ask for.
package transport

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/keystore"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

const (
	portKey    = "nimbus.thrift.port"
	tlsPortKey = "nimbus.thrift.tls.port"
	tlsOnlyKey = "nimbus.thrift.tls.server.only"
)

// Tokens finds the password of a worker token, and whose it is.
type Tokens func(ctx context.Context, username string) (password, principal string, ok bool)

// An Endpoint is a port that Nimbus serves.
type Endpoint struct {
	Port      int
	Setting   string // that names the port
	TLS       bool
	Transport rpc.Transport
}

// NimbusEndpoints returns the ordinary endpoint, the TLS one, or both in that order. Tokens, which may be nil, are tried
// before the JAAS file's users.
func NimbusEndpoints(s *conf.Settings, tokens Tokens) ([]Endpoint, error) {
	m := s.Private
	var endpoints []Endpoint
	if !m.Bool(tlsOnlyKey) {
		server, err := saslServer(m, tokens)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, Endpoint{Port: s.Port, Setting: portKey, Transport: rpc.Transport{SASL: server}})
	}
	secure, err := tlsEndpoint(s)
	if err != nil {
		return nil, err
	}
	return append(endpoints, secure...), nil
}

// tlsEndpoint returns one endpoint or none.
func tlsEndpoint(s *conf.Settings) ([]Endpoint, error) {
	m := s.Private
	port, err := tlsPort(m)
	switch only := m.Bool(tlsOnlyKey); {
	case err != nil:
		return nil, err
	case port == 0 && only:
		return nil, fmt.Errorf("%s needs %s", tlsOnlyKey, tlsPortKey)
	case port == 0:
		return nil, nil
	case port == s.Port && !only:
		return nil, fmt.Errorf("%s must differ from %s, unless %s is true", tlsPortKey, portKey, tlsOnlyKey)
	}
	const prefix = "nimbus.thrift.tls.server."
	optional := strings.EqualFold(m.String("nimbus.thrift.tls.client.auth.required"), "false")
	config, err := files(m, prefix).Server(!optional)
	if err != nil {
		return nil, blame(prefix, err)
	}
	return []Endpoint{{Port: port, Setting: tlsPortKey, TLS: true, Transport: rpc.Transport{TLS: config}}}, nil
}

// TakesTokens reports whether Nimbus's ordinary transport is one of those that take worker tokens.
func TakesTokens(s *conf.Settings) bool {
	name, _ := mechanism(s.Private, "nimbus") // NimbusEndpoints reports the error
	return name == sasl.Digest || name == sasl.GSSAPI
}

// ToSupervisor returns how Nimbus dials a supervisor.
func ToSupervisor(s *conf.Settings) (rpc.Options, error) {
	opts, err := dialOptions(s.Private, "supervisor")
	opts.Timeout = milliseconds(s.Private, "supervisor.thrift.socket.timeout.ms", 5*time.Second)
	return opts, err
}

// ToNimbus returns how a client dials a Nimbus, and on which port.
func ToNimbus(s *conf.Settings) (opts rpc.Options, port int, err error) {
	opts, err = dialOptions(s.Private, "nimbus")
	if opts.SASL != nil {
		opts.SASL.ActAs = s.Private.String("storm.doAsUser")
	}
	if err != nil || opts.TLS == nil {
		opts.Timeout = s.SocketTimeout
		return opts, s.Port, err
	}
	opts.Timeout = milliseconds(s.Private, "storm.thrift.tls.socket.timeout.ms", s.SocketTimeout)
	if port, err = tlsPort(s.Private); err == nil && port == 0 {
		err = fmt.Errorf("nimbus.thrift.client.use.tls needs %s", tlsPortKey)
	}
	return opts, port, err
}

// dialOptions chooses the transport to a daemon, which is "nimbus" or "supervisor".
func dialOptions(m conf.Map, daemon string) (opts rpc.Options, err error) {
	key := daemon + ".thrift.client.use.tls"
	if m.Bool(key) {
		prefix := daemon + ".thrift.tls.client."
		opts.TLS, err = files(m, prefix).Client(false) // Storm checks no host name, so its certificates often have none
		return opts, blame(prefix, err)
	}
	if m[key] != nil && !strings.EqualFold(m.String(key), "false") {
		return opts, fmt.Errorf("%s must be true or false", key)
	}
	opts.SASL, err = saslClient(m, daemon)
	return opts, err
}

// mechanism returns the SASL mechanism on a daemon's ordinary port, or "" for the simple transport.
func mechanism(m conf.Map, daemon string) (string, error) {
	key := transportKeyOf(m, daemon)
	const auth = "org.apache.storm.security.auth."
	switch class := m.String(key); {
	case m[key] == nil, m[key] == "", class == auth+"SimpleTransportPlugin":
		return "", nil
	case class == auth+"plain.PlainSaslTransportPlugin":
		return sasl.Plain, nil
	case class == auth+"digest.DigestSaslTransportPlugin":
		return sasl.Digest, nil
	case class == auth+"kerberos.KerberosSaslTransportPlugin":
		return sasl.GSSAPI, nil
	case class == auth+"tls.TlsTransportPlugin":
		return "", fmt.Errorf("%s names the TLS plug-in, which is not for a connection without TLS; "+
			"a client needs %s.thrift.client.use.tls, and a Nimbus %s", key, daemon, tlsOnlyKey)
	default:
		return "", fmt.Errorf("%s is %q, which is not supported: Nimbo has the simple, PLAIN, DIGEST-MD5, Kerberos and TLS transports", key, class)
	}
}

// transportKeyOf returns the setting that chooses a daemon's transport.
func transportKeyOf(m conf.Map, daemon string) string {
	if key := daemon + ".thrift.transport"; m[key] != nil && m[key] != "" {
		return key
	}
	return "storm.thrift.transport"
}

func tlsPort(m conf.Map) (int, error) {
	port, ok := m.Int(tlsPortKey)
	if !ok && m[tlsPortKey] != nil || port < 0 || port > math.MaxUint16 {
		return 0, fmt.Errorf("%s must be a port from 1 to 65535, or 0 for none", tlsPortKey)
	}
	return port, nil
}

func milliseconds(m conf.Map, key string, fallback time.Duration) time.Duration {
	if n, ok := m.Int(key); ok && 0 <= n && n <= math.MaxInt32 {
		return time.Duration(n) * time.Millisecond
	}
	return fallback
}

func files(m conf.Map, prefix string) keystore.Files {
	return keystore.Files{
		Keystore: m.String(prefix + "keystore.path"), KeystorePassword: m.String(prefix + "keystore.password"),
		Truststore: m.String(prefix + "truststore.path"), TruststorePassword: m.String(prefix + "truststore.password"),
		Cert: m.String(prefix + "cert.path"), Key: m.String(prefix + "key.path"),
	}
}

// blame names the setting behind an error of package keystore.
func blame(prefix string, err error) error {
	if e, ok := errors.AsType[*keystore.Error](err); ok {
		return fmt.Errorf("%s%s.path: %w", prefix, e.Role, e.Err)
	}
	return err
}
