// Package testbed runs the real servers that Nimbo is tested against: ZooKeeper, four S3 servers, Apache Storm and
// Nimbo itself, with proxies that break the connections between them. `make tools` installs them.
//
// A test that asks for a missing tool is skipped, or fails when CI=true. Everything that a test starts is stopped when
// it ends. Shared servers last until Main returns.
package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	loopback = "127.0.0.1"

	// startTimeout is generous because a JVM starts slowly on a loaded machine.
	startTimeout = 2 * time.Minute

	// reapTimeout bounds the wait for killed orphans to vanish, which they never do under an init that does not reap.
	reapTimeout = 3 * time.Second
)

// Main is the body of a TestMain. It puts the S3 servers' credentials in the environment, runs the tests, stops the
// shared servers and exits.
func Main(m *testing.M) {
	for _, entry := range s3Env() {
		key, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(key, value); err != nil {
			panic(err)
		}
	}
	code := m.Run()
	atExit.run()
	os.Exit(code)
}

// Eventually fails the test unless cond becomes true within the timeout. what completes "waiting for".
func Eventually(t testing.TB, timeout time.Duration, what string, cond func() bool) {
	t.Helper()
	if !poll(timeout, cond) {
		t.Fatalf("gave up after %v waiting for %s", timeout, what)
	}
}

func poll(timeout time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(timeout)
	for pause := 2 * time.Millisecond; !cond(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// cleanups is a stack of functions to run later.
type cleanups struct {
	mu    sync.Mutex
	funcs []func()
}

// atExit is what Main undoes.
var atExit cleanups

func (c *cleanups) add(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.funcs = append(c.funcs, f)
}

func (c *cleanups) run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.funcs) - 1; i >= 0; i-- {
		c.funcs[i]()
	}
	c.funcs = nil
}

// shared returns a function that calls create once, with a directory that lasts until Main returns.
func shared[T any](create func(dir string) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (value T, err error) {
		dir, err := os.MkdirTemp("", "nimbo-testbed-")
		if err != nil {
			return value, err
		}
		atExit.add(func() { os.RemoveAll(dir) })
		return create(dir)
	})
}

// FreePort returns a TCP port that stays this process's own, even while the server on it is stopped.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := reservePort()
	check(t, err)
	return port
}

// reservePort picks from below the ephemeral range, where no outgoing connection takes a port. It holds the UDP port
// of the same number, which is how other test processes know to pass it over.
func reservePort() (int, error) {
	const first, count = 20000, 12000
	var err error
	for range 200 {
		port := first + rand.IntN(count)
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", address(port)); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", address(port)); err != nil {
			claim.Close()
			continue
		}
		atExit.add(func() { claim.Close() })
		if err := probe.Close(); err != nil {
			return 0, err
		}
		// A child that is being forked holds a copy of the probe until it execs.
		poll(time.Second, func() bool { return !accepts(address(port)) })
		return port, nil
	}
	return 0, fmt.Errorf("no free port: %w", err)
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func accepts(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return false
	}
	conn.Close()
	return true
}
