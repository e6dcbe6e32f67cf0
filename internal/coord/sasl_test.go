package coord

import (
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const digestModule = "org.apache.zookeeper.server.auth.DigestLoginModule required "

// loggingIn goes through the settings, as an operator does. The login is the body of the JAAS section Client.
func loggingIn(t *testing.T, e *testbed.Ensemble, login string, jvmOptions ...string) (Config, error) {
	jaas := testbed.JAASOf(t, map[string]string{"Client": login})
	return ConfigOf(must(conf.FromMap(conf.Map{
		"storm.local.hostname": "localhost", "storm.zookeeper.root": "/deep/storm",
		"storm.zookeeper.servers": e.Addrs(), "nimbus.childopts": strings.Join(append(jvmOptions, "-D"+testbed.JAASKey+"="+jaas), " "),
	})), slog.New(slog.DiscardHandler))
}

func wantRefusal(t *testing.T, config Config, cause string) {
	t.Helper()
	config.Patience = time.Millisecond
	c := newTree(t, Connect(config))
	testbed.Eventually(t, 4*soon, "an error with "+cause, func() bool {
		err := errorOf(c.Get(t.Context(), "/a"))
		want(t, err, ErrUnavailable)
		return strings.Contains(err.Error(), cause)
	})
	want(t, c.Close(), nil)
}

// checkSASL has the daemon make a node, which it must still read after a restart of the server, and the other must not.
func checkSASL(t *testing.T, e *testbed.Ensemble, daemon, other Config, meanwhile func()) {
	daemon.Patience = time.Minute
	c := newTree(t, Connect(daemon))
	c.do(Create("/a", []byte("x")), Create("/b", nil).Grant(DigestIdentity("u:p"), ReadOnly))
	for node, wanted := range map[string]ACL{"/": {"sasl:storm": Full}, "/b": {"sasl:storm": Full, DigestIdentity("u:p"): ReadOnly}} {
		if acl := must(c.ACL(t.Context(), node)); !maps.Equal(acl, wanted) {
			t.Errorf("%s has the ACL %v, want %v", node, acl, wanted)
		}
	}
	other.Digest = "u:p"
	worker := newTree(t, Connect(other))
	want(t, errorOf(worker.Get(t.Context(), "/a")), ErrDenied)
	want(t, errorOf(worker.Get(t.Context(), "/b")), nil)

	e.Stop(0)
	meanwhile()
	e.Start(0)
	c.holds("/a", "x", 0)
}

func TestSASLByKerberos(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	e := realm.ZooKeeper()
	login := func(principal string, keytabOptions ...string) Config {
		return must(loggingIn(t, e, testbed.KeytabLogin(principal, realm.Keytab(principal, keytabOptions...)), realm.JVMOption()))
	}
	wrongService := login("bob")
	wrongService.SASL.Service = "zk"
	wantRefusal(t, wrongService, "get a ticket for zk/localhost@")
	realm.Keytab("zk/localhost")
	wantRefusal(t, wrongService, "the server refused it")

	checkSASL(t, e, login("storm/localhost", "-maxlife", "3s"), login("alice"), func() { time.Sleep(3 * time.Second) })
}

func TestSASLByPassword(t *testing.T) {
	t.Parallel()
	e := testbed.NewSASLZooKeeper(t, digestModule+`user_storm="right" user_alice="hers";`)
	login := func(options string) Config { return must(loggingIn(t, e, digestModule+options)) }
	wantRefusal(t, login(`username="storm" password="wrong";`), "the server refused it")
	checkSASL(t, e, login(`username="storm" password="right";`), login(`username="alice" password="hers";`), func() {})

	_, err := loggingIn(t, e, digestModule+";", "-Dzookeeper.sasl.clientconfig=Other")
	if err == nil || !strings.Contains(err.Error(), "a section Other") {
		t.Errorf("without the section: %v", err)
	}
}

func TestSASLToAServerThatHasNone(t *testing.T) {
	t.Parallel()
	wantRefusal(t, must(loggingIn(t, testbed.ZooKeeper(t), digestModule+`username="storm" password="right";`)), "SASL login by DIGEST-MD5")
}
