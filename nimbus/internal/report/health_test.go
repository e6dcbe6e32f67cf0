package report

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// history plays what a leader learns of one worker, a character for each second:
//
//	.  a report with a new time        s  a report with the same time     -  a report without the worker
//	R  a new process reports           _  no report from the supervisor   M  the worker times out, and is moved
type history struct {
	worker        Worker
	now, reported time.Time
	stamp, born   int64
	noBeats       bool // workers write nothing to ZooKeeper
}

func newHistory() *history {
	return &history{worker: Worker{Slot: slotA, Host: "host-a", Executors: 4, Launched: launched}, now: launched}
}

func (h *history) play(seconds string) *history {
	const skew = 1000 // of the worker's clock
	for _, event := range seconds {
		h.now = h.now.Add(time.Second)
		if event == '.' || event == 'R' {
			h.stamp = h.now.Unix() + skew
		}
		if event == 'R' || event == '.' && h.born == 0 {
			h.born = h.stamp
		}
		switch event {
		case '.', 'R', 's':
			h.worker.Hear(h.stamp, h.reported, h.now)
		case 'M':
			old := h.worker
			h.worker = Worker{Slot: slotA, Host: "host-c", Executors: 4, Launched: h.now}
			for range old.Executors {
				h.worker.Succeed(&old, false, true)
			}
			h.born = 0
		}
		if event != '_' {
			h.reported = h.now
		}
		h.worker.Overlook(h.reported)
		if h.noBeats {
			h.worker.Examine(0, h.now)
		} else {
			h.worker.Examine(h.born, h.now)
		}
	}
	return h
}

// evidence has the worker beside one that is healthy.
func (h *history) evidence(t *testing.T) Evidence {
	other := newHistory().play(run(int(h.now.Sub(launched).Seconds()))).worker
	other.since = launched.Add(-time.Hour)
	e := Evidence{Topology: fixture(t).Topology, Workers: []Worker{h.worker, other}, Now: h.now, LaunchTime: 2 * time.Minute}
	e.Base.NumWorkers = 2
	return e
}

func run(seconds int) string  { return strings.Repeat(".", seconds) }
func gone(seconds int) string { return strings.Repeat("-", seconds) }

func TestHealthFollowsAWorkersReports(t *testing.T) {
	const crash, hiddenCrash = "sss---R", "sssR"
	for name, c := range map[string]struct {
		seconds  string
		noBeats  bool
		state    topology.HealthState
		reason   string
		restarts int
	}{
		"launching":                        {seconds: gone(120), state: topology.Starting},
		"never reported":                   {seconds: gone(121), state: topology.Trouble, reason: "host-a:6700 never reported"},
		"not steady yet":                   {seconds: run(10), state: topology.Starting},
		"steady":                           {seconds: run(11), state: topology.Healthy},
		"a pause is no restart":            {seconds: run(11) + "ssssssss" + run(2), state: topology.Healthy},
		"nor is a quiet supervisor":        {seconds: run(11) + "________" + run(2), noBeats: true, state: topology.Healthy},
		"a gap does not count as running":  {seconds: run(2) + "ssssssssss" + run(2), state: topology.Starting},
		"its time stands still":            {seconds: run(11) + strings.Repeat("s", 16), state: topology.Trouble, reason: "went silent"},
		"its supervisor is lost":           {seconds: run(11) + strings.Repeat("_", 16), state: topology.Trouble, reason: "went silent"},
		"back after a silence":             {seconds: run(11) + strings.Repeat("s", 16) + run(1), state: topology.Healthy},
		"one crash":                        {seconds: run(11) + crash, state: topology.Starting, restarts: 1},
		"one crash, and steady again":      {seconds: run(11) + crash + run(10), state: topology.Healthy, restarts: 1},
		"a crash that only the beat shows": {seconds: run(11) + hiddenCrash, state: topology.Starting, restarts: 1},
		"the same without beats":           {seconds: run(11) + hiddenCrash, noBeats: true, state: topology.Starting, restarts: 1},
		"a crash during a quiet spell":     {seconds: run(11) + "______R", state: topology.Starting, restarts: 1},
		"a restart within two seconds":     {seconds: run(11) + "sR" + run(5), state: topology.Starting, restarts: 1},
		"the same, and steady again":       {seconds: run(11) + "-R" + run(10), state: topology.Healthy, restarts: 1},
		"a loop of those":                  {seconds: "." + strings.Repeat("sR"+run(5), 2), state: topology.Trouble, reason: "keeps restarting", restarts: 2},
		"skipped seconds are no restart":   {seconds: "." + strings.Repeat("s.", 5), state: topology.Healthy},
		"a loop":                           {seconds: "." + crash + hiddenCrash, state: topology.Trouble, reason: "keeps restarting", restarts: 2},
		"a slow loop": {
			seconds: strings.Repeat(run(90)+crash, 2) + run(150), state: topology.Trouble, reason: "keeps restarting", restarts: 2,
		},
		"a loop that has ended":    {seconds: "." + crash + crash + run(30), state: topology.Healthy, restarts: 2},
		"two crashes far apart":    {seconds: "." + crash + run(600) + crash + run(10), state: topology.Healthy, restarts: 2},
		"moved after no report":    {seconds: gone(120) + "M" + run(10), state: topology.Trouble, reason: "host-c:6700 replaces one that never reported"},
		"moved after a silence":    {seconds: run(11) + "____M", state: topology.Trouble, reason: "replaces one that went silent"},
		"moved, and steady":        {seconds: gone(120) + "M" + run(11), state: topology.Healthy},
		"moved in a loop":          {seconds: "." + crash + crash + "M" + run(20), state: topology.Trouble, reason: "keeps restarting", restarts: 2},
		"moved before its restart": {seconds: run(11) + "ssssM" + run(11), state: topology.Healthy, restarts: 1},
		"moved after each crash": {
			seconds: strings.Repeat(run(20)+"ssssM", 2) + run(20), state: topology.Trouble, reason: "keeps restarting", restarts: 2,
		},
		"one crash on either slot": {seconds: "." + crash + "M." + crash, state: topology.Trouble, reason: "keeps restarting", restarts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory()
			h.noBeats = c.noBeats
			e := h.play(c.seconds).evidence(t)
			got := Health(e)
			if got.State != c.state || !strings.Contains(got.Reason, c.reason) || h.worker.Restarts != c.restarts {
				t.Errorf("got %+v after %d restarts", got, h.worker.Restarts)
			}
			failure, steadyUntil := Trial(e)
			equal(t, "it fails a trial", failure != "", c.restarts > 0 || c.state == topology.Trouble)
			equal(t, "it is steady on trial", !steadyUntil.IsZero(), c.restarts == 0 && c.state == topology.Healthy)
		})
	}
}

func TestTrialCountsOnlyWhatHasBeenSeen(t *testing.T) {
	_, steadyUntil := Trial(newHistory().play(run(20) + "sssss").evidence(t))
	equal(t, "steady until", steadyUntil, launched.Add(20*time.Second))
}

func TestProcessThatIsBeingReplacedDoesNotSpeakForItsSuccessor(t *testing.T) {
	h := newHistory().play(run(20))
	old := h.worker
	h.worker = Worker{Slot: slotA, Executors: 4, Launched: h.now}
	h.worker.Succeed(&old, true, false)
	h.play("..ss---R" + run(10))
	equal(t, "restarts", h.worker.Restarts, 0)
	equal(t, "health", Health(h.evidence(t)).State, topology.Healthy)
}

func TestNewLeaderWaitsToHearOfInheritedWorkers(t *testing.T) {
	for seconds, want := range map[string]topology.HealthState{"_": topology.Unknown, ".": topology.Healthy, gone(16): topology.Trouble} {
		h := newHistory()
		h.worker.Inherited = true
		h.worker.Proven = true
		equal(t, "after "+seconds, Health(h.play(seconds).evidence(t)).State, want)
	}
}

func TestHealthOfTheWholeTopology(t *testing.T) {
	const short = "Has 1 of 2 workers: no slot is free"
	loseWorker := func(e *Evidence) { e.Workers = e.Workers[:1] }
	for name, c := range map[string]struct {
		edit        func(*Evidence)
		schedStatus string
		state       topology.HealthState
		reason      string
	}{
		"lacks a slot":      {loseWorker, short, topology.Trouble, short},
		"before a round":    {loseWorker, "", topology.Starting, "waiting"},
		"waits for copies":  {func(e *Evidence) { e.Workers, e.Waiting = nil, true }, "Not being scheduled", topology.Starting, "waiting"},
		"has no spout":      {func(*Evidence) {}, "Has no input", topology.Healthy, ""},
		"stalled rebalance": {func(e *Evidence) { e.Stalled = true }, "Its rebalance cannot end", topology.Trouble, "cannot end"},
		"lacks a blob":      {func(e *Evidence) { e.Missing = []string{"dictionary"} }, "", topology.Trouble, `"dictionary"`},
		"cannot be read":    {func(e *Evidence) { e.Definition, e.Problem = nil, errors.New("damaged") }, "", topology.Trouble, "damaged"},
		"killed":            {func(e *Evidence) { e.Workers, e.Base.Status = nil, wire.TopologyStatus_KILLED }, short, topology.Stopped, "killed"},
		"parked":            {func(e *Evidence) { e.Workers, e.Parked = nil, true }, short, topology.Stopped, "new version"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newHistory().play(run(11)).evidence(t)
			e.SchedStatus = c.schedStatus
			c.edit(&e)
			if got := Health(e); got.State != c.state || !strings.Contains(got.Reason, c.reason) {
				t.Errorf("got %+v", got)
			}
		})
	}
}
