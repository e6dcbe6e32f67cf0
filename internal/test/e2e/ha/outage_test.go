package ha

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestNimboStartsLeadsAndHealsWithTheBucketDown(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*testbed.Proxy, *testbed.S3Proxy){
		"refusing": func(tcp *testbed.Proxy, _ *testbed.S3Proxy) { tcp.Cut() },
		"failing": func(_ *testbed.Proxy, s3 *testbed.S3Proxy) {
			s3.Intercept(func(*http.Request) testbed.Fault { return testbed.Fail })
		},
	}
	for name, fail := range outages {
		t.Run(name, func(t *testing.T) {
			bed := newBed(t)
			s3, _ := bed.s3Proxy()
			tcp := testbed.NewProxy(t, strings.TrimPrefix(s3.Endpoint, "http://"))
			bed.Settings["nimbo.s3.endpoint"] = "http://" + tcp.Addr()
			a := bed.leader()
			a.Put("kept", []byte("content"))
			id := a.Submit("words", "{}")
			blobs := a.contents()
			a.Terminate()
			unchanged := bed.Unchanged()

			fail(tcp, s3)
			a.start()
			a.awaitLead()
			drive.Mentions(t, a.Run("list").Stdout, "words", "ACTIVE")
			_, err := a.GetUserTopology(t.Context(), id)
			drive.Must(t, err)
			drive.Throws[undeclared](t, a.TryPut("new", []byte("lost")), "unavailable", tcp.Addr())
			drive.Throws[undeclared](t, a.TryUpdate("kept", []byte("lost")), "unavailable", tcp.Addr())
			drive.Throws[undeclared](t, a.DeleteBlob(t.Context(), "kept"), "unavailable", tcp.Addr())
			a.refuses("status", nil, "unavailable", tcp.Addr())
			drive.Equal(t, "blobs", a.contents(), blobs)
			unchanged()

			empty := bed.follower()
			tcp.Heal()
			s3.Intercept(nil)
			bed.await("a Nimbo that began empty to fetch the blobs and the manifest", func() bool { return len(empty.copies()) == len(blobs)+1 })
			drive.Equal(t, "blobs", empty.contents(), blobs)
			a.awaitWrites("new")
			drive.Must(t, a.DeleteBlob(t.Context(), "kept"))
			a.Run("blobstore check --content")
		})
	}
}

func TestSilentBucketDelaysNeitherStartNorLocalCopies(t *testing.T) {
	bed := newBed(t)
	proxy := testbed.NewProxy(t, strings.TrimPrefix(bed.S3.Endpoint, "http://"))
	a := bed.leader(map[string]any{"nimbo.s3.endpoint": "http://" + proxy.Addr()})
	a.Submit("words", "{}")
	blobs := a.contents()
	a.Terminate()

	proxy.Blackhole()
	a.start()
	a.awaitLead()
	drive.Equal(t, "status", a.Status("words"), "ACTIVE")
	drive.Equal(t, "blobs", a.contents(), blobs)
	proxy.Heal()
	a.awaitWrites("healed")
}

// Here Nimbo has no warning: its latest check of the bucket passed a moment ago.
func TestDeleteJustAfterTheBucketFailsChangesNothing(t *testing.T) {
	bed := newBed(t)
	proxy := testbed.NewProxy(t, strings.TrimPrefix(bed.S3.Endpoint, "http://"))
	a := bed.leader(map[string]any{"nimbo.s3.endpoint": "http://" + proxy.Addr()})
	a.Put("kept", []byte("content"))
	blobs := a.contents()

	proxy.Cut()
	drive.Throws[undeclared](t, a.DeleteBlob(t.Context(), "kept"), "unavailable", proxy.Addr())
	drive.Equal(t, "blobs", a.contents(), blobs)
	proxy.Heal()
	a.awaitWrites("healed")
	a.Run("blobstore check --content")
}
