//go:build linux

package walkthrough

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const repository = "../../../.."

// A step is an sh block of the page, and the text block that follows it, if one does.
type step struct{ script, output string }

var block = regexp.MustCompile("(?ms)^```(sh|text)\n(.*?)^```$")

// readSteps leaves out the page's first section, which installs what a terminal already has.
func readSteps(t *testing.T, dir string) (steps []step) {
	page, err := os.ReadFile(filepath.Join(dir, "docs", "walkthrough.md"))
	drive.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "\n## Start a cluster\n")
	for _, match := range block.FindAllStringSubmatch(rest, -1) {
		if match[1] == "sh" {
			steps = append(steps, step{script: strings.TrimSpace(match[2])})
		} else {
			steps[len(steps)-1].output = match[2]
		}
	}
	if len(steps) < 2 {
		t.Fatalf("the page has %d steps", len(steps))
	}
	return steps
}

// check requires the step's lines among those of the output, in order. Three dots stand for anything.
func (s step) check(t *testing.T, output string) {
	pattern := "(?m)"
	for line := range strings.Lines(s.output) {
		line = regexp.QuoteMeta(strings.TrimSpace(line))
		pattern += "^" + strings.ReplaceAll(line, `\.\.\.`, ".*") + "$(?s:.*)"
	}
	if !regexp.MustCompile(pattern).MatchString(output) {
		t.Fatalf("%s printed:\n%s\nThe page shows:\n%s", s.script, output, s.output)
	}
}

// workingDir returns NIMBO_TEST_DIR, or else a copy of what the page needs under a name with a space.
func workingDir(t *testing.T) string {
	if dir := os.Getenv("NIMBO_TEST_DIR"); dir != "" {
		data := filepath.Join(dir, ".nimbo")
		if _, err := os.Stat(data); err == nil {
			t.Fatalf("the page starts from nothing, but %s exists", data)
		}
		t.Cleanup(func() { _ = os.RemoveAll(data) })
		return dir
	}
	dir := filepath.Join(t.TempDir(), "my clone")
	for _, name := range []string{"docs", "examples/greetings"} {
		drive.Must(t, os.CopyFS(filepath.Join(dir, name), os.DirFS(filepath.Join(repository, name))))
	}
	return dir
}

func TestWalkthrough(t *testing.T) {
	t.Parallel()
	term := newTerminal(t, workingDir(t))
	steps := readSteps(t, term.dir)
	start := steps[0].script

	dev := term.serve(start)
	for _, step := range steps[1:] {
		began := time.Now()
		output := term.run(step.script)
		t.Logf("after %v:\n%s\n%s", time.Since(began).Round(time.Second), step.script, output)
		step.check(t, output)
	}
	term.process("org.apache.storm.LogWriter")
	drive.Equal(t, "the status after Ctrl-C", dev.stop(syscall.SIGINT), 0)
	term.wantNoProcess()
	drive.Mentions(t, term.fail("nimbo blobstore check --dev-dir .nimbo"), "without --with-storm")

	// The next start runs the same topology, and not even kill -9 leaves its worker behind.
	term.run("rm -r .nimbo/logs")
	dev = term.serve(start)
	drive.Equal(t, "the blob", term.run("nimbo blobstore cat notes"), "worth keeping\n")
	term.run("until grep -s 'hello: 10 tuples acked' .nimbo/logs/workers/greetings-3-*/*/worker.log; do sleep 0.2; done")
	dev.stop(syscall.SIGKILL)
	testbed.Eventually(t, timeout, "every process to end", func() bool { return len(term.processes()) == 0 })

	// Plain nimbo dev has it all too, and says why the topology waits.
	dev = term.serve("nimbo dev")
	dev.await("No supervisor can join this Nimbus")
	drive.Mentions(t, term.run("nimbo describe greetings"), "greetings-3-", "ACTIVE", "No supervisor can join", "--with-storm")
	drive.Mentions(t, term.run("nimbo releases greetings"), "greetings-1-", "greetings-2-")
	drive.Equal(t, "the blob", term.run("nimbo blobstore cat notes"), "worth keeping\n")
	drive.Equal(t, "the status after SIGTERM", dev.stop(syscall.SIGTERM), 0)
	term.run("nimbo blobstore check --content --dev-dir .nimbo")
}
