package client

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func TestSeedAddresses(t *testing.T) {
	got, err := addresses(Config{Seeds: []string{"a", " b:1", "::1", "[::1]", "[::1]:2"}, Port: 7})
	if want := []string{"a:7", "b:1", "[::1]:7", "[::1]:7", "[::1]:2"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, _ := addresses(Config{}); !slices.Equal(got, []string{"localhost:6627"}) {
		t.Errorf("the default is %v", got)
	}
	for _, bad := range []string{"", ":1", "a:0", "a:65536", "a:b", "a,b", "http://a", "http://a:1"} {
		_, err := addresses(Config{Seeds: []string{bad}})
		wantError(t, err, nil, `seed "`+bad+`"`)
	}
}

// silent returns the address of a server that accepts connections and never answers.
func silent(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

func TestDialFindsTheLeaderThroughAFollower(t *testing.T) {
	cl := newCluster(t)
	leader, follower := cl.start(), cl.start()
	c, err := Dial(t.Context(), Config{Seeds: []string{silent(t), follower.address.String()}})
	check(t, err)
	if got := c.idle[0].address; got != leader.address.String() {
		t.Errorf("connected to %s, want %s", got, leader.address)
	}
	check(t, c.Close())
	_, err = c.List(t.Context())
	wantError(t, err, net.ErrClosed, "list")
}

func TestDialNamesEachSeedAndCause(t *testing.T) {
	mute, other := silent(t), newCluster(t).start("getLeader", "getClusterInfo").address.String()
	_, err := Dial(t.Context(), Config{Seeds: []string{mute, other}, Timeout: 500 * time.Millisecond})
	wantError(t, err, ErrUnavailable, mute+": ")
	wantError(t, err, ErrUnavailable, other+": Unknown function getClusterInfo")
}

func TestDialWaitsForAnElection(t *testing.T) {
	cl := newCluster(t)
	cl.on("getLeader", 1, func() error { return errors.New(": no leader yet") })
	cl.dial(cl.start())
	if n := cl.count("getLeader"); n != 2 {
		t.Errorf("asked %d times", n)
	}
}

func TestStorm10(t *testing.T) {
	cl := newCluster(t)
	cl.start("getLeader", "getTopologySummaries")
	c := cl.dial(cl.start("getLeader", "getTopologySummaries"))
	got, err := c.Topologies(t.Context())
	if want := []Topology{{Name: "a", ID: "a-1", Owner: "alice"}, {Name: "b", Uptime: 61 * time.Second}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	check(t, c.Kill(t.Context(), "a", 0))
}

func TestErrors(t *testing.T) {
	cl := newCluster(t)
	c, ctx := cl.dial(cl.start()), t.Context()
	cl.put("k", nil)
	_, err := c.Download(ctx, "nope", io.Discard)
	wantError(t, err, ErrNotFound, `download "nope": no such blob`)
	_, err = c.Stat(ctx, "secret")
	wantError(t, err, ErrDenied, "no READ access")
	wantError(t, c.Create(ctx, "k", strings.NewReader(""), CreateOptions{}), ErrExists, `create "k"`)
	wantError(t, c.Create(ctx, "n", nil, CreateOptions{ReplicationFactor: -2}), nil, "out of range")
	wantError(t, c.Delete(ctx, "a-stormjar.jar"), ErrInUse, "topology a is active")
	wantError(t, c.Kill(ctx, "z", DefaultWait), ErrNotAlive, `kill "z"`)
	wantError(t, c.Kill(ctx, "a", -time.Second), nil, "out of range")

	cl.on("deleteBlob", 1, func() error { return errors.New(": the disk is full") })
	wantError(t, c.Delete(ctx, "k"), nil, `delete "k": the disk is full`)
	cl.on("deleteBlob", 1, func() error { return errors.New("") })
	wantError(t, c.Delete(ctx, "k"), nil, "deleteBlob failed; the cause is in the Nimbus log")
}

func TestKillFollowsADeposedLeader(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start()
	c := cl.dial(a)
	cl.on("killTopologyWithOpts", 1, func() error { cl.leader = b; return nil })
	check(t, c.Kill(t.Context(), "a", 1500*time.Millisecond))
	cl.locked(func() {
		if b.wait == nil || *b.wait != 2 {
			t.Errorf("the new leader got the wait %v, want 2", b.wait)
		}
	})
	check(t, c.Kill(t.Context(), "a", DefaultWait))
	cl.locked(func() {
		if b.wait != nil {
			t.Errorf("DefaultWait was sent as %d", *b.wait)
		}
	})
}

func TestDeleteIsSentOnce(t *testing.T) {
	cl := newCluster(t)
	a, b, last := cl.start(), cl.start(), cl.start()
	c := cl.dial(a, b, last)
	cl.locked(func() { _ = cl.failOver(b)() })
	check(t, c.Delete(t.Context(), "after the idle connection died"))

	cl.on("deleteBlob", 1, cl.failOver(last))
	wantError(t, c.Delete(t.Context(), "k"), ErrUnconfirmed, "may or may not")
	if n := cl.count("deleteBlob"); n != 2 {
		t.Errorf("two deletes made %d calls", n)
	}
}

func TestListStartsAgainOnTheNextLeader(t *testing.T) {
	cl := newCluster(t)
	a, b := cl.start(), cl.start()
	want := []string{"a", "b", "c"}
	for _, key := range want {
		cl.put(key, nil)
	}
	c := cl.dial(a, b)
	cl.on("listBlobs", 3, cl.failOver(b))
	var g errgroup.Group
	for range 2 * maxIdleConns {
		g.Go(func() error {
			got, err := c.List(t.Context())
			if !slices.Equal(got, want) {
				t.Errorf("got %v", got)
			}
			return err
		})
	}
	check(t, g.Wait())
}

func TestPatienceIsBounded(t *testing.T) {
	cl := newCluster(t)
	a := cl.start()
	c := cl.dial(a)
	a.crash()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := c.List(ctx)
	wantError(t, err, context.DeadlineExceeded, "")

	c.patience = 100 * time.Millisecond
	_, err = c.List(t.Context())
	wantError(t, err, ErrUnavailable, a.address.String()+": connection refused")
}

func TestSetACLKeepsTheReplicationFactor(t *testing.T) {
	cl := newCluster(t)
	c, acl := cl.dial(cl.start()), ACL{{User: "alice", Rights: Read | Admin}, {Everyone: true, Rights: Read}}
	check(t, c.Create(t.Context(), "k", strings.NewReader(""), CreateOptions{ReplicationFactor: 5}))
	check(t, c.SetACL(t.Context(), "k", acl))
	if info, err := c.Stat(t.Context(), "k"); err != nil || info.ReplicationFactor != 5 || !slices.Equal(info.ACL, acl) {
		t.Errorf("got %+v, %v", info, err)
	}
}

func TestParseACL(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "",
		"USER:alice:ar, Other::-": "u:alice:r-a,o::---",
		"bob:w,rwa,":              "u:bob:-w-,o::rwa",
		"u:zoë@EXAMPLE.COM:":      "u:zoë@EXAMPLE.COM:---",
	} {
		if acl, err := ParseACL(text); err != nil || acl.String() != want {
			t.Errorf("ParseACL(%q) = %q, %v", text, acl, err)
		}
	}
	for text, want := range map[string]string{"g:ops:r": `type "g"`, "u:a:rx": "right 'x'", "u:a:b:r": "4 fields"} {
		_, err := ParseACL(text)
		wantError(t, err, nil, want)
	}
}

func FuzzParseACL(f *testing.F) {
	f.Add("u:alice:rwa, o::r,bob:-, :r")
	f.Fuzz(func(t *testing.T, text string) {
		if acl, err := ParseACL(text); err == nil {
			if again, err := ParseACL(acl.String()); err != nil || !slices.Equal(again, acl) {
				t.Errorf("%q came back as %q, %v", acl, again, err)
			}
		}
	})
}
