package client

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A cluster is the state that fake Nimbuses share. The fakes exist to fail on demand; the commands' tests run this
// package against a real Nimbo.
type cluster struct {
	t           *testing.T
	version     string
	idleTimeout time.Duration

	sync.Mutex
	leader  *node
	blobs   map[string][]byte
	meta    map[string]*wire.SettableBlobMeta
	calls   []string
	answers []any
	hooks   map[string]func() error
}

// A node is one fake Nimbus. A session is named by its key.
type node struct {
	wire.Nimbo
	*cluster
	address  *net.TCPAddr
	server   *rpc.Server
	sessions map[string][]byte
	sizeSkew int64
	wait     *int32
}

func newCluster(t *testing.T) *cluster {
	return &cluster{t: t, blobs: map[string][]byte{}, meta: map[string]*wire.SettableBlobMeta{}, hooks: map[string]func() error{}}
}

// start adds a node that lacks the given methods. The first node leads.
func (c *cluster) start(without ...string) *node {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(c.t, err)
	n := &node{cluster: c, address: l.Addr().(*net.TCPAddr), sessions: map[string][]byte{}}
	processor := wire.NewNimboProcessor(n)
	for _, method := range without {
		delete(processor.ProcessorMap(), method)
	}
	n.server = &rpc.Server{Processor: thrift.WrapProcessor(processor, n.intercept), MaxFrame: 1 << 20, Log: slog.New(slog.DiscardHandler)}
	n.server.IdleTimeout = c.idleTimeout
	go func() { _ = n.server.Serve(l) }()
	c.t.Cleanup(n.crash)
	c.locked(func() {
		if c.leader == nil {
			c.leader = n
		}
	})
	return n
}

// intercept records each call, and runs it under the cluster's lock unless a hook fails it first.
func (n *node) intercept(method string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
	return thrift.WrappedTProcessorFunction{Wrapped: func(ctx context.Context, seq int32, in, out thrift.TProtocol) (bool, thrift.TException) {
		n.Lock()
		defer n.Unlock()
		n.calls = append(n.calls, method)
		if hook := n.hooks[method]; hook != nil {
			if err := hook(); err != nil {
				exception := thrift.NewTApplicationException(thrift.INTERNAL_ERROR, "Internal error processing "+method+err.Error())
				return true, thrift.WrapTException(errors.Join(out.WriteMessageBegin(ctx, method, thrift.EXCEPTION, seq), exception.Write(ctx, out)))
			}
		}
		return next.Process(ctx, seq, in, out)
	}}
}

func (c *cluster) locked(f func()) {
	c.Lock()
	defer c.Unlock()
	f()
}

// on runs hook, under the lock, before the nth call of method from now.
func (c *cluster) on(method string, nth int, hook func() error) {
	c.locked(func() {
		c.hooks[method] = func() error {
			if nth--; nth != 0 {
				return nil
			}
			return hook()
		}
	})
}

// failOver is a hook that crashes the leader in favour of next.
func (c *cluster) failOver(next *node) func() error {
	return func() error {
		c.leader.crash()
		c.leader = next
		return errors.New("never delivered")
	}
}

func (c *cluster) count(method string) (n int) {
	c.locked(func() { n = strings.Count(strings.Join(c.calls, " ")+" ", method+" ") })
	return n
}

func (c *cluster) blob(key string) (content []byte) {
	c.locked(func() { content = c.blobs[key] })
	return content
}

func (c *cluster) put(key string, content []byte) { c.locked(func() { c.blobs[key] = content }) }

func (c *cluster) dial(seeds ...*node) *Client {
	c.t.Helper()
	var config Config
	for _, n := range seeds {
		config.Seeds = append(config.Seeds, n.address.String())
	}
	client, err := Dial(c.t.Context(), config)
	check(c.t, err)
	c.t.Cleanup(func() { client.Close() })
	return client
}

func (n *node) crash() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.server.Shutdown(ended)
}

func (n *node) GetLeader(context.Context) (*wire.NimbusSummary, error) {
	return &wire.NimbusSummary{Host: "127.0.0.1", Port: int32(n.leader.address.Port), IsLeader: true, Version: n.version}, nil
}

func (n *node) GetClusterInfo(ctx context.Context) (*wire.ClusterSummary, error) {
	leader, err := n.GetLeader(ctx)
	return &wire.ClusterSummary{
		Nimbuses:   []*wire.NimbusSummary{leader, {Host: "127.0.0.1", Port: int32(n.address.Port)}},
		Topologies: []*wire.TopologySummary{{Name: "b", UptimeSecs: 61}, {Name: "a", ID: "a-1", Owner: new("alice")}},
	}, err
}

func (n *node) KillTopologyWithOpts(_ context.Context, name string, opts *wire.KillOptions) error {
	if n != n.leader {
		return errors.New("this Nimbus is not the leader")
	}
	if name != "a" {
		return &wire.NotAliveException{Msg: name}
	}
	n.wait = opts.WaitSecs
	return nil
}

func (n *node) BeginCreateBlob(_ context.Context, key string, meta *wire.SettableBlobMeta) (string, error) {
	if _, ok := n.blobs[key]; ok {
		return "", &wire.KeyAlreadyExistsException{Msg: key}
	}
	n.meta[key], n.sessions[key] = meta, []byte{}
	return key, nil
}

func (n *node) UploadBlobChunk(_ context.Context, session string, chunk []byte) error {
	n.sessions[session] = append(n.sessions[session], chunk...)
	return nil
}

func (n *node) FinishBlobUpload(_ context.Context, session string) error {
	n.blobs[session] = n.sessions[session]
	return nil
}

func (n *node) CancelBlobUpload(context.Context, string) error       { return nil }
func (n *node) CreateStateInZookeeper(context.Context, string) error { return nil }

func (n *node) BeginBlobDownload(_ context.Context, key string) (*wire.BeginDownloadResult_, error) {
	content, ok := n.blobs[key]
	if !ok {
		return nil, &wire.KeyNotFoundException{Msg: key}
	}
	n.sessions[key] = content
	return &wire.BeginDownloadResult_{Session: key, Version: int64(crc32.ChecksumIEEE(content)), DataSize: new(int64(len(content)) + n.sizeSkew)}, nil
}

// DownloadBlobChunk uses a different chunk size on each node.
func (n *node) DownloadBlobChunk(_ context.Context, session string) ([]byte, error) {
	rest := n.sessions[session]
	size := min(len(rest), 65536+n.address.Port)
	n.sessions[session] = rest[size:]
	return rest[:size], nil
}

func (n *node) GetBlobMeta(_ context.Context, key string) (*wire.ReadableBlobMeta, error) {
	if n.meta[key] == nil {
		return nil, &wire.AuthorizationException{Msg: "no READ access"}
	}
	return &wire.ReadableBlobMeta{Settable: n.meta[key]}, nil
}

func (n *node) SetBlobMeta(_ context.Context, key string, meta *wire.SettableBlobMeta) error {
	n.meta[key] = meta
	return nil
}

func (n *node) DeleteBlob(_ context.Context, key string) error {
	if strings.HasSuffix(key, "-stormjar.jar") {
		return &wire.IllegalStateException{Msg: "topology a is active"}
	}
	delete(n.blobs, key)
	return nil
}

// ListBlobs gives one key a page.
func (n *node) ListBlobs(_ context.Context, after string) (*wire.ListBlobsResult_, error) {
	for _, key := range slices.Sorted(maps.Keys(n.blobs)) {
		if key > after {
			return &wire.ListBlobsResult_{Keys: []string{key}, Session: key}, nil
		}
	}
	return &wire.ListBlobsResult_{}, nil
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v; want %v, with %q", err, target, text)
	}
}

func wantBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes that differ from the %d wanted", len(got), len(want))
	}
}
