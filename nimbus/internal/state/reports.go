package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	reportMemory limits.Name = "report_memory"

	// Any of these nodes can hold a megabyte, so few are read at a time: by one caller, and by all together.
	readsOfOne = 16
	readsOfAll = 48
	// maxErrors is how many of a component's errors are read. Workers keep ten.
	maxErrors = 100
)

// Reports reads the nodes that workers write, for one caller. Workers run users' code, so what these nodes hold is charged
// to a budget until Close.
type Reports struct {
	state *State
	loan  *limits.Loan
}

// Reports returns a reader that has read nothing yet.
func (s *State) Reports() *Reports { return &Reports{state: s, loan: s.reportBudget.Loan()} }

// Close says that what has been read is no longer in use. The Reports can be used again.
func (r *Reports) Close() { r.loan.Return() }

// each is coord.Each, with fewer reads at a time.
func (r *Reports) each(ctx context.Context, dir string, names []string, visit func(name string, data []byte) error) error {
	var mu sync.Mutex
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(readsOfOne)
	for i := 0; i < len(names) && reading.Err() == nil; i++ {
		group.Go(func() error {
			if err := r.state.reportReads.Acquire(reading, 1); err != nil {
				return err
			}
			node, err := r.state.zk.Get(reading, dir+"/"+names[i])
			r.state.reportReads.Release(1)
			if err != nil {
				return unlessGone(err)
			}
			mu.Lock()
			defer mu.Unlock()
			if reading.Err() != nil {
				return nil
			}
			if err := r.loan.Take(int64(len(node.Data))); err != nil {
				return err
			}
			return visit(names[i], node.Data)
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// decode reports whether the node could be read. It fails if there is no room for the value.
func (r *Reports) decode(path string, data []byte, value thrift.TStruct) (bool, error) {
	weight, ok := r.state.decode(path, data, value)
	if !ok {
		return false, nil
	}
	return true, r.loan.Take(weight)
}

// Beat is what a worker last wrote to ZooKeeper.
type Beat struct {
	*wire.ClusterWorkerHeartbeat
	Time int64 // by the worker's clock
}

// Started returns when the process that wrote the beat started, by its own clock. It is 0 for the zero value.
func (b Beat) Started() int64 {
	if b.ClusterWorkerHeartbeat == nil {
		return 0
	}
	return b.Time - int64(b.UptimeSecs)
}

// Beat returns the beat of a topology's worker, or the zero value if it has written none.
func (r *Reports) Beat(ctx context.Context, id string, slot assignment.Slot) (Beat, error) {
	beats, err := r.beats(ctx, id, []assignment.Slot{slot})
	return beats[slot], err
}

// Beats returns the beats of the topology's workers on one node, or on all if that is "", for those that have written one.
func (r *Reports) Beats(ctx context.Context, t *topology.Topology, node string) (map[assignment.Slot]Beat, error) {
	slots := slices.Collect(maps.Keys(t.Assignment.Workers()))
	return r.beats(ctx, t.ID, slices.DeleteFunc(slots, func(slot assignment.Slot) bool { return node != "" && slot.Node != node }))
}

func (r *Reports) beats(ctx context.Context, id string, wanted []assignment.Slot) (map[assignment.Slot]Beat, error) {
	slots := map[string]assignment.Slot{}
	for _, slot := range wanted {
		if name := fmt.Sprintf("%s-%d", slot.Node, slot.Port); coord.ValidName(name) {
			slots[name] = slot
		}
	}
	dir := workerBeatsDir + "/" + id
	beats := map[assignment.Slot]Beat{}
	return beats, r.each(ctx, dir, slices.Collect(maps.Keys(slots)), func(name string, data []byte) error {
		beat := Beat{ClusterWorkerHeartbeat: new(wire.ClusterWorkerHeartbeat)}
		if ok, err := r.decode(dir+"/"+name, data, beat.ClusterWorkerHeartbeat); !ok || err != nil {
			return err
		}
		beat.Time = int64(beat.GetTimeSecs())
		if beat.TimeSecs == nil {
			var wide wire.WideHeartbeatTime
			r.state.decode(dir+"/"+name, data, &wide)
			beat.Time = wide.TimeSecs
		}
		beats[slots[name]] = beat
		return nil
	})
}

// Errors returns what the components have reported, newest first. Each of them gets a key.
func (r *Reports) Errors(ctx context.Context, id string, components []string, choice wire.NumErrorsChoice) (map[string][]*wire.ErrorInfo, error) {
	dir := errorsDir + "/" + id
	var reporters []string
	var err error
	if choice != wire.NumErrorsChoice_NONE {
		if reporters, err = coord.List(ctx, r.state.zk, dir); err != nil {
			return nil, err
		}
		slices.Sort(reporters)
	}
	errs := make(map[string][]*wire.ErrorInfo, len(components))
	for _, component := range components {
		name := formEncode(component)
		if choice == wire.NumErrorsChoice_ONE {
			name += "-last-error"
		}
		switch _, reported := slices.BinarySearch(reporters, name); {
		case !reported:
			errs[component] = []*wire.ErrorInfo{}
		case choice == wire.NumErrorsChoice_ONE:
			errs[component], err = r.errorsAt(ctx, dir, name)
		default:
			errs[component], err = r.errorsIn(ctx, dir+"/"+name)
		}
		if err != nil {
			return nil, err
		}
	}
	return errs, nil
}

// LastErrors returns the latest error of each of a topology's components that has reported one.
func (r *Reports) LastErrors(ctx context.Context, t *topology.Topology) (map[string]*wire.ErrorInfo, error) {
	var components []string
	if t.Definition != nil {
		for _, c := range t.Definition.Components() {
			components = append(components, c.ID)
		}
	}
	errs, err := r.Errors(ctx, t.ID, components, wire.NumErrorsChoice_ONE)
	last := map[string]*wire.ErrorInfo{}
	for component, list := range errs {
		if len(list) > 0 {
			last[component] = list[0]
		}
	}
	return last, err
}

// errorsIn reads the latest nodes of a component's directory. Their names end in sequence numbers.
func (r *Reports) errorsIn(ctx context.Context, dir string) ([]*wire.ErrorInfo, error) {
	names, err := coord.List(ctx, r.state.zk, dir)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	return r.errorsAt(ctx, dir, names[max(len(names)-maxErrors, 0):]...)
}

func (r *Reports) errorsAt(ctx context.Context, dir string, names ...string) ([]*wire.ErrorInfo, error) {
	found := map[string]*wire.ErrorInfo{}
	err := r.each(ctx, dir, names, func(name string, data []byte) error {
		info := new(wire.ErrorInfo)
		ok, err := r.decode(dir+"/"+name, data, info)
		if ok {
			found[name] = info
		}
		return err
	})
	return newestFirst(found), err
}

func newestFirst(byName map[string]*wire.ErrorInfo) []*wire.ErrorInfo {
	names := slices.SortedFunc(maps.Keys(byName), func(a, b string) int {
		return cmp.Or(cmp.Compare(byName[b].ErrorTimeSecs, byName[a].ErrorTimeSecs), strings.Compare(b, a))
	})
	errs := make([]*wire.ErrorInfo, len(names))
	for i, name := range names {
		errs[i] = byName[name]
	}
	return errs
}

// Java's form encoding differs from Go's in two characters.
var javaForm = strings.NewReplacer("%2A", "*", "~", "%7E")

func formEncode(text string) string { return javaForm.Replace(url.QueryEscape(text)) }
