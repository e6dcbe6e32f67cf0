package release

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Released clients know five errors by their words, because Storm's interface has no exception for them. Those clients
// cannot be changed, so when a test here fails, change the server and not the phrase.

// causeOf returns the part of a call's error that a released client looks at.
func causeOf(t *testing.T, call string, err error) string {
	t.Helper()
	exception, ok := errors.AsType[thrift.TApplicationException](err)
	if !ok {
		t.Fatalf("%s: got %T (%v), want a TApplicationException", call, err, err)
	}
	cause, ok := strings.CutPrefix(exception.Error(), "Internal error processing "+call+": ")
	if !ok {
		t.Fatalf("%s: the error has another form than clients take apart: %v", call, exception)
	}
	return cause
}

func startsWith(t *testing.T, text, prefix string) {
	t.Helper()
	if !strings.HasPrefix(text, prefix) {
		t.Errorf("%q does not start with %q", text, prefix)
	}
}

// Clients match this phrase as a prefix.
func TestPhraseOfACreateThatLostARace(t *testing.T) {
	t.Parallel()
	_, c := drive.NewCluster(t).Leader()
	session := c.Begin("key")
	c.Put("key", []byte("first"))

	err := c.FinishBlobUpload(t.Context(), session)
	startsWith(t, causeOf(t, "finishBlobUpload", err), "the blob exists")
}

// Clients match this phrase as a prefix.
func TestPhraseOfAnUpdateWhoseBlobWasDeleted(t *testing.T) {
	t.Parallel()
	_, c := drive.NewCluster(t).Leader()
	c.Put("key", []byte("first"))
	session, err := c.BeginUpdateBlob(t.Context(), "key")
	drive.Must(t, err)
	drive.Must(t, c.DeleteBlob(t.Context(), "key"))

	err = c.FinishBlobUpload(t.Context(), session)
	startsWith(t, causeOf(t, "finishBlobUpload", err), "no such blob")
}

func TestPhraseOfAFollower(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	_, leader := cluster.Leader()
	leader.Submit("words", "{}")
	follower := cluster.Nimbo()
	follower.Start()
	c := drive.Dial(t, follower.Addr)
	awaitStore(t, c)

	ctx := t.Context()
	for call, err := range map[string]error{
		"activate":             c.Activate(ctx, "words"),
		"deactivate":           c.Deactivate(ctx, "words"),
		"rebalance":            c.Rebalance(ctx, "words", &wire.RebalanceOptions{}),
		"killTopologyWithOpts": c.KillTopologyWithOpts(ctx, "words", &wire.KillOptions{}),
	} {
		drive.Mentions(t, causeOf(t, call, err), "is not the leader")
	}
}

func TestPhraseOfACommitThatMissedTheBucket(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	s3 := testbed.NewS3Proxy(t, cluster.S3)
	_, c := cluster.Leader(map[string]any{"nimbo.s3.endpoint": s3.Endpoint})
	s3.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/records/") {
			return testbed.Fail
		}
		return testbed.Pass
	})

	err := c.FinishBlobUpload(t.Context(), c.Begin("key"))
	drive.Mentions(t, causeOf(t, "finishBlobUpload", err), "not known to be durable")
}

// Nimbo looks up a commit whose reply was lost in the log, so it is in doubt only after a minute without ZooKeeper, or
// if the log has been trimmed meanwhile. This test trims it.
func TestPhraseOfACommitWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	zk := testbed.NewProxy(t, cluster.ZooKeeper.Addrs()[0])
	_, c := cluster.Leader(map[string]any{"storm.zookeeper.servers": []string{zk.Addr()}})
	// Of all requests to ZooKeeper, only the commit has the ACL in it.
	const user = "the-user-in-the-acl"
	acl := []*wire.AccessControl{{Type: wire.AccessControlType_USER, Name: new(user), Access: 1}}
	session, err := c.BeginCreateBlob(t.Context(), "key", &wire.SettableBlobMeta{Acl: acl})
	drive.Must(t, err)

	zk.DropRepliesAfter(user)
	finished := make(chan error, 1)
	go func() { finished <- c.FinishBlobUpload(t.Context(), session) }()
	testbed.Eventually(t, drive.Patience, "the commit", func() bool { return len(cluster.Znodes("/nimbo/blobs")) > 0 })
	for entry := range cluster.Znodes("/nimbo/log") {
		drive.Must(t, coord.DeleteTree(t.Context(), cluster.ZK, entry))
	}
	zk.Heal()

	drive.Mentions(t, causeOf(t, "finishBlobUpload", <-finished), "the outcome of the write is unknown")
}
