package security

import (
	"flag"
	"testing"

	"github.com/nimbo-project/nimbo/internal/keystore"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4")
	testbed.Main(m)
}

type (
	settings = map[string]any
	denial   = *wire.AuthorizationException
)

const authorizers = drive.Plugins + "authorizer."

const (
	// workersLogin is the topology's own ZooKeeper payload, which withLogin submits as Storm's client does.
	workersLogin = "workers:their-own-password"
	withLogin    = `{"storm.zookeeper.topology.auth.scheme": "digest", "storm.zookeeper.topology.auth.payload": "` + workersLogin + `"}`
)

var enforced = settings{
	"nimbus.authorizer":                      authorizers + "SimpleACLAuthorizer",
	"nimbus.admins":                          []string{"admin"},
	"nimbus.supervisor.users":                []string{"supervisor"},
	"storm.blobstore.acl.validation.enabled": true,
}

// site is a cluster with ZooKeeper authentication, DIGEST-MD5 and ACLs, and its Nimbo.
type site struct {
	*drive.Cluster
	t     *testing.T
	nimbo *testbed.Nimbo
}

// newSite makes the test parallel, and starts a leader.
func newSite(t *testing.T, overrides ...settings) *site {
	s := emptySite(t)
	s.start(overrides...)
	return s
}

func emptySite(t *testing.T) *site {
	t.Parallel()
	s := &site{Cluster: drive.NewCluster(t), t: t}
	s.LockZooKeeper()
	s.Settings = testbed.With(s.Settings, enforced, drive.Digest(t, "nimbus", "admin", "alice", "bob", "ui"))
	return s
}

// start runs a leader in place of the one before.
func (s *site) start(overrides ...settings) {
	s.t.Helper()
	if s.nimbo != nil {
		s.nimbo.Terminate()
	}
	s.nimbo = s.Nimbo(overrides...)
	s.nimbo.Start()
	s.as("admin").AwaitLead()
}

func (s *site) as(user string) *drive.Client {
	s.t.Helper()
	return drive.DialAs(s.t, s.nimbo.Addr, user)
}

func (s *site) await(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, drive.Patience, what, cond)
}

// showing returns the options of a TLS client that trusts the authority. Its own certificate may be nil.
func showing(t *testing.T, ca, own *testbed.Certificate) rpc.Options {
	t.Helper()
	files := keystore.Files{Truststore: ca.PEM}
	if own != nil {
		files.Cert, files.Key = own.PEM, own.KeyPEM
	}
	return rpc.Options{TLS: must(files.Client(true))(t)}
}

// must ends the test on a call's error, and otherwise gives its result.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		drive.Must(t, err)
		return value
	}
}

func failure[T any](_ T, err error) error { return err }

const read, write = 1, 2

// granting returns an ACL of one entry.
func granting(user string, rights int32) *wire.SettableBlobMeta {
	return &wire.SettableBlobMeta{Acl: []*wire.AccessControl{{Type: wire.AccessControlType_USER, Name: &user, Access: rights}}}
}

// whoIs returns the local name under which a client's calls are made, as a new blob's ACL shows it.
func whoIs(t *testing.T, c *drive.Client) string {
	t.Helper()
	c.Put("whose", nil)
	name := c.Meta("whose").Settable.Acl[0].GetName()
	drive.Must(t, c.DeleteBlob(t.Context(), "whose"))
	return name
}
