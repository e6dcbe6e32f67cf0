package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestChunksOfEverySizeArriveIntact(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	got := make(chan []byte, 1)
	b := start(t, &Server{}, handler{onChunk: func(_ context.Context, chunk []byte) error {
		got <- bytes.Clone(chunk)
		return nil
	}})
	overhead := len(chunkFrame(t, 0))
	reused := b.client()
	for _, size := range []int{2, readAhead - overhead, readAhead - overhead + 1, readAhead, 65536, unbudgeted, javaChunk, 2 << 20, 9} {
		for _, c := range []*wire.NimbusClient{reused, b.client()} {
			check(t, c.UploadBlobChunk(t.Context(), "", data[size%7:][:size]))
			if !bytes.Equal(<-got, data[size%7:][:size]) {
				t.Fatalf("an upload of %d bytes changed", size)
			}
			size := min(size, javaChunk)
			chunk, err := c.DownloadBlobChunk(t.Context(), strconv.Itoa(size))
			if err != nil || len(chunk) != size || chunk[0] != '<' || chunk[size-1] != '>' {
				t.Fatalf("a download of %d bytes gave %d: %v", size, len(chunk), err)
			}
		}
	}
	if end, err := reused.DownloadBlobChunk(t.Context(), "0"); err != nil || end == nil || len(end) != 0 {
		t.Fatalf("the end of a download is %#v, %v; Java needs an empty result", end, err)
	}
}

func TestFailedCallsKeepTheConnection(t *testing.T) {
	b := start(t, &Server{}, handler{})
	conn := dial(t, b.address, Options{})
	c, ctx := wire.NewNimbusClient(conn), t.Context()

	_, err := c.GetBlobMeta(ctx, "k")
	if e, ok := errors.AsType[*wire.KeyNotFoundException](err); !ok || e.Msg != "k" {
		t.Errorf("declared exception: got %v", err)
	}
	_, err = c.DownloadBlobChunk(ctx, "nonsense")
	wantException(t, err, thrift.INTERNAL_ERROR, "nonsense")
	wantException(t, c.Activate(ctx, "panics"), thrift.INTERNAL_ERROR, "activate")
	b.awaitLog("a call panicked")
	_, err = c.GetTopology(ctx, "cannot be encoded")
	wantException(t, err, thrift.INTERNAL_ERROR, "union")
	_, err = wire.NewSupervisorClient(conn).GetLocalAssignmentForStorm(ctx, "id")
	wantException(t, err, thrift.UNKNOWN_METHOD, "getLocalAssignmentForStorm")

	if peer, err := c.GetNimbusConf(ctx); err != nil || peer != conn.frames.conn.LocalAddr().String() {
		t.Errorf("Peer = %q, %v", peer, err)
	}
}

func TestPipelinedDribbledAndLyingFrames(t *testing.T) {
	b := start(t, &Server{}, handler{})
	oldStyle := framed([]byte("\x00\x00\x00\x0dgetNimbusConf\x01\x00\x00\x00\x09\x00"))
	lying := framed([]byte("\x80\x01\x00\x01\x00\x00\x00\x0bgetBlobMeta\x00\x00\x00\x08\x0b\x00\x01\x05\x00\x00\x00"))
	conn := b.send(bytes.Join([][]byte{chunkFrame(t, 70_000), lying, oldStyle}, nil))
	for _, c := range chunkFrame(t, 3) {
		_, err := conn.Write([]byte{c})
		check(t, err)
	}
	for _, want := range []header{{"uploadBlobChunk", 7}, {"getBlobMeta", 8}, {"getNimbusConf", 9}, {"uploadBlobChunk", 7}} {
		if h, exception := readReply(t, conn); h != want || (exception != nil) != (want.seq == 8) {
			t.Fatalf("got %v and %v, want %v", h, exception, want)
		}
	}
}

func TestOversizedFrameIsToldTheLimit(t *testing.T) {
	b := start(t, &Server{MaxFrame: 100_000}, handler{})
	conn := b.send(chunkFrame(t, 12<<20)) // like Java, send everything before reading
	h, exception := readReply(t, conn)
	wantException(t, exception, thrift.PROTOCOL_ERROR, "limit of 100000 bytes")
	if h != (header{"uploadBlobChunk", 7}) {
		t.Errorf("the reply is for %v", h)
	}
	wantClosed(t, conn)

	_, exception = readReply(t, b.send([]byte{0xff, 0xff, 0xff, 0xff}))
	wantException(t, exception, thrift.PROTOCOL_ERROR, "4294967295 bytes")
	fits := 100_000 - (len(chunkFrame(t, 0)) - frameHeader)
	check(t, b.client().UploadBlobChunk(t.Context(), "", make([]byte, fits)))
	wantException(t, b.client().UploadBlobChunk(t.Context(), "", make([]byte, fits+1)), thrift.PROTOCOL_ERROR, "limit")
}

func TestOtherInputIsLoggedWithAHint(t *testing.T) {
	for hint, input := range map[string]string{
		"speaks HTTP":           "GET / HTTP/1.1\r\n\r\n",
		"speaks TLS":            "\x16\x03\x01\x02\x00\x01",
		"speaks SASL":           "\x01\x00\x00\x00\x05PLAIN",
		"Thrift without frames": "\x80\x01\x00\x01\x00\x00\x00\x09getLeader",
		"holds no call":         "\x00\x00\x00\x00",
		"middle of a frame":     "\x00\x00\x01\x00abc",
	} {
		t.Run(hint, func(t *testing.T) {
			b := start(t, &Server{}, handler{})
			check(t, b.send([]byte(input)).(*net.TCPConn).CloseWrite())
			b.awaitLog(hint)
			b.awaitConns(0)
		})
	}
}

func TestWarningsCannotFloodTheLog(t *testing.T) {
	b := start(t, &Server{}, handler{})
	for range 1000 {
		b.warn("again")
	}
	if n := bytes.Count([]byte(b.log.String()), []byte("again")); n < maxWarnings || n > 100 {
		t.Errorf("logged %d of 1000 warnings", n)
	}
}

func TestUploadsBeyondTheBudgetTakeTurns(t *testing.T) {
	var held atomic.Int64
	b := start(t, &Server{MaxFrame: 1 << 20, MaxBuffered: 16 << 20, StallTimeout: time.Hour}, handler{onChunk: func(_ context.Context, chunk []byte) error {
		defer held.Add(-int64(len(chunk)))
		if n := held.Add(int64(len(chunk))); n > 4<<20 {
			return fmt.Errorf("%d bytes are held", n)
		}
		time.Sleep(5 * time.Millisecond)
		return nil
	}})
	var g errgroup.Group
	chunk := make([]byte, 1_000_000)
	for range 32 {
		c := b.client()
		g.Go(func() error { return c.UploadBlobChunk(t.Context(), "", chunk) })
	}
	check(t, g.Wait())
}

func TestStalledAndIdleClientsAreDropped(t *testing.T) {
	for name, input := range map[string][]byte{
		"in the length":   {0, 0},
		"in a frame":      chunkFrame(t, 100_000)[:30_000],
		"reading replies": bytes.Repeat(downloadFrame(t, javaChunk), 64),
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, &Server{StallTimeout: 50 * time.Millisecond}, handler{})
			b.send(input)
			b.awaitLog("dropped a stalled client")
			b.awaitConns(0)
			if !b.repaid() {
				t.Error("a budget was not repaid")
			}
		})
	}
	wantClosed(t, start(t, &Server{IdleTimeout: 20 * time.Millisecond}, handler{}).send(nil))
}

func TestSlowHandlerIsNoStall(t *testing.T) {
	b := start(t, &Server{StallTimeout: 50 * time.Millisecond}, handler{onChunk: func(context.Context, []byte) error {
		time.Sleep(150 * time.Millisecond)
		return nil
	}})
	check(t, b.client().UploadBlobChunk(t.Context(), "", nil))
}

type flakyListener struct {
	net.Listener
	failures int
}

func (l *flakyListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAcceptErrors(t *testing.T) {
	b := startOn(t, &Server{}, handler{}, &flakyListener{listen(t), 3})
	check(t, b.client().UploadBlobChunk(t.Context(), "", nil))
	b.awaitLog("too many open files")

	closed := listen(t)
	closed.Close()
	if err := b.Serve(closed); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve on a closed listener returned %v", err)
	}
}

func TestShutdownDrainsCalls(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	b := start(t, &Server{}, handler{onChunk: func(ctx context.Context, _ []byte) error {
		close(entered)
		<-proceed
		return ctx.Err()
	}})
	idle, busy := b.send(nil), b.send(chunkFrame(t, 1))
	<-entered
	stopped := make(chan error)
	go func() { stopped <- b.Shutdown(t.Context()) }()
	wantClosed(t, idle)
	close(proceed)
	_, exception := readReply(t, busy)
	check(t, errors.Join(exception, <-stopped))
	wantClosed(t, busy)
}

func TestShutdownCancelsCallsWhenOutOfTime(t *testing.T) {
	ctx, outOfTime := context.WithCancel(t.Context())
	b := start(t, &Server{}, handler{onChunk: func(ctx context.Context, _ []byte) error {
		outOfTime()
		<-ctx.Done()
		return nil
	}})
	busy := b.send(chunkFrame(t, 1))
	<-ctx.Done()
	if err := b.Shutdown(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown returned %v", err)
	}
	wantClosed(t, busy)
	b.awaitConns(0)
}
