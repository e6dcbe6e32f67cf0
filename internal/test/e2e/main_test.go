package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const mib = 1 << 20

// undeclared is how a call fails when Storm's interface has no exception for the cause.
type undeclared = thrift.TApplicationException

// errOf drops a call's result.
func errOf[T any](_ T, err error) error { return err }

// serve runs a command that becomes a Nimbo on addr, and waits for the port. The process ends with kill or the test.
func serve(t *testing.T, addr string, env []string, argv ...string) (kill func()) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "nimbo.log"))
	drive.Must(t, err)
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), log, log
	drive.Must(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(func() {
		kill()
		if output, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("output of %q:\n%s", argv, output)
		}
	})
	testbed.Eventually(t, drive.Patience, addr+" to accept connections", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return kill
}

// dev runs `nimbo dev`, and connects once it leads.
func dev(t *testing.T, dir string) (c *drive.Client, kill func()) {
	t.Helper()
	port := strconv.Itoa(testbed.FreePort(t))
	addr := net.JoinHostPort("127.0.0.1", port)
	kill = serve(t, addr, nil, testbed.Binary(t), "dev", "--dir", dir, "--port", port)
	return drive.DialLeader(t, addr), kill
}

// onBoth runs a test against `nimbo dev` and against `nimbo nimbus`.
func onBoth(t *testing.T, test func(t *testing.T, addr string)) {
	t.Parallel()
	t.Run("dev", func(t *testing.T) {
		t.Parallel()
		c, _ := dev(t, t.TempDir())
		test(t, c.Addr)
	})
	t.Run("nimbus", func(t *testing.T) {
		t.Parallel()
		n, _ := drive.NewCluster(t).Leader()
		test(t, n.Addr)
	})
}
