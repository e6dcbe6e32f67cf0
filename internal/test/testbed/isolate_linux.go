package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// stageVariable tells a copy of the test binary what it is for.
const stageVariable = "NIMBO_TEST_STAGE"

// MainIsolated is Main for packages that run Storm's daemons. It runs the tests in fresh namespaces: a network with
// only loopback, because the daemons listen on every interface, and a process tree, so that no worker outlives a test
// that crashes. Where the system forbids that, it says so and runs them in place.
func MainIsolated(m *testing.M) {
	switch os.Getenv(stageVariable) {
	case "":
		if output, err := inNamespaces("probe").CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "testbed: no namespaces, so Storm will listen on every interface: %v %s\n", err, output)
			break
		}
		// Binary will have no network to download modules with. If this fails, it reports why.
		download := exec.Command("go", "list", "-deps", "./cmd/nimbo")
		download.Dir = moduleRoot()
		_ = download.Run()

		cmd := inNamespaces("init")
		startAttached(cmd)
		_ = cmd.Wait()
		os.Exit(cmd.ProcessState.ExitCode())
	case "probe":
		exitOn(furnishNamespaces())
		os.Exit(0)
	case "init":
		exitOn(furnishNamespaces())
		cmd := self("test")
		startAttached(cmd)
		os.Exit(reapUntil(cmd.Process.Pid))
	}
	Main(m)
}

func self(stage string) *exec.Cmd {
	path, err := os.Executable()
	exitOn(err)
	cmd := exec.Command(path, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	return cmd
}

func inNamespaces(stage string) *exec.Cmd {
	attr := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd := self(stage)
	cmd.SysProcAttr = attr
	return cmd
}

func startAttached(cmd *exec.Cmd) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	exitOn(spawn(cmd))
}

// furnishNamespaces mounts a /proc that shows the new process ids, and brings loopback up.
func furnishNamespaces() error {
	if os.Getpid() != 1 { // anywhere else, these mounts would be the machine's own
		return fmt.Errorf("%s is set outside the test bed's namespaces", stageVariable)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("bring loopback up", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo))
}

// reapUntil does init's job until the process pid ends, and returns its exit code. A supervisor would take an unreaped
// worker for a live one.
func reapUntil(pid int) int {
	for {
		var status unix.WaitStatus
		reaped, err := unix.Wait4(-1, &status, 0, nil)
		if reaped == pid {
			return status.ExitStatus()
		}
		if !errors.Is(err, unix.EINTR) {
			exitOn(err)
		}
	}
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		os.Exit(1)
	}
}
