// Package keystore makes TLS configurations from PKCS12, JKS and PEM files. Each handshake uses the files' current content.
// If a file is replaced by a broken one, that is logged and the last good content stays in use.
package keystore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/nimbo-project/nimbo/internal/reload"
)

// Files names one side's files. A store's format is told from its content, whatever its name.
type Files struct {
	Keystore, KeystorePassword     string
	Truststore, TruststorePassword string
	// Cert and Key are PEM files that stand in for a Keystore. As in Storm, they win over one.
	Cert, Key string
}

// An Error says which of the Files cannot be used.
type Error struct {
	Role string // "keystore", "truststore", "cert" or "key", as in Storm's settings
	Err  error
}

func (e *Error) Error() string { return e.Role + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

var errNotSet = errors.New("no file is named")

// Server returns a server's configuration. Without requireClientCert, no client is asked for a certificate.
func (f Files) Server(requireClientCert bool) (*tls.Config, error) {
	identity, err := f.identity()
	if err != nil {
		return nil, err
	}
	if identity == nil {
		return nil, &Error{"keystore", errNotSet}
	}
	config := &tls.Config{
		MinVersion:             tls.VersionTLS12,
		SessionTicketsDisabled: true, // a resumed session would outlive a change of the files
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return identity.Current(), nil },
	}
	if !requireClientCert {
		return config, nil
	}
	authorities, err := f.authorities()
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		fresh := config.Clone()
		fresh.ClientCAs = authorities.Current()
		return fresh, nil
	}
	return config, nil
}

// Client returns one configuration from Clients. With verifyHostname it keeps the authorities that it began with.
func (f Files) Client(verifyHostname bool) (*tls.Config, error) {
	next, err := f.Clients(verifyHostname)
	if err != nil {
		return nil, err
	}
	return next(), nil
}

// Clients returns a function that gives a client's configuration for its next connection. The server's certificate is
// always verified. Without a Truststore the system's authorities count, and so does the host name, since anyone can
// get their signature.
func (f Files) Clients(verifyHostname bool) (func() *tls.Config, error) {
	identity, err := f.identity()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if identity != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return identity.Current(), nil }
	}
	if f.Truststore == "" {
		return config.Clone, nil
	}
	authorities, err := f.authorities()
	if err != nil {
		return nil, err
	}
	if !verifyHostname {
		config.InsecureSkipVerify = true // crypto/tls cannot skip the name alone
		config.VerifyConnection = func(state tls.ConnectionState) error {
			opts := x509.VerifyOptions{Roots: authorities.Current(), Intermediates: poolOf(state.PeerCertificates[1:])}
			if _, err := state.PeerCertificates[0].Verify(opts); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return func() *tls.Config {
		fresh := config.Clone()
		fresh.RootCAs = authorities.Current()
		return fresh
	}, nil
}

// identity returns nil if the Files name none.
func (f Files) identity() (*reload.Value[*tls.Certificate], error) {
	switch {
	case f.Keystore != "" && (f.Cert == "" || f.Key == ""):
		return reload.New("TLS", func() (*tls.Certificate, error) {
			return load("keystore", f.Keystore, func(data []byte) (*tls.Certificate, error) {
				return decodeKeystore(data, f.KeystorePassword)
			})
		}, f.Keystore)
	case f.Cert == "" && f.Key == "":
		return nil, nil
	}
	return reload.New("TLS", func() (*tls.Certificate, error) {
		certs, err := load("cert", f.Cert, func(data []byte) ([]byte, error) {
			_, err := pemCertificates(data)
			return data, err
		})
		if err != nil {
			return nil, err
		}
		return load("key", f.Key, func(key []byte) (*tls.Certificate, error) { return pemPair(certs, key) })
	}, f.Cert, f.Key)
}

func (f Files) authorities() (*reload.Value[*x509.CertPool], error) {
	return reload.New("TLS", func() (*x509.CertPool, error) {
		certs, err := load("truststore", f.Truststore, func(data []byte) ([]*x509.Certificate, error) {
			return decodeTruststore(data, f.TruststorePassword)
		})
		return poolOf(certs), err
	}, f.Truststore)
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
