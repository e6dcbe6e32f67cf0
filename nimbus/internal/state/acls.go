package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const superKey = "storm.zookeeper.superACL"

// ErrInsecure means that a node has the wrong ACL, and that this Nimbus may not or cannot repair it.
var ErrInsecure = errors.New("a ZooKeeper node has the wrong ACL")

// topologyRights is what a topology's workers may do to its node in each directory.
var topologyRights = map[string]coord.Rights{
	stormsDir: coord.ReadOnly, assignmentsDir: coord.ReadOnly, credentialsDir: coord.ReadOnly, logConfigsDir: coord.ReadOnly,
	workerBeatsDir: coord.Full, errorsDir: coord.Full, backpressureDir: coord.Full,
}

// probedDirs are those whose existence a starting worker checks, for which recent ZooKeepers want the right to read.
// That right shows the names of a directory's nodes, but not their contents.
var probedDirs = []string{
	"/", assignmentsDir, stormsDir, supervisorsDir, workerBeatsDir, errorsDir, "/blobstore", wire.NimbusesDir, logConfigsDir, backpressureDir,
}

// workersOf returns the identity with which the topology's workers use ZooKeeper, or "" if none is known.
func workersOf(t *topology.Topology) string {
	if t.Definition == nil {
		return ""
	}
	return coord.DigestIdentity(t.Definition.ZooKeeperPayload())
}

// EnforceACLs checks, and unless that is turned off repairs, the ACLs of Storm's nodes and of Nimbo's. It does nothing
// without ZooKeeper authentication. It closes what unknown topologies have left, which the leader's sweep then deletes.
// It calls define to give topologies their definitions.
func (s *State) EnforceACLs(ctx context.Context, settings *conf.Settings, define func(context.Context, ...*topology.Topology)) error {
	storm := settings.Private
	if !settings.ZooKeeperAuth() {
		return nil
	}
	a := &audit{
		zk: s.zk, repair: storm.Bool("storm.nimbus.zookeeper.acls.fixup"),
		super: storm.String(superKey), drpc: storm.String("storm.zookeeper.drpcACL"),
	}
	var err error
	if a.daemon, err = s.zk.OwnACL(ctx); err == nil {
		err = CheckSuperACL(settings, a.daemon)
	}
	if err == nil && storm.Bool("storm.nimbus.zookeeper.acls.check") {
		if a.daemon[a.super] == 0 {
			s.log.Warn("storm.zookeeper.superACL is not the daemons' identity, " +
				"so the daemons cannot read or delete what workers write, and without it workers do not start")
		}
		if a.topologies, err = s.zooKeeperIdentities(ctx, define); err == nil {
			err = a.run(ctx)
		}
	}
	if err == nil {
		err = s.admitWorkers(ctx)
	}
	if errors.Is(err, coord.ErrDenied) {
		return fmt.Errorf("%w: %s: %w", ErrInsecure, s.zk.Location(), err)
	}
	if n := a.repaired.Load(); n > 0 {
		s.log.Info("repaired ZooKeeper ACLs", "nodes", n)
	}
	return err
}

// CheckSuperACL refuses a SASL login whose identity is not the one that workers admit to their nodes. The operator cannot
// see that from the settings, since the server chooses the identity.
func CheckSuperACL(settings *conf.Settings, own coord.ACL) error {
	super := settings.Private.String(superKey)
	for identity := range own {
		if strings.HasPrefix(identity, "sasl:") && super != "" && own[super] == 0 {
			return insecure{fmt.Errorf("%s is %q, but ZooKeeper knows this Nimbus as %q, so it could not read what workers write; "+
				"make the two agree on every node", superKey, super, identity)}
		}
	}
	return nil
}

// insecure is an ErrInsecure in its own words.
type insecure struct{ error }

func (insecure) Is(target error) bool { return target == ErrInsecure }

// admitWorkers lets anyone read the probedDirs. It creates them, or else a supervisor would, closed.
func (s *State) admitWorkers(ctx context.Context) error {
	if err := coord.MakeDirs(ctx, s.zk, probedDirs[1:]...); err != nil {
		return err
	}
	for _, dir := range probedDirs {
		acl, err := s.zk.ACL(ctx, dir)
		if err == nil && acl[coord.Anyone]&coord.ReadOnly == 0 {
			acl[coord.Anyone] |= coord.ReadOnly
			err = s.zk.SetACL(ctx, dir, acl)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// zooKeeperIdentities returns the identity of each topology whose conf can be read.
func (s *State) zooKeeperIdentities(ctx context.Context, define func(context.Context, ...*topology.Topology)) (map[string]string, error) {
	ids, err := s.IDs(ctx)
	topologies := make([]*topology.Topology, len(ids))
	for i, id := range ids {
		topologies[i] = &topology.Topology{ID: id}
	}
	define(ctx, topologies...)
	identities := make(map[string]string, len(ids))
	for _, t := range topologies {
		if t.Definition == nil {
			s.log.Warn("cannot tell a topology's ZooKeeper identity, so its nodes keep the one they have", "topology", t.ID, "error", t.Problem)
		} else if identities[t.ID] = workersOf(t); identities[t.ID] == "" {
			s.log.Warn("a topology was submitted without ZooKeeper authentication, which locks its workers out; submit it again", "topology", t.ID)
		}
	}
	return identities, err
}

// An audit repairs a node after its children. A node with the right ACL thus vouches for all below it, and a start-up
// that finds nothing wrong does not visit each blob or each worker's node.
type audit struct {
	zk          coord.Client
	repair      bool
	daemon      coord.ACL
	super, drpc string
	topologies  map[string]string
	repaired    atomic.Int64
}

func (a *audit) run(ctx context.Context) error {
	// How many levels below each directory are visited even if it is right.
	depths := map[string]int{
		nimboDir: 1, "/secretkeys": 3, supervisorsDir: 0, profilerDir: 0, wire.NimbusesDir: 0, wire.LatchDir: 0,
		"/blobstore": 0, "/blobstoremaxkeysequencenumber": 0, // left by Storm's Nimbus
	}
	for dir := range topologyRights {
		depths[dir] = 1
	}
	// The root may hold other programs' nodes, so it is not walked.
	if _, err := a.check(ctx, "/", func() error { return nil }); err != nil {
		return err
	}
	for _, dir := range slices.Sorted(maps.Keys(depths)) {
		if err := a.walk(ctx, dir, depths[dir]); err != nil {
			return err
		}
	}
	return nil
}

func (a *audit) walk(ctx context.Context, node string, depth int) error {
	seen := map[string]bool{}
	children := func() error {
		names, err := coord.List(ctx, a.zk, node)
		if err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(64)
		for _, name := range names {
			if !seen[name] {
				seen[name] = true
				group.Go(func() error { return a.walk(ctx, node+"/"+name, depth-1) })
			}
		}
		return group.Wait()
	}
	repaired, err := a.check(ctx, node, children)
	if err == nil && (depth > 0 || repaired) { // after a repair, for those created while it was still open
		err = children()
	}
	return err
}

// check looks at one node, and if it is wrong calls before and repairs it.
func (a *audit) check(ctx context.Context, node string, before func() error) (repaired bool, err error) {
	has, err := a.zk.ACL(ctx, node)
	if err != nil {
		return false, unlessGone(err)
	}
	want := a.wanted(node, has)
	if maps.Equal(has, want) {
		return false, nil
	}
	if !a.repair {
		return false, fmt.Errorf("%w: %s; repair it, or set storm.nimbus.zookeeper.acls.fixup to true",
			ErrInsecure, path.Join(a.zk.Location().Root, node))
	}
	if err := before(); err != nil {
		return false, err
	}
	if err := a.zk.SetACL(ctx, node, want); err != nil {
		return false, unlessGone(err)
	}
	a.repaired.Add(1)
	return true, nil
}

func unlessGone(err error) error {
	if errors.Is(err, coord.ErrNoNode) {
		return nil
	}
	return err
}

// wanted returns the ACL that a node needs, with the entries of its present one that may stay.
func (a *audit) wanted(node string, has coord.ACL) coord.ACL {
	want := maps.Clone(a.daemon)
	grant := func(identity string, rights coord.Rights) {
		if identity != "" {
			want[identity] |= rights
		}
	}
	allow := func(identity string, rights coord.Rights) {
		if has[identity] == rights {
			grant(identity, rights)
		}
	}
	allow(a.super, coord.Full)
	if has[coord.Anyone]&coord.ReadOnly != 0 && slices.Contains(probedDirs, node) {
		grant(coord.Anyone, coord.ReadOnly)
	}

	names := strings.Split(node, "/")[1:]
	switch rights := topologyRights["/"+names[0]]; {
	case strings.HasPrefix(node, "/secretkeys/DRPC/") && len(names) == 4:
		grant(a.drpc, coord.ReadOnly)
	case strings.HasPrefix(node+"/", "/secretkeys/DRPC/"):
		allow(a.drpc, coord.ReadOnly)
	case rights != 0 && len(names) > 1:
		identity, known := a.topologies[names[1]]
		grant(identity, rights)
		// It may be running without readable blobs, or have been submitted to the leader a moment ago.
		for identity := range has {
			if !known && strings.HasPrefix(identity, "digest:") {
				allow(identity, rights)
			}
		}
	}
	return want
}
