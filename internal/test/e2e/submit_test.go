package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// jsonFields returns an object's values as they are written, which tells 2.0 from 2.
func jsonFields(t *testing.T, text []byte) map[string]string {
	t.Helper()
	var raw map[string]json.RawMessage
	drive.Must(t, json.Unmarshal(text, &raw))
	fields := map[string]string{}
	for key, value := range raw {
		fields[key] = string(value)
	}
	return fields
}

func submitStoresThreeBlobs(t *testing.T, c *drive.Client) {
	jar := drive.Noise(2 * mib)
	location := c.PutJar(jar)
	id := c.SubmitJar("stored", location, `{"app.scale": 3.0, "app.seed": 9007199254740995, "app.town": "Malm\u00f6"}`)
	drive.SameBytes(t, "jar", c.Get(drive.JarKey(id)), jar)

	text, err := wire.Decompress(c.Get(drive.ConfKey(id)))
	drive.Must(t, err)
	stored := jsonFields(t, text)
	for key, want := range map[string]string{
		"storm.id": strconv.Quote(id), "topology.name": `"stored"`, "topology.message.timeout.secs": "30",
		"app.scale": "3.0", "app.seed": "9007199254740995", "nimbo.store.url": "",
	} {
		drive.Equal(t, key, stored[key], want)
	}
	var town string
	drive.Must(t, json.Unmarshal([]byte(stored["app.town"]), &town))
	drive.Equal(t, "app.town", town, "Malmö")
	served, err := c.GetTopologyConf(t.Context(), id)
	drive.Must(t, err)
	drive.Equal(t, "getTopologyConf", jsonFields(t, []byte(served)), stored)

	var code wire.StormTopology
	drive.Must(t, wire.Unmarshal(c.Get(drive.CodeKey(id)), &code))
	drive.Equal(t, "the spout's tasks", jsonFields(t, []byte(code.Spouts["words"].Common.GetJSONConf()))["topology.tasks"], "1")
	user, err := c.GetUserTopology(t.Context(), id)
	drive.Must(t, err)
	drive.Equal(t, "getUserTopology's spouts", user.Spouts, code.Spouts)
	drive.Equal(t, "getUserTopology's bolt", user.Bolts["count"].Common.JSONConf, code.Bolts["count"].Common.JSONConf)

	drive.Throws[*wire.AlreadyAliveException](t, c.SubmitTopology(t.Context(), "stored", location, "{}", drive.WordCount()), "stored")
	drive.Equal(t, "the name is allowed while in use", nameAllowed(t, c, "stored"), false)
	c.Kill("stored")
	drive.Equal(t, "the name is allowed after a kill", nameAllowed(t, c, "stored"), true)
}

func nameAllowed(t *testing.T, c *drive.Client, name string) bool {
	t.Helper()
	allowed, err := c.IsTopologyNameAllowed(t.Context(), name)
	drive.Must(t, err)
	return allowed
}

func submitNeedsMappedBlobs(t *testing.T, c *drive.Client) {
	const conf = `{"topology.blobstore.map": {"dictionary": {"localname": "words.txt", "uncompress": false}}}`
	location := c.PutJar([]byte("jar"))
	drive.Throws[*wire.InvalidTopologyException](t, c.SubmitTopology(t.Context(), "mapped", location, conf, drive.WordCount()), "dictionary")
	c.Put("dictionary", []byte("words"))
	id := c.SubmitJar("mapped", location, conf)
	drive.Throws[*wire.IllegalStateException](t, c.DeleteBlob(t.Context(), "dictionary"), id)
	c.Kill("mapped")
	drive.Must(t, c.DeleteBlob(t.Context(), "dictionary"))
}

func submitTakesOnlyUploadedJars(t *testing.T, c *drive.Client) {
	local := filepath.Join(t.TempDir(), "local.jar")
	drive.Must(t, os.WriteFile(local, []byte("a file on Nimbo's machine"), 0o644))
	drive.Throws[*wire.InvalidTopologyException](t, c.SubmitTopology(t.Context(), "local", local, "{}", drive.WordCount()), "local.jar")
	drive.Equal(t, "status", c.Status("local"), "")
}

func submitInactive(t *testing.T, c *drive.Client) {
	options := &wire.SubmitOptions{InitialStatus: wire.TopologyInitialStatus_INACTIVE}
	drive.Must(t, c.SubmitTopologyWithOpts(t.Context(), "paused", c.PutJar([]byte("jar")), "{}", drive.WordCount(), options))
	drive.Equal(t, "status", c.Status("paused"), "INACTIVE")
}

func TestJarIsStoredByReference(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	_, c := cluster.Leader()
	jar := drive.Noise(3 * mib)
	location := c.PutJar(jar)
	first, second := c.SubmitJar("first", location, "{}"), c.SubmitJar("second", location, "{}")

	var sizes []int64
	for _, object := range cluster.Objects("objects/") {
		sizes = append(sizes, object.Size)
	}
	slices.Sort(sizes)
	if len(sizes) != 7 || sizes[6] != 3*mib || sizes[5] > mib {
		t.Errorf("the objects have the sizes %v; want one jar, and each topology's conf, code and manifest", sizes)
	}
	drive.Equal(t, "keys", c.Keys(), slices.Concat(drive.TopologyKeys(first), drive.TopologyKeys(second)))
	c.Kill("first")
	drive.SameBytes(t, "the other topology's jar", c.Get(drive.JarKey(second)), jar)
}

func TestJarIsSubmittedOnAnotherNimbo(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	_, leader := cluster.Leader()
	follower := cluster.Nimbo()
	follower.Start()
	jar := drive.Noise(2 * mib)
	location := drive.Dial(t, follower.Addr).PutJar(jar)
	follower.Kill()

	id := leader.SubmitJar("travelled", location, "{}")
	drive.SameBytes(t, "jar", leader.Get(drive.JarKey(id)), jar)
}

func TestSweptJarIsRefusedButItsTopologyKeepsIt(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader()
	jar := drive.Noise(mib)
	location := c.PutJar(jar)
	id := c.SubmitJar("early", location, "{}")
	n.Terminate()

	_, c = cluster.Leader(map[string]any{"nimbus.cleanup.inbox.freq.secs": 1, "nimbus.inbox.jar.expiration.secs": 1})
	// Six records are the jar's upload, the topology's three blobs and manifest, and the jar's removal.
	testbed.Eventually(t, drive.Patience, "the sweep", func() bool { return len(cluster.Objects("records/")) == 6 })
	unchanged := cluster.Unchanged()
	err := c.SubmitTopology(t.Context(), "late", location, "{}", drive.WordCount())
	drive.Throws[*wire.InvalidTopologyException](t, err, location, "nimbus.inbox.jar.expiration.secs")
	unchanged()
	drive.SameBytes(t, "the running topology's jar", c.Get(drive.JarKey(id)), jar)
}

func TestMaxBufferSizeAdmitsALargerTopology(t *testing.T) {
	t.Parallel()
	code := drive.WordCount()
	code.Bolts["count"].BoltObject = &wire.ComponentObject{SerializedJava: make([]byte, 17_000_000)}
	for size, fits := range map[int]bool{1 << 20: false, 50_000_000: true} {
		_, c := drive.NewCluster(t).Leader(map[string]any{"nimbus.thrift.max_buffer_size": size})
		if err := c.SubmitTopology(t.Context(), "large", c.PutJar([]byte("a jar")), "{}", code); (err == nil) != fits {
			t.Errorf("with %d bytes: %v", size, err)
		}
	}
}
