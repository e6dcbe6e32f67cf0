package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const replicationPoll = 20 * time.Millisecond

// AlreadyAliveError means that a topology's name is taken.
type AlreadyAliveError struct{ Name string }

func (e *AlreadyAliveError) Error() string { return e.Name + " is already alive" }

var (
	errAwaitsCopies = errors.New("it is waiting for topology.min.replication.count copies of its blobs")

	// submitted numbers the topologies of this process, across terms.
	submitted atomic.Int64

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
	// Deploy, if set, has it replace a running topology of its name, whatever the two confs say.
	Deploy *topology.DeployOptions

	// restores is set for a rollback, whose Jar is the release's.
	restores *restoration
	// Committed, if set, is called once the topology is live, and before any wait for its copies.
	Committed func()
}

func (sub Submission) base(storm conf.Map, d *topology.Definition) (*wire.StormBase, error) {
	status := wire.TopologyStatus_ACTIVE
	if sub.Inactive {
		status = wire.TopologyStatus_INACTIVE
	}
	base := d.Base(time.Now(), status)
	if sub.restores != nil {
		return d.Resized(storm, base, sub.restores.release)
	}
	return base, nil
}

// Submissions takes new topologies in.
type Submissions struct {
	parts       Parts
	fence       *fence
	table       *Table
	credentials *Credentials
	deploys     *Deploys
	numbering   sync.Mutex
}

// Submit makes a topology live, and returns it as it is then. If it replaces another, its Deploy has only just begun. Its
// blobs, manifest and nodes are one commit, so a failure before that leaves nothing.
func (s *Submissions) Submit(caller auth.Caller, sub Submission) (*topology.Topology, error) {
	storm := s.parts.Settings.Storm
	if err := topology.CheckName(sub.Name); err != nil {
		return nil, err
	}
	if caller.User == "" && storm.Bool("supervisor.run.worker.as.user") {
		return nil, fmt.Errorf("%w: supervisor.run.worker.as.user needs a submitter who is not anonymous", auth.ErrDenied)
	}
	claim, err := s.claim(caller, sub)
	if err != nil {
		return nil, err
	}
	defer s.table.release(claim.name, claim.id)
	definition, err := topology.Prepare(storm, topology.Submission{
		ID: claim.id, Name: sub.Name, ConfJSON: sub.ConfJSON, Code: sub.Code, User: caller.User, OSUser: osUser(), Storms: s.storms(),
	})
	if err != nil {
		return nil, err
	}
	room, err := s.parts.Definitions.Admit(definition)
	if err != nil {
		return nil, err
	}
	defer room.Return()
	if err := s.checkBlobs(caller, definition, sub); err != nil {
		return nil, s.fence.checked(err)
	}
	base, err := sub.base(storm, definition)
	if err != nil {
		return nil, err
	}
	t := &snapshot{Topology: topology.Topology{ID: claim.id, Base: base, Definition: definition}}
	undo, err := s.standBy(caller, claim, t)
	if err != nil {
		return nil, err
	}
	records, err := s.commit(caller, t, sub)
	if err != nil {
		undo()
		return nil, err
	}
	crashpoint.At("manifest.applied")
	t.Definition = s.parts.Definitions.Remember(t.Definition, records)
	room.Return()
	if sub.Committed != nil {
		sub.Committed()
	}
	return &t.Topology, s.start(t, records)
}

// reserve returns the id of a new topology of the name, if it can have the alias. That is the name, or a standby's.
func (s *Submissions) reserve(name, alias string) (id string, ok bool) {
	s.numbering.Lock()
	defer s.numbering.Unlock()
	id = fmt.Sprintf("%s-%d-%d", name, submitted.Load()+1, time.Now().Unix())
	if !s.table.reserve(alias, id) {
		return "", false
	}
	submitted.Add(1)
	return id, true
}

func (s *Submissions) checkBlobs(caller auth.Caller, d *topology.Definition, sub Submission) error {
	ctx := blobstore.As(s.fence.ctx, caller.OnBlobs())
	rights := blobRights{store: s.parts.Store, storm: s.parts.Settings.Storm, owner: d.Owner()}
	if sub.restores != nil { // its jar and dependencies have been checked as the release's
		return rights.checkMapped(ctx, topology.MappedKeys(d.Conf))
	}
	return cmp.Or(
		rights.checkMapped(ctx, topology.MappedKeys(d.Conf)),
		rights.checkDependencies(ctx, d.Code),
		s.parts.Transfers.CheckJar(ctx, sub.Jar))
}

// commit returns the records of the topology's blobs and manifest, which are not in the bucket yet.
func (s *Submissions) commit(caller auth.Caller, t *snapshot, sub Submission) (stored.Records, error) {
	c, err := s.describe(caller, &t.Topology, sub)
	if err != nil {
		return nil, s.fence.checked(err)
	}
	records, err := c.Apply(s.fence.ctx, s.parts.Store, s.parts.Mirror)
	switch {
	case errors.Is(err, coord.ErrUncertain):
		s.fence.end(err)
		return nil, err
	case err != nil && s.fence.ctx.Err() != nil && !s.fence.check.Caused(err):
		return nil, fmt.Errorf("this Nimbus stopped leading during the submit: %w", coord.ErrUncertain)
	case errors.Is(err, blobstore.ErrNotFound): // a blob has just been deleted, and the checks say which
		err = cmp.Or(s.checkBlobs(caller, t.Definition, sub), err)
	}
	return records, s.fence.checked(err)
}

func (s *Submissions) describe(caller auth.Caller, t *topology.Topology, sub Submission) (*stored.Commit, error) {
	acl, err := blobstore.ACL{}.Normalize(caller.User, blobstore.All)
	if err != nil {
		return nil, err
	}
	meta := blobstore.Meta{ACL: acl}
	if copies := wantedCopies(t); copies > s.parts.Settings.Store.Replication {
		meta.Replication = int32(copies)
	}
	nodes, err := state.Create(t)
	if err != nil {
		return nil, err
	}
	given, err := s.inheritedCredentials(t, sub.Credentials)
	if err != nil {
		return nil, err
	}
	credentials, err := s.credentials.ops(t, nil, given)
	if err != nil {
		return nil, err
	}
	if t.Deploy != nil {
		deploy, err := s.parts.State.SetDeploy(s.fence.ctx, t.Deploy, t.Deploy.Old, t.ID)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, deploy...)
	}
	c := &stored.Commit{Ops: slices.Concat([]coord.Op{s.fence.check}, nodes, credentials)}
	restored := cmp.Or(sub.restores, new(restoration))
	for _, key := range t.Definition.Needs() {
		edit, made := restored.edits[key]
		if !made {
			edit = blobstore.Edit{Key: key, MustExist: true}
		}
		c.Edits = append(c.Edits, edit)
	}
	c.Edits = append(c.Edits, blobstore.Edit{Key: topology.JarKey(t.ID), Source: sub.Jar, Meta: meta})
	if err := c.PutDefinition(t.Definition, nil, nil, meta); err != nil {
		return nil, err
	}
	owned := slices.Concat(t.Definition.UploadedJars(), restored.owned)
	slices.Sort(owned)
	manifest := topology.NewManifest(t, topology.Manifest{OwnedJars: slices.Compact(owned)})
	return c, c.PutManifest(manifest, stored.Manifest{})
}

// storms returns what decides the conf beneath a topology.
func (s *Submissions) storms() topology.Storms {
	versions := map[string]bool{}
	for _, info := range s.table.supervisors.all() {
		versions[info.GetVersion()] = true
	}
	return topology.Storms{Supervisors: slices.Sorted(maps.Keys(versions)), Given: s.parts.Settings.Options.Given}
}

// start hands a committed topology to the scheduler, once it has the copies that it asks for, and makes it durable.
func (s *Submissions) start(t *snapshot, records stored.Records) error {
	if wantedCopies(&t.Topology) > 1 {
		t.hold = errAwaitsCopies
	}
	s.table.add(t, t, topology.Verdict{})
	s.fence.log.Info("topology submitted", "topology", t.ID, "status", t.Base.Status)
	if t.Deploy != nil {
		s.deploys.entered(t.Deploy, t.Deploy.Step())
		s.deploys.follow(t.Deploy)
	}

	// The topology is live whatever happens from here on, so the end of the Term is no reason to give up.
	err := s.parts.Store.MakeDurable(context.WithoutCancel(s.fence.ctx), records...)
	if err == nil {
		crashpoint.At("manifest.copied")
	}
	if t.hold != nil {
		s.awaitCopies(&t.Topology, records)
		_ = s.table.change(t.ID, func(_ *entry, next *snapshot) error { // it may have been killed
			next.hold = nil
			next.SchedStatus = ""
			return nil
		})
	}
	return err
}

func wantedCopies(t *topology.Topology) int {
	copies, _ := t.Conf().Int("topology.min.replication.count")
	return copies
}

// awaitCopies waits until each blob is on enough Nimbuses, or on all that are live, or the topology's wait is over.
func (s *Submissions) awaitCopies(t *topology.Topology, records stored.Records) {
	ctx := s.fence.ctx
	if wait := seconds(t.Conf(), "topology.max.replication.wait.time.sec"); wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	var contents []blobstore.Content
	for _, key := range topology.BlobKeys(t.ID) {
		contents = append(contents, records.Find(key).Content)
	}
	for e := s.table.find(t.ID); e != nil && e.now.Load().Base.Status != wire.TopologyStatus_KILLED; e = s.table.find(t.ID) {
		counts, live, err := s.parts.Mirror.Replicas(ctx, contents...)
		if err == nil && slices.Min(counts) >= min(wantedCopies(t), live) {
			return
		}
		if !loop.Sleep(ctx, replicationPoll) {
			s.fence.log.Warn("submitting with fewer copies than topology.min.replication.count; the bucket has the blobs", "topology", t.ID)
			return
		}
	}
}
