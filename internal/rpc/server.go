// Package rpc carries Thrift calls over TCP as Storm does: in the binary protocol, with one message in each frame. A
// connection may begin with a SASL login. Over TLS, messages are not framed.
//
// The server limits frame sizes, connections and memory, and survives whatever a client or a handler does.
package rpc

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/metrics"
)

// The values that a zero field of Server or Options stands for.
const (
	DefaultMaxFrame     = 16_384_000 // the most that a Java Nimbus accepts
	DefaultIdleTimeout  = time.Hour  // long, because Storm's clients never reconnect
	DefaultStallTimeout = 30 * time.Second
)

// maxWarnings is how many warnings about clients are logged in a second.
const maxWarnings = 10

func init() {
	// Otherwise the generated code starts a goroutine and a ticker for each call.
	thrift.ServerConnectivityCheckInterval = 0
}

// A Server answers Thrift calls, those of one connection in order. Its fields must not change after first use.
//
// The chunk argument of uploadChunk and uploadBlobChunk is valid only until the handler returns. A handler's context
// ends when Shutdown gives up waiting or its connection is reclaimed, not when the client goes away. It has a limits.Peer.
type Server struct {
	Processor thrift.TProcessor
	// MaxFrame is the size of the largest request.
	MaxFrame int
	// MaxConns is the number of open connections at which older ones make way for new ones. The default follows the
	// process's memory and descriptors.
	MaxConns int
	// MaxBuffered is the bytes that the budgets for requests and replies share. The default is a quarter of the memory.
	MaxBuffered int64
	// IdleTimeout is how long a connection may stay silent between calls.
	IdleTimeout time.Duration
	// StallTimeout is how long a request or reply may make no progress. When memory is short, it is a sixtieth of that.
	StallTimeout time.Duration
	// Log receives panics and warnings about clients. The default is slog.Default().
	Log *slog.Logger
	// Metrics, if set, counts refusals and reclaims.
	Metrics *metrics.Limits

	once        sync.Once
	calls       context.Context
	cancelCalls context.CancelFunc
	stopping    chan struct{} // closed under mu
	budgets     budgets
	dropping    atomic.Int64 // how many of conns have been dropped
	running     sync.WaitGroup

	mu         sync.Mutex
	listeners  []net.Listener
	conns      map[*serverConn]struct{}
	handshakes list.List // of the connections that are in one, oldest first
	warnedAt   time.Time
	warnings   int
}

func (s *Server) prepare() {
	s.MaxFrame = cmp.Or(s.MaxFrame, DefaultMaxFrame)
	s.MaxBuffered = cmp.Or(s.MaxBuffered, limits.Memory()/4)
	s.IdleTimeout = cmp.Or(s.IdleTimeout, DefaultIdleTimeout)
	s.StallTimeout = cmp.Or(s.StallTimeout, DefaultStallTimeout)
	s.Log = cmp.Or(s.Log, slog.Default())
	s.calls, s.cancelCalls = context.WithCancel(context.Background())
	s.stopping = make(chan struct{})
	s.budgets = s.newBudgets()
	s.conns = map[*serverConn]struct{}{}
}

// patience is how long a client may hold what others are waiting for, and do nothing with it.
func (s *Server) patience() time.Duration { return s.StallTimeout / 60 }

// Serve is ServeWith the simple transport.
func (s *Server) Serve(l net.Listener) error { return s.ServeWith(l, Transport{}) }

// ServeWith accepts connections until Shutdown, and then returns nil. It fails if something else closes the listener;
// other failures to accept, such as a lack of file descriptors, are retried. Several listeners share a Server's limits.
func (s *Server) ServeWith(l net.Listener, t Transport) error {
	s.once.Do(s.prepare)
	defer l.Close()
	if t.SASL != nil && t.TLS != nil {
		return errBothTransports
	}
	s.mu.Lock()
	s.listeners = append(s.listeners, l)
	s.mu.Unlock()

	var pause time.Duration
	for !s.stopped() {
		conn, err := l.Accept()
		switch {
		case err == nil:
			pause = 0
			s.admit(conn, t)
		case s.stopped():
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
				s.freeDescriptors()
			}
			pause = min(max(2*pause, 5*time.Millisecond), time.Second)
			s.warn("cannot accept a connection; will retry", "error", err, "pause", pause)
			select {
			case <-time.After(pause):
			case <-s.stopping:
			}
		}
	}
	return nil
}

// Shutdown stops accepting, and waits for the calls that are running and for the connections that have a session open.
// It closes the others. If ctx ends first, it cancels the calls, closes every connection and returns ctx's error without
// waiting further.
func (s *Server) Shutdown(ctx context.Context) error {
	s.once.Do(s.prepare)
	defer s.cancelCalls()
	s.mu.Lock()
	if !s.stopped() {
		close(s.stopping)
	}
	for _, l := range s.listeners {
		_ = l.Close()
	}
	for c := range s.conns {
		c.windDown()
	}
	s.mu.Unlock()

	drained := make(chan struct{})
	go func() {
		s.running.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		_ = c.conn.Close()
	}
	return ctx.Err()
}

func (s *Server) stopped() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// warn logs something that clients can cause at will, and so must not be able to flood the log with.
func (s *Server) warn(msg string, args ...any) {
	s.mu.Lock()
	if now := time.Now(); now.Sub(s.warnedAt) >= time.Second {
		s.warnedAt, s.warnings = now, 0
	}
	s.warnings++
	allowed := s.warnings <= maxWarnings
	s.mu.Unlock()
	if allowed {
		s.Log.Warn(msg, args...)
	}
}
