package topologies

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestNewLeaderMovesNothingYetSchedulesAtOnce(t *testing.T) {
	s, a := newSite(t, impatient)
	// This one never learns of b, as a stock supervisor may not for minutes.
	unaware := s.slots(a, "unaware", 2)
	b, old := s.join(), a.Submit("old", twoWorkers)
	workers, before := s.running(old, 2, unaware), s.znode("/assignments/"+old)
	aware := s.slots(a, "aware", 4)

	a.process.Kill()
	a.process.Wipe()
	s.awaitLead(b)
	fresh := s.running(b.Submit("new", "{}"), 1, aware)[0]
	s.outlast(aware, fresh)
	drive.Equal(t, "the assignment's node", s.znode("/assignments/"+old), before)
	drive.Equal(t, "workers", unaware.Workers(old), workers)
}

func TestPendingActionsSurviveFailover(t *testing.T) {
	s, a := newSite(t)
	b := s.join()
	supervisor := s.slots(a, "node", 4)
	doomed, grown := a.Submit("doomed", "{}"), a.Submit("grown", "{}")
	s.running("", 2, supervisor)
	drive.Must(t, a.Deactivate(t.Context(), "grown"))
	const wait = 8
	a.KillAfter("doomed", wait)
	drive.Must(t, a.Rebalance(t.Context(), "grown", &wire.RebalanceOptions{
		WaitSecs: new(int32(wait)), NumWorkers: new(int32(3)), TopologyConfOverrides: new(`{"app.mode": "wide"}`),
	}))
	a.process.Kill()
	drive.Equal(t, "what the old leader left", []string{s.base(doomed).Status.String(), s.base(grown).Status.String()}, []string{"KILLED", "REBALANCING"})

	b.AwaitStatus("doomed", "")
	b.AwaitStatus("grown", "INACTIVE")
	s.running(doomed, 0, supervisor)
	s.running(grown, 3, supervisor)
	drive.Mentions(t, must(b.GetTopologyConf(t.Context(), grown))(t), `"app.mode":"wide"`)
}

// A supervisor takes any reply for the whole truth, and ends the workers that are not in it.
func TestDeposedLeaderFailsPolls(t *testing.T) {
	// Each way of deposing the leader returns what lets it answer again.
	for name, depose := range map[string]func(s *site, a *server, zk *testbed.Proxy) (wake func()){
		"frozen": func(_ *site, a *server, _ *testbed.Proxy) func() { a.process.Freeze(); return a.process.Thaw },
		// Nothing tells this one that it has lost, so only asking ZooKeeper before each reply can save it.
		"unseated while cut off": func(s *site, a *server, zk *testbed.Proxy) func() {
			latch := s.latchOf(a)
			zk.Blackhole()
			drive.Must(s.t, coord.DeleteTree(s.t.Context(), s.ZK, latch))
			drive.Throws[undeclared](s.t, failure(a.GetSupervisorAssignments(s.t.Context(), "node")))
			return func() {}
		},
		"unseated": func(s *site, a *server, _ *testbed.Proxy) func() {
			s.change(coord.Delete(s.latchOf(a), coord.AnyVersion))
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := emptySite(t)
			zk := testbed.NewProxy(t, s.ZooKeeper.Addrs()[0])
			a := s.join(settings{"storm.zookeeper.servers": []string{zk.Addr()}, "storm.zookeeper.connection.timeout": 5000})
			b := s.join()
			supervisor := s.slots(a, "node", 2)
			s.running(a.Submit("old", "{}"), 1, supervisor)

			wake := depose(s, a, zk)
			s.awaitLead(b)
			s.running(b.Submit("new", "{}"), 1, supervisor)
			polled := make(chan error, 1)
			go func() { polled <- failure(a.GetSupervisorAssignments(t.Context(), "node")) }()
			wake()
			drive.Throws[undeclared](t, <-polled)
			drive.Equal(t, "workers", len(supervisor.Workers("")), 2)
		})
	}
}

func TestHistorySurvivesFailoverAndExpires(t *testing.T) {
	s, a := newSite(t, settings{"logviewer.cleanup.interval.secs": 1, "logviewer.cleanup.age.mins": 60, "nimbus.admins": []string{"the admin"}})
	b := s.join()
	alices, bobs := a.Submit("alices", `{"logs.users": ["alice"]}`), a.Submit("bobs", `{"topology.users": ["bob"]}`)
	a.Kill("alices")
	a.Kill("bobs")
	a.process.Terminate()
	a.process.Wipe()
	s.awaitLead(b)
	history := func(user string) []string { return must(b.GetTopologyHistory(t.Context(), user))(t).TopoIds }
	for user, want := range map[string][]string{"": {alices, bobs}, "the admin": {alices, bobs}, "alice": {alices}, "bob": {bobs}, "a stranger": {}} {
		drive.Equal(t, "the history of "+user, history(user), want)
	}

	// The least age is a minute, so the entry is aged by hand.
	path, entry := "/nimbo/history/"+alices, map[string]any{}
	drive.Must(t, json.Unmarshal(s.znode(path).Data, &entry))
	entry["time"] = time.Now().Add(-61 * time.Minute)
	s.change(coord.Set(path, must(json.Marshal(entry))(t), coord.AnyVersion))
	s.await("the entry to expire", func() bool { return !slices.Contains(history(""), alices) })
	drive.Equal(t, "what is left", history(""), []string{bobs})
}
