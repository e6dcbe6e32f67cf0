package topologies

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// STORM-3775.
func TestBadBlobOptionsAreRefusedBeforeAnythingStops(t *testing.T) {
	s, a := newSite(t)
	a.Put("dictionary", []byte("words"))
	a.Submit("running", "{}")
	jar := a.PutJar([]byte("a jar"))

	unchanged := s.Unchanged()
	for options, named := range map[string]string{
		`{"uncompress": "false"}`:   "uncompress",
		`{"workerRestart": "true"}`: "workerRestart",
		`null`:                      "null",
		`{"localname": 5}`:          "localname",
	} {
		conf := `{"topology.blobstore.map": {"dictionary": ` + options + `}}`
		drive.Throws[*wire.InvalidTopologyException](t, a.SubmitTopology(t.Context(), "new", jar, conf, drive.WordCount()), "dictionary", named)
		drive.Throws[*wire.InvalidTopologyException](t, a.Rebalance(t.Context(), "running", &wire.RebalanceOptions{TopologyConfOverrides: &conf}), "dictionary", named)
	}
	unchanged()
}

// STORM-3709, STORM-1044.
func TestATopologyWithoutASpoutRunsAndSaysSo(t *testing.T) {
	s, a := newSite(t)
	supervisor := s.slots(a, "node", 2)
	none, idle := drive.WordCount(), drive.WordCount()
	clear(none.Spouts)
	clear(none.Bolts["count"].Common.Inputs)
	idle.Spouts["words"].Common.ParallelismHint = new(int32(0))
	for name, code := range map[string]*wire.StormTopology{"none": none, "idle": idle} {
		id := s.submit(a, name, "{}", code)
		s.running(id, 1, supervisor)
		s.awaitSchedStatus(a, id, "no spout can run")
		drive.Equal(t, "status", a.Status(name), "ACTIVE")
	}
}

func TestProfilerRequestsForNoWorkerAreBounded(t *testing.T) {
	s, a := newSite(t)
	supervisor := s.slots(a, "node", 1)
	id := a.Submit("job", "{}")
	worker := s.running(id, 1, supervisor)[0]
	profile := func(host string) error {
		node := &wire.NodeInfo{Node: host, Port: []int64{int64(worker.Port)}}
		return a.SetWorkerProfiler(t.Context(), id, &wire.ProfileRequest{NodeInfo: node, Action: wire.ProfileAction_JSTACK_DUMP})
	}

	drive.Throws[undeclared](t, profile(strings.Repeat("h", 256)), "limit is 255")
	for i := range 100 {
		drive.Must(t, profile(fmt.Sprint("gone-", i)))
	}
	drive.Throws[undeclared](t, profile("one-more"), "limit of 100")
	drive.Must(t, profile(supervisor.Host))
}
