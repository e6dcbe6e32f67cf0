package topologies

import (
	"fmt"
	"sync"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func after(secs int32) *wire.RebalanceOptions { return &wire.RebalanceOptions{WaitSecs: &secs} }

func TestRacingSubmitsTakeOneSetOfSlots(t *testing.T) {
	s, a := newSite(t)
	supervisor, jar := s.slots(a, "node", 10), a.PutJar([]byte("jar"))
	results := make([]error, 10)
	var racers sync.WaitGroup
	for i := range results {
		c := drive.Dial(t, a.Addr)
		racers.Go(func() { results[i] = c.SubmitTopology(t.Context(), "raced", jar, "{}", drive.WordCount()) })
	}
	racers.Wait()
	outcomes := map[string]int{}
	for _, err := range results {
		outcomes[fmt.Sprintf("%T", err)]++
	}
	drive.Equal(t, "outcomes", outcomes, map[string]int{"<nil>": 1, "*wire.AlreadyAliveException": 9})
	winner := s.running("", 1, supervisor)[0].Topology
	drive.Equal(t, "topologies", keysOf(s.Znodes("/storms")), []string{"/storms/" + winner})
}

func TestInvalidSubmissionLeavesNothing(t *testing.T) {
	s, a := newSite(t)
	jar := a.PutJar([]byte("jar"))
	defer s.Unchanged()()
	refused := func(name, confJSON string, code *wire.StormTopology, culprit string) {
		t.Helper()
		drive.Throws[*wire.InvalidTopologyException](t, a.SubmitTopology(t.Context(), name, jar, confJSON, code), culprit)
	}
	for _, name := range []string{"v1.2", "team/job", "job:1"} {
		refused(name, "{}", drive.WordCount(), name)
	}
	refused("job", `{"topology.workers": "several"}`, drive.WordCount(), "topology.workers")
	subscribe := func(source string, fields ...string) func(*wire.StormTopology) {
		return func(code *wire.StormTopology) {
			code.Bolts["count"].Common.Inputs = map[*wire.GlobalStreamId]*wire.Grouping{{ComponentId: source, StreamId: "default"}: {Fields: fields}}
		}
	}
	for culprit, spoil := range map[string]func(*wire.StormTopology){
		"sentences": subscribe("sentences", "word"),
		"letter":    subscribe("words", "letter"),
		"words":     func(code *wire.StormTopology) { code.Bolts["words"] = code.Bolts["count"] },
		"__private": func(code *wire.StormTopology) { code.Bolts["__private"] = code.Bolts["count"] },
		"count":     func(code *wire.StormTopology) { code.Bolts["count"].Common.ParallelismHint = new(int32(2_000_000_000)) },
	} {
		code := drive.WordCount()
		spoil(code)
		refused("job", "{}", code, culprit)
	}
}

func TestUnknownTopologyIsNotAlive(t *testing.T) {
	s, a := newSite(t)
	const name = "unheard-of"
	ctx := t.Context()
	errs := []error{
		a.Activate(ctx, name), a.Deactivate(ctx, name), a.KillTopology(ctx, name), a.Rebalance(ctx, name, after(0)),
		a.Debug(ctx, name, "", true, 1), a.UploadNewCredentials(ctx, name, &wire.Credentials{}),
	}
	for _, n := range []*server{a, s.join()} {
		errs = append(errs,
			failure(n.GetTopology(ctx, name)), failure(n.GetUserTopology(ctx, name)), failure(n.GetTopologyConf(ctx, name)),
			failure(n.GetTopologyInfo(ctx, name)), failure(n.GetTopologyInfoByName(ctx, name)),
			failure(n.GetTopologySummary(ctx, name)), failure(n.GetTopologySummaryByName(ctx, name)),
			failure(n.GetTopologyPageInfo(ctx, name, "600", false)), failure(n.GetComponentPageInfo(ctx, name, "count", "600", false)))
	}
	for _, err := range errs {
		drive.Throws[*wire.NotAliveException](t, err, name)
	}
}

func TestStatusFollowsCommands(t *testing.T) {
	_, a := newSite(t)
	ctx := t.Context()
	busy := func(status string) {
		t.Helper()
		drive.Equal(t, "status", a.Status("job"), status)
		for _, err := range []error{a.Activate(ctx, "job"), a.Deactivate(ctx, "job"), a.Rebalance(ctx, "job", after(0))} {
			drive.Throws[undeclared](t, err, status)
		}
		drive.Equal(t, "the name is free", must(a.IsTopologyNameAllowed(ctx, "job"))(t), false)
	}
	a.Submit("job", "{}")
	drive.Equal(t, "status", a.Status("job"), "ACTIVE")
	drive.Must(t, a.Deactivate(ctx, "job"))
	drive.Must(t, a.Deactivate(ctx, "job"))
	drive.Must(t, a.Rebalance(ctx, "job", after(1))) // it ends although there are no slots
	a.AwaitStatus("job", "INACTIVE")
	drive.Must(t, a.Activate(ctx, "job"))
	drive.Must(t, a.Rebalance(ctx, "job", after(never)))
	busy("REBALANCING")
	a.KillAfter("job", never)
	busy("KILLED")
	a.KillAfter("job", 1) // the earlier end wins
	a.AwaitStatus("job", "")
	drive.Equal(t, "the name is free", must(a.IsTopologyNameAllowed(ctx, "job"))(t), true)
}

func TestTopologyWithoutWorkersCanBeLookedAt(t *testing.T) {
	_, a := newSite(t)
	ctx, id := t.Context(), a.Submit("job", `{"topology.workers": 3}`)
	acker := must(a.GetTopology(ctx, id))(t).Bolts["__acker"].Common
	inputs := map[string][]string{}
	for stream, grouping := range acker.Inputs {
		inputs[stream.ComponentId+" "+stream.StreamId] = grouping.Fields
	}
	drive.Equal(t, "ackers", acker.GetParallelismHint(), 3)
	drive.Equal(t, "the ackers' inputs", inputs, map[string][]string{
		"words __ack_init": {"id"}, "count __ack_ack": {"id"}, "count __ack_fail": {"id"}, "count __ack_reset_timeout": {"id"},
	})

	page := must(a.GetTopologyPageInfo(ctx, id, ":all-time", false))(t)
	drive.Equal(t, "components", append(keysOf(page.IDToSpoutAggStats), keysOf(page.IDToBoltAggStats)...), []string{"words", "count"})
	drive.Equal(t, "tasks", page.GetNumTasks(), 8)
	totals, bolt := page.TopologyStats, must(a.GetComponentPageInfo(ctx, id, "count", "600", false))(t)
	for i, set := range []bool{ // Storm's UI dereferences these
		totals.IsSetWindowToEmitted(), totals.IsSetWindowToTransferred(), totals.IsSetWindowToAcked(), totals.IsSetWindowToFailed(),
		totals.IsSetWindowToCompleteLatenciesMs(), bolt.IsSetWindowToStats(), bolt.IsSetSidToOutputStats(),
		bolt.IsSetGsidToInputStats(), bolt.IsSetExecStats(), bolt.IsSetErrors(), bolt.IsSetResourcesMap(),
	} {
		drive.Equal(t, fmt.Sprint("container ", i, " is sent"), set, true)
	}
	rows := must(a.GetOwnerResourceSummaries(ctx, "idle"))(t)
	drive.Equal(t, "an owner of nothing", []any{len(rows), rows[0].Owner, rows[0].GetTotalTopologies()}, []any{1, "idle", int32(0)})
}

func TestRebalanceWithAllOptions(t *testing.T) {
	s, a := newSite(t)
	supervisor, id := s.slots(a, "node", 3), a.Submit("job", twoWorkers)
	s.running(id, 2, supervisor)
	drive.Must(t, a.Rebalance(t.Context(), "job", &wire.RebalanceOptions{
		WaitSecs: new(int32(1)), NumWorkers: new(int32(3)), NumExecutors: map[string]int32{"count": 4},
		TopologyResourcesOverrides: map[string]map[string]float64{"count": {"topology.component.resources.onheap.memory.mb": 200}},
		TopologyConfOverrides:      new(`{"topology.max.spout.pending": 55, "topology.submitter.user": "a stranger"}`),
	}))
	a.AwaitStatus("job", "ACTIVE")
	s.running(id, 3, supervisor)

	for _, n := range []*server{a, s.join()} { // the follower has only what was stored
		summary := must(n.GetTopologySummary(t.Context(), id))(t)
		drive.Equal(t, "workers, executors and tasks", []int32{summary.NumWorkers, summary.NumExecutors, summary.NumTasks}, []int32{3, 7, 7})
		drive.Equal(t, "assigned heap", summary.GetAssignedMemonheap(), 4*200+3*128)
		drive.Mentions(t, must(n.GetTopologyConf(t.Context(), id))(t),
			`"topology.max.spout.pending":55`, `"topology.workers":2`, `"topology.submitter.user":"`+summary.GetOwner()+`"`)
		drive.Mentions(t, must(n.GetUserTopology(t.Context(), id))(t).Bolts["count"].Common.GetJSONConf(), `"onheap.memory.mb":200.0`)
	}
}

func TestInvalidRebalanceLeavesNothing(t *testing.T) {
	s, a := newSite(t)
	supervisor, id := s.slots(a, "node", 2), a.Submit("job", twoWorkers)
	s.running(id, 2, supervisor)
	defer s.Unchanged("/supervisors")()
	for culprit, options := range map[string]*wire.RebalanceOptions{
		"wait_secs":        after(-1),
		"num_workers":      {NumWorkers: new(int32(-1))},
		"sentences":        {NumExecutors: map[string]int32{"sentences": 2}},
		"count":            {NumExecutors: map[string]int32{"count": 0}},
		"limit":            {NumExecutors: map[string]int32{"count": 2_000_000_000}},
		"letters":          {TopologyResourcesOverrides: map[string]map[string]float64{"letters": {"cpu.pcore.percent": 5}}},
		"words":            {TopologyResourcesOverrides: map[string]map[string]float64{"words": {"cpu.pcore.percent": -5}}},
		"conf overrides":   {TopologyConfOverrides: new("{")},
		"topology.workers": {TopologyConfOverrides: new(`{"topology.workers": "several"}`)},
		"no-such-blob":     {TopologyConfOverrides: new(`{"topology.blobstore.map": {"no-such-blob": {}}}`)},
	} {
		drive.Throws[*wire.InvalidTopologyException](t, a.Rebalance(t.Context(), "job", options), culprit)
		drive.Equal(t, "status after "+culprit, a.Status("job"), "ACTIVE")
	}
}
