package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// The operations that change a topology's nodes. The caller sends them, in a transaction that checks its right to.

// maxNodeData leaves room in a transaction for the small nodes and records that go with a large node.
const maxNodeData = coord.MaxRequest - 100_000

const nodeSize limits.Name = "node_size"

// ErrTooLarge refuses a node that ZooKeeper could not take.
var ErrTooLarge = errors.New("it is over ZooKeeper's limit of 1 MB")

// Prepare creates Storm's directories where they are missing, and with authentication lets workers look into them.
func (s *State) Prepare(ctx context.Context, settings *conf.Settings) error {
	if err := coord.MakeDirs(ctx, s.zk, Dirs...); err != nil || !settings.ZooKeeperAuth() {
		return err
	}
	return s.admitWorkers(ctx)
}

// Create returns what makes a new topology live.
func Create(t *topology.Topology) ([]coord.Op, error) {
	data, err := marshal(t.Base)
	if err != nil {
		return nil, err
	}
	ops := []coord.Op{coord.Create(stormsDir+"/"+t.ID, data).Grant(workersOf(t), coord.ReadOnly)}
	for _, dir := range workerDirs(t) {
		ops = append(ops, coord.Create(dir, nil).Grant(workersOf(t), coord.Full))
	}
	return ops, nil
}

// workerDirs returns the directories that a topology's workers write in. With ACLs they cannot create them.
func workerDirs(t *topology.Topology) []string {
	dirs := []string{workerBeatsDir + "/" + t.ID, errorsDir + "/" + t.ID}
	if t.Conf().Bool("topology.backpressure.enable") {
		dirs = append(dirs, backpressureDir+"/"+t.ID)
	}
	return dirs
}

// Restore is Create for a topology of which an old snapshot may have nodes. Its stored assignment goes unless it has one.
func (s *State) Restore(ctx context.Context, t *topology.Topology) ([]coord.Op, error) {
	ops, err := s.putBase(ctx, t, true)
	if err != nil {
		return nil, err
	}
	for _, dir := range workerDirs(t) {
		op, err := s.put(ctx, dir, nil)
		if err != nil {
			return nil, err
		}
		ops = append(ops, op.Grant(workersOf(t), coord.Full))
	}
	if t.Assignment != nil {
		return ops, nil
	}
	unassign, err := s.deleteExisting(ctx, t.ID, assignmentsDir)
	return append(ops, unassign...), err
}

// SetBase returns what stores a live topology's StormBase and deadline. It is a NotAliveError if its node is gone.
func (s *State) SetBase(ctx context.Context, t *topology.Topology) ([]coord.Op, error) {
	return s.putBase(ctx, t, false)
}

func (s *State) putBase(ctx context.Context, t *topology.Topology, mayCreate bool) ([]coord.Op, error) {
	data, err := marshal(t.Base)
	if err != nil {
		return nil, err
	}
	path := stormsDir + "/" + t.ID
	node, err := s.zk.Get(ctx, path)
	write := coord.Set(path, data, node.Version)
	version := node.Version + 1
	switch {
	case errors.Is(err, coord.ErrNoNode) && mayCreate:
		write = coord.Create(path, data).Grant(workersOf(t), coord.ReadOnly)
		version = 0
	case errors.Is(err, coord.ErrNoNode):
		return nil, &topology.NotAliveError{Name: t.ID}
	case err != nil:
		return nil, err
	}
	ops, err := s.setDeadline(ctx, t, version)
	return append(ops, write), err
}

// SetAssignment returns what stores a topology's assignment. It is ErrTooLarge unless there is room beside it for the
// operations that it is to go with.
func (s *State) SetAssignment(ctx context.Context, t *topology.Topology, with ...coord.Op) (coord.Op, error) {
	op, err := s.encode(ctx, assignmentsDir+"/"+t.ID, t.Assignment)
	size := op.Size()
	for _, other := range with {
		size += other.Size()
	}
	if err == nil && (op.Size() > maxNodeData || size > coord.MaxRequest-2048) {
		err = ErrTooLarge
	}
	return op.Grant(workersOf(t), coord.ReadOnly), err
}

// Remove returns what ends a topology. Its other nodes are Remains.
func (s *State) Remove(ctx context.Context, id string) ([]coord.Op, error) {
	return s.deleteExisting(ctx, id, stormsDir, assignmentsDir, credentialsDir, logConfigsDir, deadlinesDir, deploysDir)
}

// SetLogConfig returns what stores a topology's log levels.
func (s *State) SetLogConfig(ctx context.Context, t *topology.Topology, config *wire.LogConfig) (coord.Op, error) {
	op, err := s.encode(ctx, logConfigsDir+"/"+t.ID, config)
	return op.Grant(workersOf(t), coord.ReadOnly), err
}

// SetCredentials returns what stores a topology's credentials.
func (s *State) SetCredentials(ctx context.Context, t *topology.Topology, credentials map[string]string) (coord.Op, error) {
	op, err := s.encode(ctx, credentialsDir+"/"+t.ID, &wire.Credentials{Creds: credentials})
	return op.Grant(workersOf(t), coord.ReadOnly), err
}

// AddProfileRequest returns what leaves a request for the supervisor of one worker.
func (s *State) AddProfileRequest(ctx context.Context, id string, request *wire.ProfileRequest) ([]coord.Op, error) {
	if request == nil || len(request.NodeInfo.Port) != 1 {
		return nil, errors.New("a profiler request needs a host and exactly one port")
	}
	name := profileName(request.NodeInfo.Node, request.NodeInfo.Port[0], request.Action)
	if _, err := wire.ProfileActionFromString(request.Action.String()); err != nil || !coord.ValidName(name) {
		return nil, fmt.Errorf("invalid profiler request: action %d on host %q", request.Action, request.NodeInfo.Node)
	}
	return s.encodeIn(ctx, profilerDir+"/"+id, name, request, "")
}

// encodeIn is encode for a node whose directory may not exist. The reader is an identity that may read it, or "".
func (s *State) encodeIn(ctx context.Context, dir, name string, value thrift.TStruct, reader string) ([]coord.Op, error) {
	makeDir, err := s.put(ctx, dir, nil)
	if err != nil {
		return nil, err
	}
	store, err := s.encode(ctx, dir+"/"+name, value)
	return []coord.Op{makeDir, store.Grant(reader, coord.ReadOnly)}, err
}

// encode is put for a value in Storm's encoding.
func (s *State) encode(ctx context.Context, path string, value thrift.TStruct) (coord.Op, error) {
	data, err := marshal(value)
	if err != nil {
		return coord.Op{}, err
	}
	return s.put(ctx, path, data)
}

// marshal refuses what could not be read again.
func marshal(value thrift.TStruct) ([]byte, error) {
	plain, err := wire.Encode(value)
	if err != nil {
		return nil, err
	}
	if len(plain) > wire.MaxNode {
		return nil, nodeSize.Errorf("%w, or over %d MiB before compression", ErrTooLarge, wire.MaxNode>>20)
	}
	return wire.Compress(plain), nil
}

// put returns the operation that gives a node its data, whether it exists or not.
func (s *State) put(ctx context.Context, path string, data []byte) (coord.Op, error) {
	_, err := s.zk.Get(ctx, path)
	if errors.Is(err, coord.ErrNoNode) {
		return coord.Create(path, data), nil
	}
	return coord.Set(path, data, coord.AnyVersion), err
}

// deleteExisting returns what deletes a topology's node in each of the directories that has one.
func (s *State) deleteExisting(ctx context.Context, id string, dirs ...string) (ops []coord.Op, err error) {
	for _, dir := range dirs {
		if _, err := s.zk.Get(ctx, dir+"/"+id); err == nil {
			ops = append(ops, coord.Delete(dir+"/"+id, coord.AnyVersion))
		} else if !errors.Is(err, coord.ErrNoNode) {
			return nil, err
		}
	}
	return ops, nil
}

// Nothing reads the data of /storms, so its version is free to count the commits that may add to what topologies need.
// A deletion that checks the version cannot remove a blob that a topology came to need after the guard had looked.

// NeedsChanged returns the operation that goes with each such commit.
func NeedsChanged() coord.Op { return coord.Set(stormsDir, nil, coord.AnyVersion) }

// NeedsUnchanged returns the conditions that no such commit has been made since the call.
func (s *State) NeedsUnchanged(ctx context.Context) ([]coord.Op, error) {
	if err := s.zk.Sync(ctx); err != nil {
		return nil, err
	}
	node, err := s.zk.Get(ctx, stormsDir)
	if err != nil {
		return nil, unlessGone(err)
	}
	return []coord.Op{coord.Check(stormsDir, node.Version)}, nil
}
