package transport

import (
	"cmp"
	"context"
	"fmt"
	"os/user"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

// jaasKey is both a setting, for Thrift, and a JVM property, for ZooKeeper.
const jaasKey = "java.security.auth.login.config"

// saslServer returns nil for the simple transport.
func saslServer(m conf.Map, tokens Tokens) (*sasl.Server, error) {
	name, err := mechanism(m, "nimbus")
	switch name {
	case "":
		return nil, err
	case sasl.Plain:
		return &sasl.Server{Mechanism: name}, nil
	}
	options, err := jaasSection(m, "StormServer")
	if err != nil {
		return nil, err
	}
	if password := jvmProperty(m, "storm.SASLAuthenticationProvider.superPassword"); password != "" {
		options["user_super"] = password
	}
	return &sasl.Server{Mechanism: name, Lookup: func(ctx context.Context, user string) (sasl.Account, bool) {
		if tokens != nil {
			if password, principal, ok := tokens(ctx, user); ok {
				return sasl.Account{Password: password, Principal: principal}, true
			}
		}
		password, ok := options["user_"+user]
		return sasl.Account{Password: password, Principal: user, MayImpersonate: true}, ok
	}}, nil
}

// saslClient returns nil for the simple transport.
func saslClient(m conf.Map, daemon string) (*sasl.Client, error) {
	name, err := mechanism(m, daemon)
	switch name {
	case "":
		return nil, err
	case sasl.Plain:
		me, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("the PLAIN transport needs this process's user name: %w", err)
		}
		return &sasl.Client{Mechanism: name, User: me.Username, Password: "password"}, nil // as Storm's clients
	}
	options, err := jaasSection(m, "StormClient")
	if err != nil {
		return nil, err
	}
	password, ok := options["password"]
	if !ok || options["username"] == "" {
		return nil, fmt.Errorf("%s: the section StormClient of %s needs a username and a password", jaasKey, m.String(jaasKey))
	}
	return &sasl.Client{Mechanism: name, User: options["username"], Password: password}, nil
}

func jaasSection(m conf.Map, name string) (options map[string]string, err error) {
	path := m.String(jaasKey)
	if path == "" {
		return nil, fmt.Errorf("the DIGEST-MD5 transport needs the setting %s, naming a JAAS file with a section %s", jaasKey, name)
	}
	file, err := sasl.ReadJAAS(path)
	if err == nil {
		options, err = file.Options(name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", jaasKey, err)
	}
	return options, nil
}

// checkZooKeeperLogin fails if a Java Nimbus with these settings would log in to ZooKeeper by SASL.
func checkZooKeeperLogin(m conf.Map) error {
	path := strings.TrimPrefix(strings.TrimPrefix(jvmProperty(m, jaasKey), "="), "file:")
	if path == "" || strings.EqualFold(jvmProperty(m, "zookeeper.sasl.client"), "false") {
		return nil
	}
	section := cmp.Or(jvmProperty(m, "zookeeper.sasl.clientconfig"), "Client")
	file, err := sasl.ReadJAAS(path)
	if err == nil && file.Locate(section) != "" {
		err = fmt.Errorf("%s: the section %s asks for a SASL login to ZooKeeper, which Nimbo "+
			"does not support; remove it and use storm.zookeeper.auth.scheme on every daemon, or keep Storm's Nimbus", file.Locate(section), section)
	}
	if err != nil {
		return fmt.Errorf("nimbus.childopts sets %s: %w", jaasKey, err)
	}
	return nil
}

// jvmProperty returns the value that nimbus.childopts would give a property.
func jvmProperty(m conf.Map, name string) string {
	options := strings.Join(m.Strings("nimbus.childopts"), " ")
	words, err := shellquote.Split(options)
	if err != nil {
		words = strings.Fields(options)
	}
	for _, word := range slices.Backward(words) {
		if value, ok := strings.CutPrefix(word, "-D"+name+"="); ok {
			return value
		}
	}
	return ""
}
