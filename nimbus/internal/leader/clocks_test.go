package leader

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

const skew = 11 * time.Minute

func TestPendingWaitIsNotCutShortByAFastClock(t *testing.T) {
	b := newBench(t)
	id := b.submit("job", drive.WordCount())
	b.stop()
	ctx := t.Context()
	version := must(b.zk.Get(ctx, "/storms/"+id)).Version
	drive.Must(t, coord.MakeDirs(ctx, b.zk, "/nimbo/deadlines/"+id))
	for _, behind := range []time.Duration{0, skew} { // the last leader's clock
		due := time.Now().Add(5 * time.Minute)
		stored := map[string]any{"time": due.Add(-behind), "written": time.Now().Add(-behind), "base_version": version}
		drive.Must(t, b.zk.Multi(ctx, coord.Set("/nimbo/deadlines/"+id, must(json.Marshal(stored)), coord.AnyVersion)))
		if off := must(b.parts.State.Deadlines(ctx))[id].Sub(due); off.Abs() > time.Minute {
			t.Errorf("after a leader %v behind, the deadline is off by %v", behind, off)
		}
	}
}

func TestInheritedLaunchGetsItsTimeWhateverItsStampSays(t *testing.T) {
	b := newBench(t)
	id := b.assigned("job")
	subject := *b.get(id)
	b.stop()
	for name, c := range map[string]struct {
		ahead, later time.Duration // the last leader's clock; when the workers are judged
		dead         bool
	}{
		"this leader is fast, and the launch goes on": {ahead: -skew, later: 5 * time.Minute},
		"this leader is fast, and the launch is over": {ahead: -skew, later: 9 * time.Minute, dead: true},
		"this leader is slow, and the launch is over": {ahead: skew, later: 9 * time.Minute, dead: true},
	} {
		began := time.Now()
		a := &assignment.Assignment{Executors: subject.Assignment.Executors, Started: map[assignment.Executor]int64{}}
		for e := range a.Executors {
			a.Started[e] = began.Add(c.ahead).Unix()
		}
		subject.Assignment = a
		var h heartbeats
		h.follow(a, began)
		rules := timeouts{began: began, now: began.Add(c.later), timeout: 30 * time.Second, launch: 8 * time.Minute}
		drive.Equal(t, name, b.Liveness.judge(t.Context(), &h, &subject, rules), c.dead)
	}

	// With clocks that agree, a launch from long before the Term gets no more time.
	var h heartbeats
	began := time.Now().Add(time.Hour)
	h.follow(subject.Assignment, began)
	rules := timeouts{began: began, now: began.Add(time.Minute), timeout: 30 * time.Second, launch: 8 * time.Minute}
	drive.Equal(t, "an old launch is over", b.Liveness.judge(t.Context(), &h, &subject, rules), true)
}
