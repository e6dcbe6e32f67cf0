package faults

import (
	"bytes"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// A commitTap forwards connections to ZooKeeper, and can lose the reply to a commit. A proxy that drops replies from
// some moment on nearly always stops a writer at the reads before its commit instead.
type commitTap struct {
	armed atomic.Bool
	seen  atomic.Int64 // commits while armed, of which every third loses its reply
	lost  *tally

	edits      atomic.Pointer[edits] // or nil
	challenges atomic.Int64
}

// edits replace text by text of the same length. They miss what is split between two reads.
type edits struct{ requests, replies *strings.Replacer }

func (tap *commitTap) forwardReplies(client, server net.Conn) {
	defer client.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		reply := buffer[:n]
		if e := tap.edits.Load(); e != nil {
			copy(reply, e.replies.Replace(string(reply)))
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

// listen returns a loopback address that leads to the server.
func (tap *commitTap) listen(t *testing.T, server string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	drive.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go tap.forward(client, server)
		}
	}()
	return listener.Addr().String()
}

func (tap *commitTap) forward(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	go tap.forwardReplies(client, server)
	buffer := make([]byte, 64<<10)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		request := buffer[:n]
		if e := tap.edits.Load(); e != nil {
			copy(request, e.requests.Replace(string(request)))
		}
		if bytes.Contains(request, []byte(`"challenged":true`)) {
			tap.challenges.Add(1)
		}
		// Only a commit sends a record.
		if tap.armed.Load() && bytes.Contains(request, []byte(`"operation":`)) && tap.seen.Add(1)%3 == 1 {
			client.Close()
			tap.lost.add("ZooKeeper")
			_, _ = server.Write(request)
			time.Sleep(time.Second) // ZooKeeper may skip the requests of a closed connection
			return
		}
		if _, err := server.Write(request); err != nil {
			return
		}
	}
}
