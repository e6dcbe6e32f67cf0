package coord

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// nameServer gives one address for every name, or none. It answers over pipes, so no query leaves the process.
type nameServer struct {
	address atomic.Pointer[[4]byte]
	denials atomic.Int32
}

func (n *nameServer) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go n.answer(server)
		return client, nil
	}}
}

func (n *nameServer) answer(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	var query dnsmessage.Message
	if query.Unpack(must(io.ReadAll(io.LimitReader(conn, int64(size))))) != nil {
		return
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
	if address, question := n.address.Load(), query.Questions[0]; address == nil {
		reply.RCode = dnsmessage.RCodeNameError
		n.denials.Add(1)
	} else if question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 3600},
			Body:   &dnsmessage.AResource{A: *address},
		}}
	}
	packed := must(reply.Pack())
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
}

// A rescheduled pod's name stops resolving, and then comes back with another address.
func TestSessionFollowsAChangedDNSAnswer(t *testing.T) {
	t.Parallel()
	server := testbed.ZooKeeper(t).Addrs()[0]
	_, port, err := net.SplitHostPort(server)
	want(t, err, nil)
	oldPlace := testbed.NewProxyAt(t, net.JoinHostPort("127.0.0.2", port), server)

	var dns nameServer
	dns.address.Store(&[4]byte{127, 0, 0, 2})
	config := configFor(testbed.Root(t), net.JoinHostPort("zookeeper.test.", port))
	config.resolver = dns.resolver()
	c := newTree(t, Connect(config))
	c.do(Create("/eph", []byte("mine")).Ephemeral())
	session, lost := c.session(), must(c.Watch(t.Context(), "/eph"))

	dns.address.Store(nil)
	oldPlace.Cut()
	fires(t, lost)
	testbed.Eventually(t, soon, "the name to be looked up again", func() bool { return dns.denials.Load() > 0 })

	dns.address.Store(&[4]byte{127, 0, 0, 1})
	c.holds("/eph", "mine", 0)
	if c.session() != session {
		t.Error("the session did not survive")
	}
}
