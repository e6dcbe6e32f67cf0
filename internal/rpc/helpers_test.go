package rpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// javaChunk is the largest download chunk that fits a Java client's frame.
const javaChunk = 1_048_539

// handler implements a few calls. Any other panics on the nil embedded interface.
type handler struct {
	wire.Nimbus
	onChunk func(ctx context.Context, chunk []byte) error
	waiting *sync.WaitGroup
}

func (h handler) UploadBlobChunk(ctx context.Context, _ string, chunk []byte) error {
	if h.onChunk == nil {
		return nil
	}
	return h.onChunk(ctx, chunk)
}

// DownloadBlobChunk takes the session for a size, and marks both ends of the chunk.
func (handler) DownloadBlobChunk(ctx context.Context, session string) ([]byte, error) {
	n, err := strconv.ParseUint(session, 10, 21)
	if err != nil {
		return nil, err
	}
	chunk := Scratch(ctx, int(n))
	if n > 0 {
		chunk[0], chunk[len(chunk)-1] = '<', '>'
	}
	return chunk, nil
}

// GetTopologyConf takes the id for a size.
func (handler) GetTopologyConf(_ context.Context, id string) (string, error) {
	n, err := strconv.ParseUint(id, 10, 24)
	return strings.Repeat("c", int(n)), err
}

// SubmitTopology waits for as long as it is let.
func (h handler) SubmitTopology(ctx context.Context, name, _, _ string, _ *wire.StormTopology) error {
	if name == "waits unbuffered" {
		Unbuffer(ctx)
		h.waiting.Done()
	}
	if strings.HasPrefix(name, "waits") {
		<-ctx.Done()
	}
	return context.Cause(ctx)
}

func (handler) KillTopology(context.Context, string) error { return nil }

func (handler) SendSupervisorWorkerHeartbeats(context.Context, *wire.SupervisorWorkerHeartbeats) error {
	return nil
}

func (handler) GetNimbusConf(ctx context.Context) (string, error) { return Peer(ctx).String(), nil }

func (handler) GetBlobMeta(_ context.Context, key string) (*wire.ReadableBlobMeta, error) {
	return nil, &wire.KeyNotFoundException{Msg: key}
}

// GetTopology returns a union with no member, which cannot be encoded.
func (handler) GetTopology(context.Context, string) (*wire.StormTopology, error) {
	return &wire.StormTopology{Bolts: map[string]*wire.Bolt{"b": {BoltObject: &wire.ComponentObject{}}}}, nil
}

// A bed is a running server.
type bed struct {
	*Server
	tb      testing.TB
	address string
	logMu   sync.Mutex
	log     strings.Builder
}

func listen(tb testing.TB) net.Listener {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(tb, err)
	tb.Cleanup(func() { l.Close() })
	return l
}

func start(tb testing.TB, s *Server, h handler) *bed { return startOn(tb, s, h, listen(tb)) }

func startOn(tb testing.TB, s *Server, h handler, l net.Listener) *bed {
	b := &bed{Server: s, tb: tb, address: l.Addr().String()}
	s.Processor, s.Log = wire.NewNimbusProcessor(h), slog.New(slog.NewTextHandler(b, nil))
	s.once.Do(s.prepare)
	served := make(chan error)
	go func() { served <- s.Serve(l) }()
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		check(tb, errors.Join(s.Shutdown(ctx), <-served))
	})
	return b
}

func (b *bed) Write(p []byte) (int, error) {
	b.logMu.Lock()
	defer b.logMu.Unlock()
	return b.log.Write(p)
}

func (b *bed) awaitLog(text string) {
	b.tb.Helper()
	eventually(b.tb, "a log line with "+text, func() bool {
		b.logMu.Lock()
		defer b.logMu.Unlock()
		return strings.Contains(b.log.String(), text)
	})
}

func (b *bed) awaitConns(n int) {
	b.tb.Helper()
	eventually(b.tb, strconv.Itoa(n)+" connections", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.conns) == n
	})
}

func (b *bed) client() *wire.NimbusClient {
	return wire.NewNimbusClient(dial(b.tb, b.address, Options{Timeout: 20 * time.Second}))
}

// send opens a bare connection and writes data to it.
func (b *bed) send(data []byte) net.Conn {
	b.tb.Helper()
	conn, err := net.Dial("tcp", b.address)
	check(b.tb, err)
	b.tb.Cleanup(func() { conn.Close() })
	check(b.tb, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = conn.Write(data)
	check(b.tb, err)
	return conn
}

// state returns how many loans a budget has out, and how many wait.
func (b *budget) state() (loans, waiters int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.loans), len(b.waiters)
}

// repaid reports whether every budget is as it began.
func (s *Server) repaid() bool {
	all := s.budgets
	return !slices.ContainsFunc([]*budget{all.uploads, all.downloads, all.supervisors, all.requests, all.replies}, func(b *budget) bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.free != b.total || b.overdraft != nil || len(b.loans)+len(b.waiters) > 0
	})
}

func dial(tb testing.TB, address string, opts Options) *Conn {
	tb.Helper()
	conn, err := Dial(tb.Context(), address, opts)
	check(tb, err)
	tb.Cleanup(func() { conn.Close() })
	return conn
}

// frame encodes a message with the Thrift library alone.
func frame(tb testing.TB, kind thrift.TMessageType, method string, seq int32, body thrift.TStruct) []byte {
	out := thrift.NewTMemoryBuffer()
	p := thrift.NewTBinaryProtocolConf(out, nil)
	check(tb, errors.Join(p.WriteMessageBegin(tb.Context(), method, kind, seq), body.Write(tb.Context(), p)))
	return framed(out.Bytes())
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func chunkFrame(tb testing.TB, size int) []byte {
	return frame(tb, thrift.CALL, "uploadBlobChunk", 7, &wire.NimbusUploadBlobChunkArgs{Chunk: make([]byte, size)})
}

func downloadFrame(tb testing.TB, size int) []byte {
	return frame(tb, thrift.CALL, "downloadBlobChunk", 7, &wire.NimbusDownloadBlobChunkArgs{Session: strconv.Itoa(size)})
}

// readReply decodes one frame with the Thrift library alone. The exception is nil for an ordinary reply.
func readReply(tb testing.TB, r io.Reader) (header, thrift.TApplicationException) {
	tb.Helper()
	var size uint32
	check(tb, binary.Read(r, binary.BigEndian, &size))
	body := new(bytes.Buffer)
	_, err := io.CopyN(body, r, int64(size))
	check(tb, err)
	p := thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: body}, nil)
	method, kind, seq, err := p.ReadMessageBegin(tb.Context())
	check(tb, err)
	if kind != thrift.EXCEPTION {
		check(tb, p.Skip(tb.Context(), thrift.STRUCT))
		return header{method, seq}, nil
	}
	exception := thrift.NewTApplicationException(0, "")
	check(tb, exception.Read(tb.Context(), p))
	return header{method, seq}, exception
}

func wantClosed(tb testing.TB, conn net.Conn) {
	tb.Helper()
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		tb.Fatalf("read %d bytes and %v, want a closed connection", n, err)
	}
}

func wantException(tb testing.TB, err error, typ int32, text string) {
	tb.Helper()
	e, ok := errors.AsType[thrift.TApplicationException](err)
	if !ok || e.TypeId() != typ || !strings.Contains(e.Error(), text) || errors.Is(err, ErrBroken) {
		tb.Fatalf("got %v, want an exception of type %d with %q", err, typ, text)
	}
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("gave up waiting for " + what)
		}
	}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
