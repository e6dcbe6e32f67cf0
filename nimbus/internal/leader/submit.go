package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const replicationPoll = 20 * time.Millisecond

// AlreadyAliveError means that a topology's name is taken.
type AlreadyAliveError struct{ Name string }

func (e *AlreadyAliveError) Error() string { return e.Name + " is already alive" }

var (
	// submissions numbers the topologies of this process, across terms.
	submissions atomic.Int64

	osUser = sync.OnceValue(func() string {
		if u, err := user.Current(); err == nil {
			return u.Username
		}
		return strconv.Itoa(os.Getuid())
	})
)

// Submission is a client's request to run a topology.
type Submission struct {
	Name, Jar, ConfJSON string
	Code                *wire.StormTopology
	Inactive            bool
	Credentials         map[string]string
}

// Submit stores a topology and makes it live. What a failure leaves behind is removed, at once or by the sweep.
func (t *Term) Submit(caller auth.Caller, s Submission) error {
	if err := topology.CheckName(s.Name); err != nil {
		return err
	}
	if caller.User == "" && t.Settings.Storm.Bool("supervisor.run.worker.as.user") {
		return fmt.Errorf("%w: supervisor.run.worker.as.user needs a submitter who is not anonymous", auth.ErrDenied)
	}
	id, err := t.reserve(s.Name)
	if err != nil {
		return err
	}
	defer t.release(s.Name, id)
	prepared, err := topology.Prepare(t.Settings.Storm, topology.Submission{
		ID: id, Name: s.Name, ConfJSON: s.ConfJSON, Code: s.Code, User: caller.User, OSUser: osUser(),
	})
	if err != nil {
		return err
	}
	asCaller := blobstore.As(t.ctx, caller.OnBlobs())
	err = cmp.Or(t.checkMappedBlobs(asCaller, prepared), t.checkDependencies(asCaller, prepared.Code), t.Transfers.CheckJar(asCaller, s.Jar))
	if err != nil {
		return t.checked(err)
	}
	definition, err := t.storeBlobs(asCaller, prepared, s.Jar)
	if err == nil {
		err = t.activate(definition, s)
	}
	if err != nil && !errors.Is(err, coord.ErrUncertain) {
		if err := t.deleteBlobs(topology.JarKey(id), topology.ConfKey(id), topology.CodeKey(id)); err != nil {
			t.release(s.Name, id)
			t.abandon(id)
		}
		return t.checked(err)
	}
	return err
}

// reserve takes a name for a new topology, and returns its id.
func (t *Term) reserve(name string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names[name] != "" {
		return "", &AlreadyAliveError{name}
	}
	t.names[name] = fmt.Sprintf("%s-%d-%d", name, submissions.Add(1), time.Now().Unix())
	return t.names[name], nil
}

// release frees a name unless its topology is live.
func (t *Term) release(name, id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names[name] == id && t.topologies[id] == nil {
		delete(t.names, name)
	}
}

// checkMappedBlobs requires the caller to be able to read each blob of topology.blobstore.map, but for those excepted.
func (t *Term) checkMappedBlobs(ctx context.Context, prepared *topology.Definition, except ...string) error {
	for _, key := range prepared.BlobKeys() {
		if slices.Contains(except, key) {
			continue
		}
		if err := blobstore.CheckKey(key); err != nil {
			return &topology.InvalidError{Msg: "topology.blobstore.map: " + err.Error()}
		}
		if _, err := t.Store.GetFor(ctx, key, blobstore.Read); errors.Is(err, blobstore.ErrNotFound) {
			return &topology.InvalidError{Msg: "Key not found: " + key + " (named in topology.blobstore.map)"}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkDependencies keeps a caller from having supervisors read, or the sweep delete, a blob that it could not itself.
func (t *Term) checkDependencies(ctx context.Context, code *wire.StormTopology) error {
	for i, key := range slices.Concat(code.DependencyArtifacts, code.DependencyJars) {
		if err := blobstore.CheckKey(key); err != nil {
			return &topology.InvalidError{Msg: "dependency: " + err.Error()}
		}
		record, err := t.Store.GetFor(ctx, key, blobstore.Read)
		if errors.Is(err, blobstore.ErrNotFound) {
			return &topology.InvalidError{Msg: "Key not found: " + key + " (a dependency)"}
		} else if err == nil && i >= len(code.DependencyArtifacts) {
			err = record.ACL.Permit(ctx, key, blobstore.Write)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storeBlobs creates the topology's three blobs and waits for the copies that it asks for.
func (t *Term) storeBlobs(ctx context.Context, prepared *topology.Definition, jar string) (*topology.Definition, error) {
	acl, err := blobstore.ACL{}.Normalize(blobstore.CallerOf(ctx).Name, blobstore.All)
	if err != nil {
		return nil, err
	}
	meta := blobstore.Meta{ACL: acl}
	copies, _ := prepared.Conf.Int("topology.min.replication.count")
	if copies > t.Settings.Store.Replication {
		meta.Replication = int32(copies)
	}
	var jarRecord *blobstore.Record
	var link errgroup.Group
	link.Go(func() (err error) {
		jarRecord, err = t.Transfers.LinkJar(ctx, topology.JarKey(prepared.ID), jar, meta, t.fence)
		return err
	})
	blobs, err := t.storeDefinition(prepared, &meta)
	if err = cmp.Or(link.Wait(), err); err != nil {
		return nil, err
	}
	definition, err := t.Definitions.Get(ctx, prepared.ID)
	if err != nil {
		return nil, err
	}
	return definition, t.awaitCopies(prepared, copies, jarRecord.Content, blobs[0], blobs[1])
}

// storeDefinition creates the conf and code blobs with meta, or updates them if meta is nil.
func (t *Term) storeDefinition(prepared *topology.Definition, meta *blobstore.Meta) ([]blobstore.Content, error) {
	code, err := wire.Marshal(prepared.Code)
	if err != nil {
		return nil, err
	}
	d := make([]blobstore.Content, 2)
	var group errgroup.Group
	put := func(key string, data []byte, content *blobstore.Content) {
		group.Go(func() error {
			record, err := t.Transfers.Put(t.ctx, key, data, meta, t.fence)
			if err == nil {
				*content = record.Content
			}
			return err
		})
	}
	put(topology.CodeKey(prepared.ID), code, &d[0])
	put(topology.ConfKey(prepared.ID), wire.Compress(prepared.Conf.JSON()), &d[1])
	return d, group.Wait()
}

// awaitCopies waits until each content is on want Nimbuses, or on all that are live, or the topology's wait is over.
func (t *Term) awaitCopies(prepared *topology.Definition, want int, contents ...blobstore.Content) error {
	if want <= 1 {
		return nil
	}
	ctx := t.ctx
	if wait, _ := prepared.Conf.Int("topology.max.replication.wait.time.sec"); wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(wait)*time.Second)
		defer cancel()
	}
	for {
		counts, live, err := t.Mirror.Replicas(ctx, contents...)
		if err == nil && min(counts[0], counts[1], counts[2]) >= min(want, live) {
			return nil
		}
		if !loop.Sleep(ctx, replicationPoll) {
			break
		}
	}
	if t.ctx.Err() != nil {
		return ErrNotLeader
	}
	t.Log.Warn("submitting with fewer copies than topology.min.replication.count; the bucket has the blobs", "topology", prepared.ID)
	return nil
}

// activate writes the topology's nodes in one transaction.
func (t *Term) activate(definition *topology.Definition, s Submission) error {
	id, status := definition.ID, wire.TopologyStatus_ACTIVE
	if s.Inactive {
		status = wire.TopologyStatus_INACTIVE
	}
	base := definition.Base(time.Now(), status)
	data, err := wire.Marshal(base)
	if err != nil {
		return err
	}
	submitted, workers := &topology.Topology{ID: id, Base: base, Definition: definition}, coord.DigestIdentity(definition.ZooKeeperPayload())
	ops, err := t.credentialOps(submitted, nil, s.Credentials)
	if err != nil {
		return err
	}
	ops = append(ops,
		coord.Create(state.WorkerBeatsDir+"/"+id, nil).Grant(workers, coord.Full),
		coord.Create(state.ErrorsDir+"/"+id, nil).Grant(workers, coord.Full),
		coord.Create(state.StormsDir+"/"+id, data).Grant(workers, coord.ReadOnly))
	if definition.Conf.Bool("topology.backpressure.enable") {
		ops = append(ops, coord.Create(state.BackpressureDir+"/"+id, nil).Grant(workers, coord.Full))
	}
	if err := t.write(ops...); err != nil {
		return err
	}
	t.admit(submitted)
	t.reschedule.Raise()
	t.Log.Info("topology submitted", "topology", id, "status", status)
	return nil
}
