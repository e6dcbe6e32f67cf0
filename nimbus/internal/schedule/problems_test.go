package schedule

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/test/problems"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const resourceAwareScheduler = "org.apache.storm.scheduler.resource.ResourceAwareScheduler"

var problemFiles = flag.String("problems", "", "a pattern for files of placement problems to solve and measure")

// worldOf returns a resource-aware cluster on which nothing runs yet.
func worldOf(p problems.Problem) *world {
	racks := map[string]any{}
	for _, n := range p.Nodes {
		racks[n.ID] = n.Rack
	}
	w := newWorld(conf.Map{"storm.scheduler": resourceAwareScheduler, "nimbo.racks": racks})
	for _, n := range p.Nodes {
		w.joinNode(n)
	}
	for _, t := range p.Topologies {
		w.add(t)
	}
	return w
}

func (w *world) joinNode(n problems.Node) {
	w.join(n.ID, n.ID, n.Slots)
	offer := map[string]float64{"memory.mb": n.Memory, problems.CPU: n.CPU}
	maps.Copy(offer, n.Generic)
	w.Supervisors[n.ID].ResourcesMap = offer
}

// add takes a topology as if it had been stored, so its ackers are not estimated.
func (w *world) add(t problems.Topology) {
	stored := conf.Map{"topology.name": t.ID, "topology.acker.executors": 0, "topology.eventlogger.executors": 0}.With(t.Conf)
	object := &wire.ComponentObject{SerializedJava: []byte{1}}
	code := &wire.StormTopology{
		Spouts: map[string]*wire.SpoutSpec{}, Bolts: map[string]*wire.Bolt{},
		SharedMemory: map[string]*wire.SharedMemory{}, ComponentToSharedMemory: map[string][]string{},
	}
	for name, r := range t.Shared {
		code.SharedMemory[name] = &wire.SharedMemory{Name: name, OnHeap: &r.Heap, OffHeapWorker: &r.OffHeapWorker, OffHeapNode: &r.OffHeapNode}
	}
	for name, c := range t.Components {
		if name == "__acker" {
			stored["topology.acker.executors"] = c.Executors
			stored["topology.acker."+problems.CPU] = c.Request[problems.CPU]
			stored["topology.acker.resources."+problems.Heap] = c.Request[problems.Heap]
			continue
		}
		own := conf.Map{"topology.tasks": c.Executors, "topology.component.resources.map": c.Request}
		common := &wire.ComponentCommon{ParallelismHint: new(int32(c.Executors)), JSONConf: new(string(own.JSON()))}
		code.ComponentToSharedMemory[name] = c.Shared
		if len(c.Inputs) == 0 {
			code.Spouts[name] = &wire.SpoutSpec{SpoutObject: object, Common: common}
			continue
		}
		common.Inputs = map[*wire.GlobalStreamId]*wire.Grouping{}
		for _, input := range c.Inputs {
			common.Inputs[&wire.GlobalStreamId{ComponentId: input, StreamId: "default"}] = &wire.Grouping{Shuffle: &wire.NullStruct{}}
		}
		code.Bolts[name] = &wire.Bolt{BoltObject: object, Common: common}
	}
	if len(code.Spouts) == 0 { // a problem may leave out a spout that has no executor
		code.Spouts["none"] = &wire.SpoutSpec{SpoutObject: object, Common: &wire.ComponentCommon{JSONConf: new(`{"topology.tasks":0}`)}}
	}
	d := must(topology.New(t.ID, must(conf.ParseJSON(stored.JSON())), code))
	w.Topologies = append(w.Topologies, Topology{Topology: &topology.Topology{ID: t.ID, Base: d.Base(w.Now, wire.TopologyStatus_ACTIVE), Definition: d}})
}

func (w *world) solution() problems.Solution {
	s := problems.Solution{}
	for _, t := range w.Topologies {
		for slot, executors := range t.Assignment.Workers() {
			worker := problems.Worker{Node: slot.Node, Port: slot.Port}
			for _, e := range executors {
				worker.Tasks = append(worker.Tasks, e.Start)
			}
			s[t.ID] = append(s[t.ID], worker)
		}
		slices.SortFunc(s[t.ID], func(a, b problems.Worker) int { return cmp.Or(cmp.Compare(a.Node, b.Node), a.Port-b.Port) })
	}
	return s
}

// cpuTime returns what the process has used, its garbage collector included.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// solve runs one round, and fails the test if that breaks a rule.
func solve(t testing.TB, p problems.Problem) (q problems.Quality, status map[string]string, cpu time.Duration) {
	t.Helper()
	w := worldOf(p)
	before := cpuTime()
	status = w.round().Status
	cpu = cpuTime() - before
	s := w.solution()
	if err := p.Check(s); err != nil {
		t.Fatal(err)
	}
	for _, topology := range p.Topologies {
		if len(s[topology.ID]) > 0 && !topology.Whole(s) {
			t.Fatalf("%s is placed in part", topology.ID)
		}
	}
	return p.Measure(s), status, cpu
}

// TestProblemFiles solves files that hold a problem or a list of them.
func TestProblemFiles(t *testing.T) {
	if *problemFiles == "" {
		t.Skip("there are no -problems")
	}
	for _, file := range must(filepath.Glob(*problemFiles)) {
		text := bytes.TrimSpace(must(os.ReadFile(file)))
		if !bytes.HasPrefix(text, []byte("[")) {
			text = slices.Concat([]byte("["), text, []byte("]"))
		}
		var all []problems.Problem
		must(0, json.Unmarshal(text, &all))
		solved, spent := 0, time.Duration(0)
		for _, p := range all {
			q, status, cpu := solve(t, p)
			spent += cpu
			if q.Placed == q.Topologies {
				solved++
			} else {
				t.Logf("%s: %.600q", filepath.Base(file), fmt.Sprint(status))
			}
			if len(all) == 1 {
				t.Logf("%s: %v", filepath.Base(file), q)
			}
		}
		t.Logf("%s: %d of %d problems solved, in %v of CPU", filepath.Base(file), solved, len(all), spent.Round(time.Millisecond))
	}
}

func TestProblemsWithAPlantedSolutionAreSolved(t *testing.T) {
	for seed := range seeds(60) {
		g := problems.NewGenerator(seed)
		for kind, p := range map[string]problems.Problem{
			"exact": g.Planted(2+seed%5, 3+seed%3, 0), "tight": g.Planted(4+seed%9, 3+seed%4, 0.03),
			"large": g.Planted(60, 6, 0.08), "colouring": g.Colouring(6 + seed%12),
		} {
			if q, status, _ := solve(t, p); q.Placed != 1 {
				t.Errorf("%s problem %d: %s", kind, seed, status["t"])
			}
		}
	}
}

func TestTinyTopologyIsPlacedIfAndOnlyIfItFits(t *testing.T) {
	fitting := 0
	for seed := range seeds(600) {
		g := problems.NewGenerator(seed)
		p := problems.Problem{Topologies: []problems.Topology{g.Topology("t", 3, 3)}}
		for i := range 1 + seed%3 {
			p.Nodes = append(p.Nodes, g.Node(fmt.Sprint("n", i)))
		}
		q, status, _ := solve(t, p)
		if fits := q.Placed == 1 || p.Fits(p.Topologies[0], nil); fits != (q.Placed == 1) {
			t.Errorf("problem %d fits, and has the status %q", seed, status["t"])
		}
		fitting += q.Placed
	}
	if fitting < seeds(150) || fitting > seeds(450) {
		t.Errorf("%d of the problems fit, so they test little", fitting)
	}
}

func TestLargeClusterIsPackedClosely(t *testing.T) {
	q, _, _ := solve(t, problems.NewGenerator(1).Cluster(200, 30, 2700, false))
	if q.Placed != 30 || q.Workers > q.LeastWorkers*115/100 || q.Nodes > q.LeastNodes*115/100 || q.InRack < 99 || q.InWorker < 10 {
		t.Error(q)
	}
}

// BenchmarkColdRound places every topology of a generated problem on an empty cluster, and builds the assignments.
func BenchmarkColdRound(b *testing.B) {
	for _, c := range []struct {
		name                         string
		nodes, topologies, executors int
		varied                       bool
	}{
		{"varied", 1920, 45, 36_000, true}, {"uniform", 2000, 120, 27_000, false}, {"single", 200, 1, 4250, false},
	} {
		for _, divisor := range []int{10, 1} {
			p := problems.NewGenerator(1).Cluster(c.nodes/divisor, max(c.topologies/divisor, 1), c.executors/divisor, c.varied)
			executors := 0
			for _, t := range p.Topologies {
				executors += t.Executors()
			}
			b.Run(fmt.Sprintf("%s/%d nodes, %d executors", c.name, len(p.Nodes), executors), func(b *testing.B) {
				q, _, _ := solve(b, p)
				if b.Log(q); q.Placed != q.Topologies {
					b.Fail()
				}
				w := worldOf(p)
				before := cpuTime()
				for b.Loop() {
					w.planner.Round(w.Snapshot)
				}
				b.ReportMetric(float64((cpuTime()-before).Microseconds())/1000/float64(b.N), "cpu-ms/op")
			})
		}
	}
}
