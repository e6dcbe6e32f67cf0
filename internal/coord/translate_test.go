package coord

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func wantDefinite(t *testing.T, err, kind error) {
	t.Helper()
	want(t, err, kind)
	if errors.Is(err, ErrUnavailable) {
		t.Fatalf("%v passes for an outage", err)
	}
}

func TestHardQuotaIsNamedAndDefinite(t *testing.T) {
	t.Parallel()
	root, server := testbed.Root(t), testbed.ZooKeeper(t).Addrs()[0]
	c := newTree(t, Connect(configFor(root, server)))
	c.do(Create("/a", nil))
	// These are the nodes that zkCli.sh's setquota makes.
	quotas := newTree(t, Connect(configFor("/zookeeper/quota"+root, server)))
	quotas.do(Create("/zookeeper_limits", []byte("count=-1,bytes=-1=;byteHardLimit=100;countHardLimit=3")))
	quotas.do(Create("/zookeeper_stats", []byte("count=0,bytes=0")))
	c.do(Create("/b", nil))

	err := c.Multi(t.Context(), Set("/a", []byte("x"), 0), Create("/c", nil), Delete("/b", 0))
	wantDefinite(t, err, ErrQuota)
	if !Create("/c", nil).Caused(err) || !strings.Contains(err.Error(), "hard quota") {
		t.Errorf("%v does not name the node and the quota", err)
	}
	err = c.Multi(t.Context(), Check("/a", 0), Set("/a", make([]byte, 101), 0))
	wantDefinite(t, err, ErrQuota)
	if Check("/a", 0).Caused(err) {
		t.Error("the quota passes for a change to the node")
	}
	c.holds("/a", "", 0)
	c.lists("/", "a", "b")

	below := newTree(t, Connect(configFor(root+"/new", server)))
	wantDefinite(t, below.Multi(t.Context(), Create("/a", nil)), ErrQuota)
}

func TestOnlyAnAnswerOfNoIsDefinite(t *testing.T) {
	coded := func(code int) error { return fmt.Errorf("unknown error: %d", code) }
	for _, err := range []error{zk.ErrBadArguments, coded(-6), coded(-120), coded(-124)} {
		wantDefinite(t, translate(err), errRefused)
	}
	for _, err := range []error{zk.ErrSessionMoved, coded(-119), coded(-127)} {
		want(t, translate(err), errIgnored)
	}
	for _, cause := range []error{zk.ErrConnectionClosed, zk.ErrSessionExpired, coded(-1), coded(-4), coded(-5), coded(-7)} {
		err := translate(cause)
		if !errors.Is(err, ErrUnavailable) || errors.Is(err, errIgnored) {
			t.Errorf("%v became %v, though a write may have happened", cause, err)
		}
	}
}
