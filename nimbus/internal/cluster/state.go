package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// maxReported bounds the memory of which unreadable nodes have been logged.
const maxReported = 10_000

// NotAliveError means that no topology has the name or id.
type NotAliveError struct{ Name string }

func (e *NotAliveError) Error() string { return e.Name + " is not alive" }

// Topology is a submitted topology at one moment. It is never modified: a change makes a new one.
type Topology struct {
	ID         string
	Base       *wire.StormBase
	Assignment *assignment.Assignment // nil until it is scheduled
	// Definition is nil when the topology's blobs cannot be read, and Problem then says why.
	*Definition
	Problem error
	// SchedStatus says why the topology is short of workers, if it is. Only the leader knows.
	SchedStatus string
}

// Source is where topologies are looked up: in ZooKeeper, or in the memory of the leader that wrote them.
type Source interface {
	// All returns the topologies in the order of their ids.
	All(ctx context.Context) ([]*Topology, error)
	ByID(ctx context.Context, id string) (*Topology, error)
	ByName(ctx context.Context, name string) (*Topology, error)
	// Supervisors returns the live supervisors by node id.
	Supervisors(ctx context.Context) (map[string]*wire.SupervisorInfo, error)
}

// State is the Source that reads ZooKeeper. A node that cannot be decoded is logged once and counts as absent.
type State struct {
	zk     coord.Client
	store  *blobstore.Store
	mirror *blobsync.Mirror
	log    *slog.Logger

	mu          sync.Mutex
	definitions map[string]*Definition
	reported    map[string]bool
}

// NewState returns a State that reads topologies' blobs through the mirror.
func NewState(zk coord.Client, store *blobstore.Store, mirror *blobsync.Mirror, log *slog.Logger) *State {
	return &State{
		zk: zk, store: store, mirror: mirror, log: log,
		definitions: map[string]*Definition{}, reported: map[string]bool{},
	}
}

// All implements Source.
func (s *State) All(ctx context.Context) ([]*Topology, error) {
	bases, err := s.bases(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	maps.DeleteFunc(s.definitions, func(id string, _ *Definition) bool { return bases[id] == nil })
	s.mu.Unlock()
	return s.complete(ctx, bases)
}

// ByID implements Source.
func (s *State) ByID(ctx context.Context, id string) (*Topology, error) {
	if !coord.ValidName(id) {
		return nil, &NotAliveError{id}
	}
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	bases, err := readNamed[wire.StormBase](ctx, s, StormsDir, id)
	if err != nil {
		return nil, err
	}
	return s.only(ctx, id, bases)
}

// ByName implements Source.
func (s *State) ByName(ctx context.Context, name string) (*Topology, error) {
	bases, err := s.bases(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(bases, func(_ string, base *wire.StormBase) bool { return base.Name != name })
	return s.only(ctx, name, bases)
}

func (s *State) bases(ctx context.Context) (map[string]*wire.StormBase, error) {
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	return readDir[wire.StormBase](ctx, s, StormsDir)
}

func (s *State) only(ctx context.Context, name string, bases map[string]*wire.StormBase) (*Topology, error) {
	if len(bases) == 0 {
		return nil, &NotAliveError{name}
	}
	found, err := s.complete(ctx, bases)
	if err != nil {
		return nil, err
	}
	return found[0], nil
}

func (s *State) complete(ctx context.Context, bases map[string]*wire.StormBase) ([]*Topology, error) {
	assignments, err := readNamed[assignment.Assignment](ctx, s, AssignmentsDir, slices.Collect(maps.Keys(bases))...)
	if err != nil {
		return nil, err
	}
	topologies := make([]*Topology, 0, len(bases))
	for id, base := range bases {
		topologies = append(topologies, &Topology{ID: id, Base: base, Assignment: assignments[id]})
	}
	SortByID(topologies)
	s.define(ctx, topologies)
	return topologies, nil
}

// SortByID puts topologies in the order of their ids.
func SortByID(topologies []*Topology) {
	slices.SortFunc(topologies, func(a, b *Topology) int { return strings.Compare(a.ID, b.ID) })
}

// Supervisors implements Source.
func (s *State) Supervisors(ctx context.Context) (map[string]*wire.SupervisorInfo, error) {
	return readDir[wire.SupervisorInfo](ctx, s, SupervisorsDir)
}

// SupervisorsNamed returns those of the supervisors that are live.
func (s *State) SupervisorsNamed(ctx context.Context, ids []string) (map[string]*wire.SupervisorInfo, error) {
	return readNamed[wire.SupervisorInfo](ctx, s, SupervisorsDir, ids...)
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
		if value := new(T); s.decode(dir+"/"+name, node.Data, P(value)) {
			values[name] = value
		}
		return nil
	})
}

func (s *State) decode(path string, data []byte, value thrift.TStruct) bool {
	err := wire.Unmarshal(data, value)
	if err == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.reported[path] && len(s.reported) < maxReported {
		s.reported[path] = true
		s.log.Warn("skipping a ZooKeeper node that cannot be read", "path", path, "error", err)
	}
	return false
}

// Defined returns an error unless the topology's blobs could be read.
func (t *Topology) Defined() error {
	if t.Definition == nil {
		return fmt.Errorf("topology %s: %w", t.ID, t.Problem)
	}
	return nil
}

// Needs reports whether the topology's workers download a blob, other than the topology's own three.
func (t *Topology) Needs(key string) bool {
	return t.Definition != nil && (slices.Contains(t.BlobKeys(), key) ||
		slices.Contains(t.Code.DependencyJars, key) || slices.Contains(t.Code.DependencyArtifacts, key))
}

// IsNotAlive reports whether err is a NotAliveError.
func IsNotAlive(err error) bool { return errors.As(err, new(*NotAliveError)) }
