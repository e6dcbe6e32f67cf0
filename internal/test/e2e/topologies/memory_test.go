package topologies

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// restartWith gives a leader a memory limit.
func (s *site) restartWith(n *server, limit string) {
	n.process.Terminate()
	n.process.Env = append(n.process.Env, "GOMEMLIMIT="+limit)
	s.resume(n)
}

func (s *site) wantPeakUnder(n *server, mebibytes int64) {
	s.t.Helper()
	if peak := n.process.PeakRSS() >> 20; peak > mebibytes {
		s.t.Errorf("Nimbo has had %d MiB, want at most %d", peak, mebibytes)
	}
}

func tinyObjects() string { return `{"list":[` + strings.Repeat(`{"":0},`, 550_000) + `0]}` }

func TestHugeTopologiesCostNoLeaderItsMemory(t *testing.T) {
	s, a := newSite(t)
	s.restartWith(a, "512MiB")
	supervisor := s.slots(a, "node", 4)

	err := a.SubmitTopology(t.Context(), "objects", a.PutJar(nil), tinyObjects(), drive.WordCount())
	drive.Throws[*wire.InvalidTopologyException](t, err, "too many values", "24 MiB")

	code := drive.WordCount()
	code.Spouts["words"].Common.ParallelismHint = new(int32(990_000))
	wide := s.submit(a, "wide", "{}", code)
	objects := a.Submit("objects", "{}")
	bomb := a.Submit("bomb", "{}")
	workers := s.running(objects, 1, supervisor)
	a.Update(drive.ConfKey(objects), wire.Compress([]byte(tinyObjects())))
	a.Update(drive.CodeKey(bomb), bytes.Repeat(wire.Compress(make([]byte, 1<<20)), 99))

	for leader := range 2 {
		s.awaitSchedStatus(a, wide, "over ZooKeeper's limit")
		s.awaitSchedStatus(a, objects, "over the limit of 64 MiB")
		s.awaitSchedStatus(a, bomb, "over the limit of 64 MiB")
		s.running(a.Submit(fmt.Sprint("good-", leader), "{}"), 1, supervisor)
		s.wantPeakUnder(a, 128)
		s.restartWith(a, "512MiB")
	}
	drive.Equal(t, "the workers of a topology that is set aside", supervisor.Workers(objects), workers)
	a.Put("unrelated", nil)
	drive.Must(t, a.DeleteBlob(t.Context(), "unrelated"))
	for _, name := range []string{"wide", "objects", "bomb"} {
		a.KillAfter(name, 0)
	}
	s.running("", 2, supervisor)
}

func TestLargeTopologiesTogetherKeepWithinMemory(t *testing.T) {
	s, a := newSite(t)
	s.restartWith(a, "128MiB") // 32 MiB for topologies, and 24 for large ones
	large := drive.WordCount()
	large.Bolts["count"].BoltObject = &wire.ComponentObject{SerializedJava: make([]byte, 10<<20)}
	ids := []string{s.submit(a, "first", "{}", large), s.submit(a, "second", "{}", large)}
	err := a.SubmitTopology(t.Context(), "third", a.PutJar(nil), "{}", large)
	drive.Throws[undeclared](t, err, "over the limit of 24 MiB", "GOMEMLIMIT")
	small := a.Submit("small", "{}")

	// A leader with less memory sets one aside, until the other has gone.
	s.restartWith(a, "100MiB")
	must(a.GetTopologyConf(t.Context(), small))(t)
	var held, aside string
	s.await("one to be held and one set aside", func() bool {
		held, aside = "", ""
		for _, id := range ids {
			if _, err := a.GetTopologyConf(t.Context(), id); err == nil {
				held = id
			} else if strings.Contains(err.Error(), "over the limit") {
				aside = id
			}
		}
		return held != "" && aside != ""
	})
	a.Kill(s.base(held).Name)
	s.await("the other to be read", func() bool { return failure(a.GetTopologyConf(t.Context(), aside)) == nil })
}

func TestWorkersNodesCostOnlyTheirOwnTopologysPages(t *testing.T) {
	s, a := newSite(t)
	s.restartWith(a, "128MiB") // 16 MiB for what workers report
	supervisor := s.slots(a, "node", 3)
	bombs := a.Submit("bombs", "{}")
	noisy := a.Submit("noisy", "{}")
	good := a.Submit("good", "{}")
	supervisor.WriteError(s.running(good, 1, supervisor)[0], "count", "an ordinary error")
	errorOf := func(size int) []byte { return must(wire.Marshal(&wire.ErrorInfo{Error: strings.Repeat("x", size)}))(t) }

	w := s.running(bombs, 1, supervisor)[0]
	bomb := errorOf(30 << 20)
	s.change(coord.Create(fmt.Sprintf("/workerbeats/%s/%s-%d", bombs, w.Node, w.Port), bomb))
	s.change(coord.Create("/supervisors/bomb", bomb))
	for id, data := range map[string][]byte{bombs: bomb, noisy: errorOf(250 << 10)} {
		s.change(coord.Create("/errors/"+id+"/count", nil))
		for i := range 150 {
			s.change(coord.Create(fmt.Sprintf("/errors/%s/count/e%010d", id, i), data))
		}
	}

	drive.Equal(t, "errors", len(must(a.GetTopologyInfo(t.Context(), bombs))(t).Errors["count"]), 0)
	drive.Throws[undeclared](t, failure(a.GetTopologyInfo(t.Context(), noisy)), "workers' statistics and errors", "limit of 12 MiB")
	drive.Equal(t, "errors", len(must(a.GetTopologyInfo(t.Context(), good))(t).Errors["count"]), 1)
	drive.Equal(t, "workers", len(must(a.GetSupervisorPageInfo(t.Context(), "node", "", false))(t).WorkerSummaries), 3)
	s.wantPeakUnder(a, 100)
}
