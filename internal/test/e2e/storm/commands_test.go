package storm

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestMain(m *testing.M) { testbed.MainIsolated(m) }

// console runs storm commands against a Nimbo of its own. Its Client is a second opinion on what they did.
type console struct {
	*drive.Client
	t        *testing.T
	storm    *testbed.StormInstall
	settings map[string]any
}

func newConsole(t *testing.T) *console {
	storm := testbed.Storm(t)
	t.Log("Storm", storm.Version)
	n, c := drive.NewCluster(t).Leader()
	return &console{Client: c, t: t, storm: storm, settings: n.Settings}
}

func (c *console) run(args ...string) (stdout string) {
	c.t.Helper()
	return c.storm.MustRun(c.t, c.settings, args...)
}

// fails runs a command that has to exit with an error, and returns all of its output.
func (c *console) fails(args ...string) string {
	c.t.Helper()
	stdout, stderr, code := c.storm.Run(c.t, c.settings, nil, args...)
	if code == 0 {
		c.t.Errorf("storm %q succeeded:\n%s%s", args, stdout, stderr)
	}
	return stdout + stderr
}

func writeFile(t *testing.T, name string, data []byte) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	drive.Must(t, os.WriteFile(path, data, 0o644))
	return path
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	drive.Must(t, err)
	return data
}

func TestBlobstoreCommands(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	first, second := drive.Noise(9<<20), drive.Noise(3<<20)

	c.run("blobstore", "create", "model.bin", "-f", writeFile(t, "first", first), "-a", "u:alice:r--", "-r", "2")
	drive.SameBytes(t, "after create", c.Get("model.bin"), first)
	drive.Equal(t, "factor after create", c.Meta("model.bin").Settable.GetReplicationFactor(), 2)

	c.Put("other", nil)
	drive.Mentions(t, c.run("blobstore", "list"), "model.bin", "u:alice:r--", "o::rwa", "other")

	if stdout, stderr, code := c.storm.Run(t, c.settings, bytes.NewReader(second), "blobstore", "update", "model.bin"); code != 0 {
		t.Fatalf("update from stdin exited with code %d:\n%s%s", code, stdout, stderr)
	}
	downloaded := filepath.Join(t.TempDir(), "downloaded")
	c.run("blobstore", "cat", "model.bin", "-f", downloaded)
	drive.SameBytes(t, "cat after update", readFile(t, downloaded), second)

	c.run("blobstore", "set-acl", "model.bin", "-s", "o::rwa,u:bob:rw-")
	drive.Equal(t, "ACL", c.Meta("model.bin").Settable.Acl, []*wire.AccessControl{
		{Type: wire.AccessControlType_OTHER, Name: new(""), Access: 7},
		{Type: wire.AccessControlType_USER, Name: new("bob"), Access: 3},
	})

	drive.Mentions(t, c.run("blobstore", "replication", "--update", "-r", "5", "model.bin"), "factor is set to 5")
	drive.Equal(t, "factor", c.Meta("model.bin").Settable.GetReplicationFactor(), 5)
	drive.Mentions(t, c.run("blobstore", "replication", "--read", "model.bin"), "replication factor 1")

	c.run("blobstore", "delete", "model.bin")
	drive.Equal(t, "keys after delete", c.Keys(), []string{"other"})
	drive.Mentions(t, c.fails("blobstore", "cat", "model.bin"), "KeyNotFoundException", "model.bin")
}

func TestJarListAndKill(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	topology := c.storm.NewTopology(t, "words")
	topology.BlobKey = "dictionary"
	c.Put("dictionary", []byte("words"))
	jar := readFile(t, c.storm.TopologyJar(t))
	library := append([]byte("a zip file may start with anything"), jar...)
	submit := append(topology.JarArgs(), "--jars", writeFile(t, "library.jar", library))

	c.run(submit...)
	summary, err := c.GetTopologySummaryByName(t.Context(), "words")
	drive.Must(t, err)
	drive.SameBytes(t, "jar", c.Get(drive.JarKey(summary.ID)), jar)
	code, err := c.GetUserTopology(t.Context(), summary.ID)
	drive.Must(t, err)
	if len(code.DependencyJars) != 1 || !strings.HasPrefix(code.DependencyJars[0], "dep-library") {
		t.Fatalf("the topology depends on %q, want the library", code.DependencyJars)
	}
	drive.SameBytes(t, "library", c.Get(code.DependencyJars[0]), library)
	keys := slices.Concat(code.DependencyJars, []string{"dictionary"}, drive.TopologyKeys(summary.ID))
	drive.Equal(t, "keys", c.Keys(), keys)

	drive.Mentions(t, c.fails(submit...), "already exists")
	drive.Equal(t, "keys after a second submit", c.Keys(), keys)

	listed := func(status string) {
		t.Helper()
		if table := c.run("list"); !regexp.MustCompile(`(?m)^words\s+` + status + `\s`).MatchString(table) {
			t.Errorf("list does not show words as %s:\n%s", status, table)
		}
	}
	listed("ACTIVE")
	c.run("kill", "words", "-w", "3600")
	listed("KILLED")
	c.run("kill", "words", "-w", "0")
	c.AwaitStatus("words", "")
	drive.Mentions(t, c.run("list"), "No topologies running")
}
