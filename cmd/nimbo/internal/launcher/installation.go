package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

var errNoStorm = errors.New("running a jar needs Storm's libraries: set STORM_HOME to a Storm installation, or put its bin directory on the PATH")

// An installation is an unpacked Storm release, and the Java to run it with.
type installation struct {
	home, java                 string
	jvmOptions, extraClasspath string
}

func (in installation) has(dir string) bool {
	_, err := os.Stat(filepath.Join(in.home, dir))
	return err == nil
}

// jarsIn returns Java's wildcard for the jars in a directory.
func (in installation) jarsIn(dir string) string { return filepath.Join(in.home, dir, "*") }

// findInstallation also sets this process's environment as the storm command would: from storm-env.sh before it looks
// for Java, and from storm_env.ini after.
func findInstallation(ctx context.Context) (in installation, err error) {
	if in.home, err = findHome(); err != nil {
		return in, err
	}
	if !in.has("lib") && !in.has("lib-worker") {
		return in, fmt.Errorf("%s is not a Storm installation, as it has no lib directory; set STORM_HOME to one", in.home)
	}
	confDir := cmp.Or(os.Getenv("STORM_CONF_DIR"), filepath.Join(in.home, "conf"))
	if in.has("conf") {
		err = os.Setenv("STORM_CONF_DIR", confDir)
	}
	if err = cmp.Or(err, os.Setenv("STORM_BASE_DIR", in.home), applyScript(ctx, filepath.Join(confDir, "storm-env.sh"))); err != nil {
		return in, err
	}

	java := "java"
	if home := os.Getenv("JAVA_HOME"); home != "" {
		java = filepath.Join(home, "bin", "java")
	}
	if in.java, err = exec.LookPath(java); err != nil {
		return in, fmt.Errorf("cannot find Java; install it or correct JAVA_HOME: %w", err)
	}
	in.jvmOptions, in.extraClasspath = os.Getenv("STORM_JAR_JVM_OPTS"), os.Getenv("STORM_EXT_CLASSPATH")
	return in, applyINI(filepath.Join(confDir, "storm_env.ini"))
}

func findHome() (string, error) {
	if home := os.Getenv("STORM_HOME"); home != "" {
		return filepath.Abs(home)
	}
	command, err := exec.LookPath("storm")
	if err != nil {
		return "", errNoStorm
	}
	if command, err = filepath.EvalSymlinks(command); err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Dir(filepath.Dir(command)))
}

// applyScript takes over the variables that a shell script exports, if there is such a script.
func applyScript(ctx context.Context, path string) error {
	text, clean, err := readText(path)
	if err != nil || text == "" {
		return err
	}
	// Sourcing lets the script find its own path, but a shell cannot source a file that a Windows editor saved.
	load, script := ".", path
	if !clean {
		load, script = "eval", text
	}
	shell, err := exec.LookPath("bash")
	if err != nil {
		shell = "/bin/sh"
	}
	cmd := exec.CommandContext(ctx, shell, "-c", load+` "$1" >&2; exec /usr/bin/env -0`, path, script)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("run %s: %w", path, err)
	}
	for entry := range strings.SplitSeq(string(out), "\x00") {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

// applyINI sets the variables in the [environment] section of a file, if there is such a file.
func applyINI(path string) error {
	text, _, err := readText(path)
	if err != nil {
		return err
	}
	file, err := ini.LoadSources(ini.LoadOptions{IgnoreInlineComment: true, PreserveSurroundedQuote: true}, []byte(text))
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	for _, key := range file.Section("environment").Keys() {
		err = errors.Join(err, os.Setenv(key.Name(), key.String()))
	}
	return err
}

// readText returns a file as UTF-8 with Unix line ends, and whether it was so already. A missing file is empty.
func readText(path string) (text string, clean bool, err error) {
	raw, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", false, err
	}
	if text, err = textfile.Decode(raw); err != nil {
		return "", false, fmt.Errorf("read %s: %w", path, err)
	}
	return text, text == string(raw), nil
}
