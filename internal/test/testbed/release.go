package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// release is the commit of the latest release, which this tree has to run beside.
const release = "3428f2c"

var releasedBinary = shared(func(dir string) (string, error) {
	if build(git("cat-file", "-e", release+"^{commit}")) != nil {
		return "", missing("git and a clone that has commit " + release + " (try git fetch --unshallow)")
	}
	archive := filepath.Join(dir, "tree.tar")
	if err := build(git("archive", "--output", archive, release)); err != nil {
		return "", err
	}
	tree := filepath.Join(dir, "tree")
	if err := os.Mkdir(tree, 0o755); err != nil {
		return "", err
	}
	if err := build(exec.Command("tar", "-x", "-f", archive, "-C", tree)); err != nil {
		return "", err
	}
	return buildNimbo(tree, dir, "")
})

func git(args ...string) *exec.Cmd {
	cmd := exec.Command("git", args...)
	cmd.Dir = moduleRoot()
	return cmd
}

// ReleasedBinary returns the path of the latest release's nimbo, built from git history. A clone without that commit
// counts as a missing tool.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	path, err := releasedBinary()
	check(t, err)
	return path
}
