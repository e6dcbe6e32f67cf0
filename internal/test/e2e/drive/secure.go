package drive

import (
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/sasl"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const (
	// Plugins starts the names of Storm's security classes.
	Plugins = "org.apache.storm.security.auth."
	// Secret is part of every password here, so that a test can search for them all.
	Secret = "s3cr3t"
)

// Password returns a user's password.
func Password(user string) string { return Secret + "-of-" + user }

// Digest returns the settings of a process that logs in as self with DIGEST-MD5, and as a server admits the users too.
func Digest(t testing.TB, self string, users ...string) map[string]any {
	t.Helper()
	passwords := map[string]string{self: Password(self)}
	for _, user := range users {
		passwords[user] = Password(user)
	}
	return map[string]any{"storm.thrift.transport": testbed.DigestTransport, testbed.JAASKey: testbed.JAAS(t, passwords, self)}
}

// Login returns the options that log in with DIGEST-MD5.
func Login(user, password string) rpc.Options {
	return rpc.Options{SASL: &sasl.Client{Mechanism: sasl.Digest, User: user, Password: password}}
}

// DialAs is Dial for one of Digest's users.
func DialAs(t testing.TB, addr, user string) *Client {
	t.Helper()
	c, err := TryDial(t, addr, Login(user, Password(user)))
	Must(t, err)
	return c
}

// ServeTLS returns the settings of a Nimbo that also has a port for mutual TLS, and that port's address. A caller's
// local name is the CN of its certificate, which has to be in small letters.
func ServeTLS(t testing.TB, ca *testbed.Certificate) (settings map[string]any, addr string) {
	t.Helper()
	port := testbed.FreePort(t)
	return testbed.With(ca.Issue(t, "nimbus").Stores("nimbus.thrift.tls.server."), map[string]any{
		"nimbus.thrift.tls.port":             port,
		"storm.principal.tolocal":            Plugins + "X509CertPrincipalToLocal",
		"x509.cert.principal.to.local.regex": "^([a-z]+)$",
	}), fmt.Sprint("127.0.0.1:", port)
}

// LockZooKeeper has the cluster's daemons, and ZK, authenticate to ZooKeeper. Call it before starting any.
func (c *Cluster) LockZooKeeper() {
	payload := "storm:" + Password("zookeeper")
	c.ZK = c.Connect(payload)
	c.Settings = testbed.With(c.Settings, map[string]any{
		"storm.zookeeper.auth.scheme":  "digest",
		"storm.zookeeper.auth.payload": payload,
		"storm.zookeeper.superACL":     coord.DigestIdentity(payload),
	})
}
