package testbed

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// Disk is a small file system of a test's own. It is mounted in the private namespaces of a shell, and other processes
// reach it through that shell's entry in /proc.
type Disk struct {
	Dir string

	t        testing.TB
	commands io.Writer
	statuses *bufio.Reader
}

// NewDisk mounts a tmpfs of that many bytes. It returns nil where the system forbids that.
func NewDisk(t testing.TB, size int) *Disk {
	t.Helper()
	point := t.TempDir()
	shell := exec.Command("sh")
	shell.Env = append(os.Environ(), "d="+point)
	shell.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	commands, err := shell.StdinPipe()
	check(t, err)
	statuses, err := shell.StdoutPipe()
	check(t, err)
	d := &Disk{t: t, commands: commands, statuses: bufio.NewReader(statuses)}
	if spawn(shell) != nil {
		return nil
	}
	t.Cleanup(func() {
		_ = commands.Close()
		_ = shell.Wait()
	})
	d.Dir = fmt.Sprintf("/proc/%d/root%s", shell.Process.Pid, point)
	if d.run(fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$d"`, size)) != nil || !exists(d.Dir) {
		return nil
	}
	return d
}

// SetReadOnly covers the disk with a read-only view of itself, or takes that away. Files that are open stay writable.
func (d *Disk) SetReadOnly(readOnly bool) {
	d.t.Helper()
	if readOnly {
		check(d.t, d.run(`mount --bind -o ro "$d" "$d"`))
	} else {
		check(d.t, d.run(`umount -l "$d"`))
	}
}

// run gives the command the mount point as $d.
func (d *Disk) run(command string) error {
	if _, err := fmt.Fprintf(d.commands, "%s >/dev/null; echo $?\n", command); err != nil {
		return err
	}
	if status, _ := d.statuses.ReadString('\n'); status != "0\n" {
		return fmt.Errorf("%s: status %q", command, status)
	}
	return nil
}
