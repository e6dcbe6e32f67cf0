package rpc

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// A scriptedConn plays fixed input and records the output.
type scriptedConn struct {
	net.Conn
	in            io.Reader
	out           bytes.Buffer
	reads, writes int
}

func (c *scriptedConn) Read(p []byte) (int, error)     { c.reads++; return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error)    { c.writes++; return c.out.Write(p) }
func (*scriptedConn) Close() error                     { return nil }
func (*scriptedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*scriptedConn) SetReadDeadline(time.Time) error  { return nil }
func (*scriptedConn) SetWriteDeadline(time.Time) error { return nil }

func play(input []byte) (*Server, *scriptedConn) {
	s := &Server{Processor: wire.NewNimbusProcessor(handler{}), MaxFrame: 1 << 20, Log: slog.New(slog.DiscardHandler)}
	s.prepare()
	conn := &scriptedConn{in: bytes.NewReader(input)}
	s.newConn(conn).serve(Transport{})
	return s, conn
}

func TestSmallCallCostsOneReadAndOneWrite(t *testing.T) {
	if _, conn := play(chunkFrame(t, 1000)); conn.reads != 2 || conn.writes != 1 {
		t.Errorf("%d reads and %d writes; want one of each, and the read that finds the end", conn.reads, conn.writes)
	}
}

// FuzzFrameLoop checks that any input yields only whole, decodable replies and leaves the budgets as they were.
func FuzzFrameLoop(f *testing.F) {
	submit := frame(f, thrift.CALL, "submitTopology", 1, &wire.NimbusSubmitTopologyArgs{Topology: &wire.StormTopology{}})
	for _, seed := range [][]byte{submit, submit[:20], chunkFrame(f, 5000), downloadFrame(f, 9000), []byte("GET /"), {0, 0, 0, 0}} {
		f.Add(seed)
		f.Add(append(chunkFrame(f, 1), seed...))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		s, conn := play(input)
		for conn.out.Len() > 0 {
			_, _ = readReply(t, &conn.out)
		}
		if !s.repaid() {
			t.Error("a budget was not repaid")
		}
	})
}

// chunkCalls returns an upload and a download of one chunk, over a real socket.
func chunkCalls(tb testing.TB, size int) map[string]func() {
	c := wire.NewNimbusClient(dial(tb, start(tb, &Server{}, handler{}).address, Options{AliasChunks: true}))
	chunk, session := make([]byte, size), strconv.Itoa(size)
	return map[string]func(){
		"upload": func() { check(tb, c.UploadBlobChunk(tb.Context(), "session", chunk)) },
		"download": func() {
			_, err := c.DownloadBlobChunk(tb.Context(), session)
			check(tb, err)
		},
	}
}

func TestChunksAreNotAllocated(t *testing.T) {
	for name, call := range chunkCalls(t, javaChunk) {
		// The least of many calls, since a pool may drop a buffer at any time.
		least := uint64(javaChunk)
		for range 50 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			call()
			runtime.ReadMemStats(&after)
			least = min(least, after.TotalAlloc-before.TotalAlloc)
		}
		if least > 8<<10 {
			t.Errorf("each %s allocates %d bytes", name, least)
		}
	}
}

// BenchmarkChunk counts the allocations of client and server together.
func BenchmarkChunk(b *testing.B) {
	for _, direction := range []string{"upload", "download"} {
		for _, size := range []int{8192, 65536, javaChunk} {
			b.Run(direction+"/"+strconv.Itoa(size), func(b *testing.B) {
				call := chunkCalls(b, size)[direction]
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					call()
				}
			})
		}
	}
}

// BenchmarkConnectionPerCall is how supervisors send heartbeats.
func BenchmarkConnectionPerCall(b *testing.B) {
	address, request, reply := start(b, &Server{}, handler{}).address, chunkFrame(b, 500), make([]byte, 100)
	b.ReportAllocs()
	for b.Loop() {
		conn, err := net.Dial("tcp", address)
		check(b, err)
		_, err = conn.Write(request)
		check(b, err)
		_, err = conn.Read(reply)
		check(b, err)
		conn.Close()
	}
}
