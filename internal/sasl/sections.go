package sasl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nimbo-project/nimbo/internal/kerberos"
)

// Client returns the login that a section describes, which is by Kerberos or by a password, as its module says. An empty
// krb5Conf stands for the usual file.
func (j *JAAS) Client(section, krb5Conf string) (*Client, error) {
	options, err := j.Options(section)
	if err != nil {
		return nil, err
	}
	if !j.Kerberos(section) {
		password, ok := options["password"]
		if !ok || options["username"] == "" {
			return nil, j.blame(section, errors.New("it needs a username and a password"))
		}
		return &Client{Mechanism: Digest, User: options["username"], Password: password}, nil
	}
	credentials, err := credentialsOf(options)
	if err != nil {
		return nil, j.blame(section, err)
	}
	login, err := kerberos.NewLogin(krb5Conf, credentials)
	if err != nil {
		return nil, j.blame(section, err)
	}
	return &Client{Mechanism: GSSAPI, Kerberos: login, Service: options["serviceName"]}, nil
}

// Acceptor returns what checks Kerberos logins to a section's principal.
func (j *JAAS) Acceptor(section, krb5Conf string) (*kerberos.Acceptor, error) {
	options, err := j.Options(section)
	if err != nil {
		return nil, err
	}
	credentials, err := credentialsOf(options)
	if err != nil || credentials.Keytab == "" {
		return nil, j.blame(section, errors.New("a server needs useKeyTab=true, a keyTab and a principal"))
	}
	config, err := kerberos.LoadConfig(krb5Conf)
	if err != nil {
		return nil, err
	}
	acceptor, err := config.NewAcceptor(credentials.Principal, credentials.Keytab)
	if err != nil {
		return nil, j.blame(section, err)
	}
	return acceptor, nil
}

// credentialsOf reads the options of Java's Krb5LoginModule.
func credentialsOf(options map[string]string) (kerberos.Credentials, error) {
	c := kerberos.Credentials{Principal: options["principal"], Cache: options["ticketCache"]}
	c.UseCache = strings.EqualFold(options["useTicketCache"], "true")
	if strings.EqualFold(options["useKeyTab"], "true") {
		c.Keytab = options["keyTab"]
	}
	if c.Keytab == "" && !c.UseCache {
		return c, errors.New("it needs useKeyTab=true with a keyTab and a principal, or useTicketCache=true")
	}
	return c, nil
}

func (j *JAAS) blame(section string, err error) error {
	return fmt.Errorf("%s: the section %s: %w", j.Locate(section), section, err)
}
