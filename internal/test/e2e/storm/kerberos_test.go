package storm

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

const (
	autoTGT = drive.Plugins + "kerberos.AutoTGT"
	// ticketLife is that of the topology's ticket. It has to outlast the start of Storm's client on a loaded machine.
	ticketLife = 40 * time.Second
)

func TestTopologyRunsOnAKerberosCluster(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	storm, cluster := testbed.Storm(t).In(realm), drive.NewClusterOn(t, realm.ZooKeeper(), testbed.AnyS3(t))
	if strings.HasPrefix(storm.Version, "1.") {
		t.Skip("Storm 1 has no worker tokens")
	}
	topology := storm.NewTopology(t, "words")
	topology.Workers, topology.BlobKey = 1, dictionary

	keytabs := map[string]string{
		"storm/localhost": realm.Keytab("storm/localhost"), "bob": realm.Keytab("bob"), "worker": realm.Keytab("worker"),
		"storm/nimbo": realm.Keytab("storm/nimbo", "-maxlife", "5s"), "alice": realm.Keytab("alice", "-maxlife", ticketLife.String()),
	}
	// jaas returns the settings of a process that logs in as a principal, to ZooKeeper too if it has childopts.
	jaas := func(principal string, childopts ...string) map[string]any {
		login := testbed.KeytabLogin(principal, keytabs[principal])
		file := testbed.JAASOf(t, map[string]string{
			"StormServer": testbed.KeytabLogin("storm/localhost", keytabs["storm/localhost"]), "StormClient": login, "Client": login,
		})
		settings := map[string]any{"storm.thrift.transport": testbed.KerberosTransport, testbed.JAASKey: file}
		for _, key := range childopts {
			settings[key] = fmt.Sprint("-Xmx256m -D", testbed.JAASKey, "=", file, " ", realm.JVMOption())
		}
		return settings
	}
	n := cluster.Nimbo(brisk, jaas("storm/nimbo", "nimbus.childopts"), map[string]any{
		"storm.local.hostname": "localhost", "storm.zookeeper.servers": []string{"localhost"}, "storm.zookeeper.superACL": "sasl:storm",
		"storm.principal.tolocal":         drive.Plugins + "KerberosPrincipalToLocal",
		"nimbus.authorizer":               drive.Plugins + "authorizer.SimpleACLAuthorizer",
		"supervisor.authorizer":           drive.Plugins + "authorizer.SupervisorSimpleACLAuthorizer",
		"nimbus.impersonation.authorizer": drive.Plugins + "authorizer.ImpersonationAuthorizer",
		"nimbus.supervisor.users":         []string{"storm"}, "nimbus.daemon.users": []string{"storm"},
		"storm.blobstore.acl.validation.enabled": true,
		"nimbus.credential.renewers.classes":     []string{autoTGT}, "nimbus.credential.renewers.freq.secs": 1, "task.credentials.poll.secs": 1,
		"worker.childopts": jaas("worker", "worker.childopts")["worker.childopts"],
	})
	drive.Mentions(t, n.Run("nimbus --check").Stdout, "log in to the KDC with the keytab", "ok       log in by SASL")
	drive.Mentions(t, n.Try("nimbus --check -c storm.zookeeper.superACL=sasl:other").Stdout, `knows this Nimbus as "sasl:storm"`)
	n.Start()
	dial := func(user string) *client.Client {
		login := &client.Kerberos{Service: "storm", Principal: user, Keytab: keytabs[user], Config: realm.Conf}
		c, err := client.Dial(t.Context(), client.Config{Seeds: []string{n.Addr}, Kerberos: login})
		drive.Must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}

	// Nimbo's own commands take what kinit has left.
	n.Env = append(n.Env, "KRB5_CONFIG="+realm.Conf, "KRB5CCNAME=FILE:"+realm.Kinit("alice", keytabs["alice"]))
	n.Run("blobstore create -c "+testbed.JAASKey+"=null", dictionary, "-f", writeFile(t, "words", []byte("for alice only")))

	supervisor := storm.Supervisor(t, testbed.With(n.Settings, jaas("storm/localhost", "supervisor.childopts"), map[string]any{"storm.local.hostname": "localhost"}))
	alice := clientOf(n, testbed.With(jaas("alice"), map[string]any{"topology.auto-credentials": []string{autoTGT}}))
	storm.MustRun(t, alice, topology.JarArgs()...)
	expiry := time.Now().Add(ticketLife)
	await := func(what string, cond func() bool) { testbed.Eventually(t, jvmPatience, what, cond) }
	await("acks", func() bool { return topology.Acked() > 40 })
	drive.Equal(t, "the mapped blob", string(topology.Tasks("sink")[0].Blob), "for alice only")
	pids := topology.Pids()

	bob := dial("bob")
	_, download := bob.Download(t.Context(), dictionary, &strings.Builder{})
	for _, err := range []error{download, bob.Kill(t.Context(), "words", 0)} {
		if !errors.Is(err, client.ErrDenied) {
			t.Errorf("as bob: %v", err)
		}
	}
	asBob := fmt.Sprint("-c", testbed.JAASKey, "=", jaas("bob")[testbed.JAASKey])
	drive.Mentions(t, n.Run("list", asBob).Stdout, "words", "alice")
	drive.Mentions(t, n.Try("kill words -c storm.doAsUser=alice", asBob).Stderr, "may not act as alice")

	const keys = "/secretkeys/NIMBUS"
	for name, zk := range map[string]coord.Client{
		"anonymous": cluster.ZK, "bob": zooKeeperAs(t, n, jaas("bob", "nimbus.childopts")), "storm": zooKeeperAs(t, n, nil),
	} {
		if topologies, err := zk.Children(t.Context(), keys); (err == nil) != (name == "storm") || err == nil && len(topologies) != 1 {
			t.Errorf("%s reads the token keys: %q, %v", name, topologies, err)
		}
	}

	// By now several of Nimbo's own tickets have expired too.
	await("the topology's first ticket to expire", func() bool { return time.Now().After(expiry) })
	acked := topology.Acked()
	await("more acks", func() bool { return topology.Acked() > acked+40 })
	drive.Equal(t, "the worker", topology.Pids(), pids)
	storm.MustRun(t, alice, "kill", "words", "-w", "0")
	await("the worker to end", func() bool { return !alive(pids[0]) })
	drive.Mentions(t, n.Log(), "renewed a topology's Kerberos ticket")
	for _, phrase := range []string{"cannot renew", "cannot push assignments", "refused a Kerberos login"} {
		lacks(t, n.Log(), phrase)
	}
	lacks(t, supervisor.Log(), missedSupervisor)
}

// zooKeeperAs connects as a Nimbo with these settings would.
func zooKeeperAs(t *testing.T, n *testbed.Nimbo, overrides map[string]any) coord.Client {
	settings, err := conf.FromMap(testbed.With(n.Settings, overrides))
	drive.Must(t, err)
	config, err := coord.ConfigOf(settings, slog.New(slog.DiscardHandler))
	drive.Must(t, err)
	zk := coord.Connect(config)
	t.Cleanup(func() { _ = zk.Close() })
	return zk
}
