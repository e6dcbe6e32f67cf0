package monitoring

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// awkwardKey has all that a shell or a page could get wrong about a key.
const awkwardKey = "-règles  du\tjour 鍵 "

func blobPage(key string) string { return "/blob?key=" + url.QueryEscape(key) }

// A tour is a browser and a cluster of two Nimbuses.
type tour struct {
	*browser
	cluster          *drive.Cluster
	leader, follower *site
	c                *drive.Client
}

// TestOperatorsTasksInABrowser shares one browser and one cluster between its steps, since both are slow to start.
func TestOperatorsTasksInABrowser(t *testing.T) {
	t.Parallel()
	tr := &tour{browser: newBrowser(t), cluster: drive.NewCluster(t)}
	tr.leader, tr.follower, tr.c = startPair(t, tr.cluster, map[string]any{
		"nimbus.code.sync.freq.secs": 1, "nimbus.task.launch.secs": 2, "nimbus.task.timeout.secs": 600,
	})
	tr.restoreADeletedBlob()
	tr.readAHistory()
	tr.repairABlobFromItsLastCopy()
	tr.replaceALostBlob()
	tr.tellKeysApart()
	tr.seeWorkersThatNeverStart()
	tr.seeALargeGraph()
	tr.drainAHost()
	tr.mistypeAPath()
}

func (tr *tour) restoreADeletedBlob() {
	t := tr.t
	tr.c.Put(awkwardKey, []byte("first"))
	drive.Must(t, tr.c.DeleteBlob(t.Context(), awkwardKey))
	tr.follower.await("/deleted", http.StatusOK, "1 blob that")
	tr.open(tr.follower.url + "/blobs")
	tr.click("a[href=deleted]")
	tr.shows("deleted", "Deleted blobs", "nimbo blobstore restore")
	tr.click("header a[href=blobs]")
	tr.search("RÈGLES")
	tr.shows("search-deleted", "1 match that can be restored", "Restorable until", "UTC")
	command := tr.command("#deleted")
	tr.click("#deleted a")
	tr.shows("blob-deleted", "It was deleted", "It can be restored until")
	drive.Equal(t, "the command on the blob's page", tr.command("#deleted"), command)
	drive.Equal(t, "the key as it is copied", tr.copied("h1"), awkwardKey)

	tr.leader.paste(command)
	drive.Equal(t, "the restored content", string(tr.c.Get(awkwardKey)), "first")
	tr.follower.await("/deleted", http.StatusOK, "No deleted blob")
}

func (tr *tour) readAHistory() {
	t := tr.t
	tr.c.Update(awkwardKey, []byte("second"))
	tr.open(tr.leader.url + blobPage(awkwardKey))
	tr.leader.paste(tr.command("#history"))
	drive.Equal(t, "the earlier content", string(tr.c.Get(awkwardKey)), "first")
	alice := &wire.AccessControl{Type: wire.AccessControlType_USER, Name: new("alice"), Access: 1}
	drive.Must(t, tr.c.SetBlobMeta(t.Context(), awkwardKey, &wire.SettableBlobMeta{Acl: []*wire.AccessControl{alice}}))
	_, err := tr.c.UpdateBlobReplication(t.Context(), awkwardKey, 2)
	drive.Must(t, err)

	tr.open(tr.leader.url + blobPage(awkwardKey))
	tr.shows("history", "user alice: read")
	revisions := tr.texts("#history td:first-child")
	if len(revisions) != 7 {
		t.Fatalf("the history has the revisions %q", revisions)
	}
	drive.Equal(t, "the history", tr.texts("#history .what"), []string{
		"Replication changed to 2", "ACL changed", "Restored from " + revisions[4], "Content changed", "Restored from " + revisions[6], "Deleted", "Created",
	})
}

// lose removes the object of awkwardKey from the bucket, and from the mirrors of the Nimbuses.
func (tr *tour) lose(nimbuses ...*site) {
	t := tr.t
	tr.open(tr.leader.url + blobPage(awkwardKey))
	object := tr.texts("#object")[0]
	tr.follower.await(blobPage(awkwardKey), http.StatusOK, "<dt>Local copies</dt><dd>2<")
	drive.Must(t, tr.cluster.S3.Client().RemoveObject(t.Context(), tr.cluster.Bucket, tr.cluster.Prefix+"objects/"+object, minio.RemoveObjectOptions{}))
	for _, s := range nimbuses {
		drive.Must(t, os.Remove(filepath.Join(s.Dir, "blobs", "nimbo", object)))
	}
}

func (tr *tour) repairABlobFromItsLastCopy() {
	tr.lose(tr.follower)
	tr.leader.await("/", http.StatusOK, "Nimbus "+tr.leader.Addr+" still has a copy")
	tr.open(tr.leader.url)
	tr.leader.paste(tr.command(".alert"))
	tr.leader.await("/", http.StatusOK, "all is well")
}

func (tr *tour) replaceALostBlob() {
	t := tr.t
	both := []*site{tr.leader, tr.follower}
	tr.lose(both...)
	for _, s := range both {
		s.await("/", http.StatusOK, "no live Nimbus has a copy")
		tr.open(s.url)
		drive.Equal(t, "the blobs that alerts name", tr.copied(".alert a"), awkwardKey)
		drive.Equal(t, "good news", tr.texts(".title .pill.good"), []string{})
	}
	tr.shows("lost-overview", "The bucket has lost the content of blob")
	tr.click(".alert a")
	tr.shows("lost-blob", "no Nimbus, and not the bucket")

	file := filepath.Join(t.TempDir(), "first")
	drive.Must(t, os.WriteFile(file, []byte("first"), 0o600))
	tr.leader.paste(strings.Replace(tr.command(".alert"), "FILE", file, 1))
	drive.Equal(t, "the content", string(tr.c.Get(awkwardKey)), "first")
	for _, s := range both {
		s.await("/", http.StatusOK, "all is well")
	}
}

func (tr *tour) tellKeysApart() {
	long := "twin " + strings.Repeat("long", 50)
	keys := []string{" twin a", "twin\ta", "twin  a", "twin a", "twin a ", long + "1", long + "2"}
	for _, key := range keys {
		tr.c.Put(key, []byte(key))
	}
	tr.open(tr.leader.url + "/blobs?q=twin")
	tr.shows("twin-keys", "7 of 8 blobs")
	drawn := evaluate[[]string](tr.browser, `[...document.querySelectorAll("td.key a")].map(a =>
		[...a.childNodes].map(n => n.data ?? getComputedStyle(n, "::before").content.slice(1, -1)).join(""))`)
	drive.Equal(tr.t, "the keys as they are drawn", drawn, []string{"·twin a", "twin→a", "twin··a", "twin a", "twin a·", long + "1", long + "2"})
}

// A deaf supervisor starts no worker, so its reports are those of one whose workers' JVMs refuse their options.
func (tr *tour) seeWorkersThatNeverStart() {
	const stem = "payments-reconciliation-europe-"
	drive.StartSupervisor(tr.t, tr.cluster.ZK, drive.SupervisorConfig{ID: "deaf", Seeds: []string{tr.leader.Addr}, Deaf: true, Poll: -1})
	for _, name := range []string{stem + "blue", stem + "green"} {
		tr.c.Submit(name, `{"topology.worker.childopts": "-XX:+NoSuchFlag", "topology.blobstore.map": {"twin a": {}}}`)
	}
	tr.follower.await("/", http.StatusOK, "2 topologies in trouble")
	tr.open(tr.follower.url)
	tr.shows("never-started", "never reported", "nimbo describe "+stem+"blue")
	drive.Equal(tr.t, "names that are cut off", evaluate[int](tr.browser,
		`[...document.querySelectorAll(".topology h3 span")].filter(e => e.scrollWidth > e.clientWidth).length`), 0)
	tr.open(tr.follower.url + "/blobs?q=twin+a")
	drive.Equal(tr.t, "the blob's users", tr.texts(".tag"), []string{stem + "blue", stem + "green"})

	tr.c.KillAfter(stem+"blue", 600)
	tr.c.KillAfter(stem+"green", 600)
	tr.follower.await("/", http.StatusOK, "all is well")
	tr.open(tr.follower.url + "/topologies")
	tr.shows("kill-wait", "stopped", "It has been killed")
}

func (tr *tour) seeALargeGraph() {
	const stem = "normalise-and-validate-record-"
	name := func(i int) string { return fmt.Sprint("stage-", i) }
	executors := map[string]int32{name(0): 1, stem + "a": 1, stem + "b": 1}
	streams := []stream{{name(27), "default", stem + "a", shuffle}, {name(27), "default", stem + "b", shuffle}}
	for i := 1; i < 28; i++ {
		executors[name(i)] = 1
		streams = append(streams, stream{name(max(i-3, 0)), "default", name(i), shuffle})
	}
	submit(tr.t, tr.c, "pipeline", "{}", executors, streams...)
	tr.open(tr.leader.url + "/topologies?q=pipeline")
	tr.click("a.topology")
	tr.shows("large-graph", "Show at full size")
	drive.Mentions(tr.t, strings.Join(tr.texts(".node .name"), " "), stem+"a", stem+"b")

	const scrolls = `(c => c.scrollWidth > c.clientWidth)(document.querySelector(".canvas"))`
	drive.Equal(tr.t, "the graph scrolls", evaluate[bool](tr.browser, scrolls), false)
	tr.press(".enlarge")
	drive.Equal(tr.t, "the enlarged graph scrolls", evaluate[bool](tr.browser, scrolls), true)
	tr.shows("large-graph-enlarged", "stage-27")
}

func (tr *tour) drainAHost() {
	t := tr.t
	tr.follower.await("/supervisors", http.StatusOK, "3 of 4")
	tr.open(tr.follower.url + "/supervisors")
	busy := tr.texts("#supervisors .key")[0]
	idle := drive.StartSupervisor(t, tr.cluster.ZK, drive.SupervisorConfig{ID: "idle", Seeds: []string{tr.leader.Addr}})
	drive.StartSupervisor(t, tr.cluster.ZK, drive.SupervisorConfig{ID: "spare", Seeds: []string{tr.leader.Addr}})
	tr.leader.awaitMetric("nimbo_supervisors", 3)
	for _, host := range []string{idle.Host, busy} { // the workers of killed topologies stay
		drive.Must(t, tr.c.Own().NimboSetDrained(t.Context(), host, true))
	}
	for s, spare := range map[*site]string{tr.leader: "ready", tr.follower: "live"} {
		tr.open(s.url)
		tr.click("header a[href=supervisors]")
		tr.shows("supervisors-"+spare, "draining", "drained", spare, "0 of 4", "of 400%", "of 4.0 GiB", "payments-reconciliation-europe-blue")
	}
	tr.search("idle")
	tr.leader.paste(tr.command("#supervisors"))
	tr.follower.await("/supervisors?q=idle", http.StatusOK, "pill live")
}

func (tr *tour) mistypeAPath() {
	tr.open(tr.follower.url + "/blobs/geoip.mmdb")
	tr.shows("no-such-page", "No such page", "/blobs/geoip.mmdb")
	tr.click("header a[href$=topologies]")
	drive.Equal(tr.t, "the page", tr.texts("h1"), []string{"Topologies"})
	tr.open(tr.follower.url + blobPage("twin   a"))
	tr.shows("unknown-blob", "No such blob", "See all blobs")
}
