package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var failureLine = regexp.MustCompile(`(?m)^  FAIL +(.*)$`)

// checks runs `nimbo nimbus --check`, and returns a report that has to list just these failures, each by a pattern.
func checks(t *testing.T, n *testbed.Nimbo, failures ...string) string {
	t.Helper()
	out := n.Try("nimbus --check")
	report := out.Stdout + out.Stderr
	t.Log("\n" + report)
	drive.Equal(t, "exit status", out.Status, min(len(failures), 1))
	lines := failureLine.FindAllString(report, -1)
	drive.Equal(t, "failures", len(lines), len(failures))
	for _, failure := range failures {
		if !slices.ContainsFunc(lines, regexp.MustCompile(failure).MatchString) {
			t.Errorf("no failure matches %q", failure)
		}
	}
	return report
}

// isEmpty checks that not even the cluster's root exists.
func isEmpty(t *testing.T, cluster *drive.Cluster) {
	t.Helper()
	drive.Must(t, cluster.ZK.Sync(t.Context()))
	if _, err := cluster.ZK.Get(t.Context(), "/"); !errors.Is(err, coord.ErrNoNode) {
		t.Errorf("reading the root: got %v, want no such node", err)
	}
	drive.Equal(t, "objects", slices.Collect(maps.Keys(cluster.Objects(""))), nil)
	drive.Equal(t, "multipart uploads", cluster.Multiparts(), nil)
}

func TestCheckOfANewClusterLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, s3 := range map[string]func(testing.TB) *testbed.S3{"MinIO": testbed.MinIO, "Versity": testbed.Versity} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := drive.NewClusterOn(t, testbed.ZooKeeper(t), s3(t))
			n := cluster.Nimbo()
			drive.Mentions(t, checks(t, n), "read a range", "complete a multipart upload", "both new", "no problem")
			isEmpty(t, cluster)
			if _, err := os.Stat(n.Dir); err == nil {
				t.Error("the check created storm.local.dir")
			}
		})
	}
}

func TestCheckOfADirectoryStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := drive.NewCluster(t).Nimbo(map[string]any{"nimbo.store.url": "file://" + dir})
	drive.Mentions(t, checks(t, n), "write to "+dir, "both new")
	files, err := os.ReadDir(dir)
	drive.Must(t, err)
	drive.Equal(t, "files", len(files), 0)
}

func TestCheckBesideARunningNimbo(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader()
	session := c.Begin("under-way")
	drive.Must(t, c.Send(session, []byte("content"), drive.Chunk))
	unchanged := cluster.Unchanged("/nimbo/leases/")
	latch, err := cluster.ZK.WatchChildren(t.Context(), "/leader-lock")
	drive.Must(t, err)

	drive.Mentions(t, checks(t, n), n.Addr+" (nimbus.thrift.port) is in use", "are a pair")
	unchanged()
	select {
	case <-latch:
		t.Error("the check woke those who watch the election")
	default:
	}
	drive.Must(t, c.FinishBlobUpload(t.Context(), session))

	checks(t, cluster.Nimbo(map[string]any{"storm.zookeeper.root": testbed.Root(t)}), "not a pair.*--take-over")
	checks(t, cluster.Nimbo(map[string]any{"nimbo.store.url": "s3://" + cluster.Bucket + "/other"}), "not a pair.*has no format.json")
}

func TestCheckForeseesAFirstStart(t *testing.T) {
	t.Parallel()
	put := func(cluster *drive.Cluster, name string) {
		_, err := cluster.S3.Client().PutObject(t.Context(), cluster.Bucket, cluster.Prefix+name, strings.NewReader("x"), 1, minio.PutObjectOptions{})
		drive.Must(t, err)
	}
	used := drive.NewCluster(t)
	put(used, "objects/old")
	checks(t, used.Nimbo(), "has objects/old but no format.json")

	probed := drive.NewCluster(t)
	put(probed, "probes/left-by-a-killed-check")
	checks(t, probed.Nimbo())
	_, c := probed.Leader()
	drive.Must(t, c.FinishBlobUpload(t.Context(), c.Begin("first")))
}

func TestCheckListsEveryProblemAtOnce(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	file := filepath.Join(t.TempDir(), "file")
	drive.Must(t, os.WriteFile(file, []byte("neither a keystore nor a directory"), 0o600))
	n := cluster.Nimbo(map[string]any{
		"storm.scheduler":                        "org.example.OwnScheduler",
		"nimbus.monitor.freq.secs":               "often",
		"nimbus.thrift.threads":                  8,
		"storm.thrift.transport":                 testbed.DigestTransport,
		testbed.JAASKey:                          file + ".jaas",
		"nimbus.thrift.tls.port":                 testbed.FreePort(t),
		"nimbus.thrift.tls.server.keystore.path": file,
		"storm.principal.tolocal":                drive.Plugins + "X509CertPrincipalToLocal",
		"x509.cert.principal.to.local.regex":     "(",
		"storm.local.dir":                        filepath.Join(file, "local"),
		"nimbo.access.log":                       filepath.Join(file+".missing", "access.log"),
	})
	const at = `storm.yaml:\d+: `
	report := checks(t, n, at+"storm.scheduler", at+"nimbus.monitor.freq.secs", at+testbed.JAASKey,
		at+"nimbus.thrift.tls.server.keystore.path", at+"x509", "local copies.*not a directory", "nimbo.access.log")
	drive.Mentions(t, report, "nimbus.thrift.threads has no effect", "both new", "7 problems")
}

func TestCheckDoesNotGuessWhereTheStoreIs(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	checks(t, cluster.Nimbo(map[string]any{"nimbo.s3.endpoint": proxy.Endpoint, "nimbo.s3.regoin": "eu-west-3"}), "did you mean")
	drive.Equal(t, "requests", proxy.Requests(), 0)
}

// The policy is the one in docs/security.md.
func TestCheckNamesTheMissingIAMAction(t *testing.T) {
	actions := []string{
		"s3:ListBucket", "s3:ListBucketMultipartUploads", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload",
	}
	for _, missing := range append(actions, "none") {
		t.Run(missing, func(t *testing.T) {
			cluster := drive.NewClusterOn(t, testbed.ZooKeeper(t), testbed.MinIO(t))
			allow := func(resource string, actions ...string) map[string]any {
				actions = slices.DeleteFunc(slices.Clone(actions), func(action string) bool { return action == missing })
				return map[string]any{"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::" + resource}
			}
			policy, err := json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": []any{
				allow(cluster.Bucket, actions[0], actions[1]),
				allow(cluster.Bucket+"/"+cluster.Prefix+"*", actions[2:]...),
			}})
			drive.Must(t, err)
			cluster.S3.Restrict(t, string(policy))
			n := cluster.Nimbo(map[string]any{"nimbo.s3.region": "us-east-1"})
			for _, key := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} {
				n.Env = append(n.Env, key+"="+os.Getenv(key))
			}
			if missing == "none" {
				checks(t, n)
			} else {
				checks(t, n, fmt.Sprintf("allow %s for", missing))
			}
			isEmpty(t, cluster)
		})
	}
}

func TestCheckRemovesAProbeWhoseWriteSeemedToFail(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut {
			return testbed.DropReply
		}
		return testbed.Pass
	})
	checks(t, cluster.Nimbo(map[string]any{"nimbo.s3.endpoint": proxy.Endpoint}), "write an object.*unavailable")
	isEmpty(t, cluster)
}

func TestCheckOfWrongCredentials(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	open := cluster.Nimbo()
	open.Env = append(open.Env, "AWS_SECRET_ACCESS_KEY=mistyped")
	cluster.LockZooKeeper()
	drive.Must(t, coord.MakeDirs(t.Context(), cluster.ZK, "/storms"))
	checks(t, cluster.Nimbo())
	checks(t, open, "read under.*storm.zookeeper.auth.payload", "rejects the credentials")

	for _, dir := range []string{"/", "/storms"} {
		acl, err := cluster.ZK.ACL(t.Context(), dir)
		drive.Must(t, err)
		acl[coord.Anyone] = coord.ReadOnly
		drive.Must(t, cluster.ZK.SetACL(t.Context(), dir, acl))
	}
	checks(t, open, "write under.*storm.zookeeper.auth.payload", "rejects the credentials")
}

func TestCheckGivesUpOnSilentServers(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	zk := testbed.NewProxy(t, cluster.ZooKeeper.Addrs()[0])
	s3 := testbed.NewProxy(t, strings.TrimPrefix(cluster.S3.Endpoint, "http://"))
	zk.Blackhole()
	s3.Blackhole()
	n := cluster.Nimbo(map[string]any{"storm.zookeeper.servers": []string{zk.Addr()}, "nimbo.s3.endpoint": "http://" + s3.Addr()})
	began := time.Now()
	checks(t, n, "connect to ZooKeeper "+zk.Addr(), "list objects: no answer in time")
	if took := time.Since(began); took > 35*time.Second {
		t.Errorf("the check took %v", took)
	}
}
