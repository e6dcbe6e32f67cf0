package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// An answeringNimbus gives its answers to Nimbo's own calls, one after another. The last answer stays, and nil is a
// NotAliveException.
type answeringNimbus struct {
	wire.Nimbo
	port int

	mu       sync.Mutex
	answers  []any
	ticket   string
	rollback string
}

func startAnswering(t *testing.T, answers ...any) *answeringNimbus {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := &answeringNimbus{port: l.Addr().(*net.TCPAddr).Port, answers: answers}
	server := &rpc.Server{Processor: wire.NewNimboProcessor(n), MaxFrame: 1 << 20, Log: slog.New(slog.DiscardHandler)}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Shutdown(t.Context()) })
	return n
}

func (n *answeringNimbus) GetLeader(context.Context) (*wire.NimbusSummary, error) {
	return &wire.NimbusSummary{Host: "127.0.0.1", Port: int32(n.port)}, nil
}

func (n *answeringNimbus) answer() (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	next := n.answers[0]
	if len(n.answers) > 1 {
		n.answers = n.answers[1:]
	}
	if next == nil {
		return "", &wire.NotAliveException{}
	}
	text, err := json.Marshal(next)
	return string(text), err
}

func (n *answeringNimbus) NimboGetHealth(context.Context, string) (string, error) { return n.answer() }
func (n *answeringNimbus) NimboDescribe(context.Context, string) (string, error)  { return n.answer() }
func (n *answeringNimbus) NimboListReleases(context.Context, string) (string, error) {
	return n.answer()
}

func (n *answeringNimbus) NimboHoldTicket(_ context.Context, ticket string) (string, error) {
	n.mu.Lock()
	n.ticket = ticket
	n.mu.Unlock()
	return n.answer()
}

func (n *answeringNimbus) NimboRollback(_ context.Context, name string, release, wait, probation int32) (string, error) {
	n.mu.Lock()
	n.rollback = fmt.Sprint(name, " ", release, wait, probation)
	n.mu.Unlock()
	return n.answer()
}

// withFakeJava prepares a command, whose arguments are split at spaces. Its Java is a shell script, and its directory
// holds app.jar. Only the installation's storm.yaml, which is found through the PATH, says where the Nimbus is.
func withFakeJava(t *testing.T, port int, script, line string) *exec.Cmd {
	dir := t.TempDir()
	for path, content := range map[string]string{
		"bin/java": "#!/bin/sh\n" + script, "bin/storm": "", "lib/storm.jar": "", "app.jar": "",
		"conf/storm.yaml": fmt.Sprintf("nimbus.seeds: [127.0.0.1]\nnimbus.thrift.port: %d\n", port),
	} {
		path = filepath.Join(dir, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), testbed.Binary(t), strings.Fields(line)...)
	cmd.Dir = dir
	cmd.Env = []string{"TZ=UTC", "PATH=" + filepath.Join(dir, "bin") + ":/usr/bin:/bin"}
	if !strings.HasPrefix(line, "deploy") {
		cmd.Env = []string{"TZ=UTC", "STORM_CONF_DIR=" + filepath.Join(dir, "conf")}
	}
	return cmd
}

// outcome runs a command, and returns what it printed and its exit status.
func outcome(cmd *exec.Cmd) (stdout, stderr string, status int) {
	var messages strings.Builder
	cmd.Stderr = &messages
	out, _ := cmd.Output()
	return string(out), messages.String(), cmd.ProcessState.ExitCode()
}

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

// through returns a deploy of "words" that has been through the phases.
func through(phases ...string) *client.Deploy {
	d := &client.Deploy{Name: "words", Old: "words-1", New: "words-2"}
	for _, phase := range phases {
		d.Phase = phase
		d.Steps = append(d.Steps, client.DeployStep{Phase: phase, Time: noon, Text: "Text."})
	}
	if d.Phase == "failed" {
		d.Reason, d.LastError = "a worker \x1b restarted", "Boom\r\n\tat \x1b[2J\n"
	}
	return d
}

func TestDeployGivesJavaItsTicket(t *testing.T) {
	n := startAnswering(t, []any{})
	stdout, stderr, status := outcome(withFakeJava(t, n.port, `printf '%s\n' "$@"`,
		"deploy --probation 0 app.jar Main name -w 7 -x -c nimbo.replace=true -- -w 4"))
	n.mu.Lock()
	defer n.mu.Unlock()
	options := "-Dstorm.options=nimbo.replace%3Dtrue,nimbo.deploy%3D%22" + n.ticket +
		"%22,nimbo.deploy.probation.secs%3D0,nimbo.deploy.wait.secs%3D7\n"
	const messages = "Taking -w as --wait. If it is meant for Main, put it after --.\nNo running topology was replaced.\n"
	if status != 0 || !strings.Contains(stdout, options) || !strings.HasSuffix(stdout, "\nMain\nname\n-x\n-w\n4\n") || stderr != messages {
		t.Errorf("printed %q and %q, and ended with %d", stdout, stderr, status)
	}
}

func TestOutcomesOfDeploysAndWaits(t *testing.T) {
	const (
		deploy   = "deploy app.jar Main"
		starting = "12:00:00 words: starting: Text.\n"
		done     = "12:00:00 words: done: Text.\n"
		failed   = "12:00:00 words: failed: Text.\n"
		why      = "The last error of words-2:\n    Boom\n        at \\x1b[2J\n" +
			`nimbo: deploy "words": it was called off: a worker \x1b restarted` + "\n"
	)
	none := []any{}
	held := func(phases ...string) any { return []any{through(phases...)} }
	named := func(id string, phases ...string) any {
		return client.Condition{ID: id, Status: "ACTIVE", Health: client.Health{State: "healthy"}, Deploy: through(phases...)}
	}
	back := client.Rollback{Release: 3, ID: "words-2", Deploy: through("starting")}
	turned := client.Rollback{ID: "words-1", Deploy: through("starting", "rolling back")}
	trouble := client.Condition{Health: client.Health{State: "trouble", Reason: "it lacks slots"}}
	for name, c := range map[string]struct {
		line, java string
		answers    []any
		status     int
		stderr     string // * is any text within a line
		sent       string
	}{
		"done":   {deploy, "", []any{none, held("starting"), held("starting", "done")}, 0, starting + done, ""},
		"failed": {deploy, "", []any{none, held("starting", "failed")}, 1, starting + failed + why, ""},
		"failed with no error": {deploy, "", []any{none, []any{client.Deploy{Name: "words", New: "words-2", Phase: "failed", Reason: "It crashed"}}}, 1,
			"words-2 has reported no error*\nnimbo: *called off: It crashed\n", ""},
		"vanished": {deploy, "", []any{none, held("starting"), none}, 1,
			starting + "The end of the deploy of words was not seen*\nnimbo: *may or may not*\n", ""},
		"Java fails": {deploy, "exit 7", []any{none, held("starting"), held("starting"), held("starting", "done")}, 7,
			starting + done + "nimbo: Main ended with status 7\n", ""},
		"Java is killed": {deploy, "kill -9 $$", []any{none}, 137, "nimbo: Main ended with status 137\n", ""},
		"no jar":         {"deploy gone.jar Main", "", nil, 1, "nimbo: *gone.jar: no such file*\n", ""},
		"short drain":    {deploy + " --wait 1", "", nil, 1, "nimbo: *not a whole number from 2*\n", ""},

		"rollback": {"rollback words --to 3 -w 5 --probation 0", "", []any{back, named("words-2", "starting", "done")}, 0,
			"Going back to release 3 of words\n" + starting + done, "words 3 5 0"},
		"rollback fails": {"rollback words", "", []any{back, named("words-1", "starting", "failed")}, 1,
			"Going back to release 3 of words\n" + starting + failed + why, "words 0 -1 -1"},
		"rollback of a killed name": {"rollback words", "", []any{client.Rollback{Release: 3, ID: "words-2"}}, 0,
			"Started release 3 of words as words-2\n", "words 0 -1 -1"},
		"turning back": {"rollback words", "", []any{turned, named("words-1", "starting", "rolling back", "failed")}, 0,
			"Turning back the deploy of words\n* rolling back: Text.\n" + failed + "Topology words carries on as words-1\n", "words 0 -1 -1"},
		"killed while turning back": {"rollback words", "", []any{turned, nil}, 1,
			"Turning back*\n* rolling back: Text.\nnimbo: *no such topology is running; *\n", "words 0 -1 -1"},
		"release 0": {"rollback words --to 0", "", nil, 1, "nimbo: *not a whole number from 1*\n", ""},

		"healthy": {"wait words", "", []any{trouble, trouble, named("words-2", "probation"), named("words-2", "done")}, 0,
			"* words: trouble: it lacks slots\n* words: healthy (a deploy is under way: probation)\n* words: healthy\n", ""},
		"timeout": {"wait words --timeout 3", "", []any{trouble}, 1,
			"* words: trouble*\nnimbo: \"words\" is not healthy after 3s; the last verdict was trouble: it lacks slots\n", ""},
		"gone":        {"wait words --for gone --timeout 5m", "", []any{trouble, nil}, 0, "* words: trouble*\n* words: gone\n", ""},
		"not running": {"wait words", "", []any{nil}, 1, "nimbo: wait for \"words\": no such topology is running; *\n", ""},
		"bad goal":    {"wait words --for ever", "", nil, 1, "nimbo: *expected healthy or gone*\n", ""},
		"bad timeout": {"wait words --timeout 0", "", nil, 1, "nimbo: *expected a positive time*\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := startAnswering(t, c.answers...)
			stdout, stderr, status := outcome(withFakeJava(t, n.port, c.java, c.line))
			want := regexp.MustCompile(`\A` + strings.ReplaceAll(regexp.QuoteMeta(c.stderr), `\*`, ".*") + `\z`)
			n.mu.Lock()
			defer n.mu.Unlock()
			if stdout != "" || !want.MatchString(stderr) || status != c.status || n.rollback != c.sent {
				t.Errorf("sent %q, printed %q, and ended with %d after:\n%s", n.rollback, stdout, status, stderr)
			}
		})
	}
}

func TestAnInterruptedDeployEndsItsJava(t *testing.T) {
	n := startAnswering(t, []any{through("starting")})
	cmd := withFakeJava(t, n.port, "echo $$; exec sleep 600", "deploy app.jar Main")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	java, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatal(err)
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	_, _ = io.Copy(io.Discard, stdout)
	_ = cmd.Wait()
	const want = "goes on by itself. `nimbo describe words` shows it, and `nimbo rollback words` turns it back.\nnimbo: interrupted\n"
	if cmd.ProcessState.ExitCode() != exitInterrupted || !strings.HasSuffix(stderr.String(), want) {
		t.Errorf("ended with %v after:\n%s", cmd.ProcessState, &stderr)
	}
	if syscall.Kill(java, 0) == nil {
		t.Error("Java is still running")
	}
}

func TestAJavaNimbusIsNamedBeforeJavaStarts(t *testing.T) {
	n := startScripted(t)
	for _, line := range []string{"deploy app.jar Main --artifacts g:a:1", "rollback words", "releases words", "describe words", "wait words"} {
		stdout, stderr, status := outcome(withFakeJava(t, n.port, "echo started >&2", line))
		if stdout != "" || status != 1 || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, "a Java Nimbus or an older Nimbo") {
			t.Errorf("%s: printed %q and %q, and ended with %d", line, stdout, stderr, status)
		}
	}
}

func TestReportsOfATopology(t *testing.T) {
	trouble := client.Health{State: "trouble", Reason: "it keeps restarting", Since: noon}
	description := client.Description{
		Condition: client.Condition{Name: "words", ID: "words-1", Status: "ACTIVE", Health: trouble, Deploy: through("starting", "failed")},
		Owner:     "al\tice", Submitted: noon,
		Workers: []client.Worker{{Host: "::1", Port: 6700, Executors: 4, Restarts: 3, Health: trouble}},
		Errors:  []client.ComponentError{{Component: "sp\nlit", Time: noon, Host: "h", Port: 1, Text: "Oops\n\tat here"}},
		Blobs:   []client.TopologyBlob{{Key: "jar", Size: 2048}, {Key: "model", Missing: true}},
	}
	releases := []client.Release{
		{Number: 1, ID: "words-1", Version: "\x1b1", Submitted: noon, Ended: noon, Problem: "no jar"},
		{Number: 2, ID: "words-2", Owner: "bob", Submitted: noon, Running: true, JarSize: 1024},
	}
	for _, c := range []struct {
		line   string
		answer any
		want   string
	}{
		{"describe words", description, `Name:       words
ID:         words-1
Status:     ACTIVE
Owner:      "al\tice"
Submitted:  2026-01-02 12:00:00
Health:     trouble: it keeps restarting
Since:      2026-01-02 12:00:00

Deploy from words-1 to words-2: failed
2026-01-02 12:00:00  starting  Text.
2026-01-02 12:00:00  failed    Text.
Reason: "a worker \x1b restarted"
The last error of words-2:
    Boom
        at \x1b[2J

WORKER      EXECUTORS  RESTARTS  HEARD  HEALTH
[::1]:6700  4          3         -      trouble: it keeps restarting

Error of "sp\nlit" on h:1 at 2026-01-02 12:00:00:
    Oops
        at here

BLOB   SIZE
jar    2.0 KiB
model  missing
`},
		{"describe words", client.Description{}, "\nNo workers.\n\nNo errors.\n\nNo blobs.\n"},
		{"describe words --json", client.Description{}, "\"workers\": [],\n  \"errors\": [],\n  \"blobs\": []\n}\n"},
		{"releases words", releases, `RELEASE  ID       VERSION  OWNER  SUBMITTED            ENDED                JAR      STATE
1        words-1  "\x1b1"  -      2026-01-02 12:00:00  2026-01-02 12:00:00  0 B      unusable: no jar
2        words-2  -        bob    2026-01-02 12:00:00  -                    1.0 KiB  running
`},
		{"releases words --json", releases, "\"running\": true,\n    \"jar_size\": 1024\n  }\n]\n"},
		{"releases words --json", []client.Release(nil), "[]\n"},
	} {
		stdout, stderr, status := outcome(withFakeJava(t, startAnswering(t, c.answer).port, "", c.line))
		if !strings.HasSuffix(stdout, c.want) || stderr != "" || status != 0 {
			t.Errorf("%s ended with %d and %q after:\n%s", c.line, status, stderr, stdout)
		}
	}
}
