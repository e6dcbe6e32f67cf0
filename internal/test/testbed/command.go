package testbed

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"
)

const commandTimeout = 6 * time.Minute // a deploy waits for JVMs, and then for its probation

// Output is what a command printed, and its exit status.
type Output struct {
	Stdout, Stderr string
	Status         int
}

// Command prepares one such as "blobstore gc" with this Nimbo's storm.yaml. The Nimbo need not be running.
func (n *Nimbo) Command(words string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(n.t.Context(), commandTimeout)
	n.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, n.binary, append(strings.Fields(words), args...)...)
	cmd.Env = append(os.Environ(), n.Env...)
	return cmd
}

// Try runs a Command.
func (n *Nimbo) Try(words string, args ...string) Output {
	n.t.Helper()
	return n.outputOf(n.Command(words, args...))
}

// TryToCrash is Try with CrashBinary, which ends at the crash point.
func (n *Nimbo) TryToCrash(point, words string, args ...string) Output {
	n.t.Helper()
	cmd := n.Command(words, args...)
	cmd.Path, cmd.Env = CrashBinary(n.t), append(cmd.Env, "NIMBO_CRASH_AT="+point)
	return n.outputOf(cmd)
}

// Run is Try for a command that has to succeed.
func (n *Nimbo) Run(words string, args ...string) Output {
	n.t.Helper()
	out := n.Try(words, args...)
	if out.Status != 0 {
		n.t.Fatalf("nimbo %s %q: %+v", words, args, out)
	}
	return out
}

func (n *Nimbo) outputOf(cmd *exec.Cmd) Output {
	n.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(n.t, err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
