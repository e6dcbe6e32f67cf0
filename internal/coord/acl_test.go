package coord

import (
	"errors"
	"io"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func as(t *testing.T, digest, root, server string) tree {
	config := configFor(root, server)
	config.Digest = digest
	return newTree(t, Connect(config))
}

func TestCreatedNodesAdmitOnlyTheCreatorAndItsGrants(t *testing.T) {
	t.Parallel()
	ctx, root, server := t.Context(), testbed.Root(t)+"/storm", testbed.ZooKeeper(t).Addrs()[0]
	const daemonDigest, workerDigest = "storm:a:é", "worker:b"
	daemon, worker, identity := as(t, daemonDigest, root, server), as(t, workerDigest, root, server), DigestIdentity(workerDigest)
	daemon.do(Create("/private", nil).Grant("", Full),
		Create("/read", []byte("x")).Grant(identity, ReadOnly), Create("/write", nil).Grant(identity, Full))

	worker.holds("/read", "x", 0)
	worker.do(Create("/write/beat", nil))
	want(t, worker.Multi(ctx, Set("/read", nil, AnyVersion)), ErrDenied)
	want(t, errorOf(worker.Get(ctx, "/private")), ErrDenied)
	for _, digest := range []string{"", "storm:wrong"} {
		stranger := as(t, digest, root, server)
		want(t, errorOf(stranger.Get(ctx, "/read")), ErrDenied)
		want(t, errorOf(stranger.Children(ctx, "/")), ErrDenied)
		want(t, stranger.Multi(ctx, Create("/mine", nil)), ErrDenied)
	}

	acl := must(daemon.ACL(ctx, "/read"))
	if !maps.Equal(acl, ACL{DigestIdentity(daemonDigest): Full, identity: ReadOnly}) {
		t.Errorf("ACL = %v", acl)
	}
	want(t, daemon.SetACL(ctx, "/private", acl), nil)
	worker.holds("/private", "", 0)
	want(t, daemon.SetACL(ctx, "/private", ACL{"nonsense:x": Full}), errBadACL)
}

func TestGrantDoesNothingWithoutAuthentication(t *testing.T) {
	t.Parallel()
	c := as(t, "", testbed.Root(t), testbed.ZooKeeper(t).Addrs()[0])
	c.do(Create("/a", nil).Grant(DigestIdentity("u:p"), ReadOnly))
	if acl := must(c.ACL(t.Context(), "/a")); !maps.Equal(acl, ACL{Anyone: Full}) {
		t.Errorf("ACL = %v", acl)
	}
}

func TestRefusedCredentialsEndTheConnection(t *testing.T) {
	client, server := net.Pipe()
	go func() {
		_, _ = server.Read(make([]byte, 100))
		_, _ = io.WriteString(server, "\x00\x00\x00\x10"+"\xff\xff\xff\xfc"+strings.Repeat("\x00", 8)+"\xff\xff\xff\x8d") // AuthFailed
	}()
	socket := &handshake{Conn: client}
	if socket.finish("storm:secret") || !strings.Contains(socket.failure().Error(), "storm.zookeeper.auth.scheme") {
		t.Errorf("failure = %v", socket.failure())
	}
	want(t, errorOf(socket.Write([]byte("request"))), io.ErrClosedPipe)
}

func TestNoRequestOvertakesTheCredentials(t *testing.T) {
	t.Parallel()
	proxy := testbed.NewProxy(t, testbed.ZooKeeper(t).Addrs()[0])
	config := configFor(testbed.Root(t), proxy.Addr())
	config.Digest, config.SessionTimeout = "storm:secret", shortSession
	c := newTree(t, Connect(config))
	c.do(Create("/a", nil))

	// These go straight to the library, so they wait in its queue while it reconnects.
	first := must(c.Client.(*zooKeeper).await(t.Context()))
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for !first.over.Load() && t.Context().Err() == nil {
				if _, _, err := first.conn.Get(config.Root + "/a"); errors.Is(translate(err), ErrDenied) {
					t.Error("a request went out before the credentials")
					return
				}
			}
		})
	}
	for range 3 {
		proxy.Cut()
		// No watch tells of the loss, because the library's restoring of one would race with the readers' replies.
		for first.up.Load() {
			time.Sleep(time.Millisecond)
		}
		proxy.Heal()
		c.holds("/a", "", 0)
	}
	proxy.Cut()
	readers.Wait()
	proxy.Heal()
	c.holds("/a", "", 0)
	if c.session() == first.id {
		t.Error("the session did not expire")
	}
}
