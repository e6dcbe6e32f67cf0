package rpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// never is a stall timeout at which nothing is reclaimed during a test, so a call that had to wait would fail.
const never = 24 * time.Hour

// A narrowListener's connections buffer little, so that a reply soon blocks.
type narrowListener struct{ net.Listener }

func (l narrowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		_ = conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
	}
	return conn, err
}

func startNarrow(t *testing.T, s *Server) *bed {
	t.Parallel()
	return startOn(t, s, handler{}, narrowListener{listen(t)})
}

func submitFrame(tb testing.TB, name string, size int) []byte {
	args := &wire.NimbusSubmitTopologyArgs{Name: name, JsonConf: strings.Repeat(" ", size), Topology: &wire.StormTopology{}}
	return frame(tb, thrift.CALL, "submitTopology", 7, args)
}

func heartbeat(size int) *wire.SupervisorWorkerHeartbeats {
	return &wire.SupervisorWorkerHeartbeats{SupervisorID: strings.Repeat("s", size)}
}

func (b *bed) awaitQueue(of *budget, n int) {
	b.tb.Helper()
	eventually(b.tb, strconv.Itoa(n)+" calls to hold or want "+string(of.name), func() bool {
		loans, waiters := of.state()
		return loans+waiters >= n
	})
}

// cutOffCalls ends the calls that would wait for ever.
func (b *bed) cutOffCalls() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = b.Shutdown(ctx)
}

func (b *bed) download(c *wire.NimbusClient, size int) {
	b.tb.Helper()
	for size > 0 {
		chunk, err := c.DownloadBlobChunk(b.tb.Context(), strconv.Itoa(min(size, javaChunk)))
		check(b.tb, err)
		size -= len(chunk)
	}
}

func TestClientsThatNeverReadAChunkDelayNobody(t *testing.T) {
	b := startNarrow(t, &Server{MaxBuffered: 64 << 20, StallTimeout: never})
	for range 200 {
		b.send(downloadFrame(t, javaChunk))
	}
	b.awaitQueue(b.budgets.downloads, 11)
	b.download(b.client(), 2<<20)
	if loans, _ := b.budgets.downloads.state(); loans > 16 {
		t.Errorf("%d chunks are held in a budget for 16", loans)
	}
}

func TestStalledReadersLoseTheirChunks(t *testing.T) {
	b := startNarrow(t, &Server{MaxBuffered: 16 << 20, StallTimeout: 6 * time.Second})
	for range 2 {
		b.send(downloadFrame(t, javaChunk))
	}
	b.awaitQueue(b.budgets.downloads, 2)
	eventually(t, "a whole chunk", func() bool {
		conn := dial(t, b.address, Options{})
		defer conn.Close()
		chunk, _ := wire.NewNimbusClient(conn).DownloadBlobChunk(t.Context(), strconv.Itoa(javaChunk))
		return len(chunk) == javaChunk
	})
	b.awaitLog("limit of 4 MiB for download_buffers")
}

func TestStalledReadersOfLargeRepliesMakeWay(t *testing.T) {
	b := startNarrow(t, &Server{MaxBuffered: 32 << 20})
	for range 12 {
		b.send(frame(t, thrift.CALL, "getTopologyConf", 7, &wire.NimbusGetTopologyConfArgs{ID: "2000000"}))
	}
	b.awaitLog("limit of 6 MiB for reply_buffers")
	if loans, _ := b.budgets.replies.state(); loans > 3 {
		t.Errorf("%d replies are held in a budget for 3", loans)
	}
	conf, err := b.client().GetTopologyConf(t.Context(), "2000000")
	if err != nil || len(conf) != 2_000_000 {
		t.Errorf("got %d bytes and %v", len(conf), err)
	}
}

func TestReplyThatFindsNoRoomIsRefusedByName(t *testing.T) {
	t.Parallel()
	b := start(t, &Server{MaxBuffered: 16 << 20}, handler{})
	b.budgets.replies.timeout = time.Millisecond
	var other loan
	check(t, other.raise(t.Context(), b.budgets.replies, 1<<30))
	c := b.client()
	_, err := c.GetTopologyConf(t.Context(), "2000000")
	wantException(t, err, thrift.INTERNAL_ERROR, "limit of 3 MiB for reply_buffers")
	check(t, c.KillTopology(t.Context(), "the connection lives"))
}

func TestStalledSendersDelayNobody(t *testing.T) {
	beat := frame(t, thrift.CALL, "sendSupervisorWorkerHeartbeats", 7, &wire.NimbusSendSupervisorWorkerHeartbeatsArgs{Heartbeats: heartbeat(30_000)})
	for name, c := range map[string]struct {
		frame  []byte
		budget func(budgets) *budget
	}{
		"huge chunks": {chunkFrame(t, 8_000_000), func(b budgets) *budget { return b.uploads }},
		"chunks":      {chunkFrame(t, 300_000), func(b budgets) *budget { return b.uploads }},
		"submits":     {submitFrame(t, "", 30_000), func(b budgets) *budget { return b.requests }},
		"heartbeats":  {beat, func(b budgets) *budget { return b.supervisors }},
	} {
		t.Run(name, func(t *testing.T) {
			b := startNarrow(t, &Server{MaxBuffered: 32 << 20, StallTimeout: never})
			defer b.cutOffCalls()
			underWay := b.client()
			chunk := make([]byte, 300_000)
			check(t, underWay.UploadBlobChunk(t.Context(), "", chunk))
			for range 40 {
				b.send(c.frame[:20_000])
			}
			b.awaitQueue(c.budget(b.budgets), 40)

			check(t, b.client().SendSupervisorWorkerHeartbeats(t.Context(), heartbeat(15_000)))
			check(t, b.client().KillTopology(t.Context(), "name"))
			check(t, b.client().UploadBlobChunk(t.Context(), "", chunk[:65536]))
			check(t, underWay.UploadBlobChunk(t.Context(), "", chunk))
		})
	}
}

func TestStalledSenderMakesWayForTheLargestFrameAndIsToldWhy(t *testing.T) {
	b := startNarrow(t, &Server{MaxFrame: 1 << 20, MaxBuffered: 16 << 20})
	largest := submitFrame(t, "", 1<<20-100)
	stalled := b.send(largest[:20_000])
	b.awaitQueue(b.budgets.requests, 1)
	_, exception := readReply(t, b.send(largest))
	check(t, exception)
	_, exception = readReply(t, stalled)
	wantException(t, exception, closing, "limit of 4 MiB for request_buffers")
	eventually(t, "idle connections to hold nothing", b.repaid)
}

func TestMemoryFollowsBytesReceived(t *testing.T) {
	for sent, want := range map[int]int{5000: 16 << 10, 20_000: 64 << 10} {
		f := framer{in: bufio.NewReaderSize(bytes.NewReader(chunkFrame(t, 1_000_000)[:sent]), readAhead), maxFrame: DefaultMaxFrame}
		if _, err := f.read(); !errors.Is(err, io.ErrUnexpectedEOF) || len(*f.frame.bytes) != want {
			t.Errorf("%d bytes got a buffer of %d, and %v", sent, len(*f.frame.bytes), err)
		}
	}
}

func TestCallsThatPileUpWeighWhatTheyDecodeAndDelayNoOtherKind(t *testing.T) {
	b := startNarrow(t, &Server{MaxBuffered: 32 << 20, StallTimeout: never})
	defer b.cutOffCalls()
	for range 10 {
		b.send(submitFrame(t, "waits", 100_000))
	}
	b.awaitQueue(b.budgets.requests, 10)
	if running, _ := b.budgets.requests.state(); running > 8 {
		t.Errorf("%d calls of 1 MB each run in a budget of 8 MiB", running)
	}
	c := b.client()
	check(t, c.SendSupervisorWorkerHeartbeats(t.Context(), heartbeat(100_000)))
	check(t, c.KillTopology(t.Context(), "name"))
	check(t, c.UploadBlobChunk(t.Context(), "", make([]byte, 1<<20)))
	b.download(c, 2<<20)
	_, err := c.GetTopologyConf(t.Context(), "1000000")
	check(t, err)
}

func TestCallsThatWaitUnbufferedLeaveTheBudgetToOthers(t *testing.T) {
	var waiting sync.WaitGroup
	b := start(t, &Server{MaxBuffered: 32 << 20, StallTimeout: never}, handler{waiting: &waiting})
	defer b.cutOffCalls()
	for range 10 { // each takes more than the whole budget
		waiting.Add(1)
		b.send(submitFrame(t, "waits unbuffered", 1_000_000))
	}
	waiting.Wait()
	if !b.repaid() {
		t.Error("waiting calls hold buffers")
	}
}

func TestUnframedRequestsAreBudgetedToo(t *testing.T) {
	t.Parallel()
	transport, opts := tlsPair(t)
	b := startWith(t, &Server{MaxBuffered: 16 << 20}, handler{}, transport)
	stalled := dial(t, b.address, opts)
	_, err := stalled.frames.conn.Write(chunkFrame(t, 3_000_000)[frameHeader:40_000])
	check(t, err)
	b.awaitQueue(b.budgets.uploads, 1)
	check(t, wire.NewNimbusClient(dial(t, b.address, opts)).UploadBlobChunk(t.Context(), "", make([]byte, 3_000_000)))
	b.awaitLog("limit of 4 MiB for upload_buffers")
}

func TestCarelessConnectionsMakeWayAndAnIdleClientStays(t *testing.T) {
	for name, c := range map[string]struct {
		pair  func(testing.TB) (Transport, Options)
		input []byte
	}{
		"silent":              {nil, nil},
		"idle after a call":   {nil, chunkFrame(t, 1)},
		"stalled in a frame":  {nil, chunkFrame(t, 1000)[:500]},
		"waiting in a call":   {nil, submitFrame(t, "waits", 1)},
		"not reading":         {nil, bytes.Repeat(downloadFrame(t, javaChunk), 8)},
		"refused":             {nil, []byte{0, 0, 0, 0}},
		"in a SASL handshake": {digestPair, []byte{saslStart}},
		"in a TLS handshake":  {tlsPair, []byte("\x16\x03\x03")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var transport Transport
			var opts Options
			if c.pair != nil {
				transport, opts = c.pair(t)
			}
			b := startWith(t, &Server{MaxConns: 8}, handler{}, transport)
			defer b.cutOffCalls()
			idle := wire.NewNimbusClient(dial(t, b.address, opts))
			check(t, idle.KillTopology(t.Context(), "name"))
			for range 24 {
				b.send(c.input)
			}
			check(t, wire.NewNimbusClient(dial(t, b.address, opts)).SendSupervisorWorkerHeartbeats(t.Context(), heartbeat(1)))
			check(t, idle.KillTopology(t.Context(), "name"))
			b.awaitConns(8)
		})
	}
}

func TestClientOfAReclaimedConnectionIsToldWhy(t *testing.T) {
	t.Parallel()
	b := start(t, &Server{MaxConns: 1, StallTimeout: never}, handler{})
	waiting := b.send(submitFrame(t, "waits", 5000))
	b.awaitQueue(b.budgets.requests, 1)
	idle := b.client()
	_, exception := readReply(t, waiting)
	wantException(t, exception, thrift.INTERNAL_ERROR, "limit of 1 connections")

	check(t, b.client().KillTopology(t.Context(), "name"))
	b.awaitConns(1)
	if err := idle.KillTopology(t.Context(), "name"); !errors.Is(err, ErrBroken) || !strings.Contains(err.Error(), "limit of 1 connections") {
		t.Errorf("got %v", err)
	}
}

// A starvedListener has descriptors for one connection.
type starvedListener struct {
	net.Listener
	server *Server
	next   net.Conn
}

func (l *starvedListener) Accept() (conn net.Conn, err error) {
	if l.next == nil {
		if l.next, err = l.Listener.Accept(); err != nil {
			return nil, err
		}
	}
	if l.server.countConns() > 0 {
		return nil, syscall.EMFILE
	}
	conn = l.next
	l.next = nil
	return conn, nil
}

func TestIdleConnectionGivesUpItsDescriptor(t *testing.T) {
	t.Parallel()
	s := &Server{}
	b := startOn(t, s, handler{}, &starvedListener{Listener: listen(t), server: s})
	b.send(nil)
	check(t, b.client().KillTopology(t.Context(), "name"))
	b.awaitLog("limit of file descriptors")
}

func TestShutdownWaitsForASessionAndThenCloses(t *testing.T) {
	t.Parallel()
	// A chunk of one byte opens a session, and one of two ends it.
	b := start(t, &Server{}, handler{onChunk: func(ctx context.Context, chunk []byte) error {
		limits.PeerOf(ctx).Sessions.Store(int64(len(chunk) % 2))
		return nil
	}})
	idle := b.send(nil)
	c := b.client()
	check(t, c.UploadBlobChunk(t.Context(), "", []byte{1}))
	stopped := make(chan error)
	go func() { stopped <- b.Shutdown(t.Context()) }()
	wantClosed(t, idle)
	check(t, c.UploadBlobChunk(t.Context(), "", []byte{1}))
	check(t, c.UploadBlobChunk(t.Context(), "", []byte{1, 2}))
	check(t, <-stopped)
}
