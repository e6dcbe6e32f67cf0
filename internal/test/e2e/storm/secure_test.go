package storm

import (
	"errors"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// What a worker logs when a heartbeat fails.
const (
	missedSupervisor = "Exception when send heartbeat to local supervisor"
	missedNimbus     = "Exception when send heartbeat to master"
)

// secureNimbo returns the settings of a Nimbo that admits a supervisor and the user alice, and logs their calls.
func secureNimbo(t *testing.T) map[string]any {
	return testbed.With(drive.Digest(t, "nimbus", "supervisor", "alice"), map[string]any{
		"nimbus.authorizer":                      drive.Plugins + "authorizer.SimpleACLAuthorizer",
		"supervisor.authorizer":                  drive.Plugins + "authorizer.SupervisorSimpleACLAuthorizer",
		"nimbus.supervisor.users":                []string{"supervisor"},
		"nimbus.daemon.users":                    []string{"nimbus"},
		"storm.blobstore.acl.validation.enabled": true,
		"nimbo.access.log":                       "-",
	})
}

// secureSupervisor returns what a supervisor adds to its secureNimbo's settings.
func secureSupervisor(t *testing.T) map[string]any {
	// Storm's servers take DIGEST-MD5 logins only under this name.
	return testbed.With(drive.Digest(t, "supervisor", "nimbus"), map[string]any{"storm.local.hostname": "localhost"})
}

func TestTopologyRunsOnASecureCluster(t *testing.T) {
	t.Parallel()
	storm, cluster := testbed.Storm(t), drive.NewCluster(t)
	if strings.HasPrefix(storm.Version, "1.") {
		t.Skip("Storm 1 has no worker tokens")
	}
	topology := storm.NewTopology(t, "words")
	topology.Workers, topology.BlobKey = 1, "dictionary"
	cluster.LockZooKeeper()
	n := cluster.Nimbo(secureNimbo(t))
	n.Start()
	alice := drive.DialAs(t, n.Addr, "alice")
	alice.AwaitLead()
	alice.Put("dictionary", []byte("for alice only"))

	supervisor := storm.Supervisor(t, testbed.With(n.Settings, secureSupervisor(t)))
	storm.MustRun(t, clientOf(n, drive.Digest(t, "alice")), append(topology.JarArgs(), "--jars", storm.TopologyJar(t))...)
	await := func(what string, cond func() bool) { testbed.Eventually(t, 5*drive.Patience, what, cond) }
	await("acks", func() bool { return topology.Acked() > 40 })
	drive.Equal(t, "the mapped blob", string(topology.Tasks("sink")[0].Blob), "for alice only")

	var info *wire.TopologyInfo
	await("the error that the worker wrote to ZooKeeper", func() bool {
		var err error
		info, err = alice.GetTopologyInfoByName(t.Context(), "words")
		drive.Must(t, err)
		return len(info.Errors["sink"]) > 0
	})
	drive.Equal(t, "owner", info.GetOwner(), "alice")
	if _, err := cluster.Connect("").Get(t.Context(), "/credentials/"+info.ID); !errors.Is(err, coord.ErrDenied) {
		t.Errorf("reading the credentials without a ZooKeeper login: %v", err)
	}

	// Only alice may send this topology's heartbeats, and no StormClient that the worker could use is hers.
	lacks(t, supervisor.Log(), missedSupervisor)
	lacks(t, n.Log(), "cannot push assignments")
	supervisor.Kill()
	await("a heartbeat to go to Nimbo, and the next to begin", func() bool { return strings.Count(supervisor.Log(), missedSupervisor) > 1 })
	drive.Mentions(t, supervisor.Log(), "Added new WorkerToken for service type NIMBUS")
	lacks(t, supervisor.Log(), missedNimbus)
	lacks(t, n.Log(), `"outcome":"denied"`)
}

func TestClientOverEachTransport(t *testing.T) {
	t.Parallel()
	me, err := user.Current()
	drive.Must(t, err)
	ca := testbed.NewCA(t)
	mutual, _ := drive.ServeTLS(t, ca)
	plain := map[string]any{"storm.thrift.transport": testbed.PlainTransport}
	for name, c := range map[string]struct {
		server, client map[string]any
		user           string
	}{
		"PLAIN":      {plain, plain, me.Username},
		"DIGEST-MD5": {drive.Digest(t, "nimbus", "alice"), drive.Digest(t, "alice"), "alice"},
		"mutual TLS": {mutual, testbed.With(ca.Issue(t, "bob").Stores("nimbus.thrift.tls.client."), map[string]any{
			"nimbus.thrift.client.use.tls": true, "nimbus.thrift.tls.port": mutual["nimbus.thrift.tls.port"],
		}), "bob"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storm := testbed.Storm(t)
			if strings.HasPrefix(storm.Version, "1.") && name == "mutual TLS" {
				t.Skip("Storm 1 has no TLS")
			}
			n := drive.NewCluster(t).Nimbo(c.server, map[string]any{
				"nimbus.authorizer": drive.Plugins + "authorizer.SimpleACLAuthorizer", "nimbus.users": []string{c.user},
				"storm.blobstore.acl.validation.enabled": true,
			})
			n.Start()
			testbed.Eventually(t, drive.Patience, "Nimbo to lead", func() bool { return strings.Contains(n.Log(), "leading") })
			client, data, downloaded := clientOf(n, c.client), drive.Noise(3<<20), filepath.Join(t.TempDir(), "downloaded")

			storm.MustRun(t, client, "blobstore", "create", "model.bin", "-f", writeFile(t, "model", data))
			drive.Mentions(t, storm.MustRun(t, client, "blobstore", "list"), "model.bin", "u:"+c.user+":rwa")
			storm.MustRun(t, client, "blobstore", "cat", "model.bin", "-f", downloaded)
			drive.SameBytes(t, "cat", readFile(t, downloaded), data)
		})
	}
}

// clientOf returns the settings of a user's machine, which has none of the daemons' secrets.
func clientOf(n *testbed.Nimbo, transport map[string]any) map[string]any {
	return testbed.With(transport, map[string]any{"nimbus.seeds": n.Settings["nimbus.seeds"], "nimbus.thrift.port": n.Settings["nimbus.thrift.port"]})
}

func lacks(t *testing.T, log, phrase string) {
	t.Helper()
	for line := range strings.Lines(log) {
		if strings.Contains(line, phrase) {
			t.Errorf("the log has: %s", line)
			return
		}
	}
}
