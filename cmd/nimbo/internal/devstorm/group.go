package devstorm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	// exitWait is how long killed processes get to vanish. Under an init that reaps no orphans they never do.
	exitWait     = 3 * time.Second
	pollInterval = 20 * time.Millisecond
)

// A group is a process group that cannot outlive this process. Its leader is a shell that waits for a pipe from this
// process to close, and then kills the group. The workers that a supervisor launches are in it too.
type group struct {
	leader  *exec.Cmd
	pipe    io.Closer
	lock    *os.File
	members sync.WaitGroup
}

// newGroup fails if a process of an earlier group still holds the lock file.
func newGroup(ctx context.Context, lockFile string) (*group, error) {
	lock, err := takeLock(ctx, lockFile)
	if err != nil {
		return nil, err
	}
	g := &group{leader: exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"), lock: lock}
	g.leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	g.pipe, err = g.leader.StdinPipe()
	if err == nil {
		err = g.leader.Start()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	if err := os.WriteFile(lockFile, []byte(strconv.Itoa(g.id())), 0o600); err != nil {
		g.kill()
		return nil, err
	}
	return g, nil
}

func takeLock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	poll(ctx, exitWait, func() bool {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		return !errors.Is(err, syscall.EWOULDBLOCK)
	})
	if err == nil {
		return file, nil
	}
	defer file.Close()
	if !errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	id, _ := io.ReadAll(file)
	return nil, fmt.Errorf("the Storm of an earlier nimbo dev still holds %s; end it with `kill -s KILL -- -%s`", path, id)
}

func (g *group) id() int { return g.leader.Process.Pid }

// start runs cmd in the group, with its output in a new log. It calls ended, on another goroutine, when the process ends.
func (g *group) start(cmd *exec.Cmd, logFile string, ended func(*os.ProcessState)) error {
	log, err := os.Create(logFile)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.ExtraFiles = []*os.File{g.lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.id()}
	if err := cmd.Start(); err != nil {
		return err
	}
	g.members.Go(func() {
		_ = cmd.Wait() // the state says more
		ended(cmd.ProcessState)
	})
	return nil
}

// kill ends every process at once, and waits for them. ZooKeeper has synced all that it acknowledged, and Storm's
// processes are made to be killed.
func (g *group) kill() {
	_ = syscall.Kill(-g.id(), syscall.SIGKILL) // the leader has not been reaped, so the id is still this group's
	_ = g.pipe.Close()
	_ = g.leader.Wait()
	g.members.Wait()
	poll(context.Background(), exitWait, func() bool { return syscall.Kill(-g.id(), 0) != nil })
	_ = g.lock.Close()
}

// poll reports whether done became true before the timeout, and before ctx ended.
func poll(ctx context.Context, timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		loop.Sleep(ctx, pollInterval)
	}
	return true
}
