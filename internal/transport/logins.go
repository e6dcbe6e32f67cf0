package transport

import (
	"cmp"
	"context"
	"fmt"
	"os/user"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/kerberos"
	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

const (
	jaasKey = options.JAASKey
	// usualService is the first part of Nimbus's principal in Storm's guide. It is for a client that has no JAAS file.
	usualService = "storm"
)

// saslServer returns nil for the simple transport.
func saslServer(m conf.Map, tokens Tokens) (*sasl.Server, error) {
	name, err := mechanism(m, "nimbus")
	switch name {
	case "":
		return nil, err
	case sasl.Plain:
		return &sasl.Server{Mechanism: name}, nil
	}
	const section = "StormServer"
	file, err := jaasWith(section, name, transportKeyOf(m, "nimbus"), cmp.Or(m.String(jaasKey), jvmOf(m).JAAS()))
	if err != nil {
		return nil, err
	}
	server := &sasl.Server{Mechanism: name}
	var passwords map[string]string // which a Kerberos port does not take
	if name == sasl.GSSAPI {
		server.Acceptor, err = file.Acceptor(section, jvmOf(m).Krb5Conf())
	} else {
		passwords, err = file.Options(section)
		if password := jvmOf(m).Property("storm.SASLAuthenticationProvider.superPassword"); password != "" {
			passwords["user_super"] = password
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", jaasKey, err)
	}
	server.Lookup = func(ctx context.Context, user string) (sasl.Account, bool) {
		if tokens != nil {
			if password, principal, ok := tokens(ctx, user); ok {
				return sasl.Account{Password: password, Principal: principal}, true
			}
		}
		password, ok := passwords["user_"+user]
		return sasl.Account{Password: password, Principal: user, MayImpersonate: true}, ok
	}
	return server, nil
}

// saslClient returns nil for the simple transport. Whoever dials a supervisor is a Nimbus, and has nimbus.childopts.
func saslClient(m conf.Map, daemon string) (*sasl.Client, error) {
	name, err := mechanism(m, daemon)
	var jvm options.JVM
	if daemon == "supervisor" {
		jvm = jvmOf(m)
	}
	path := cmp.Or(m.String(jaasKey), jvm.JAAS())
	switch {
	case name == "":
		return nil, err
	case name == sasl.Plain:
		me, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("the PLAIN transport needs this process's user name: %w", err)
		}
		return &sasl.Client{Mechanism: name, User: me.Username, Password: "password"}, nil // as Storm's clients
	case name == sasl.GSSAPI && path == "" && daemon == "nimbus":
		login, err := kerberos.NewLogin("", kerberos.Credentials{UseCache: true})
		return &sasl.Client{Mechanism: name, Kerberos: login, Service: usualService}, err
	}
	const section = "StormClient"
	file, err := jaasWith(section, name, transportKeyOf(m, daemon), path)
	if err != nil {
		return nil, err
	}
	client, err := file.Client(section, jvm.Krb5Conf())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", jaasKey, err)
	}
	return client, nil
}

// jaasWith reads a JAAS file that has to have a section for the mechanism, which a setting has chosen.
func jaasWith(section, mechanism, setting, path string) (*sasl.JAAS, error) {
	transport := map[string]string{sasl.Digest: "DIGEST-MD5", sasl.GSSAPI: "Kerberos"}[mechanism]
	if path == "" {
		return nil, fmt.Errorf("the %s transport needs the setting %s, naming a JAAS file with a section %s", transport, jaasKey, section)
	}
	file, err := sasl.ReadJAAS(path)
	if err == nil {
		_, err = file.Options(section)
	}
	if err == nil && file.Kerberos(section) != (mechanism == sasl.GSSAPI) {
		err = fmt.Errorf("%s: the login module of the section %s is not for the %s transport, which %s asks for",
			file.Locate(section), section, transport, setting)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", jaasKey, err)
	}
	return file, nil
}

func jvmOf(m conf.Map) options.JVM { return m.Strings(options.ChildoptsKey) }

// TicketRenewer returns nil unless Storm's AutoTGT is a renewer, which is the only one that the settings admit.
func TicketRenewer(settings *conf.Settings) (func(credential string) (string, error), error) {
	if strings.Join(settings.Private.Strings("nimbus.credential.renewers.classes"), "") == "" {
		return nil, nil
	}
	config, err := kerberos.LoadConfig(jvmOf(settings.Private).Krb5Conf())
	if err != nil {
		return nil, fmt.Errorf("nimbus.credential.renewers.classes: %w", err)
	}
	return config.RenewCredential, nil
}
