package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// refusesToStart checks that Nimbo exits with a failure, and that its message has each of the phrases.
func refusesToStart(t *testing.T, n *testbed.Nimbo, phrases ...string) {
	t.Helper()
	n.Launch()
	if code := n.Wait(); code <= 0 {
		t.Errorf("exit code %d, want a failure", code)
	}
	drive.Mentions(t, n.Log(), phrases...)
}

func TestWrongSettingStopsStartUp(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name     string
		s3       func(testing.TB) *testbed.S3
		settings map[string]any
		env      []string
		phrases  []string
	}{
		{
			name: "bucket", s3: testbed.AnyS3, settings: map[string]any{"nimbo.store.url": "s3://misspelt/store"},
			phrases: []string{"nimbo.store.url", "misspelt", "does not exist"},
		},
		{ // MinIO takes any region
			name: "region", s3: testbed.Versity, settings: map[string]any{"nimbo.s3.region": "eu-west-3"},
			phrases: []string{"nimbo.s3.region", "eu-west-3"},
		},
		{
			name: "access key", s3: testbed.AnyS3, env: []string{"AWS_ACCESS_KEY_ID=nobody"},
			phrases: []string{"rejects the credentials", "AWS_ACCESS_KEY_ID"},
		},
		{
			name: "secret key", s3: testbed.AnyS3, env: []string{"AWS_SECRET_ACCESS_KEY=mistyped"},
			phrases: []string{"rejects the credentials", "AWS_ACCESS_KEY_ID"},
		},
		{
			name: "mode", s3: testbed.AnyS3, settings: map[string]any{"storm.cluster.mode": "local"},
			phrases: []string{"storm.cluster.mode", "distributed"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			cluster := drive.NewClusterOn(t, testbed.ZooKeeper(t), test.s3(t))
			unchanged := cluster.Unchanged()
			n := cluster.Nimbo(test.settings)
			n.Env = append(n.Env, test.env...)
			refusesToStart(t, n, test.phrases...)
			unchanged()
		})
	}
}

func TestPortOrDirectoryInUse(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	first, c := cluster.Leader()
	unchanged := cluster.Unchanged("/nimbo/leases/")
	session := c.Begin("under-way")
	drive.Must(t, c.Send(session, []byte("content"), drive.Chunk))

	port := first.Settings["nimbus.thrift.port"]
	refusesToStart(t, cluster.Nimbo(map[string]any{"nimbus.thrift.port": port}), fmt.Sprint("nimbus.thrift.port ", port), "in use")
	refusesToStart(t, cluster.Nimbo(map[string]any{"storm.local.dir": first.Dir}), "storm.local.dir", first.Dir, "in use")
	unchanged()

	info, err := c.GetClusterInfo(t.Context())
	drive.Must(t, err)
	drive.Equal(t, "Nimbuses", describe(info.Nimbuses...), []string{first.Addr + " leads"})
	drive.Must(t, c.FinishBlobUpload(t.Context(), session))
	drive.SameBytes(t, "the first Nimbo's upload", c.Get("under-way"), []byte("content"))
}

func TestNoCallIsAnsweredBeforeASlowCheckForAJavaNimbus(t *testing.T) {
	for name, slowFromTheStart := range map[string]bool{"slow replies": true, "no connection at first": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := drive.NewCluster(t)
			drive.Must(t, coord.MakeDirs(t.Context(), cluster.ZK, "/nimbuses/java-host"))
			proxy := testbed.NewProxy(t, cluster.ZooKeeper.Addrs()[0])
			n := cluster.Nimbo(map[string]any{"storm.zookeeper.servers": []string{proxy.Addr()}})
			if slowFromTheStart {
				proxy.Delay(350 * time.Millisecond) // a session within 2 s, and a verdict only after that
				n.Launch()
			} else {
				proxy.Cut()
				n.Start()
				proxy.Heal()
				proxy.Delay(350 * time.Millisecond)
			}
			testbed.Eventually(t, drive.Patience, "the verdict", func() bool {
				if c, err := drive.TryDial(t, n.Addr, rpc.Options{}); err == nil {
					_, err := c.GetNimbusConf(t.Context())
					drive.Equal(t, "a call is answered", err == nil, false)
					c.Close()
				}
				return strings.Contains(n.Log(), "waiting: to take over")
			})
		})
	}
}
