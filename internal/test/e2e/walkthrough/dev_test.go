//go:build linux

package walkthrough

import (
	"archive/zip"
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// devOnFreePort returns the arguments of a nimbo dev that can run beside the walk-through's, and its address.
func devOnFreePort(t *testing.T) (args, addr string) {
	port := testbed.FreePort(t)
	return fmt.Sprintf("dev --dir data --port %d", port), fmt.Sprintf("127.0.0.1:%d", port)
}

// fill stores a blob and a topology, and returns the topology's id.
func fill(t *testing.T, addr string) string {
	c := drive.DialLeader(t, addr)
	defer c.Close()
	c.Put("kept", []byte("content"))
	var emptyJar bytes.Buffer
	drive.Must(t, zip.NewWriter(&emptyJar).Close())
	return c.SubmitJar("words", c.PutJar(emptyJar.Bytes()), "{}")
}

func wantFilled(t *testing.T, addr, id string) {
	t.Helper()
	c := drive.DialLeader(t, addr)
	defer c.Close()
	drive.Equal(t, "the blob", string(c.Get("kept")), "content")
	info, err := c.GetTopologyInfo(t.Context(), id)
	drive.Must(t, err)
	drive.Equal(t, "the status", info.Status, "ACTIVE")
}

func TestPlainDirectoryMovesToStormAndBack(t *testing.T) {
	testbed.Long(t)
	t.Parallel()
	term := newTerminal(t, t.TempDir())
	args, addr := devOnFreePort(t)

	dev := term.serve("nimbo " + args)
	drive.Mentions(t, dev.log(), "No supervisor can join", "--with-storm")
	id := fill(t, addr)
	drive.Mentions(t, term.fail("nimbo "+args+" --with-storm"), "in use by another Nimbo")
	dev.stop(syscall.SIGTERM)

	dev = term.serve("nimbo " + args + " --with-storm")
	wantFilled(t, addr, id)
	drive.Mentions(t, term.fail("nimbo "+args), "in use by another Nimbo")
	drive.DialLeader(t, addr).Put("later", []byte("more"))

	// The death of a daemon ends the rest.
	drive.Must(t, syscall.Kill(term.process("QuorumPeerMain"), syscall.SIGKILL))
	drive.Equal(t, "the exit status", dev.wait(), 1)
	drive.Mentions(t, dev.log(), "ZooKeeper has ended", filepath.Join("data", "logs", "zookeeper.log"))
	term.wantNoProcess()

	term.serve("nimbo " + args)
	wantFilled(t, addr, id)
	drive.Equal(t, "the later blob", string(drive.DialLeader(t, addr).Get("later")), "more")
}

// The release wrote no manifests, so a recovery would drop its topologies.
func TestDirectoryOfTheRelease(t *testing.T) {
	testbed.Long(t)
	t.Parallel()
	term := newTerminal(t, t.TempDir())
	args, addr := devOnFreePort(t)

	dev := term.serve("'" + testbed.ReleasedBinary(t) + "' " + args)
	id := fill(t, addr)
	dev.stop(syscall.SIGTERM)
	drive.Mentions(t, term.fail("nimbo "+args+" --with-storm"), id, "once without --with-storm")
	term.wantNoProcess()

	dev = term.serve("nimbo " + args)
	wantFilled(t, addr, id)
	term.run("until grep -rq topologies/" + id + " data/store; do sleep 0.1; done") // the manifest
	dev.stop(syscall.SIGTERM)

	dev = term.serve("nimbo " + args + " --with-storm")
	wantFilled(t, addr, id)
	drive.Equal(t, "the status after SIGTERM", dev.stop(syscall.SIGTERM), 0)
	term.wantNoProcess()
}

func TestSaysWhatToInstall(t *testing.T) {
	term := newTerminal(t, t.TempDir())
	for env, want := range map[string]string{
		"STORM_HOME= PATH=/nowhere": "set STORM_HOME",
		"STORM_HOME=.":              "is not a Storm installation",
		"JAVA_HOME=/nowhere":        "cannot find Java; install it",
	} {
		output := term.fail(`nimbo=$(command -v nimbo); ` + env + ` "$nimbo" dev --with-storm`)
		drive.Mentions(t, output, want)
		drive.Equal(t, "the lines of "+output, strings.Count(output, "\n"), 1)
	}
	drive.Equal(t, "the files that are left", term.run("ls -A"), "")
}
