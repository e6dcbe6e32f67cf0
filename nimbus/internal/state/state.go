package state

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
	"golang.org/x/sync/semaphore"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// maxReported bounds the memory of which unreadable nodes have been logged.
	maxReported = 10_000
	// maxListings is how many callers decode all the cluster's assignments at a time.
	maxListings = 4
)

// State reads and writes Storm's nodes. A node that cannot be decoded is logged once and counts as absent.
type State struct {
	zk  coord.Client
	log *slog.Logger

	reportBudget *limits.Budget
	reportReads  *semaphore.Weighted
	listings     *semaphore.Weighted
	verdicts     lastVerdicts

	mu       sync.Mutex
	reported map[string]bool
}

// New makes no network call.
func New(zk coord.Client, log *slog.Logger) *State {
	return &State{
		zk: zk, log: log, reported: map[string]bool{},
		reportBudget: reportMemory.NewBudget("workers' statistics and errors", limits.AllMemory()/8),
		reportReads:  semaphore.NewWeighted(readsOfAll),
		listings:     semaphore.NewWeighted(maxListings),
	}
}

// IDs returns the ids of the live topologies, including those whose node cannot be read.
func (s *State) IDs(ctx context.Context) ([]string, error) {
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	return coord.List(ctx, s.zk, stormsDir)
}

// Topologies returns the live topologies that keep accepts, in the order of their ids and without their definitions.
// A nil keep accepts all.
func (s *State) Topologies(ctx context.Context, keep func(*wire.StormBase) bool) ([]*topology.Topology, error) {
	if keep == nil {
		if err := s.listings.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.listings.Release(1)
	}
	ids, err := s.IDs(ctx)
	if err != nil {
		return nil, err
	}
	return s.topologies(ctx, ids, keep)
}

// Topology returns a live topology without its definition. The id may come from a client.
func (s *State) Topology(ctx context.Context, id string) (*topology.Topology, error) {
	if !coord.ValidName(id) {
		return nil, &topology.NotAliveError{Name: id}
	}
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	found, err := s.topologies(ctx, []string{id}, nil)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, &topology.NotAliveError{Name: id}
	}
	return found[0], nil
}

func (s *State) topologies(ctx context.Context, ids []string, keep func(*wire.StormBase) bool) ([]*topology.Topology, error) {
	bases, err := readNamed[wire.StormBase](ctx, s, stormsDir, ids...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(bases, func(_ string, base *wire.StormBase) bool { return keep != nil && !keep(base) })
	ids = slices.Sorted(maps.Keys(bases))
	assignments, err := readNamed[assignment.Assignment](ctx, s, assignmentsDir, ids...)
	if err != nil {
		return nil, err
	}
	topologies := make([]*topology.Topology, len(ids))
	for i, id := range ids {
		topologies[i] = &topology.Topology{ID: id, Base: bases[id], Assignment: assignments[id]}
	}
	return topologies, nil
}

// encoded is a pointer to a Thrift struct.
type encoded[T any] interface {
	*T
	thrift.TStruct
}

func readDir[T any, P encoded[T]](ctx context.Context, s *State, dir string) (map[string]*T, error) {
	names, err := coord.List(ctx, s.zk, dir)
	if err != nil {
		return nil, err
	}
	return readNamed[T, P](ctx, s, dir, names...)
}

// readNamed decodes those of the named children that exist and are readable.
func readNamed[T any, P encoded[T]](ctx context.Context, s *State, dir string, names ...string) (map[string]*T, error) {
	values := make(map[string]*T, len(names))
	return values, coord.Each(ctx, s.zk, dir, names, func(name string, node coord.Node) error {
		value := new(T)
		if _, ok := s.decode(dir+"/"+name, node.Data, P(value)); ok {
			values[name] = value
		}
		return nil
	})
}

// inflatedLimit is lower for the nodes that other programs write. Real ones shrink far less than 250 times.
func inflatedLimit(path string, size int) int64 {
	for _, dir := range []string{workerBeatsDir, errorsDir, supervisorsDir} {
		if strings.HasPrefix(path, dir+"/") {
			return min(256<<10+250*int64(size), wire.MaxNode)
		}
	}
	return wire.MaxNode
}

// decode returns the memory that the value takes, and whether the node could be read.
func (s *State) decode(path string, data []byte, value thrift.TStruct) (weight int64, ok bool) {
	weight, err := wire.UnmarshalWithin(data, inflatedLimit(path, len(data)), value)
	if err == nil {
		return weight, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.reported[path] && len(s.reported) < maxReported {
		s.reported[path] = true
		s.log.Warn("skipping a ZooKeeper node that cannot be read", "path", path, "error", err)
	}
	return 0, false
}
