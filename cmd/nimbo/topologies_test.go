package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A scriptedNimbus shows what commands send, and reports figures that would otherwise take workers. Its one topology
// is "words".
type scriptedNimbus struct {
	wire.Nimbus
	t      *testing.T
	port   int
	sent   chan any
	counts []int64 // what each executor of "split" has emitted at successive polls; 0 is no report
	polls  atomic.Int32
}

func startScripted(t *testing.T, counts ...int64) *scriptedNimbus {
	return startScriptedWith(t, rpc.Transport{}, counts...)
}

func startScriptedWith(t *testing.T, transport rpc.Transport, counts ...int64) *scriptedNimbus {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := &scriptedNimbus{t: t, port: l.Addr().(*net.TCPAddr).Port, sent: make(chan any, 1), counts: counts}
	server := &rpc.Server{Processor: wire.NewNimbusProcessor(n), MaxFrame: 1 << 20, Log: slog.New(slog.DiscardHandler)}
	go func() { _ = server.ServeWith(l, transport) }()
	t.Cleanup(func() { _ = server.Shutdown(t.Context()) })
	return n
}

func (n *scriptedNimbus) GetLeader(context.Context) (*wire.NimbusSummary, error) {
	return &wire.NimbusSummary{Host: "127.0.0.1", Port: int32(n.port), TlsPort: new(int32(n.port))}, nil
}

func (n *scriptedNimbus) GetTopologySummaryByName(_ context.Context, name string) (*wire.TopologySummary, error) {
	if name != "words" {
		return nil, &wire.NotAliveException{}
	}
	return &wire.TopologySummary{ID: "words-1"}, nil
}

func (n *scriptedNimbus) Rebalance(_ context.Context, _ string, opts *wire.RebalanceOptions) error {
	n.sent <- opts
	return nil
}

func (n *scriptedNimbus) SetLogConfig(_ context.Context, id string, config *wire.LogConfig) error {
	n.sent <- []any{id, config.NamedLoggerLevel}
	return nil
}

func (n *scriptedNimbus) UploadNewCredentials(_ context.Context, _ string, credentials *wire.Credentials) error {
	n.sent <- credentials
	return nil
}

func (n *scriptedNimbus) GetTopologyInfoWithOpts(_ context.Context, _ string, opts *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	if opts.GetNumErrChoice() == wire.NumErrorsChoice_ONE {
		return &wire.TopologyInfo{Errors: map[string][]*wire.ErrorInfo{"split": {{Error: "<init> \"é\"\n\tat \x1b"}}, "quiet": {}}}, nil
	}
	split := &wire.ExecutorSummary{ExecutorInfo: &wire.ExecutorInfo{}, ComponentID: "split"}
	if count := n.counts[min(int(n.polls.Add(1)), len(n.counts))-1]; count > 0 {
		split.Stats = &wire.ExecutorStats{
			Emitted:     map[string]map[string]int64{":all-time": {"default": count, "late": 1}, "600": {"default": 7}},
			Transferred: map[string]map[string]int64{":all-time": {"late": 3 * count}},
			Specific:    &wire.ExecutorSpecificStats{Bolt: &wire.BoltStats{}},
		}
	}
	acker := &wire.ExecutorSummary{ExecutorInfo: &wire.ExecutorInfo{}, ComponentID: "__acker"}
	return &wire.TopologyInfo{Executors: []*wire.ExecutorSummary{split, acker, split}}, nil
}

// nimbo prepares a command, whose arguments are split at spaces.
func (n *scriptedNimbus) nimbo(line string) (cmd *exec.Cmd, stderr *bytes.Buffer) {
	args := append(strings.Fields(line), "-c", `nimbus.seeds=["127.0.0.1"]`, "-c", "nimbus.thrift.port="+strconv.Itoa(n.port))
	cmd, stderr = exec.CommandContext(n.t.Context(), testbed.Binary(n.t), args...), new(bytes.Buffer)
	cmd.Env, cmd.Stderr = []string{}, stderr
	return cmd, stderr
}

func TestWhatCommandsSend(t *testing.T) {
	n, file := startScripted(t), filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(file, []byte("\ufeffa=hunter1\r\nb=hunter2\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"rebalance words": `{}`,
		"rebalance words -w 0 -n 010 -e a=b=4 --executor c=1":           `{"wait_secs":0,"num_workers":10,"num_executors":{"a=b":4,"c":1}}`,
		"rebalance words -c nimbo.replace=true -c nimbo.log.level=info": `{"topology_conf_overrides":"{\"nimbo.replace\":true}"}`,
		`rebalance words -r {"a":{"cpu":1.5}}`:                          `{"topology_resources_overrides":{"a":{"cpu":1.5}}}`,
		`rebalance words -c a=hunter2 -t {"a":1,"b":768.0,"nimbus.thrift.port":1} -c nimbus.host=h`: `{"topology_conf_overrides":` +
			`"{\"a\":\"hunter2\",\"b\":768.0,\"nimbus.thrift.port\":1}"}`,
		"set_log_level words -r c -l a=debug:30 -l b=WARN -l c=INFO": `["words-1",{` +
			`"a":{"action":"UPDATE","target_log_level":"DEBUG","reset_log_level_timeout_secs":30},` +
			`"b":{"action":"UPDATE","target_log_level":"WARN","reset_log_level_timeout_secs":0},"c":{"action":"REMOVE"}}]`,
		"upload-credentials words b hunter3 -u alice -f " + file: `{"creds":{"a":"hunter1","b":"hunter3"},"topoOwner":"alice"}`,
	} {
		cmd, stderr := n.nimbo(line)
		if out, err := cmd.Output(); err != nil || len(out) > 0 || strings.Contains(stderr.String(), "hunter") {
			t.Fatalf("%s: printed %q and %q, %v", line, out, stderr, err)
		}
		if got, err := json.Marshal(<-n.sent); string(got) != want {
			t.Errorf("%s: sent %s, %v; want %s", line, got, err, want)
		}
	}
}

func TestQueriesOfATopology(t *testing.T) {
	n := startScripted(t, 100)
	for _, c := range []struct {
		line, stdout, stderr string
		status               int
	}{
		{"get-errors words", `{"Comp-Errors":{"split":"<init> \"é\"\n\tat \u001b"},"Topology Name":"words"}` + "\n", "", 0},
		{"get-errors nope", `{"Failure":"No topologies running with name nope"}` + "\n", "no such topology", 1},
		{"monitor words", "COMPONENT  EXECUTORS  STREAMS\n__acker    1          none\nsplit      2          default, late\n", "-m", 0},
		{"monitor words -m nope", "", "components with executors: __acker, split", 1},
		{"monitor words -m split -s nope", "", "streams with figures: default, late", 1},
	} {
		cmd, stderr := n.nimbo(c.line)
		out, err := cmd.Output()
		if string(out) != c.stdout || !strings.Contains(stderr.String(), c.stderr) || cmd.ProcessState.ExitCode() != c.status {
			t.Errorf("%s: printed %q and %q, %v", c.line, out, stderr, err)
		}
	}
}

// monitorRows interrupts a monitor after the header and the given number of rows.
func (n *scriptedNimbus) monitorRows(flags string, rows int) (lines []string, messages string) {
	cmd, stderr := n.nimbo("monitor words -m split -i 1 " + flags)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		n.t.Fatal(err)
	}
	for scanner := bufio.NewScanner(out); len(lines) <= rows && scanner.Scan(); {
		lines = append(lines, scanner.Text())
	}
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err != nil || len(lines) <= rows {
		n.t.Fatalf("printed %q and %q, %v", lines, stderr, err)
	}
	return lines, stderr.String()
}

func TestMonitorPrintsRowsUntilInterrupted(t *testing.T) {
	lines, messages := startScripted(t, 100).monitorRows("-w transferred -s late", 1)
	const want = "topology\tcomponent\tparallelism\tstream\ttime-diff ms\ttransferred\tthroughput (Kt/s)\nwords\tsplit\t2\tlate\t0\t600\t0.00000"
	if got := strings.Join(lines, "\n"); got != want || messages != "" {
		t.Errorf("printed %q and %q", got, messages)
	}
}

func TestMonitorOutlastsARestartOfTheWorkers(t *testing.T) {
	lines, messages := startScripted(t, 9000, 0, 10, 1510).monitorRows("", 2)
	row := regexp.MustCompile(`^words\tsplit\t2\tdefault\t(\d+)\t3000\t(.*)$`).FindStringSubmatch(lines[2])
	if row == nil || !strings.Contains(messages, "Waiting: no figures") || !strings.Contains(messages, "The count fell") {
		t.Fatalf("printed %q and %q", lines, messages)
	}
	if ms, _ := strconv.ParseFloat(row[1], 64); row[2] != strconv.FormatFloat(3000/ms, 'f', 5, 64) {
		t.Errorf("the throughput is wrong in %q", lines[2])
	}
}
