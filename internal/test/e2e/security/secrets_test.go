package security

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// secretSite has every secret that a daemon's storm.yaml can hold.
func secretSite(t *testing.T) *site {
	s := emptySite(t)
	mutual, _ := drive.ServeTLS(t, testbed.NewCA(t))
	s.Settings = testbed.With(s.Settings, mutual, settings{
		"nimbo.access.log": filepath.Join(t.TempDir(), "access.log"),
		"nimbus.childopts": "-Xmx1g -Dstorm.SASLAuthenticationProvider.superPassword=" + drive.Password("super"),
		"ui.childopts":     "-Xmx1g -Djavax.net.ssl.keyStorePassword=" + drive.Password("ui"),
		"ui.filter.params": settings{"signature.secret": drive.Password("filter")},
	})
	for _, server := range []string{"ui.https.", "logviewer.https.", "drpc.https."} {
		s.Settings[server+"key.password"] = drive.Password(server)
	}
	for _, prefix := range []string{
		"nimbus.thrift.tls.client.", "supervisor.thrift.tls.server.", "supervisor.thrift.tls.client.", "storm.zookeeper.ssl.",
		"storm.messaging.netty.tls.", "storm.messaging.netty.tls.client.", "ui.https.", "logviewer.https.", "drpc.https.",
	} {
		s.Settings[prefix+"keystore.password"], s.Settings[prefix+"truststore.password"] = drive.Password(prefix), drive.Password(prefix)
	}
	return s
}

// keepsSecret fails the test if the text has a daemon's secret, or one of the others.
func (s *site) keepsSecret(what, text string, others ...string) {
	s.t.Helper()
	for _, secret := range append(others, drive.Secret, testbed.StorePassword, s.S3.SecretKey) {
		if i := strings.Index(text, secret); i >= 0 {
			s.t.Errorf("%s has a secret: %s", what, text[max(i-100, 0):i+len(secret)])
		}
	}
}

func TestSecretsStayInTheDaemon(t *testing.T) {
	s, ctx := secretSite(t), t.Context()
	s.Settings["storm.principal.tolocal"] = drive.Plugins + "DefaultPrincipalToLocal"
	s.start()
	admin := s.as("admin")
	id := admin.Submit("words", withLogin)
	drive.Equal(t, "caller with the password in nimbus.childopts", whoIs(t, s.as("super")), "super")
	drive.Equal(t, "served with a wrong password", served(t, s.nimbo.Addr, drive.Login("alice", drive.Password("bob"))), false)
	drive.Throws[denial](t, s.as("bob").KillTopology(ctx, "words"))
	drive.Throws[*wire.InvalidTopologyException](t, admin.SubmitTopology(ctx, "broken", admin.PutJar([]byte("a jar")), withLogin[:len(withLogin)-1], drive.WordCount()))

	stored := string(must(wire.Decompress(admin.Get(drive.ConfKey(id))))(t))
	drive.Mentions(t, stored, workersLogin)
	s.keepsSecret("the stored conf", stored)
	for what, text := range map[string]string{
		"getNimbusConf":       must(admin.GetNimbusConf(ctx))(t),
		"getTopologyConf":     must(admin.GetTopologyConf(ctx, id))(t),
		"getTopologyPageInfo": must(admin.GetTopologyPageInfo(ctx, id, ":all-time", true))(t).GetTopologyConf(),
	} {
		drive.Mentions(t, text, "storm.zookeeper.servers")
		s.keepsSecret(what, text, workersLogin)
	}

	token := s.token(id, "NIMBUS")
	drive.Equal(t, "the token is accepted", s.accepts(token), true)
	s.nimbo.Terminate()
	accesses := string(must(os.ReadFile(s.Settings["nimbo.access.log"].(string)))(t))
	drive.Mentions(t, accesses, "broken")
	s.keepsSecret("the access log", accesses, workersLogin, token.login().SASL.Password)
	s.keepsSecret("the log", s.nimbo.Log(), workersLogin, token.login().SASL.Password)
}

func TestStartUpNamesTheSettingAndNoSecret(t *testing.T) {
	const kerberos = drive.Plugins + "kerberos.KerberosSaslTransportPlugin"
	brokenJAAS := filepath.Join(t.TempDir(), "jaas.conf")
	drive.Must(t, os.WriteFile(brokenJAAS, []byte(`StormClient { Module required username="a" password "`+drive.Secret+`"; };`), 0o600))
	s := secretSite(t)
	for _, c := range []struct {
		key   string
		value any
		names string // if not the key
	}{
		{key: "storm.thrift.transport", value: kerberos},
		{key: "nimbus.thrift.transport", value: kerberos},
		{key: "supervisor.thrift.transport", value: kerberos},
		{key: "storm.zookeeper.auth.scheme", value: "sasl"},
		{key: "storm.thrift.transport", value: "com.example.Transport"},
		{key: "nimbus.authorizer", value: "com.example.SimpleACLAuthorizer"},
		{key: "nimbus.impersonation.authorizer", value: "com.example.Authorizer"},
		{key: "storm.principal.tolocal", value: "com.example.Names"},
		{key: "storm.group.mapping.service", value: "com.example.Groups"},
		{key: "nimbus.autocredential.plugins.classes", value: []string{"com.example.Credentials"}},
		{key: "storm.zookeeper.auth.scheme", value: "storm:" + drive.Secret},
		{key: "storm.zookeeper.auth.payload", value: []string{"storm", drive.Secret}},
		{key: testbed.JAASKey, value: brokenJAAS},
		{key: "nimbus.thrift.tls.server.keystore.password", value: drive.Secret, names: "nimbus.thrift.tls.server.keystore"},
		{key: "nimbus.thrift.tls.server.truststore.password", value: drive.Secret, names: "nimbus.thrift.tls.server.truststore"},
		{key: "nimbo.s3.endpoint", value: strings.Replace(s.S3.Endpoint, "//", "//key:"+drive.Secret+"@", 1)},
	} {
		n := s.Nimbo(settings{c.key: c.value})
		n.Launch()
		if n.Wait() == 0 {
			t.Errorf("with %s: %v, Nimbo exited with code 0", c.key, c.value)
		}
		drive.Mentions(t, n.Log(), cmp.Or(c.names, c.key))
		s.keepsSecret("the error about "+c.key, n.Log())
	}
}
