package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// Each test here restates a public bug report against Storm or a system like it, and is named for that report.

func TestStormDocker12_ConfiguredHostnameIsAdvertisedOnce(t *testing.T) {
	t.Parallel()
	const host, warning = "Nimbus-A.invalid", "not among nimbus.seeds"
	cluster := drive.NewCluster(t)
	for seed, warns := range map[string]bool{"127.0.0.1": true, host: false} {
		n := cluster.Nimbo(map[string]any{
			"storm.local.hostname": host, "nimbus.seeds": []string{seed}, "nimbo.bind.address": "127.0.0.1",
		})
		advertised := []string{n.Addr + " leads"}
		n.Addr = net.JoinHostPort("127.0.0.1", fmt.Sprint(n.Settings["nimbus.thrift.port"]))
		n.Start()
		c := drive.DialLeader(t, n.Addr)

		leader, err := c.GetLeader(t.Context())
		drive.Must(t, err)
		drive.Equal(t, "leader", describe(leader), advertised)
		info, err := c.GetClusterInfo(t.Context())
		drive.Must(t, err)
		drive.Equal(t, "Nimbuses", describe(info.Nimbuses...), advertised)
		drive.Equal(t, "warns with the seed "+seed, strings.Contains(n.Log(), warning), warns)
		n.Terminate()
	}
}

func TestSTORM3117_TopologyBlobsCannotBeDeletedWhileInUse(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	_, leader := cluster.Leader()
	follower := cluster.Nimbo()
	follower.Start()
	id := leader.Submit("busy", "{}")
	refused := func(status string) {
		unchanged := cluster.Unchanged()
		for _, c := range []*drive.Client{leader, drive.Dial(t, follower.Addr)} {
			for _, key := range drive.TopologyKeys(id) {
				drive.Throws[*wire.IllegalStateException](t, c.DeleteBlob(t.Context(), key), key, "in use")
				drive.Must(t, errOf(c.TryGet(key)))
			}
			drive.Equal(t, "status", c.Status("busy"), status)
		}
		unchanged()
	}
	refused("ACTIVE")
	leader.KillAfter("busy", 3600)
	refused("KILLED")
	leader.Kill("busy")
}

func TestSTORM3396_ChunksDoNotWaitForTheStore(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	_, c := cluster.Leader(map[string]any{"nimbo.s3.endpoint": proxy.Endpoint})
	proxy.Delay(20 * time.Millisecond)
	data := drive.Noise(32_000_000)

	// upload holds up every request to the store until the last chunk has had its reply. It counts the object's writes.
	upload := func(data []byte, chunk int) (writes int) {
		key, sent := fmt.Sprint(len(data), "-in-", chunk), make(chan struct{})
		copy(data, key) // or it would share the last one's object
		before, writesBefore := proxy.Requests(), proxy.Requests(http.MethodPut, http.MethodPost)
		var recordWrites atomic.Int32
		proxy.Intercept(func(r *http.Request) testbed.Fault {
			if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/records/") {
				recordWrites.Add(1)
			}
			select {
			case <-sent:
			case <-t.Context().Done():
			}
			return testbed.Pass
		})
		session := c.Begin(key)
		drive.Must(t, c.Send(session, data, chunk))
		close(sent)
		drive.Must(t, c.FinishBlobUpload(t.Context(), session))

		writes = proxy.Requests(http.MethodPut, http.MethodPost) - writesBefore
		if reads := proxy.Requests() - before - writes; reads > 16 { // the periodic check of the store makes a few
			t.Errorf("%s made %d other requests", key, reads)
		}
		records := int(recordWrites.Load())
		if records != 1 && records != 2 { // the periodic flush of the log may copy it too
			t.Errorf("%s wrote its record %d times", key, records)
		}
		drive.SameBytes(t, key, c.Get(key), data)
		return writes - records
	}
	const parts, beginAndComplete = 4, 2
	for _, chunk := range []int{8 << 10, 300 << 10, 1_000_000} {
		drive.Equal(t, fmt.Sprint("writes for chunks of ", chunk), upload(data, chunk), parts+beginAndComplete)
	}
	drive.Equal(t, "writes for half the size", upload(data[:len(data)/2], 8<<10), parts/2+beginAndComplete)
}

func TestSTORM1050_OneOfTenSimultaneousSubmitsWins(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader()
	errs, start := make([]error, 10), make(chan struct{})
	var submits sync.WaitGroup
	for i := range errs {
		rival := drive.Dial(t, n.Addr)
		jar := rival.PutJar([]byte{byte(i)})
		submits.Go(func() {
			<-start
			errs[i] = rival.SubmitTopology(t.Context(), "contested", jar, "{}", drive.WordCount())
		})
	}
	close(start)
	submits.Wait()

	winner := slices.Index(errs, nil)
	for i, err := range errs {
		if i != winner {
			drive.Throws[*wire.AlreadyAliveException](t, err, "contested")
		}
	}
	summary, err := c.GetTopologySummaryByName(t.Context(), "contested")
	drive.Must(t, err)
	drive.Equal(t, "keys", c.Keys(), drive.TopologyKeys(summary.ID))
	drive.SameBytes(t, "the winner's jar", c.Get(drive.JarKey(summary.ID)), []byte{byte(winner)})
	drive.Equal(t, "topologies in ZooKeeper", len(cluster.Znodes("/storms")), 1)
	drive.Equal(t, "objects, of ten jars, a conf, a code and a manifest", len(cluster.Objects("objects/")), 13)
}

func TestHeronPR2864_StoreErrorsNameTheirCause(t *testing.T) {
	t.Parallel()
	for name, s3 := range map[string]func(testing.TB) *testbed.S3{"MinIO": testbed.MinIO, "versitygw": testbed.Versity} {
		t.Run("no region, then no bucket, on "+name, func(t *testing.T) {
			t.Parallel()
			cluster := drive.NewClusterOn(t, testbed.ZooKeeper(t), s3(t))
			_, c := cluster.Leader(map[string]any{"nimbo.s3.region": nil})
			c.Put("stored", []byte("content"))
			drive.Equal(t, "objects", len(cluster.Objects("objects/")), 1)
			refusesToStart(t, cluster.Nimbo(map[string]any{"nimbo.store.url": "s3://absent/store"}), "nimbo.store.url", "absent")
		})
	}
	t.Run("cancel after a failed upload", cancelAfterFailedUpload)
}

func cancelAfterFailedUpload(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	n, c := cluster.Leader(map[string]any{"nimbo.s3.endpoint": proxy.Endpoint})
	unchanged := cluster.Unchanged()
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut {
			return testbed.Fail
		}
		return testbed.Pass
	})

	session := c.Begin("doomed")
	drive.Must(t, c.Send(session, []byte("content"), drive.Chunk))
	drive.Throws[undeclared](t, c.FinishBlobUpload(t.Context(), session), "injected fault")
	drive.Throws[undeclared](t, c.UploadBlobChunk(t.Context(), session, []byte("more")), "injected fault")
	drive.Must(t, c.CancelBlobUpload(t.Context(), session))

	// Our own client cancels by itself, here with a multipart upload under way.
	err := dialClient(t, n.Addr).Create(t.Context(), "doomed", bytes.NewReader(drive.Noise(9*mib)), client.CreateOptions{})
	drive.Throws[error](t, err, "injected fault")
	drive.Equal(t, "the outcome is in doubt", errors.Is(err, client.ErrUnconfirmed), false)
	unchanged()

	proxy.Intercept(nil)
	c.Put("doomed", []byte("spared"))
}
