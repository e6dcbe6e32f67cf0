package leader

import (
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Times are seconds since the Term began, and 0 stands for never.
func TestWhenAWorkerIsDead(t *testing.T) {
	at := func(secs int) time.Time { return time.Unix(1_000_000+int64(secs), 0) }
	for name, c := range map[string]struct {
		started, heard, reported, timeout int
		supervisor                        bool
		lastAlive                         int
	}{
		"launching":                            {started: 10, supervisor: true, lastAlive: 130},
		"gone quiet":                           {started: 10, heard: 200, lastAlive: 230},
		"with a longer timeout":                {started: 10, heard: 200, timeout: 90, lastAlive: 290},
		"inherited, with no supervisor":        {started: -900, lastAlive: 30},
		"inherited, and not in the report":     {started: -900, supervisor: true, reported: 100, lastAlive: 130},
		"inherited, and its supervisor silent": {started: -900, supervisor: true, lastAlive: 599},
	} {
		t.Run(name, func(t *testing.T) {
			executor, slot := assignment.Executor{Start: 1, End: 1}, assignment.Slot{Node: "s-numa-0", Port: 6700}
			subject := &topology.Topology{
				Definition: &topology.Definition{Conf: conf.Map{"topology.worker.timeout.secs": c.timeout}},
				Assignment: &assignment.Assignment{
					Executors: map[assignment.Executor]assignment.Slot{executor: slot},
					Started:   map[assignment.Executor]int64{executor: at(c.started).Unix()},
				},
			}
			rules := timeouts{began: at(0), timeout: 30 * time.Second, launch: 120 * time.Second, recovery: 600 * time.Second}
			if c.supervisor {
				rules.supervisors = map[string]*wire.SupervisorInfo{slot.Node: {ServerPort: new(int32(6628))}}
			}
			if c.reported != 0 {
				rules.reported = map[string]time.Time{"s": at(c.reported)}
			}
			var p heartbeats
			p.follow(subject.Assignment, at(c.started))
			if c.heard != 0 {
				p.hear(subject.Assignment, []*wire.ExecutorInfo{{TaskStart: 1, TaskEnd: 1}, {TaskStart: -1, TaskEnd: -1}}, at(c.heard))
			}
			for _, now := range []int{c.lastAlive, c.lastAlive + 1} {
				rules.now = at(now)
				if p.judge(subject, rules); p.deadOf(subject.Assignment)[slot] != (now > c.lastAlive) || len(p.heard) > 1 {
					t.Errorf("at %d s the dead are %v, of %v", now, p.dead, p.heard)
				}
			}
		})
	}
}
