package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// The other tests run on MinIO and versitygw.
func TestStoreThatPassesTheCheckKeepsALargeBlob(t *testing.T) {
	t.Parallel()
	clusters := map[string]func(*testing.T) *drive.Cluster{}
	for name, s3 := range map[string]func(testing.TB) *testbed.S3{"seaweedfs": testbed.Seaweed, "rclone": testbed.Rclone} {
		clusters[name] = func(t *testing.T) *drive.Cluster { return drive.NewClusterOn(t, testbed.ZooKeeper(t), s3(t)) }
	}
	for name, quirks := range testbed.Providers {
		clusters[name] = func(t *testing.T) *drive.Cluster {
			cluster := drive.NewCluster(t)
			cluster.Settings["nimbo.s3.endpoint"] = testbed.NewProvider(t, cluster.S3, quirks).Endpoint
			if quirks.VirtualOnly {
				checks(t, cluster.Nimbo(), "set nimbo.s3.addressing to virtual")
				cluster.Settings["nimbo.s3.addressing"] = "virtual"
			}
			return cluster
		}
	}
	large := drive.Noise(17 << 20)
	for name, newCluster := range clusters {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := newCluster(t)
			checks(t, cluster.Nimbo())
			drive.Equal(t, "objects after the check", len(cluster.Objects("")), 0)

			n, c := cluster.Leader()
			c.Put("large", large)
			c.Put("small", []byte("old"))
			c.Update("small", []byte("new"))
			n.Run("blobstore check")
			n.Kill()

			// Only the bucket is left.
			cluster.Settings["storm.zookeeper.root"] = testbed.Root(t)
			cluster.Nimbo().Run("recover --take-over")
			_, c = cluster.Leader()
			drive.SameBytes(t, "large", c.Get("large"), large)
			drive.Equal(t, "small", string(c.Get("small")), "new")
			c.Put("later", []byte("later"))
		})
	}
}

func TestStoreThatVerifiesNothingIsRefused(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	provider, err := url.Parse(testbed.NewProvider(t, cluster.S3, testbed.Quirks{IgnoresChecksums: true}).Endpoint)
	drive.Must(t, err)
	careless := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(provider)
			r.Out.Header.Del("Content-Md5")
		},
		ModifyResponse: func(r *http.Response) error {
			r.Header.Set("ETag", `"opaque"`)
			return nil
		},
	})
	defer careless.Close()
	n := cluster.Nimbo(map[string]any{"nimbo.s3.endpoint": careless.URL})

	checks(t, n, "Never wrong bytes")
	n.Launch()
	drive.Equal(t, "exit status", n.Wait(), 1)
	drive.Mentions(t, n.Log(), "cannot keep the guarantee", "Never wrong bytes")
	drive.Equal(t, "objects", len(cluster.Objects("")), 0)
}
