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

// nameServer gives the same addresses for every name, or none. It answers over pipes, so no query leaves the process.
type nameServer struct {
	addresses atomic.Pointer[[][4]byte]
	denials   atomic.Int32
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
	if addresses, question := n.addresses.Load(), query.Questions[0]; addresses == nil {
		reply.RCode = dnsmessage.RCodeNameError
		n.denials.Add(1)
	} else if question.Type == dnsmessage.TypeA {
		for _, address := range *addresses {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 3600},
				Body:   &dnsmessage.AResource{A: address},
			})
		}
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
	dns.addresses.Store(&[][4]byte{{127, 0, 0, 2}})
	config := configFor(testbed.Root(t), net.JoinHostPort("zookeeper.test.", port))
	config.resolver = dns.resolver()
	c := newTree(t, Connect(config))
	c.do(Create("/eph", []byte("mine")).Ephemeral())
	session, lost := c.session(), must(c.Watch(t.Context(), "/eph"))

	dns.addresses.Store(nil)
	oldPlace.Cut()
	fires(t, lost)
	testbed.Eventually(t, soon, "the name to be looked up again", func() bool { return dns.denials.Load() > 0 })

	dns.addresses.Store(&[][4]byte{{127, 0, 0, 1}})
	c.holds("/eph", "mine", 0)
	if c.session() != session {
		t.Error("the session did not survive")
	}
}

// A server that is outside the quorum accepts and closes.
func TestEachAddressOfANameIsTried(t *testing.T) {
	t.Parallel()
	_, port, err := net.SplitHostPort(testbed.ZooKeeper(t).Addrs()[0])
	want(t, err, nil)
	outsider := must(net.Listen("tcp", net.JoinHostPort("127.0.0.3", port)))
	defer outsider.Close()
	var accepted atomic.Int32
	go func() {
		for conn, err := outsider.Accept(); err == nil; conn, err = outsider.Accept() {
			accepted.Add(1)
			conn.Close()
		}
	}()

	var dns nameServer
	dns.addresses.Store(&[][4]byte{{127, 0, 0, 3}, {127, 0, 0, 1}})
	config := configFor(testbed.Root(t), net.JoinHostPort("zookeeper.test.", port))
	config.resolver = dns.resolver()
	newTree(t, Connect(config)).do(Create("/a", nil))
	if accepted.Load() == 0 {
		t.Error("the first address was not tried")
	}
}
