package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// startDev runs "nimbo dev" until the test ends, and returns a conf directory that leads clients to it.
func startDev(t *testing.T) (confDir string) {
	t.Helper()
	dir, port := t.TempDir(), strconv.Itoa(testbed.FreePort(t))
	dev := exec.Command(testbed.Binary(t), "dev", "--dir", filepath.Join(dir, "data"), "--port", port)
	var log bytes.Buffer
	dev.Stderr = &log
	if err := dev.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = dev.Process.Signal(os.Interrupt)
		if err := dev.Wait(); err != nil || !strings.Contains(log.String(), "listening on 127.0.0.1:"+port) {
			t.Errorf("nimbo dev ended with %v:\n%s", err, &log)
		}
	})
	awaitDev(t, port)
	yaml := "nimbus.seeds: [127.0.0.1]\nnimbus.thrift.port: " + port + "\n"
	if err := os.WriteFile(filepath.Join(dir, "storm.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func awaitDev(t testing.TB, port string) {
	t.Helper()
	testbed.Eventually(t, 30*time.Second, "nimbo dev to listen", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
}

// testKey finds a script's own test among its values.
type testKey struct{}

// runScripts runs each script that matches the pattern against a Nimbus of its own.
func runScripts(t *testing.T, pattern string, vars ...string) {
	scripts, err := filepath.Glob(filepath.Join("testdata", pattern))
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts match %s: %v", pattern, err)
	}
	commands := map[string]func(*testscript.TestScript, bool, []string){
		"copy-store": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Check(os.CopyFS(ts.MkAbs(args[1]), os.DirFS(filepath.Join("testdata", "stores", args[0]))))
		},
		"await-dev": func(ts *testscript.TestScript, _ bool, args []string) {
			awaitDev(ts.Value(testKey{}).(testing.TB), args[0])
		},
	}
	for _, script := range scripts {
		confDir, bin, closedPort := startDev(t), filepath.Dir(testbed.Binary(t)), testbed.FreePort(t)
		testscript.Run(t, testscript.Params{Files: []string{script}, Cmds: commands, Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, vars...)
			env.Values[testKey{}] = env.T()
			env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("STORM_CONF_DIR", confDir)
			env.Setenv("CLOSED_PORT", fmt.Sprint(closedPort))
			return nil
		}})
	}
}

func TestCommands(t *testing.T) { runScripts(t, "*.txtar") }

func TestCommandsWithStorm(t *testing.T) {
	storm := testbed.Storm(t)
	runScripts(t, "storm/*.txtar", "STORM_HOME="+storm.Home, "JAVA_HOME="+os.Getenv("JAVA_HOME"),
		"JAR="+storm.TopologyJar(t), "CLASS="+testbed.TopologyClass)
}

// In a shell, Ctrl-C also ends the program that feeds the pipe.
func TestInterruptCancelsAnUpload(t *testing.T) {
	confDir := startDev(t)
	nimbo := func(args ...string) *exec.Cmd {
		cmd := exec.Command(testbed.Binary(t), args...)
		cmd.Env = []string{"STORM_CONF_DIR=" + confDir}
		return cmd
	}
	for _, endInput := range []bool{false, true} {
		create := nimbo("blobstore", "create", "half")
		var stderr bytes.Buffer
		create.Stderr = &stderr
		input, err := create.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := create.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = input.Write(make([]byte, 3<<20)) // more than a pipe holds, so the upload is under way
		_ = create.Process.Signal(os.Interrupt)
		if endInput {
			input.Close()
		}
		if err := create.Wait(); create.ProcessState.ExitCode() != exitInterrupted || stderr.String() != "nimbo: interrupted\n" {
			t.Errorf("ended with %v and %q", err, &stderr)
		}
		if out, err := nimbo("blobstore", "list").CombinedOutput(); string(out) != "No blobs.\n" {
			t.Fatalf("the list is %q, %v", out, err)
		}
	}
}
