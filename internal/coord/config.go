package coord

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/keystore"
)

// Config says how to reach an ensemble.
type Config struct {
	Location
	SessionTimeout time.Duration
	// Patience is how long after losing the connection calls wait for another. After that they fail at once.
	Patience time.Duration
	// Digest is the "user:password" to authenticate with. With one, a created node admits only that identity and
	// those of Op.Grant; without, anyone.
	Digest string
	// TLS returns a new configuration for each connection. It is nil for plain ones.
	TLS func() *tls.Config
	Log *slog.Logger

	resolver *net.Resolver // nil for the system's
}

// ConfigOf returns the Config that Storm's settings ask for.
func ConfigOf(settings *conf.Settings, log *slog.Logger) (Config, error) {
	z, storm := settings.ZooKeeper, settings.Private
	config := Config{
		Location:       Location{Servers: z.Servers, Root: z.Root},
		SessionTimeout: z.SessionTimeout, Patience: z.ConnectionTimeout, Log: log,
	}
	if settings.ZooKeeperAuth() {
		config.Digest = storm.String("storm.zookeeper.auth.payload")
	}
	const ssl = "storm.zookeeper.ssl."
	if !storm.Bool(ssl + "enable") {
		return config, nil
	}
	files := keystore.Files{
		Keystore: storm.String(ssl + "keystore.path"), KeystorePassword: storm.String(ssl + "keystore.password"),
		Truststore: storm.String(ssl + "truststore.path"), TruststorePassword: storm.String(ssl + "truststore.password"),
	}
	var err error
	if config.TLS, err = files.Clients(storm.Bool(ssl + "hostnameVerification")); err != nil {
		return Config{}, fmt.Errorf("%s%w", ssl, err) // err starts with the store's role
	}
	return config, nil
}
