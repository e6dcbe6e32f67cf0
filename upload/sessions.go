package upload

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/metrics"
)

// sessions is a table of transfers that end when they are left idle, or to make room for others. A session belongs to
// the caller who began it, on any connection.
type sessions[T any] struct {
	kind    string
	name    limits.Name
	limit   func() int
	idle    time.Duration
	metrics *metrics.Limits
	// free gives up what a session holds on this machine, and tidy, if set, then removes what it left elsewhere.
	// Either may be called more than once.
	free, tidy func(T)

	trimming sync.Mutex
	ended    sync.WaitGroup

	mu      sync.Mutex
	all     map[string]*session[T]
	opening int // places that are reserved
	causes  causes
	backlog int           // of sessions that are being released
	tidied  chan struct{} // closed when that next shrinks; nil while nobody waits
}

type session[T any] struct {
	id, key, owner string
	value          T

	mu    sync.Mutex // held during a call
	timer *time.Timer
	over  bool

	// Changing these takes the table's lock too, so either lock allows reading.
	peer *limits.Peer // the connection of the last call
	used time.Time
}

// begin starts a session with what open returns.
func (t *sessions[T]) begin(ctx context.Context, id, key string, open func() (T, error)) error {
	s := &session[T]{id: id, key: key, owner: blobstore.CallerOf(ctx).Name, peer: limits.PeerOf(ctx)}
	limit := t.limit()
	err := t.awaitBacklog(ctx, limit, s.peer)
	if err != nil {
		return err
	}
	for !t.reserve(limit) {
		if !t.trim(limit) {
			return t.name.Errorf("%d %s sessions are in the middle of a call, which is the limit; try again later", limit, t.kind)
		}
	}
	s.value, err = open()

	s.mu.Lock()
	defer s.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.opening--
	if err != nil {
		return err
	}
	if t.all == nil {
		t.all = map[string]*session[T]{}
	}
	t.all[id] = s
	s.used = time.Now()
	s.peer.Sessions.Add(1)
	s.timer = time.AfterFunc(t.idle, func() { t.expire(s) })
	return nil
}

// awaitBacklog keeps clients from ending sessions faster than they can be released. Those with many wait the longest.
func (t *sessions[T]) awaitBacklog(ctx context.Context, limit int, peer *limits.Peer) error {
	allowed := max(limit/int(1+peer.Sessions.Load()), 8)
	for {
		t.mu.Lock()
		if t.backlog <= allowed {
			t.mu.Unlock()
			return nil
		}
		if t.tidied == nil {
			t.tidied = make(chan struct{})
		}
		tidied := t.tidied
		t.mu.Unlock()
		select {
		case <-tidied:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// reserve takes a place for a session that is about to be opened, if there is one.
func (t *sessions[T]) reserve(limit int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all)+t.opening >= limit {
		return false
	}
	t.opening++
	return true
}

// use calls f, after any other call in the same session. The session ends if f says that it is done.
func (t *sessions[T]) use(ctx context.Context, id string, f func(T) (done bool, err error)) error {
	s := t.find(id)
	if s == nil {
		return t.unknown(id)
	}
	if s.owner != blobstore.CallerOf(ctx).Name {
		return fmt.Errorf("%w: another user began this %s", blobstore.ErrDenied, t.kind)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return t.unknown(id)
	}
	peer := limits.PeerOf(ctx)
	t.touch(s, peer)
	done, err := f(s.value)
	if done {
		t.end(s, nil)
	} else {
		t.touch(s, peer)
	}
	return err
}

func (t *sessions[T]) unknown(id string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cause := t.causes.find(id); cause != nil {
		return cause
	}
	return fmt.Errorf("unknown %s session %.80q: it has ended, was idle for %s, made way at a limit, or belongs to another Nimbus",
		t.kind, id, t.idle)
}

func (t *sessions[T]) find(id string) *session[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[id]
}

// touch needs the session's lock.
func (t *sessions[T]) touch(s *session[T], peer *limits.Peer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.used = time.Now()
	if s.peer != peer {
		s.peer.Sessions.Add(-1)
		s.peer = peer
		peer.Sessions.Add(1)
	}
}

func (t *sessions[T]) expire(s *session[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := t.idle - time.Since(s.used); !s.over && left > 0 {
		s.timer.Reset(left)
	} else if !s.over {
		t.end(s, nil)
	}
}

// end needs the session's lock. A cause is what its client is told from then on.
func (t *sessions[T]) end(s *session[T], cause error) {
	s.timer.Stop()
	s.over = true
	s.peer.Sessions.Add(-1)
	t.release(s.value)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, s.id)
	if cause != nil {
		t.causes.add(s.id, cause)
	}
}

// release works in the background, so that no reply waits for clean-up.
func (t *sessions[T]) release(value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.backlog++
	t.ended.Go(func() {
		t.free(value)
		if t.tidy != nil {
			t.tidy(value)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.backlog--
		if t.tidied != nil {
			close(t.tidied)
			t.tidied = nil
		}
	})
}

// close ends every session and waits until they are released. No call may begin another meanwhile.
func (t *sessions[T]) close() {
	t.mu.Lock()
	all := maps.Clone(t.all)
	t.mu.Unlock()
	for _, s := range all {
		s.mu.Lock()
		if !s.over {
			t.end(s, nil)
		}
		s.mu.Unlock()
	}
	t.ended.Wait()
}
