package rpc

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestConnGivesUpOnASilentServer(t *testing.T) {
	address := listen(t).Addr().String()
	soon, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	conn := dial(t, address, Options{})
	if _, err := wire.NewNimbusClient(conn).GetLeader(soon); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled call: %v", err)
	}

	conn = dial(t, address, Options{Timeout: 20 * time.Millisecond})
	for range 2 {
		_, err := wire.NewNimbusClient(conn).GetLeader(t.Context())
		if !errors.Is(err, os.ErrDeadlineExceeded) || !errors.Is(err, ErrBroken) || conn.Err() == nil {
			t.Errorf("timed-out call: %v", err)
		}
	}
}

func TestConnSurvivesAContextThatEndedBeforeTheCall(t *testing.T) {
	c := start(t, &Server{}, handler{}).client()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.UploadBlobChunk(ended, "", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	check(t, c.UploadBlobChunk(t.Context(), "", nil))
}

func TestConnRejectsBadReplies(t *testing.T) {
	result := &wire.NimbusGetNimbusConfResult{Success: new("{}")}
	good := frame(t, thrift.REPLY, "getNimbusConf", 1, result)
	for want, reply := range map[string][]byte{
		"closed by the server":  nil,
		"unexpected EOF":        good[:len(good)-1],
		"limit of 1000 bytes":   framed(make([]byte, 1001)),
		"speaks HTTP":           []byte("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"number 2, want":        frame(t, thrift.REPLY, "getNimbusConf", 2, result),
		"bad reply to getNimbu": framed(good[frameHeader : len(good)-3]),
	} {
		l := listen(t)
		conn := dial(t, l.Addr().String(), Options{MaxFrame: 1000})
		server, err := l.Accept()
		check(t, err)
		_, err = server.Write(reply)
		check(t, errors.Join(err, server.(*net.TCPConn).CloseWrite()))
		_, err = wire.NewNimbusClient(conn).GetNimbusConf(t.Context())
		if !errors.Is(err, ErrBroken) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a broken connection and %q", err, want)
		}
		server.Close()
	}
}
