package faults

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
)

const (
	active      = "ACTIVE"
	inactive    = "INACTIVE"
	rebalancing = "REBALANCING"
	killed      = "KILLED"
)

const (
	submit     verb = "submit"
	activate   verb = "activate"
	deactivate verb = "deactivate"
	rebalance  verb = "rebalance"
	kill       verb = "kill"
	deploy     verb = "deploy"
)

// stage is how far a deploy has come, as a client of the name can tell.
type stage string

const (
	onTrial     stage = "on trial"     // the old version has the name
	onProbation stage = "on probation" // the new one has it
	returning   stage = "returning"    // the old one has it again
)

// longWait outlasts any run.
const longWait = 24 * 60 * 60

// shape is what a submit sets and a rebalance changes.
type shape struct {
	workers   int32
	executors int32 // of the bolt
	mark      int   // a value in the conf. A rebalance with 0 has no overrides.
}

// topology is the state of a name. The zero topology is a free name.
type topology struct {
	submission int // which of the name's submits made it
	status     string
	shape

	// These describe a deploy that is under way. The status is then that of whichever version will serve.
	stage   stage
	standby version
	doomed  bool // the new version crashes from its start, so it must not stay

	// The rest describes a pending kill or rebalance.
	due    bool // its wait is short, so it may end at any time
	resume string
	target shape
}

// version is what a submit has made.
type version struct {
	submission int
	shape
}

// exchanged returns the state after the standby has taken the name.
func (t topology) exchanged(next stage) topology {
	return topology{
		submission: t.standby.submission, shape: t.standby.shape, status: t.status,
		stage: next, standby: version{t.submission, t.shape}, doomed: t.doomed,
	}
}

func (t topology) String() string {
	if t.stage != "" {
		return fmt.Sprintf("submission %d %s %+v, %s with %+v", t.submission, t.status, t.shape, t.stage, t.standby)
	}
	switch t.status {
	case "":
		return "absent"
	case killed:
		return fmt.Sprintf("submission %d %s", t.submission, t.status)
	case rebalancing:
		return fmt.Sprintf("submission %d %s from %+v to %+v", t.submission, t.status, t.shape, t.target)
	}
	return fmt.Sprintf("submission %d %s %+v", t.submission, t.status, t.shape)
}

// A change is one call about a name.
type change struct {
	verb       verb
	submission int
	shape
	waitSecs int32
	flaw     flaw // of a deploy
}

func (c change) submits() bool { return c.verb == submit || c.verb == deploy }

// apply returns the state after c, and whether a leader may accept c in the state t.
func (c change) apply(t topology) (next topology, accepted bool) {
	settled := t.status == active || t.status == inactive
	due := c.waitSecs < longWait
	switch c.verb {
	case submit:
		return topology{submission: c.submission, status: active, shape: c.shape}, t.status == ""
	case deploy:
		if t.status == "" {
			return topology{submission: c.submission, status: active, shape: c.shape}, true
		}
		settled = settled && t.stage == ""
		t.stage = onTrial
		t.standby = version{c.submission, c.shape}
		t.doomed = c.flaw == crashesAtOnce
	case kill:
		due = due || t.status == killed && t.due // the earlier end wins
		return topology{submission: t.submission, status: killed, due: due}, t.status != ""
	case activate:
		t.status = active
	case deactivate:
		t.status = inactive
	case rebalance:
		settled = settled && t.stage == ""
		t.resume = t.status
		t.status = rebalancing
		t.due = due
		t.target = c.shape
		t.target.mark = cmp.Or(c.mark, t.mark)
	}
	return t, settled
}

// finish returns the state after a pending kill, rebalance or deploy, and whether it may end that way by itself.
func finish(t topology) (next topology, due bool) {
	switch {
	case t.stage != "":
		return topology{submission: t.submission, status: t.status, shape: t.shape}, t.stage != onProbation || !t.doomed
	case t.status == rebalancing:
		next = topology{submission: t.submission, status: t.resume, shape: t.target}
	}
	return next, t.due
}

// exchange returns the state after a deploy's versions have exchanged their names, and whether they may. A leader that
// hears few reports can take a crashing version for steady, but not for a whole probation too.
func exchange(t topology) (next topology, may bool) {
	if t.stage == onTrial {
		return t.exchanged(onProbation), true
	}
	return t.exchanged(returning), t.stage == onProbation
}

// A lifecycle is the model of one name that has one client: every state that fits what the client has seen.
type lifecycle struct {
	states []topology
	// doubts are the changes of unknown outcome. Each may land at any time until a later one is acknowledged.
	doubts []change
}

func newLifecycle() *lifecycle { return &lifecycle{states: []topology{{}}} }

// possible returns the states that the name may have reached by now.
func (l *lifecycle) possible() []topology {
	states := slices.Clone(l.states)
	add := func(t topology, reachable bool) {
		if reachable && !slices.Contains(states, t) {
			states = append(states, t)
		}
	}
	for i := 0; i < len(states); i++ {
		add(finish(states[i]))
		add(exchange(states[i]))
		for _, c := range l.doubts {
			add(c.apply(states[i]))
		}
	}
	return states
}

// advance replaces each possible state with its successor, and drops those that have none. It fails if none is left.
func (l *lifecycle) advance(step func(topology) (topology, bool)) error {
	possible := l.possible()
	var states []topology
	for _, t := range possible {
		if next, ok := step(t); ok && !slices.Contains(states, next) {
			states = append(states, next)
		}
	}
	if len(states) == 0 {
		return fmt.Errorf("it can only be one of %q", possible)
	}
	l.states = states
	return nil
}

func (l *lifecycle) acknowledged(c change) error {
	err := l.advance(c.apply)
	l.doubts = nil
	return err
}

func (l *lifecycle) refused(c change) error {
	return l.saw(func(t topology) bool {
		_, accepted := c.apply(t)
		// A submit that is still under way holds the name.
		held := c.submits() && slices.ContainsFunc(l.doubts, change.submits)
		// Until that of a deploy has ended, the running version can only be killed.
		begun := c.verb != kill && t.stage == onTrial && slices.ContainsFunc(l.doubts, change.submits)
		return !accepted || held || begun
	})
}

func (l *lifecycle) doubted(c change) { l.doubts = append(l.doubts, c) }

func (l *lifecycle) saw(fits func(topology) bool) error {
	return l.advance(func(t topology) (topology, bool) { return t, fits(t) })
}

// A summary is what a leader says of a name. The sizes are those of its assignment, and 0 while it has none.
type summary struct {
	id, status         string
	workers, executors int32
}

func (s summary) fits(t topology) bool {
	sized := s.workers == t.workers && s.executors == t.executors
	draining := s.status == inactive && (t.stage == onTrial || t.stage == returning)
	return (s.status == t.status || draining) && (sized || s.executors == 0 || t.status == killed)
}

// deploying is whether a leader says that a deploy of the name is under way.
type deploying bool

func (d deploying) fits(t topology) bool { return bool(d) == (t.stage != "") || t.status == killed }

// marks is the test's own part of a topology's conf.
type marks struct {
	Submission int `json:"test.submission"`
	Mark       int `json:"test.mark"`
}

// fits allows for the overrides of a rebalance being stored before it ends.
func (m marks) fits(t topology) bool {
	marked := m.Mark == t.mark || t.status == rebalancing && m.Mark == t.target.mark
	return m.Submission == t.submission && (marked || t.status == killed)
}

func TestLifecycle(t *testing.T) {
	type event func(*lifecycle) error
	ok := func(c change) event { return func(l *lifecycle) error { return l.acknowledged(c) } }
	no := func(c change) event { return func(l *lifecycle) error { return l.refused(c) } }
	saw := func(fits func(topology) bool) event { return func(l *lifecycle) error { return l.saw(fits) } }
	maybe := func(c change) event {
		return func(l *lifecycle) error {
			l.doubted(c)
			return nil
		}
	}
	var (
		first   = change{verb: submit, submission: 1, shape: shape{1, 1, 1}}
		second  = change{verb: submit, submission: 2, shape: shape{1, 1, 2}}
		grow    = change{verb: rebalance, shape: shape{2, 3, 3}}
		slowly  = change{verb: rebalance, shape: shape{2, 3, 0}, waitSecs: longWait}
		pause   = change{verb: deactivate}
		end     = change{verb: kill}
		good    = change{verb: deploy, submission: 2, shape: shape{2, 3, 2}}
		bad     = change{verb: deploy, submission: 2, shape: shape{2, 3, 2}, flaw: crashesAtOnce}
		over    = saw(deploying(false).fits)
		paused  = saw(summary{status: inactive}.fits)
		absent  = saw(summary{}.fits)
		small   = saw(summary{status: active, workers: 1, executors: 1}.fits)
		large   = saw(summary{status: active, workers: 2, executors: 3}.fits)
		waiting = saw(summary{status: rebalancing}.fits)
	)
	for name, test := range map[string]struct {
		events []event // after the first submit
		legal  bool
	}{
		"topology vanishes":                {[]event{absent}, false},
		"two submits succeed":              {[]event{ok(second)}, false},
		"name is used again":               {[]event{ok(end), no(second), ok(second), small}, true},
		"old version comes back":           {[]event{ok(end), ok(second), saw(marks{1, 1}.fits)}, false},
		"kill is lost":                     {[]event{ok(end), small}, false},
		"kill is refused":                  {[]event{no(end)}, false},
		"uncertain kill lands late":        {[]event{maybe(end), small, absent}, true},
		"uncertain kill lands too late":    {[]event{maybe(end), ok(pause), absent}, false},
		"uncertain kill is undone":         {[]event{maybe(end), absent, small}, false},
		"rebalance ends":                   {[]event{ok(grow), waiting, large, saw(marks{1, 3}.fits)}, true},
		"rebalance loses its sizes":        {[]event{ok(grow), small}, false},
		"rebalance loses its overrides":    {[]event{ok(grow), large, saw(marks{1, 1}.fits)}, false},
		"rebalance activates":              {[]event{ok(pause), ok(grow), large}, false},
		"rebalance does not wait":          {[]event{ok(slowly), large}, false},
		"refused rebalance has its effect": {[]event{ok(slowly), no(grow), saw(marks{1, 3}.fits)}, false},
		"deploy succeeds":                  {[]event{ok(good), small, paused, large, over, large}, true},
		"deploy goes back":                 {[]event{ok(good), large, paused, small, over}, true},
		"deploy goes back after its end":   {[]event{ok(good), over, large, small}, false},
		"deploy tries twice":               {[]event{ok(good), large, small, large}, false},
		"deploy leaves the name free":      {[]event{ok(good), absent}, false},
		"deploy leaves the spouts stopped": {[]event{ok(good), over, paused}, false},
		"deploy activates":                 {[]event{ok(good), ok(pause), large}, false},
		"bad version stays":                {[]event{ok(bad), over, large}, false},
		"rebalance during a deploy":        {[]event{ok(good), ok(grow), saw(deploying(true).fits)}, false},
		"kill spares the standby":          {[]event{ok(good), ok(end), large}, false},
	} {
		l := newLifecycle()
		err := l.acknowledged(first)
		for _, happen := range test.events {
			err = cmp.Or(err, happen(l))
		}
		if (err == nil) != test.legal {
			t.Errorf("%s: got %v, but legal is %v", name, err, test.legal)
		}
	}
}
