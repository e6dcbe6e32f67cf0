package coord

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	// handshakeTimeout bounds a server that accepts a connection and then says nothing.
	handshakeTimeout = 3 * time.Second
	// settle lets the library restore its watches before our requests go out. It races with their replies otherwise.
	settle = 20 * time.Millisecond
)

// session is one ZooKeeper session on a zk.Conn of its own. Left alone, a zk.Conn would open a new session after an
// expiry and send it the old one's queued writes.
type session struct {
	owner   *zooKeeper
	conn    *zk.Conn
	id      int64
	watches watches

	up      atomic.Bool
	over    atomic.Bool
	changed loop.Signal
	socket  atomic.Pointer[handshake] // the latest
}

// runSession returns when the session has expired, has been out of contact for as long, or ctx ends.
func (z *zooKeeper) runSession(ctx context.Context) {
	s := &session{owner: z, changed: loop.NewSignal()}
	conn, _, err := zk.Connect(z.Servers, z.SessionTimeout,
		zk.WithDialer(s.dial), zk.WithHostProvider(&hosts{up: &s.up}), zk.WithEventCallback(s.onEvent), zk.WithLogger(silent{}))
	if err != nil {
		z.failed(err)
		<-ctx.Done()
		return
	}
	s.conn = conn
	defer func() {
		s.over.Store(true)
		z.disconnect(s)
		s.watches.interrupt()
		// Closing a session that is out of contact only waits for a timeout.
		if s.up.Load() {
			s.close()
		} else {
			go s.close()
		}
	}()

	for !s.over.Load() {
		var abandon <-chan time.Time
		if s.up.Load() {
			if s.id == 0 {
				s.id = conn.SessionID()
			} else {
				time.Sleep(settle)
			}
			z.connect(s)
		} else if s.id != 0 {
			// This also escapes an ensemble that came back from an older state, and so refuses us for ever.
			abandon = time.After(z.SessionTimeout)
		}
		select {
		case <-s.changed:
		case <-abandon:
			return
		case <-ctx.Done():
			return
		}
	}
}

// close also closes the socket. The library leaves it open after an expiry, and when its request to end the session
// finds the queue full it goes on pinging, which would keep the ephemeral nodes alive for ever.
func (s *session) close() {
	s.conn.Close()
	if socket := s.socket.Load(); socket != nil {
		_ = socket.Close()
	}
}

// onEvent runs inside the library, so it must not wait for it.
func (s *session) onEvent(e zk.Event) {
	data, children := watchKey{path: e.Path}, watchKey{path: e.Path, children: true}
	switch {
	case e.Type == zk.EventNodeCreated, e.Type == zk.EventNodeDataChanged:
		s.watches.fire(data)
	case e.Type == zk.EventNodeChildrenChanged:
		s.watches.fire(children)
	case e.Type == zk.EventNodeDeleted:
		s.watches.fire(data, children)
	case e.Type != zk.EventSession:
	case e.State == zk.StateHasSession:
		// The library sends nothing until this returns, so no request can overtake the credentials.
		if s.socket.Load().finish(s.owner.Digest) {
			s.up.Store(true)
			s.changed.Raise()
		}
	case e.State == zk.StateExpired:
		s.over.Store(true)
		s.owner.failed(errors.New("the session expired"))
		s.changed.Raise()
	case e.State == zk.StateDisconnected && s.up.Swap(false):
		s.owner.disconnect(s)
		s.watches.interrupt()
		s.changed.Raise()
	case e.State == zk.StateDisconnected && !s.over.Load():
		if socket := s.socket.Load(); socket != nil {
			s.owner.failed(socket.failure())
		}
	}
}

func (s *session) watch(key watchKey, arm func() error) (<-chan struct{}, error) {
	fired, err := s.watches.add(key, arm)
	if err == nil && (!s.up.Load() || s.over.Load()) {
		return nil, zk.ErrConnectionClosed // lost before the watch was in place to hear of it
	}
	return fired, err
}

func (s *session) dial(network, address string, _ time.Duration) (net.Conn, error) {
	if s.over.Load() {
		return nil, zk.ErrSessionExpired
	}
	socket, err := s.owner.dial(network, address)
	if err != nil {
		s.owner.failed(err)
		return nil, err
	}
	s.socket.Store(socket)
	if s.over.Load() { // close may have missed it
		return nil, errors.Join(zk.ErrSessionExpired, socket.Close())
	}
	return socket, nil
}

func (z *zooKeeper) connect(s *session) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.live != nil || !s.up.Load() {
		return
	}
	if z.lastErr != nil {
		z.Log.Info("connected to ZooKeeper", "server", s.conn.Server())
	}
	z.live, z.lastErr = s, nil
	close(z.connected)
}

func (z *zooKeeper) disconnect(s *session) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.live == s {
		z.live, z.connected, z.lostAt = nil, make(chan struct{}), time.Now()
	}
}

// failed notes why an attempt to connect failed, and logs the first of an outage.
func (z *zooKeeper) failed(err error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.live != nil {
		return
	}
	if z.lastErr == nil {
		z.Log.Warn("cannot reach ZooKeeper; trying again", "error", err)
	}
	z.lastErr = err
}

// hosts hands out the servers in turn, unresolved, so that each attempt asks DNS again.
type hosts struct {
	servers []string
	up      *atomic.Bool
	next    int
	tried   int // since the last connection or pause
}

func (h *hosts) Init(servers []string) error {
	h.servers = servers
	return nil
}

func (h *hosts) Len() int { return len(h.servers) }

// Connected does not count a server that refused the credentials, or it would be asked again without a pause.
func (h *hosts) Connected() {
	if h.up.Load() {
		h.tried = 0
	}
}

func (h *hosts) Next() (server string, pause bool) {
	if pause = h.tried == len(h.servers); pause {
		h.tried = 0
	}
	h.tried++
	h.next = (h.next + 1) % len(h.servers)
	return h.servers[h.next], pause
}

type silent struct{}

func (silent) Printf(string, ...any) {}
