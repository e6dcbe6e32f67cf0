package drive

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// Cluster is a ZooKeeper root and a bucket of a test's own. It reads them straight from the servers, so it sees the
// truth while Nimbo is behind a broken proxy.
type Cluster struct {
	Settings  map[string]any
	ZooKeeper *testbed.Ensemble
	S3        *testbed.S3
	Bucket    string
	Prefix    string       // of the store in the bucket, with its final slash
	ZK        coord.Client // under the cluster's root

	t testing.TB
}

// NewCluster returns an empty cluster on the shared servers.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	return NewClusterOn(t, testbed.ZooKeeper(t), testbed.AnyS3(t))
}

// NewClusterOn returns an empty cluster on the given servers.
func NewClusterOn(t testing.TB, ensemble *testbed.Ensemble, s3 *testbed.S3) *Cluster {
	t.Helper()
	settings := testbed.Settings(t, ensemble, s3)
	store, err := url.Parse(fmt.Sprint(settings["nimbo.store.url"]))
	Must(t, err)
	// MinIO lists the multipart uploads of all buckets together, so only the prefix tells them apart.
	store.Path = "/in-" + store.Host
	settings["nimbo.store.url"] = store.String()
	c := &Cluster{
		Settings: settings, ZooKeeper: ensemble, S3: s3, t: t,
		Bucket: store.Host, Prefix: strings.TrimPrefix(store.Path, "/") + "/",
	}
	c.ZK = c.Connect("")
	return c
}

// Connect returns a client under the cluster's root. It authenticates with the "user:password", unless that is empty.
func (c *Cluster) Connect(payload string) coord.Client {
	zk := coord.Connect(coord.Config{
		Location:       coord.Location{Servers: c.ZooKeeper.Addrs(), Root: fmt.Sprint(c.Settings["storm.zookeeper.root"])},
		SessionTimeout: 20 * time.Second, Patience: Patience, Digest: payload, Log: slog.New(slog.DiscardHandler),
	})
	c.t.Cleanup(func() { _ = zk.Close() })
	return zk
}

// Nimbo prepares a Nimbo of this cluster without starting it.
func (c *Cluster) Nimbo(overrides ...map[string]any) *testbed.Nimbo {
	c.t.Helper()
	return testbed.NewNimbo(c.t, testbed.With(c.Settings, overrides...))
}

// Leader starts the cluster's only Nimbo, and connects once it leads.
func (c *Cluster) Leader(overrides ...map[string]any) (*testbed.Nimbo, *Client) {
	c.t.Helper()
	n := c.Nimbo(overrides...)
	n.Start()
	return n, DialLeader(c.t, n.Addr)
}

// Objects returns the bucket's objects under a prefix such as "objects/", by their names in the store.
func (c *Cluster) Objects(prefix string) map[string]minio.ObjectInfo {
	c.t.Helper()
	objects := map[string]minio.ObjectInfo{}
	options := minio.ListObjectsOptions{Prefix: c.Prefix + prefix, Recursive: true}
	for object := range c.S3.Client().ListObjectsIter(c.t.Context(), c.Bucket, options) {
		Must(c.t, object.Err)
		objects[strings.TrimPrefix(object.Key, c.Prefix)] = object
	}
	return objects
}

// Multiparts returns the names of the bucket's unfinished multipart uploads.
func (c *Cluster) Multiparts() (names []string) {
	c.t.Helper()
	// MinIO would take a prefix for an exact name.
	for upload := range c.S3.Client().ListIncompleteUploads(c.t.Context(), c.Bucket, "", true) {
		Must(c.t, upload.Err)
		if name, ours := strings.CutPrefix(upload.Key, c.Prefix); ours {
			names = append(names, name)
		}
	}
	return names
}

// Znodes returns the nodes at any depth below a directory such as "/storms", by path.
func (c *Cluster) Znodes(dir string) map[string]coord.Node {
	c.t.Helper()
	Must(c.t, c.ZK.Sync(c.t.Context()))
	nodes := map[string]coord.Node{}
	for dirs := []string{dir}; len(dirs) > 0; dirs = dirs[1:] {
		children, err := coord.ReadDir(c.t.Context(), c.ZK, dirs[0])
		if !errors.Is(err, coord.ErrNoNode) {
			Must(c.t, err)
		}
		for name, node := range children {
			child := path.Join(dirs[0], name)
			nodes[child], dirs = node, append(dirs, child)
		}
	}
	return nodes
}

// bookkeeping is the znodes that change by themselves.
var bookkeeping = []string{
	"/nimbuses", "/leader-lock", "/nimbo/candidates", "/nimbo/head", "/nimbo/log", "/nimbo/members", "/nimbo/copies", "/nimbo/health",
}

// Unchanged notes every object, multipart upload and znode, but for Nimbo's bookkeeping and the names that start with
// one of except. It returns a check that they are as they were, which allows time for clean-up in the background.
func (c *Cluster) Unchanged(except ...string) (check func()) {
	c.t.Helper()
	except = slices.Concat(except, bookkeeping)
	before := c.stored(except)
	return func() {
		c.t.Helper()
		var changed []string
		defer func() {
			if len(changed) > 0 {
				c.t.Logf("added, changed or removed: %q", changed)
			}
		}()
		testbed.Eventually(c.t, Patience/4, "what is stored to be as it was", func() bool {
			changed = differences(before, c.stored(except))
			return len(changed) == 0
		})
	}
}

// stored returns a fingerprint of each thing stored, by name.
func (c *Cluster) stored(except []string) map[string]string {
	c.t.Helper()
	all := map[string]string{}
	for name, object := range c.Objects("") {
		all[name] = fmt.Sprint(object.Size, object.ETag)
	}
	for _, name := range c.Multiparts() {
		all[name+" (multipart)"] = "unfinished"
	}
	for name, node := range c.Znodes("/") {
		all[name] = fmt.Sprint(node.Version, " ", string(node.Data))
	}
	maps.DeleteFunc(all, func(name, _ string) bool {
		return slices.ContainsFunc(except, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	return all
}

func differences(before, after map[string]string) []string {
	all := maps.Clone(before)
	maps.Copy(all, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return before[name] == after[name] })
}
