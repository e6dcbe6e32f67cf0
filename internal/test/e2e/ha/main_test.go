package ha

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for sessions to expire, so more of them fit than there are cores. -parallel overrides it.
	_ = flag.Set("test.parallel", "10")
	testbed.Main(m)
}

const mib = 1 << 20

// undeclared is how a call fails when Storm's interface has no exception for the cause.
type undeclared = thrift.TApplicationException

var (
	// shortSession is as short as is safe on a loaded machine.
	shortSession = map[string]any{"storm.zookeeper.session.timeout": 4000, "storm.zookeeper.connection.timeout": 4000}
	// longSession outlasts a test. The session of the election stays short.
	longSession = map[string]any{"storm.zookeeper.session.timeout": 60_000}
	noRetention = []string{"-c", "nimbo.store.retention.secs=0"}
)

// bed is a cluster, with the means to break it and to run commands on it.
type bed struct {
	*drive.Cluster
	t testing.TB
}

// node is a Nimbo and a connection to its latest run.
type node struct {
	*testbed.Nimbo
	*drive.Client
	Addr string
	t    testing.TB
}

// newBed also makes the test parallel.
func newBed(t *testing.T) *bed {
	t.Parallel()
	return bedOn(t, testbed.ZooKeeper(t))
}

// newPrivateBed is newBed with a ZooKeeper that can be stopped.
func newPrivateBed(t *testing.T) *bed {
	t.Parallel()
	return bedOn(t, testbed.NewEnsemble(t, 1))
}

func bedOn(t testing.TB, ensemble *testbed.Ensemble) *bed {
	b := &bed{drive.NewClusterOn(t, ensemble, testbed.AnyS3(t)), t}
	b.Settings = testbed.With(b.Settings, shortSession)
	return b
}

func (b *bed) await(what string, cond func() bool) {
	b.t.Helper()
	testbed.Eventually(b.t, drive.Patience, what, cond)
}

// prepare returns a Nimbo that is not running.
func (b *bed) prepare(overrides ...map[string]any) *node {
	n := b.Nimbo(overrides...)
	return &node{Nimbo: n, Addr: n.Addr, t: b.t}
}

// leader starts a Nimbo and waits until it leads.
func (b *bed) leader(overrides ...map[string]any) *node {
	b.t.Helper()
	n := b.prepare(overrides...)
	n.start()
	n.awaitLead()
	return n
}

// follower starts a Nimbo and waits until it has joined.
func (b *bed) follower(overrides ...map[string]any) *node {
	b.t.Helper()
	n := b.prepare(overrides...)
	n.start()
	b.awaitJoined(n)
	return n
}

func (b *bed) awaitJoined(n *node) {
	b.t.Helper()
	b.await(n.Addr+" to join", func() bool {
		_, member := b.Znodes("/nimbo/members")["/nimbo/members/"+n.Addr]
		return member && b.latchOf(n) != "" && b.registration(n).Owner != 0
	})
}

// latchOf returns the path of a Nimbo's place in the election, or "".
func (b *bed) latchOf(n *node) string {
	for path, znode := range b.Znodes("/leader-lock") {
		if strings.HasPrefix(string(znode.Data), n.Addr+":") {
			return path
		}
	}
	return ""
}

func (b *bed) registration(n *node) coord.Node {
	return b.Znodes("/nimbuses")["/nimbuses/nimbo@"+n.Addr]
}

// start runs the Nimbo and connects once it answers.
func (n *node) start() {
	n.t.Helper()
	n.Start()
	n.dial()
}

func (n *node) dial() {
	n.t.Helper()
	n.Client = drive.Dial(n.t, n.Addr)
	_, err := n.GetNimbusConf(n.t.Context())
	drive.Must(n.t, err)
}

// crash is kill -9.
func (n *node) crash() { n.Nimbo.Kill() }

func (n *node) awaitLead() {
	n.t.Helper()
	testbed.Eventually(n.t, drive.Patience, n.Addr+" to lead", n.Leads)
}

// awaitWrites stores a new blob as soon as the Nimbo takes it.
func (n *node) awaitWrites(key string) {
	n.t.Helper()
	testbed.Eventually(n.t, drive.Patience, n.Addr+" to store again", func() bool { return n.TryPut(key, []byte(key)) == nil })
	drive.SameBytes(n.t, key, n.Get(key), []byte(key))
}

// files returns the paths of the local copies and spool files that match a pattern.
func (n *node) files(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(n.Dir, "blobs", "nimbo", pattern))
	drive.Must(n.t, err)
	return slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == "lock" })
}

func (n *node) copies() []string { return n.files("0*") }

// refuses checks that a command exits with status 1, and says each of the phrases.
func (n *node) refuses(words string, args []string, phrases ...string) {
	n.t.Helper()
	out := n.Try(words, args...)
	drive.Equal(n.t, "exit status of "+words, out.Status, 1)
	drive.Mentions(n.t, out.Stderr, phrases...)
}

func decode[T any](t testing.TB, out testbed.Output) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(out.Stdout), &value); err != nil {
		t.Fatalf("%v in %+v", err, out)
	}
	return value
}

func (n *node) status() nimbus.Status {
	n.t.Helper()
	return decode[nimbus.Status](n.t, n.Try("status --json"))
}

// zooKeeperProxy returns a proxy and the settings that use it.
func (b *bed) zooKeeperProxy() (*testbed.Proxy, map[string]any) {
	proxy := testbed.NewProxy(b.t, b.ZooKeeper.Addrs()[0])
	return proxy, map[string]any{"storm.zookeeper.servers": []string{proxy.Addr()}}
}

// s3Proxy returns a proxy and the settings that use it.
func (b *bed) s3Proxy() (*testbed.S3Proxy, map[string]any) {
	proxy := testbed.NewS3Proxy(b.t, b.S3)
	return proxy, map[string]any{"nimbo.s3.endpoint": proxy.Endpoint}
}

// A hold keeps requests from the bucket until release.
type hold struct {
	b       *bed
	reached chan struct{}
	release func()
}

func (b *bed) hold(proxy *testbed.S3Proxy, match func(*http.Request) bool) hold {
	reached, released := make(chan struct{}), make(chan struct{})
	reach, release := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(released) })
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if match(r) {
			reach()
			<-released
		}
		return testbed.Pass
	})
	b.t.Cleanup(release)
	return hold{b, reached, release}
}

func (h hold) await() {
	h.b.t.Helper()
	select {
	case <-h.reached:
	case <-time.After(drive.Patience):
		h.b.t.Fatal("the request to hold never came")
	}
}

func putsObject(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/objects/")
}

func getsObject(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/objects/")
}

// inBackground returns a function that waits for the call's result.
func inBackground(call func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}

// whileStopped restarts a private ZooKeeper, and gives the test a new session on it.
func (b *bed) whileStopped(do func()) {
	location := b.ZK.Location()
	_ = b.ZK.Close()
	b.ZooKeeper.Stop(0)
	do()
	b.ZooKeeper.Start(0)
	zk := coord.Connect(coord.Config{
		Location: location, SessionTimeout: 20 * time.Second, Patience: drive.Patience, Log: slog.New(slog.DiscardHandler),
	})
	b.t.Cleanup(func() { _ = zk.Close() })
	b.ZK = zk
}

// loseZooKeeper deletes all of the cluster's nodes. No Nimbo may be running.
func (b *bed) loseZooKeeper() {
	b.t.Helper()
	names, err := b.ZK.Children(b.t.Context(), "/")
	drive.Must(b.t, err)
	for _, name := range names {
		drive.Must(b.t, coord.DeleteTree(b.t.Context(), b.ZK, "/"+name))
	}
}

// blob is all that a client can learn of one.
type blob struct {
	content string
	version int64
	meta    string
}

func describeContent(data []byte) string {
	return fmt.Sprintf("%.20q, SHA-256 %x", data, sha256.Sum256(data))
}

// contents returns every blob, by key.
func (n *node) contents() map[string]blob {
	n.t.Helper()
	all := map[string]blob{}
	for _, key := range n.Keys() {
		data, meta := n.Get(key), n.Meta(key)
		settable, err := json.Marshal(meta.Settable)
		drive.Must(n.t, err)
		all[key] = blob{describeContent(data), meta.Version, string(settable)}
	}
	return all
}

// populate leaves the blobs "kept" and "updated", and a history with each kind of commit in it.
func (n *node) populate() {
	n.t.Helper()
	n.Put("kept", []byte("kept"))
	n.Run("blobstore set-acl kept --set u:alice:r")
	for _, key := range []string{"updated", "deleted"} {
		n.Put(key, []byte("first"))
		n.Update(key, []byte("second"))
	}
	drive.Must(n.t, n.DeleteBlob(n.t.Context(), "deleted"))
	n.Update("updated", []byte("third"))
}
