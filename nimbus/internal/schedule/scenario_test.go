package schedule

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

var update = flag.Bool("update", false, "rewrite the expected rounds in testdata")

// TestScenarios plays the files in testdata. A line is a comment, a command of [world.do], or "round".
// The indented lines after that are its result: each worker of each assignment that changed, with its
// executors, heap and start time, and what is logged of it; then the statuses, the workers that wait on drained hosts,
// and the barred hosts.
func TestScenarios(t *testing.T) {
	for _, file := range must(filepath.Glob("testdata/*.txt")) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want := strings.Split(strings.ReplaceAll(string(must(os.ReadFile(file))), "\r\n", "\n"), "\n")
			got := play(want)
			if *update {
				if err := os.WriteFile(file, []byte(strings.Join(got, "\n")), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if !slices.Equal(got, want) {
				t.Errorf("the rounds differ; run with -update to see the difference in git. Got:\n%s", strings.Join(got, "\n"))
			}
		})
	}
}

// isContent matches the statuses that are shown only when they are new.
var isContent = regexp.MustCompile(`^(Running - Fully|Fully|Scheduled Isolated)`)

func (w *world) statuses() map[string]string {
	statuses := map[string]string{}
	for _, t := range w.Topologies {
		statuses[t.ID] = t.SchedStatus
	}
	return statuses
}

func play(lines []string) (played []string) {
	w := newWorld(nil)
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			continue
		}
		played = append(played, line)
		switch words := strings.Fields(line); {
		case len(words) == 0 || words[0] == "#":
		case words[0] == "round":
			before := w.statuses()
			r := w.round()
			maps.DeleteFunc(r.Status, func(id, status string) bool { return status == before[id] && isContent.MatchString(status) })
			played = append(played, describe(r)...)
		case words[0] == "cluster": // a new, empty one with these settings
			w = newWorld(must(conf.ParseOverrides(words[1:])))
		default:
			w.do(words[0], words[1], must(conf.ParseOverrides(words[2:])))
		}
	}
	return played
}

func (w *world) do(command, subject string, options conf.Map) {
	number := func(key string) int {
		n, _ := options.Int(key)
		return n
	}
	switch command {
	case "supervisor":
		w.join(subject, cmp.Or(options.String("host"), subject), number("ports"))
		w.Supervisors[subject].UptimeSecs = new(int64(number("uptime")))
		w.Supervisors[subject].ResourcesMap = map[string]float64{
			"cpu.pcore.percent": float64(number("cpu")), "memory.mb": float64(number("memory")), "gpu": float64(number("gpu")),
		}
	case "vanish":
		delete(w.Supervisors, subject)
	case "failed-push":
		w.FailedPushes = append(w.FailedPushes, subject)
	case "wait":
		w.Now = w.Now.Add(must(time.ParseDuration(subject)))
	case "submit":
		w.submitWith(subject, options)
	case "deploy": // the subject becomes the standby of the topology "of"
		trial, old := w.find(subject), w.find(options.String("of"))
		trial.Deploy = &topology.Deploy{
			Name: old.Base.Name, Standby: trial.Base.Name, Old: old.ID, New: trial.ID, Steps: []topology.DeployStep{{Phase: topology.DeployStarting}},
		}
		old.Deploy = trial.Deploy
		old.Deploying = true
		trial.Deploying = true
		trial.Standby = true
	case "kill":
		w.kill(subject)
	case "corrupt":
		t := w.find(subject)
		t.Definition, t.Problem = nil, errors.New("its blobs cannot be read")
	case "drain", "undrain":
		w.drain(subject, command == "drain")
	case "busy":
		w.find(subject).Busy = "its topology is busy"
	case "launching":
		w.unsteady[slotNamed(subject)] = Unsteady{}
	case "failing":
		w.unsteady[slotNamed(subject)] = Unsteady{Fault: "keeps restarting", Ran: !options.Bool("unheard")}
	case "steady":
		delete(w.unsteady, slotNamed(subject))
	case "dead":
		for i := range w.Topologies {
			t := &w.Topologies[i]
			if slot := slotNamed(subject); t.Assignment.Workers()[slot] != nil {
				dead := map[assignment.Slot]bool{slot: true}
				maps.Copy(dead, t.Dead)
				t.Dead = dead
			}
		}
	case "rebalance", "resize": // the latter changes the base alone, and tells the round nothing
		o := &wire.RebalanceOptions{NumWorkers: new(int32(number("workers")))}
		if n := number("executors"); n > 0 {
			o.NumExecutors = map[string]int32{"s": int32(n)}
		}
		if n := number("heap"); n > 0 {
			o.TopologyResourcesOverrides = map[string]map[string]float64{"s": {"onheap.memory.mb": float64(n)}}
		}
		w.rebalance(w.find(subject), o)
		w.find(subject).Afresh = command == "rebalance"
	default:
		panic("unknown command " + command)
	}
}

func slotNamed(name string) assignment.Slot {
	node, port, _ := strings.Cut(name, ":")
	return assignment.Slot{Node: node, Port: must(strconv.Atoi(port))}
}

func describe(r Result) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, "  "+fmt.Sprintf(format, args...)) }
	for _, id := range sortedKeys(r.Assignments) {
		a := r.Assignments[id]
		workers := a.Workers()
		if len(workers) == 0 {
			add("%s has no worker", id)
		}
		for _, slot := range slices.SortedFunc(maps.Keys(workers), assignment.Slot.Compare) {
			var tasks []string
			for _, e := range workers[slot] {
				tasks = append(tasks, strings.TrimSuffix(fmt.Sprintf("%d-%d", e.Start, e.End), fmt.Sprintf("-%d", e.Start)))
			}
			host := ""
			if a.Hosts[slot.Node] != slot.Node {
				host = fmt.Sprintf(" on %q", a.Hosts[slot.Node])
			}
			add("%s %s:%d%s %v %v MB since %ds", id, slot.Node, slot.Port, host, tasks,
				a.Resources[slot].OnHeap, a.Started[workers[slot][0]]-epoch.Unix())
		}
		c := r.Changes[id]
		add("%s (%s): [%s] to [%s]", id, c.Reason, c.Stopped, c.Started)
	}
	if len(lines) == 0 {
		add("no change")
	}
	for _, id := range sortedKeys(r.Status) {
		add("%s: %s", id, r.Status[id])
	}
	for _, id := range sortedKeys(r.Short) {
		if r.Short[id].Needs > 0 {
			add("%s fits in place of its old version", id)
		}
	}
	for _, slot := range slices.SortedFunc(maps.Keys(r.Waits), assignment.Slot.Compare) {
		add("%s:%d %s: %s", slot.Node, slot.Port, map[bool]string{false: "waits", true: "is stuck"}[r.Waits[slot].Stuck], r.Waits[slot].Reason)
	}
	for _, bar := range r.Bars {
		add("the bar on %s %s: %s", bar.Host, map[bool]string{false: "begins", true: "ends"}[bar.Ended], bar.Reason)
	}
	for _, host := range sortedKeys(r.Blacklist.barred) {
		add("barred: %s", host)
	}
	return lines
}
