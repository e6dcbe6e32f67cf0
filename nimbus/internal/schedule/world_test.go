package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const evenScheduler = "org.apache.storm.scheduler.EvenScheduler"

var epoch = time.Unix(1_700_000_000, 0)

// A world stands in for the leader: it feeds each round's result into the next.
type world struct {
	Snapshot
	settings *conf.Settings
	planner  *Planner
	// unsteady has the workers that have been started, until a test says that they are steady.
	unsteady map[assignment.Slot]Unsteady
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newWorld(settings conf.Map) *world {
	w := &world{settings: must(conf.FromMap(settings)), unsteady: map[assignment.Slot]Unsteady{}}
	w.planner, w.Now, w.Supervisors = New(w.settings), epoch, map[string]*wire.SupervisorInfo{}
	if read := w.settings.Options.Scheduling.ReadPools; read != nil {
		w.Pools, _, _ = read()
	}
	return w
}

// join adds a supervisor with ports from 1, or replaces it.
func (w *world) join(id, host string, ports int) {
	s := &wire.SupervisorInfo{Hostname: host}
	for port := range ports {
		s.Meta = append(s.Meta, int64(ports-port))
	}
	w.Supervisors[id] = s
}

// submit adds a topology that is one spout, "s", with no acker.
func (w *world) submit(id string, workers, executors int) {
	w.submitWith(id, conf.Map{"workers": workers, "executors": executors})
}

// submitWith takes the spout's executors, the user, the short name of a strategy, and keys of the conf or short words for them.
func (w *world) submitWith(id string, options conf.Map) {
	executors, _ := options.Int("executors")
	spout := &wire.SpoutSpec{
		SpoutObject: &wire.ComponentObject{SerializedJava: []byte{1}},
		Common:      &wire.ComponentCommon{ParallelismHint: new(int32(executors))},
	}
	own := conf.Map{"topology.acker.executors": 0}.With(options)
	for word, key := range map[string]string{
		"workers": "workers", "priority": "priority", "machines": "isolate.machines",
		"cpu": "component.cpu.pcore.percent", "heap": "component.resources.onheap.memory.mb", "needs": "component.resources.map",
	} {
		if options[word] != nil {
			own["topology."+key] = options[word]
		}
	}
	if name := options.String("strategy"); name != "" {
		own["topology.scheduler.strategy"] = "org.apache.storm." + strategyPackage + name
	}
	t := must(topology.Prepare(w.settings.Storm, topology.Submission{
		ID: id, Name: id, User: cmp.Or(options.String("user"), "ann"), ConfJSON: string(own.JSON()),
		Code: &wire.StormTopology{Spouts: map[string]*wire.SpoutSpec{"s": spout}},
	}))
	w.Topologies = append(w.Topologies, Topology{Topology: &topology.Topology{
		ID: id, Base: t.Base(w.Now, wire.TopologyStatus_ACTIVE), Definition: t,
	}})
}

func (w *world) find(id string) *Topology {
	return &w.Topologies[slices.IndexFunc(w.Topologies, func(t Topology) bool { return t.ID == id })]
}

func (w *world) kill(id string) {
	w.Topologies = slices.DeleteFunc(w.Topologies, func(t Topology) bool { return t.ID == id })
}

func (w *world) rebalance(t *Topology, o *wire.RebalanceOptions) {
	next, base, err := t.Definition.Rebalance(w.settings.Storm, t.Base, o)
	t.Base, t.Definition, t.Afresh = base, must(next, err), true
}

func (w *world) drain(host string, drained bool) {
	hosts := map[string]bool{host: true}
	maps.Copy(hosts, w.Drained)
	if !drained {
		delete(hosts, host)
	}
	w.Drained = hosts
}

// observe tells each topology which of its workers are unsteady.
func (w *world) observe() {
	for i, t := range w.Topologies {
		own := t.Assignment.Workers()
		w.Topologies[i].Unsteady = maps.Clone(w.unsteady)
		maps.DeleteFunc(w.Topologies[i].Unsteady, func(slot assignment.Slot, _ Unsteady) bool { return own[slot] == nil })
	}
}

func (w *world) round() Result {
	if len(w.Drained) > 0 || w.planner.MovesToIdle() {
		w.observe()
	}
	result := w.planner.Round(w.Snapshot)
	w.Blacklist, w.Backlog, w.FailedPushes = result.Blacklist, result.Backlog, nil
	for i, t := range w.Topologies {
		next := *t.Topology
		next.SchedStatus = result.Status[t.ID]
		if a, changed := result.Assignments[t.ID]; changed {
			next.Assignment = a
			for _, slot := range started(t.Assignment, a) {
				w.unsteady[slot] = Unsteady{}
			}
		}
		w.Topologies[i] = Topology{Topology: &next, Deploying: t.Deploying, Standby: t.Standby, Afresh: t.Afresh && result.PutOff[t.ID]}
		if next.Assignment == t.Assignment && result.PutOff[t.ID] {
			w.Topologies[i].Dead = t.Dead
		}
	}
	return result
}

// started returns the slots on which the next assignment starts a worker.
func started(old, next *assignment.Assignment) (slots []assignment.Slot) {
	was := old.Workers()
	for slot, executors := range next.Workers() {
		if !slices.Equal(executors, was[slot]) || old.Started[executors[0]] != next.Started[executors[0]] {
			slots = append(slots, slot)
		}
	}
	return slots
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
