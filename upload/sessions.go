package upload

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
)

// sessions is a table of transfers that end when they are left idle. A session belongs to the caller who began it, on
// any connection.
type sessions[T any] struct {
	kind  string
	limit int
	idle  time.Duration
	// release frees what a session holds, when it ends for any reason.
	release func(T)

	mu    sync.Mutex
	all   map[string]*session[T]
	ended sync.WaitGroup
}

type session[T any] struct {
	key, owner string

	mu    sync.Mutex // held during a call
	value T
	used  time.Time
	timer *time.Timer
	over  bool
}

// begin starts a session with what open returns.
func (t *sessions[T]) begin(ctx context.Context, id, key string, open func() (T, error)) error {
	s := &session[T]{key: key, owner: blobstore.CallerOf(ctx).Name, used: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.mu.Lock()
	if len(t.all) >= t.limit {
		t.mu.Unlock()
		return fmt.Errorf("%d %s sessions are open, which is the limit; try again later", t.limit, t.kind)
	}
	if t.all == nil {
		t.all = map[string]*session[T]{}
	}
	t.all[id] = s
	t.mu.Unlock()

	var err error
	if s.value, err = open(); err != nil {
		t.forget(id, s)
		return err
	}
	s.timer = time.AfterFunc(t.idle, func() { t.expire(id, s) })
	return nil
}

// use calls f, after any other call in the same session. The session ends if f says that it is done.
func (t *sessions[T]) use(ctx context.Context, id string, f func(T) (done bool, err error)) error {
	s := t.find(id)
	if s != nil && s.owner != blobstore.CallerOf(ctx).Name {
		return fmt.Errorf("%w: another user began this %s", blobstore.ErrDenied, t.kind)
	}
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	if s == nil || s.over {
		return fmt.Errorf("unknown %s session %.80q: it has ended, was idle for %s, or belongs to another Nimbus",
			t.kind, id, t.idle)
	}
	done, err := f(s.value)
	if s.used = time.Now(); done {
		t.end(id, s)
	}
	return err
}

func (t *sessions[T]) find(id string) *session[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[id]
}

func (t *sessions[T]) expire(id string, s *session[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := t.idle - time.Since(s.used); !s.over && left > 0 {
		s.timer.Reset(left)
	} else if !s.over {
		t.end(id, s)
	}
}

// end releases in the background, so that no reply waits for clean-up. It needs the session's lock.
func (t *sessions[T]) end(id string, s *session[T]) {
	s.timer.Stop()
	t.ended.Go(func() { t.release(s.value) })
	t.forget(id, s)
}

func (t *sessions[T]) forget(id string, s *session[T]) {
	s.over = true
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, id)
}

// close ends every session and waits until they are released. No call may begin another meanwhile.
func (t *sessions[T]) close() {
	t.mu.Lock()
	all := maps.Clone(t.all)
	t.mu.Unlock()
	for id, s := range all {
		s.mu.Lock()
		if !s.over {
			t.end(id, s)
		}
		s.mu.Unlock()
	}
	t.ended.Wait()
}
