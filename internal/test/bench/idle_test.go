package bench

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// idleChunk is Nimbo's download chunk, which fills a Java client's frame.
const idleChunk = 1_048_539

// idleHandler serves one client and stores nothing. It counts an upload's bytes, and every download is the same memory.
type idleHandler struct {
	wire.Nimbus
	addr                 *net.TCPAddr
	blob                 []byte
	uploaded, downloaded atomic.Int64
}

func startIdle(t *testing.T, blob []byte) *idleHandler {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	drive.Must(t, err)
	h := &idleHandler{addr: listener.Addr().(*net.TCPAddr), blob: blob}
	server := &rpc.Server{Processor: wire.NewNimbusProcessor(h)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	return h
}

func (h *idleHandler) settings() map[string]any {
	return map[string]any{"nimbus.seeds": []string{h.addr.IP.String()}, "nimbus.thrift.port": h.addr.Port}
}

func (h *idleHandler) GetLeader(context.Context) (*wire.NimbusSummary, error) {
	return &wire.NimbusSummary{Host: h.addr.IP.String(), Port: int32(h.addr.Port), IsLeader: true, Version: wire.StormVersion}, nil
}

func (h *idleHandler) BeginFileUpload(context.Context) (string, error) {
	h.uploaded.Store(0)
	return "upload", nil
}

func (h *idleHandler) UploadChunk(_ context.Context, _ string, chunk []byte) error {
	h.uploaded.Add(int64(len(chunk)))
	return nil
}

func (h *idleHandler) BeginCreateBlob(ctx context.Context, _ string, _ *wire.SettableBlobMeta) (string, error) {
	return h.BeginFileUpload(ctx)
}

func (h *idleHandler) UploadBlobChunk(ctx context.Context, session string, chunk []byte) error {
	return h.UploadChunk(ctx, session, chunk)
}

func (*idleHandler) FinishFileUpload(context.Context, string) error       { return nil }
func (*idleHandler) FinishBlobUpload(context.Context, string) error       { return nil }
func (*idleHandler) CreateStateInZookeeper(context.Context, string) error { return nil }
func (*idleHandler) DeleteBlob(context.Context, string) error             { return nil }

func (*idleHandler) GetBlobMeta(context.Context, string) (*wire.ReadableBlobMeta, error) {
	return &wire.ReadableBlobMeta{Settable: &wire.SettableBlobMeta{}}, nil
}

func (h *idleHandler) BeginBlobDownload(context.Context, string) (*wire.BeginDownloadResult_, error) {
	h.downloaded.Store(0)
	return &wire.BeginDownloadResult_{Session: "download", DataSize: new(int64(len(h.blob)))}, nil
}

func (h *idleHandler) DownloadBlobChunk(context.Context, string) ([]byte, error) {
	rest := h.blob[h.downloaded.Load():]
	chunk := rest[:min(len(rest), idleChunk)]
	h.downloaded.Add(int64(len(chunk)))
	return chunk, nil
}
