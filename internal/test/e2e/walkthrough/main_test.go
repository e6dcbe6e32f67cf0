//go:build linux

package walkthrough

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.MainIsolated(m) }

// timeout allows for JVMs on a loaded machine.
const timeout = 3 * time.Minute

// A terminal runs shell commands in a directory, with nimbo on the PATH and STORM_HOME set.
type terminal struct {
	t   *testing.T
	dir string
	env []string
	// mark is in the environment of every process that descends from the terminal.
	mark string
}

func newTerminal(t *testing.T, dir string) *terminal {
	binary := os.Getenv("NIMBO_TEST_BINARY")
	if binary == "" {
		binary = testbed.Binary(t)
	}
	bin := t.TempDir()
	drive.Must(t, os.Symlink(binary, filepath.Join(bin, "nimbo")))
	path := []string{bin, os.Getenv("PATH")}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		path = slices.Insert(path, 1, filepath.Join(home, "bin"))
	}
	mark := "NIMBO_TEST_TERMINAL=" + rand.Text()
	env := append(os.Environ(), mark, "HOME="+t.TempDir(), "PATH="+strings.Join(path, ":"))
	return &terminal{t: t, dir: dir, mark: mark, env: append(env, testbed.Storm(t).LauncherEnv()...)}
}

func (term *terminal) command(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script)
	cmd.Dir = term.dir
	cmd.Env = term.env
	cmd.WaitDelay = time.Second
	return cmd
}

func (term *terminal) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(term.t.Context(), timeout)
	defer cancel()
	output, err := term.command(ctx, script).CombinedOutput()
	return string(output), err
}

// run returns the output of a script that has to succeed.
func (term *terminal) run(script string) string {
	term.t.Helper()
	output, err := term.try(script)
	if err != nil {
		term.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// fail returns the output of a script that has to fail.
func (term *terminal) fail(script string) string {
	term.t.Helper()
	output, err := term.try(script)
	if err == nil {
		term.t.Fatalf("%s succeeded:\n%s", script, output)
	}
	return output
}

// processes returns the command lines of the terminal's live processes, by id.
func (term *terminal) processes() map[int]string {
	found := map[int]string{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if env, _ := os.ReadFile(filepath.Join(dir, "environ")); bytes.Contains(env, []byte(term.mark)) {
			id, _ := strconv.Atoi(filepath.Base(dir))
			args, _ := os.ReadFile(filepath.Join(dir, "cmdline"))
			found[id] = strings.ReplaceAll(string(args), "\x00", " ")
		}
	}
	return found
}

// process returns the id of one of the terminal's processes that has the text in its command line.
func (term *terminal) process(text string) int {
	term.t.Helper()
	processes := term.processes()
	for id, args := range processes {
		if strings.Contains(args, text) {
			return id
		}
	}
	term.t.Fatalf("no process has %q: %v", text, processes)
	return 0
}

func (term *terminal) wantNoProcess() {
	term.t.Helper()
	if left := term.processes(); len(left) > 0 {
		term.t.Fatalf("processes are left: %v", left)
	}
}

// A server is a running nimbo dev.
type server struct {
	t       *testing.T
	cmd     *exec.Cmd
	logFile string
	ended   chan struct{}
}

// serve runs a nimbo dev command, and waits for its banner.
func (term *terminal) serve(command string) *server {
	t := term.t
	t.Helper()
	s := &server{
		t: t, cmd: term.command(t.Context(), "exec "+command),
		logFile: filepath.Join(t.TempDir(), "nimbo.log"), ended: make(chan struct{}),
	}
	log, err := os.Create(s.logFile)
	drive.Must(t, err)
	defer log.Close()
	s.cmd.Stdout = log
	s.cmd.Stderr = log
	drive.Must(t, s.cmd.Start())
	go func() {
		_ = s.cmd.Wait() // wait returns the status
		close(s.ended)
	}()
	t.Cleanup(func() {
		<-s.ended
		if t.Failed() {
			t.Logf("output of %s:\n%s", command, s.log())
		}
	})
	s.await("Ctrl-C stops it")
	return s
}

func (s *server) log() string {
	text, _ := os.ReadFile(s.logFile)
	return string(text)
}

// await waits for a text in the server's output.
func (s *server) await(text string) {
	s.t.Helper()
	testbed.Eventually(s.t, timeout, "nimbo dev to print "+text, func() bool {
		select {
		case <-s.ended:
			s.t.Fatalf("nimbo dev ended while the test waited for %q", text)
		default:
		}
		return strings.Contains(s.log(), text)
	})
}

// wait returns the exit status.
func (s *server) wait() int {
	s.t.Helper()
	select {
	case <-s.ended:
	case <-time.After(timeout):
		s.t.Fatal("nimbo dev does not end")
	}
	return s.cmd.ProcessState.ExitCode()
}

// stop sends a signal, and returns the exit status.
func (s *server) stop(signal syscall.Signal) int {
	s.t.Helper()
	drive.Must(s.t, s.cmd.Process.Signal(signal))
	return s.wait()
}
