package coord

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/keystore"
	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

// Config says how to reach an ensemble.
type Config struct {
	Location
	SessionTimeout time.Duration
	// Patience is how long after losing the connection calls wait for another. After that they fail at once.
	Patience time.Duration
	// Digest is a "user:password" to authenticate with, and SASL a login. With either, a created node admits only
	// those identities and the ones of Op.Grant. With neither, it admits anyone.
	Digest string
	SASL   *sasl.Client
	// TLS returns a new configuration for each connection. It is nil for plain ones.
	TLS func() *tls.Config
	Log *slog.Logger

	resolver *net.Resolver // nil for the system's
	// literalHosts takes servers' principals from their names as given, without asking DNS.
	literalHosts bool
	// home is where the client may write, if that is not its Root.
	home string
}

// ConfigOf returns the Config that Storm's settings ask for.
func ConfigOf(settings *conf.Settings, log *slog.Logger) (Config, error) {
	z, storm := settings.ZooKeeper, settings.Private
	config := Config{
		Location:       Location{Servers: z.Servers, Root: z.Root},
		SessionTimeout: z.SessionTimeout, Patience: z.ConnectionTimeout, Log: log,
	}
	config.home = z.Root
	if storm.String("storm.zookeeper.auth.scheme") != "" {
		config.Digest = storm.String("storm.zookeeper.auth.payload")
	}
	jvm := options.JVM(storm.Strings(options.ChildoptsKey))
	config.literalHosts = strings.EqualFold(jvm.Property("zookeeper.sasl.client.canonicalize.hostname"), "false")
	var err error
	if config.SASL, err = saslOf(jvm, config.Digest != ""); err != nil {
		return Config{}, fmt.Errorf("%s sets %s: %w", options.ChildoptsKey, options.JAASKey, err)
	}
	const ssl = "storm.zookeeper.ssl."
	if !storm.Bool(ssl + "enable") {
		return config, nil
	}
	files := keystore.Files{
		Keystore: storm.String(ssl + "keystore.path"), KeystorePassword: storm.String(ssl + "keystore.password"),
		Truststore: storm.String(ssl + "truststore.path"), TruststorePassword: storm.String(ssl + "truststore.password"),
	}
	if config.TLS, err = files.Clients(storm.Bool(ssl + "hostnameVerification")); err != nil {
		return Config{}, fmt.Errorf("%s%w", ssl, err) // err starts with the store's role
	}
	return config, nil
}
