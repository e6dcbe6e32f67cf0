package topologies

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// clientCommand returns a command that talks to the site's Nimbos.
func (s *site) clientCommand(args ...string) *exec.Cmd {
	seeds := must(json.Marshal(s.seeds))(s.t)
	return exec.CommandContext(s.t.Context(), testbed.Binary(s.t), append(args, "-c", "nimbus.seeds="+string(seeds))...)
}

func TestDrainThroughAChangeOfLeader(t *testing.T) {
	s, a := newSite(t)
	b := s.join()
	says := func(succeeds bool, args ...string) string {
		t.Helper()
		output, err := s.clientCommand(args...).CombinedOutput()
		drive.Equal(t, fmt.Sprintf("%v succeeds, with %s", args, output), err == nil, succeeds)
		return regexp.MustCompile(` +`).ReplaceAllString(string(output), " ")
	}
	old, id := s.slots(a, "old", 3), a.Submit("job", twoWorkers)
	before := s.running(id, 2, old)

	drive.Mentions(t, says(false, "drain", "typo"), `no supervisor is on host "typo"`, "nimbo supervisors")
	drive.Mentions(t, says(false, "drain", old.Host, "--wait", "--timeout", "1s"),
		"The worker of job on port 6700 stays, because no slot is free on another host.", "2 workers cannot move", "still has 2 workers after 1s")
	drive.Mentions(t, says(true, "supervisors"), " 2/3 draining (2 workers left) job\n", old.Host+":6701 job no slot is free on another host\n")

	spare := s.slots(a, "spare", 2)
	first := s.running(id, 1, spare)[0]
	drive.Equal(t, "the first to move", first.Executors, before[0].Executors)
	spare.CrashLoop(func(drive.Worker) bool { return true }) // so that only the test lets the drain go on
	moved := fmt.Sprintf(`msg="workers moved" topology=%s reason="host drained" workers=2 from=%s:6700 to=%s:6700`, id, old.Host, spare.Host)
	s.await("the move to be logged", func() bool { return strings.Count(a.process.Log(), moved) == 1 })
	a.process.Kill()
	s.awaitLead(b)
	s.await("the reason", func() bool {
		return strings.Contains(says(true, "supervisors"), "its topology's worker on "+net.JoinHostPort(spare.Host, "6700")+" keeps restarting")
	})
	drive.Equal(t, "the worker that waits", old.Workers(id), before[1:])

	spare.CrashLoop(nil)
	drive.Mentions(t, says(true, "drain", old.Host, "--wait", "--timeout", "2m"), "on port 6701 has left", "is drained")
	after := s.running(id, 2, spare)
	drive.Equal(t, "the first worker", after[0], first)
	drive.Equal(t, "the second's executors", after[1].Executors, before[1].Executors)
	late := b.Submit("late", "{}")
	s.awaitSchedStatus(b, late, "no slot is free, except on drained hosts")

	old.Vanish()
	s.await("the supervisor to be unlisted", func() bool { return s.summaryOf(b, "old") == nil })
	var listed []client.Supervisor
	drive.Must(t, json.Unmarshal([]byte(says(true, "supervisors", "--json")), &listed))
	for _, got := range listed {
		if got.Host == old.Host {
			drive.Equal(t, "the drained host", got, client.Supervisor{Host: old.Host, State: "drained", Workers: []client.SupervisorWorker{}})
		} else {
			drive.Equal(t, "the other", []any{got.ID, got.State, got.Slots, len(got.Workers)}, []any{"spare", "ready", 2, 2})
		}
	}
	drive.Equal(t, "rows", len(listed), 2)
	says(true, "undrain", old.Host)
	s.running(late, 1, s.supervisor(drive.SupervisorConfig{ID: "back", Host: old.Host}))
}
