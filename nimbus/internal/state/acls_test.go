package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const daemonPayload = "storm:secret"

var (
	daemonID = coord.DigestIdentity(daemonPayload)
	workerID = coord.DigestIdentity("worker:secret")
	drpcID   = coord.DigestIdentity("drpc:secret")
	superID  = coord.DigestIdentity("super:secret")
	listable = coord.ACL{coord.Anyone: coord.ReadOnly}
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connectAs(t *testing.T, root, payload string) coord.Client {
	zk := coord.Connect(coord.Config{
		Location:       coord.Location{Servers: testbed.ZooKeeper(t).Addrs(), Root: root},
		SessionTimeout: time.Minute, Patience: time.Minute, Digest: payload, Log: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { _ = zk.Close() })
	return zk
}

func enforce(t *testing.T, zk coord.Client, over conf.Map) error {
	settings, err := conf.FromMap(conf.Map{
		"storm.local.hostname": "localhost", "storm.zookeeper.auth.scheme": "digest", "storm.zookeeper.auth.payload": daemonPayload,
	}.With(over))
	succeed(t, err)
	return New(zk, slog.New(slog.DiscardHandler)).EnforceACLs(t.Context(), settings, func(context.Context, ...*topology.Topology) {})
}

func wantACLs(t *testing.T, zk coord.Client, grants map[string]coord.ACL) {
	t.Helper()
	for node, granted := range grants {
		want := coord.ACL{daemonID: coord.Full}
		maps.Copy(want, granted)
		if got, err := zk.ACL(t.Context(), node); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s has %v, %v; want %v", node, got, err, want)
		}
	}
}

type countedACLs struct {
	coord.Client
	reads atomic.Int64
}

func (c *countedACLs) ACL(ctx context.Context, path string) (coord.ACL, error) {
	c.reads.Add(1)
	return c.Client.ACL(ctx, path)
}

func TestTurningAuthenticationOnClosesTheTree(t *testing.T) {
	const blobs = 200
	root := testbed.Root(t)
	open, zk := connectAs(t, root, ""), &countedACLs{Client: connectAs(t, root, daemonPayload)}
	nodes := map[string]coord.ACL{"/": listable, "/nimbo": nil, "/nimbo/head": nil, "/errors/gone/bolt/e1": nil, "/secretkeys/NIMBUS/gone/0": nil}
	for i := range blobs {
		nodes[fmt.Sprint("/nimbo/blobs/", i)] = nil
	}
	succeed(t, coord.MakeDirs(t.Context(), open, "/foreign"))
	for node := range nodes {
		succeed(t, coord.MakeDirs(t.Context(), open, node))
	}

	strict := conf.Map{"storm.nimbus.zookeeper.acls.fixup": false}
	succeed(t, enforce(t, zk, conf.Map{"storm.zookeeper.auth.scheme": nil}))
	succeed(t, enforce(t, zk, conf.Map{"storm.nimbus.zookeeper.acls.check": false}))
	if err := enforce(t, zk, strict); !errors.Is(err, ErrInsecure) || !strings.Contains(err.Error(), root) {
		t.Errorf("without fixup: %v", err)
	}
	_, err := open.Children(t.Context(), "/")
	succeed(t, err)

	succeed(t, enforce(t, zk, nil))
	wantACLs(t, zk, nodes)
	_, err = open.Get(t.Context(), "/foreign")
	succeed(t, err)

	zk.reads.Store(0)
	succeed(t, enforce(t, zk, strict))
	if n := zk.reads.Load(); n >= blobs {
		t.Errorf("checking a sound tree read %d ACLs", n)
	}
	const other = "storm:another"
	if err := enforce(t, connectAs(t, root, other), conf.Map{"storm.zookeeper.auth.payload": other}); !errors.Is(err, ErrInsecure) {
		t.Errorf("with another password: %v", err)
	}
}

func TestRepairGivesEachNodeItsGrants(t *testing.T) {
	root := testbed.Root(t)
	open, zk := connectAs(t, root, ""), connectAs(t, root, daemonPayload)
	read, full := coord.ACL{workerID: coord.ReadOnly}, coord.ACL{workerID: coord.Full}
	nodes := map[string]coord.ACL{
		"/storms": listable, "/storms/t": read, "/assignments/t": read, "/credentials/t": read, "/logconfigs/t": read,
		"/workerbeats/t": full, "/backpressure/t": full, "/errors/t/bolt": full, "/profilerconfigs/t": nil,
		"/secretkeys/DRPC/t": nil, "/secretkeys/DRPC/t/0": {drpcID: coord.ReadOnly}, "/secretkeys/SUPERVISOR/t/0": nil,
	}
	for node := range nodes {
		succeed(t, coord.MakeDirs(t.Context(), open, node))
	}
	succeed(t, coord.MakeDirs(t.Context(), open, "/credentials/unknown", "/supervisors"))
	succeed(t, zk.SetACL(t.Context(), "/credentials/unknown", coord.ACL{coord.Anyone: coord.Full, workerID: coord.ReadOnly}))
	succeed(t, zk.SetACL(t.Context(), "/credentials/t", coord.ACL{daemonID: coord.Full, drpcID: coord.ReadOnly}))
	succeed(t, zk.SetACL(t.Context(), "/supervisors", coord.ACL{daemonID: coord.Full, superID: coord.Full}))
	nodes["/credentials/unknown"], nodes["/supervisors"] = read, coord.ACL{superID: coord.Full}

	a := &audit{zk: zk, repair: true, daemon: coord.ACL{daemonID: coord.Full}, super: superID, drpc: drpcID, topologies: map[string]string{"t": workerID}}
	succeed(t, a.run(t.Context()))
	wantACLs(t, zk, nodes)
}
