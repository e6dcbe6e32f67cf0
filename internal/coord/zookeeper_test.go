package coord

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// shortSession is soon over, yet outlasts a hiccup of a busy machine.
const shortSession = 3 * time.Second

// proxied returns a client behind a proxy and one that goes straight to the server. The tree has the node /a.
func proxied(t *testing.T, session time.Duration) (c, direct tree, proxy *testbed.Proxy) {
	t.Parallel()
	root, server := testbed.Root(t), testbed.ZooKeeper(t).Addrs()[0]
	direct = newTree(t, Connect(configFor(root, server)))
	direct.do(Create("/a", nil))
	proxy = testbed.NewProxy(t, server)
	config := configFor(root, proxy.Addr())
	config.SessionTimeout = session
	c = newTree(t, Connect(config))
	c.holds("/a", "", 0)
	return c, direct, proxy
}

func TestLostReplyIsUncertain(t *testing.T) {
	c, direct, proxy := proxied(t, soon)
	session := c.session()
	for name, giveUp := range map[string]func(context.CancelFunc){
		"/broken":    func(context.CancelFunc) { proxy.Cut() },
		"/cancelled": func(cancel context.CancelFunc) { cancel() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		landed, result := must(direct.Watch(ctx, name)), make(chan error)
		proxy.DropReplies()
		go func() { result <- c.Multi(ctx, Create(name, nil)) }()
		fires(t, landed)
		giveUp(cancel)
		want(t, <-result, ErrUncertain)
		cancel()
		proxy.Heal()
		c.holds(name, "", 0)
	}
	if c.session() != session {
		t.Error("the session did not survive")
	}
}

func TestWriteNeverLandsUnderALaterSession(t *testing.T) {
	c, direct, proxy := proxied(t, shortSession)
	c.do(Create("/eph", nil).Ephemeral())
	old := must(c.Client.(*zooKeeper).await(t.Context()))
	lost := must(c.Watch(t.Context(), "/a"))
	proxy.Blackhole()
	want(t, c.Multi(t.Context(), Create("/a/sent", nil)), ErrUnavailable)
	fires(t, lost)

	// These callers took the session just before the loss, so their writes wait in the library's queue.
	results := make(chan error)
	for i := range 40 {
		go func() {
			results <- errorOf(old.conn.Multi(old.owner.request(Create(fmt.Sprint("/a/", i), nil), ACL{Anyone: Full})))
		}()
	}
	testbed.Eventually(t, soon, "the session to expire", func() bool { return !direct.exists("/eph") })
	proxy.Heal()
	for range 40 {
		if <-results == nil {
			t.Error("a write of the expired session succeeded")
		}
	}
	c.do(Set("/a", nil, 0))
	if c.session() == old.id {
		t.Error("the session is the same")
	}
	c.lists("/a")
}

func TestWatchesWakeOnDisconnectionAndWorkAfterIt(t *testing.T) {
	for name, session := range map[string]time.Duration{"same session": soon, "new session": shortSession} {
		t.Run(name, func(t *testing.T) {
			c, direct, proxy := proxied(t, session)
			c.do(Create("/eph", nil).Ephemeral())
			watchAll := func() []<-chan struct{} {
				ctx := t.Context()
				return []<-chan struct{}{must(c.Watch(ctx, "/a")), must(c.Watch(ctx, "/a/b")), must(c.WatchChildren(ctx, "/a"))}
			}
			id, watches := c.session(), watchAll()
			proxy.Cut()
			for _, watch := range watches {
				fires(t, watch)
			}
			expires := session == shortSession
			testbed.Eventually(t, soon, "the session to expire", func() bool { return !expires || !direct.exists("/eph") })
			proxy.Heal()

			watches = watchAll()
			c.holds("/a", "", 0)
			for _, watch := range watches {
				quiet(t, watch)
			}
			direct.do(Set("/a", nil, 0), Create("/a/b", nil))
			for _, watch := range watches {
				fires(t, watch)
			}
			if (c.session() != id) != expires || c.exists("/eph") == expires {
				t.Errorf("session %x became %x, and its node exists: %t", id, c.session(), c.exists("/eph"))
			}
		})
	}
}

func TestCloseEndsTheSessionButSparesASuccessorsNode(t *testing.T) {
	c, direct, _ := proxied(t, soon)
	c.do(Create("/a/mine", nil).Ephemeral(), Create("/a/taken", nil).Ephemeral())
	want(t, Announce(t.Context(), direct, "/a/taken", nil), nil)
	want(t, c.Close(), nil)
	testbed.Eventually(t, soon/2, "the node to go", func() bool { return !direct.exists("/a/mine") })
	direct.lists("/a", "taken")
}

func TestRestartedAndOlderEnsemble(t *testing.T) {
	t.Parallel()
	ensemble := testbed.NewEnsemble(t, 1)
	config := configFor("", ensemble.Addrs()...)
	config.SessionTimeout, config.Patience = 4*time.Second, 4*soon
	c := newTree(t, Connect(config))
	c.do(Create("/a", []byte("old")))
	ensemble.Stop(0)
	snapshot := ensemble.Snapshot()
	ensemble.Start(0)
	c.holds("/a", "old", 0)
	for range 20 {
		c.do(Set("/a", []byte("new"), AnyVersion))
	}
	session := c.session()

	ensemble.Stop(0)
	ensemble.Restore(snapshot)
	ensemble.Start(0)
	c.holds("/a", "old", 0)
	if c.session() == session {
		t.Error("a session that saw later state goes on")
	}
}

func TestBadServerBesideAGoodOne(t *testing.T) {
	t.Parallel()
	good := testbed.ZooKeeper(t).Addrs()[0]
	mute := testbed.NewProxy(t, good)
	mute.Blackhole()
	// The resolver refuses a name with an empty label without asking anybody.
	for _, bad := range []string{mute.Addr(), "no..such..host:2181"} {
		var clients []tree
		for range 8 { // each tries the servers in a random order
			clients = append(clients, newTree(t, Connect(configFor(testbed.Root(t), bad, good))))
		}
		for _, c := range clients {
			c.do(Create("/n-", nil).Sequential())
		}
	}
}

func TestErrorsAfterPatienceArePromptAndNameTheServers(t *testing.T) {
	t.Parallel()
	proxy := testbed.NewProxy(t, testbed.ZooKeeper(t).Addrs()[0])
	proxy.Cut()
	config := configFor(testbed.Root(t), proxy.Addr())
	config.Patience = time.Second
	began, c := time.Now(), newTree(t, Connect(config))
	wantUnsent(t, errorOf(c.Session(t.Context())))
	if waited := time.Since(began); waited < config.Patience {
		t.Errorf("the first call gave up after %v", waited)
	}

	// Calls that each waited again would run into this deadline, and report it instead.
	ctx, cancel := context.WithTimeout(t.Context(), 3*config.Patience)
	defer cancel()
	for _, err := range []error{
		errorOf(c.Get(ctx, "/a")), errorOf(c.Children(ctx, "/a")), errorOf(c.Watch(ctx, "/a")),
		errorOf(c.WatchChildren(ctx, "/a")), c.Sync(ctx), c.Multi(ctx, Create("/a", nil)),
	} {
		wantUnsent(t, err)
		if !strings.Contains(err.Error(), proxy.Addr()) || !strings.Contains(err.Error(), "refused") {
			t.Errorf("%q lacks the server or the cause", err)
		}
	}
	proxy.Heal()
	testbed.Eventually(t, soon, "a connection", func() bool { return errors.Is(errorOf(c.Get(t.Context(), "/a")), ErrNoNode) })
}
