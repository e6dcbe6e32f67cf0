package lifecycle

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the expected outcomes in testdata")

var epoch = time.Unix(1_700_000_000, 0)

// TestScenarios plays the files in testdata. A line is a comment, "wait DURATION", a state to start from, or an event of
// [event]. The indented line after an event is its outcome: the state, then the writes and the timer. Times are seconds
// since the start of the file.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatal("no scenarios", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want := strings.ReplaceAll(string(must(os.ReadFile(file))), "\r\n", "\n")
			got := play(t, want)
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if got != want {
				t.Errorf("the outcomes differ; run with -update to see the difference in git. Got:\n%s", got)
			}
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func play(t *testing.T, script string) string {
	var played strings.Builder
	var s State
	now := epoch
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		played.WriteString(line)
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0] == "#":
		case words[0] == "wait":
			now = now.Add(must(time.ParseDuration(words[1])))
		case words[0] == "start":
			s = start(words[1], must(conf.ParseOverrides(words[2:])))
		case words[0] == "failover": // only the StormBase and the deadline are stored
			s = State{Base: s.Base, Deadline: s.Deadline}
		default:
			before := describe(s)
			o, err := Step(s, event(words[0], must(conf.ParseOverrides(words[1:]))), now)
			if describe(s) != before {
				t.Errorf("%s modified the state that it was given", words[0])
			}
			if err != nil {
				fmt.Fprintf(&played, "  refused: %v\n", err)
				continue
			}
			s = o.State
			fmt.Fprintf(&played, "  %s%s\n", describe(s), effects(o))
		}
	}
	return played.String()
}

func number(options conf.Map, key string) int32 {
	n, _ := options.Int(key)
	return int32(n)
}

// start makes a state as ZooKeeper might hold it. The option "kill-wait" leaves kill options in it, whatever the status.
func start(status string, options conf.Map) State {
	s := State{Base: &wire.StormBase{Name: "job", Status: must(wire.TopologyStatusFromString(status)), NumWorkers: 1}}
	if options["kill-wait"] != nil {
		s.Base.TopologyActionOptions = &wire.TopologyActionOptions{KillOptions: &wire.KillOptions{WaitSecs: new(number(options, "kill-wait"))}}
	}
	if options["deadline"] != nil {
		s.Deadline = epoch.Add(seconds(number(options, "deadline")))
	}
	return s
}

func event(name string, options conf.Map) Event {
	percent, _ := strconv.ParseFloat(fmt.Sprint(options["percent"]), 64)
	return map[string]Event{
		"activate":   Switch{To: wire.TopologyStatus_ACTIVE},
		"deactivate": Switch{To: wire.TopologyStatus_INACTIVE},
		"kill":       Kill{WaitSecs: number(options, "wait")},
		"rebalance":  Rebalance{WaitSecs: number(options, "wait")},
		"debug":      Debug{Key: "job", Enable: options.Bool("enable"), Percent: percent},
		"resume":     Resume{DefaultWaitSecs: 30},
		"due":        Due{Held: options.Bool("held")},
		"overridden": Overridden{Target: &wire.StormBase{NumWorkers: number(options, "workers")}},
		"placed":     Placed{},
		"vanished":   Vanished{},
	}[name]
}

func at(t time.Time) string { return fmt.Sprintf("%gs", t.Sub(epoch).Seconds()) }

func describe(s State) string {
	text := fmt.Sprintf("%s workers=%d", s.Base.Status, s.Base.NumWorkers)
	if debug := s.Base.ComponentDebug["job"]; debug != nil {
		text += fmt.Sprintf(" debug=%t,%g%%", debug.GetEnable(), debug.GetSamplingpct())
	}
	if s.Phase == Waiting {
		return text + ", waiting until " + at(s.Deadline)
	}
	return text + map[Phase]string{Overriding: ", overriding", Placing: ", placing", Removed: ", removed"}[s.Phase]
}

func effects(o Outcome) (text string) {
	for i, name := range []string{"base", "history", "removal"} {
		if o.Writes&(1<<i) != 0 {
			text += "; write " + name
		}
	}
	if !o.Timer.IsZero() {
		text += "; timer at " + at(o.Timer)
	}
	return text
}
