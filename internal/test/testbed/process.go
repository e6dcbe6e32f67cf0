package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// spawner starts every child from one thread that never ends, because Linux sends the parent-death signal when the
// thread that forked exits, not the process.
var spawner = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

// spawn starts cmd so that it dies with this process, where the system can do that.
func spawn(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	dieWithParent(cmd.SysProcAttr)
	started := make(chan error)
	spawner() <- func() { started <- cmd.Start() }
	return <-started
}

// A server is a program that can be run again and again, with the output of all its runs in one file.
type server struct {
	name     string
	logPath  string
	moreLogs []string // glob patterns of other logs that it writes

	mu   sync.Mutex
	last *run
}

type run struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// start runs the program in its own process group, with env added to our environment.
func (s *server) start(env []string, path string, args ...string) error {
	if s.running() {
		return fmt.Errorf("%s is already running", s.name)
	}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := spawn(cmd); err != nil {
		return fmt.Errorf("start %s: %w", s.name, err)
	}
	r := &run{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(r.done)
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = r
	return nil
}

// await waits for ready, and gives up as soon as the program exits.
func (s *server) await(ready func() bool) error {
	if !poll(startTimeout, func() bool { return !s.running() || ready() }) {
		return fmt.Errorf("%s was not ready after %v:\n%s", s.name, startTimeout, s.tail())
	}
	if !s.running() {
		return fmt.Errorf("%s exited with code %d:\n%s", s.name, s.wait(), s.tail())
	}
	return nil
}

// latest is nil before the first start.
func (s *server) latest() *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *server) running() bool {
	r := s.latest()
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func (s *server) pid() int {
	if r := s.latest(); r != nil {
		return r.cmd.Process.Pid
	}
	return 0
}

// signal does nothing to a program that is not running.
func (s *server) signal(sig syscall.Signal) {
	if r := s.latest(); r != nil {
		_ = r.cmd.Process.Signal(sig)
	}
}

// wait returns the exit code, which is -1 if a signal ended the program or it never ran.
func (s *server) wait() int {
	r := s.latest()
	if r == nil {
		return -1
	}
	<-r.done
	return r.cmd.ProcessState.ExitCode()
}

func (s *server) kill() {
	s.signal(syscall.SIGKILL)
	s.wait()
}

// showOnFailure logs the end of the server's output if the test fails.
func (s *server) showOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if text := s.tail(); t.Failed() && text != "" {
			t.Logf("last output of %s:\n%s", s.name, text)
		}
	})
}

// belongTo ends the server with the test.
func (s *server) belongTo(t testing.TB) {
	s.showOnFailure(t)
	t.Cleanup(s.kill)
}

// readText returns a file's content, or nothing if there is no such file.
func readText(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// logs returns the paths of the server's logs.
func (s *server) logs() []string {
	paths := []string{s.logPath}
	for _, pattern := range s.moreLogs {
		found, _ := filepath.Glob(pattern)
		paths = append(paths, found...)
	}
	return paths
}

// tail returns the end of each log.
func (s *server) tail() string {
	const keep = 30
	var tails []string
	for _, path := range s.logs() {
		if text := strings.TrimSpace(readText(path)); text != "" {
			lines := strings.Split(text, "\n")
			tails = append(tails, "==> "+filepath.Base(path))
			tails = append(tails, lines[max(0, len(lines)-keep):]...)
		}
	}
	return strings.Join(tails, "\n")
}
