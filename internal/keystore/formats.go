package keystore

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

func isJKS(data []byte) bool    { return bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) }
func isPKCS12(data []byte) bool { return len(data) > 1 && data[0] == 0x30 && data[1] >= 0x80 } // a long SEQUENCE

func decodeKeystore(data []byte, password string) (*tls.Certificate, error) {
	switch {
	case isJKS(data):
		return jksIdentity(data, password)
	case isPKCS12(data):
		key, chain, _, err := pkcs12Entry(data, password)
		if err != nil {
			return nil, err
		}
		return pair(key, chain)
	}
	if _, err := pemCertificates(data); err != nil {
		return nil, err
	}
	return pemPair(data, data)
}

// decodeTruststore returns what Java trusts in a store: its trusted entries, and each key's own certificate.
func decodeTruststore(data []byte, password string) (certs []*x509.Certificate, err error) {
	switch {
	case isJKS(data):
		certs, err = jksAuthorities(data, password)
	case isPKCS12(data):
		if certs, err = pkcs12.DecodeTrustStore(data, password); err != nil {
			if _, chain, others, keyErr := pkcs12Entry(data, password); keyErr == nil {
				return append(others, chain[0]), nil
			}
		}
	default:
		certs, err = pemCertificates(data)
	}
	if err == nil && len(certs) == 0 {
		err = errors.New("it holds no certificate")
	}
	return certs, err
}

// pkcs12Entry reads a store with one key. The certificates that follow the key's chain are its trusted entries.
func pkcs12Entry(data []byte, password string) (key []byte, chain, others []*x509.Certificate, err error) {
	private, last, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return nil, nil, nil, err
	}
	chain = append(chain, last)
	for len(others) > 0 && !bytes.Equal(last.RawIssuer, last.RawSubject) && bytes.Equal(last.RawIssuer, others[0].RawSubject) {
		last, others = others[0], others[1:]
		chain = append(chain, last)
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return key, chain, others, err
}

func openJKS(data []byte, password string) (jks.KeyStore, error) {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return store, fmt.Errorf("the password is incorrect, or the JKS file is damaged: %w", err)
	}
	return store, nil
}

// jksIdentity takes the first key by alias. As in Storm, its password is the store's.
func jksIdentity(data []byte, password string) (*tls.Certificate, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(password))
		if err != nil {
			return nil, fmt.Errorf("the key %q needs the same password as the store: %w", alias, err)
		}
		chain, err := parseJKS(entry.CertificateChain)
		if err != nil {
			return nil, err
		}
		return pair(entry.PrivateKey, chain)
	}
	return nil, errors.New("it holds no private key")
}

func jksAuthorities(data []byte, password string) ([]*x509.Certificate, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	var certs []jks.Certificate
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			certs = append(certs, entry.Certificate)
		} else if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			certs = append(certs, chain[0])
		}
	}
	return parseJKS(certs)
}

func parseJKS(certs []jks.Certificate) ([]*x509.Certificate, error) {
	var der []byte
	for _, cert := range certs {
		der = append(der, cert.Content...)
	}
	return x509.ParseCertificates(der)
}

// pair goes through PEM, where crypto/tls checks that the key and the certificate belong together.
func pair(pkcs8 []byte, chain []*x509.Certificate) (*tls.Certificate, error) {
	var certs []byte
	for _, cert := range chain {
		certs = append(certs, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return pemPair(certs, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8}))
}

func pemPair(certs, key []byte) (*tls.Certificate, error) {
	key = tidyPEM(key)
	if bytes.Contains(key, []byte("ENCRYPTED")) {
		return nil, errors.New("an encrypted PEM key cannot be read; decrypt it, or use a PKCS12 store")
	}
	cert, err := tls.X509KeyPair(tidyPEM(certs), key)
	return &cert, err
}

func pemCertificates(data []byte) ([]*x509.Certificate, error) {
	var der []byte
	data = tidyPEM(data)
	unread := bytes.Count(data, []byte("-----BEGIN "))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if unread--; block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	switch {
	case unread > 0:
		return nil, errors.New("a PEM block is damaged or cut off")
	case der == nil:
		return nil, errors.New("it is not PKCS12, JKS or PEM with a certificate")
	}
	return x509.ParseCertificates(der)
}

var lineBreak = regexp.MustCompile(`\s*\n\s*`)

// tidyPEM undoes what editors do, indentation included.
func tidyPEM(data []byte) []byte {
	if text, err := textfile.Decode(data); err == nil { // or else it is binary, and no PEM
		data = []byte(text)
	}
	return lineBreak.ReplaceAll(bytes.TrimSpace(data), []byte("\n"))
}
