package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// startDir is read before any test can change directory.
var startDir, _ = os.Getwd()

// moduleRoot is the nearest directory above the tests that holds a go.mod.
func moduleRoot() string {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "go.mod")) {
			return dir
		}
	}
	return startDir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// missing is the error for a tool that the machine lacks. Its text completes "for want of".
type missing string

func (m missing) Error() string { return "missing " + string(m) }

// installed returns the directory of a tool that scripts/tools.sh has finished installing.
func installed(name string) (dir string, ok bool) {
	dir = filepath.Join(moduleRoot(), ".tools", name)
	return dir, exists(filepath.Join(dir, ".pin"))
}

// program finds an executable in .tools, or else on PATH.
func program(name string) (path string, ok bool) { return programOf(name, name) }

// programOf is program for an executable that is not named after its tool.
func programOf(tool, name string) (path string, ok bool) {
	if dir, ok := installed(tool); ok {
		return filepath.Join(dir, "bin", name), true
	}
	path, err := exec.LookPath(name)
	return path, err == nil
}

// jdkProgram finds java or javac as Storm does: in JAVA_HOME, or else on PATH.
func jdkProgram(name string) (path string, ok bool) {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		name = filepath.Join(home, "bin", name)
	}
	path, err := exec.LookPath(name)
	return path, err == nil
}

// Chromium returns the path of a browser for headless tests.
func Chromium(t testing.TB) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	check(t, missing("chromium on PATH"))
	return ""
}

// quickJVM trades peak speed for a fast start and a small footprint.
var quickJVM = []string{"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

// check ends the test on an error: with a skip if a tool is missing outside CI, and otherwise with a failure.
func check(t testing.TB, err error) {
	t.Helper()
	var tool missing
	if errors.As(err, &tool) && os.Getenv("CI") != "true" {
		skip(t, string(tool))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// skip also records the test in the file from which scripts/test.sh prints its summary.
func skip(t testing.TB, want string) {
	t.Helper()
	if path := os.Getenv("NIMBO_TEST_SKIPS"); path != "" {
		pkg, _ := filepath.Rel(moduleRoot(), startDir)
		suite, _, _ := strings.Cut(t.Name(), "/")
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		fmt.Fprintf(file, "%s\t%s\t%s\n", want, pkg, suite)
	}
	t.Skip("skipped for want of " + want)
}
