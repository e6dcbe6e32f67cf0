package coord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

type zooKeeper struct {
	Config
	stop  context.CancelFunc
	done  chan struct{}
	turns turns
	// identity is that of the SASL login, once it is known.
	identity atomic.Pointer[string]

	mu        sync.Mutex
	live      *session      // nil while disconnected
	connected chan struct{} // closed while connected
	lostAt    time.Time
	lastErr   error // why the latest attempt to connect failed
	nextSync  *syncRound
	syncing   bool
}

// Connect returns a Client of a ZooKeeper ensemble. It connects in the background, and keeps doing so until it is closed.
func Connect(config Config) Client {
	ctx, stop := context.WithCancel(context.Background())
	z := &zooKeeper{
		Config: config, stop: stop, done: make(chan struct{}),
		connected: make(chan struct{}), lostAt: time.Now(),
	}
	if z.SASL != nil && z.SASL.Kerberos != nil {
		go z.keepTickets(ctx)
	}
	go func() {
		defer close(z.done)
		for ctx.Err() == nil {
			z.runSession(ctx)
		}
	}()
	return z
}

func (z *zooKeeper) Location() Location { return z.Config.Location }

func (z *zooKeeper) Close() error {
	z.stop()
	<-z.done
	return nil
}

// await returns the connected session.
func (z *zooKeeper) await(ctx context.Context) (*session, error) {
	for {
		z.mu.Lock()
		live, connected, left, cause := z.live, z.connected, z.Patience-time.Since(z.lostAt), z.lastErr
		z.mu.Unlock()
		if live != nil {
			return live, nil
		}
		if left <= 0 {
			return nil, fmt.Errorf("%w: no connection to %s (storm.zookeeper.servers): %w",
				ErrUnavailable, strings.Join(z.Servers, ","), cmp.Or(cause, errors.New("no answer")))
		}
		select {
		case <-connected:
		case <-time.After(left):
		case <-z.done:
			return nil, errClosed
		case <-ctx.Done():
			return nil, cancelled(ctx)
		}
	}
}

// call runs f, which takes no context, until it returns or ctx ends.
func call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	if ctx.Done() == nil {
		value, err := f()
		return value, translate(err)
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := f()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, translate(r.err)
	case <-ctx.Done():
		return *new(T), cancelled(ctx)
	}
}

// read runs f on the node's full path, again if the connection breaks under it.
func read[T any](ctx context.Context, z *zooKeeper, path string, f func(s *session, full string) (T, error)) (T, error) {
	var value T
	if err := checkPath(path); err != nil {
		return value, err
	}
	for attempt := 1; ; attempt++ {
		s, err := z.await(ctx)
		if err != nil {
			return value, err
		}
		value, err = call(ctx, func() (T, error) { return f(s, z.full(path)) })
		if err == nil {
			return value, nil
		}
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil || attempt == 3 {
			return value, fmt.Errorf("%s: %w", path, err)
		}
	}
}

func (z *zooKeeper) full(path string) string {
	if path == "/" && z.Root != "" {
		return z.Root
	}
	return z.Root + path
}

func (z *zooKeeper) Session(ctx context.Context) (int64, error) {
	s, err := z.await(ctx)
	if err != nil {
		return 0, err
	}
	return s.id, nil
}

func (z *zooKeeper) Get(ctx context.Context, path string) (Node, error) {
	return read(ctx, z, path, func(s *session, full string) (Node, error) {
		data, stat, err := s.conn.Get(full)
		if err != nil {
			return Node{}, err
		}
		return Node{Data: data, Version: stat.Version, Owner: stat.EphemeralOwner, Modified: time.UnixMilli(stat.Mtime)}, nil
	})
}

func (z *zooKeeper) Children(ctx context.Context, path string) ([]string, error) {
	return read(ctx, z, path, func(s *session, full string) ([]string, error) {
		names, _, err := s.conn.Children(full)
		return names, err
	})
}

func (z *zooKeeper) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	return read(ctx, z, path, func(s *session, full string) (<-chan struct{}, error) {
		return s.watch(watchKey{path: full}, func() error {
			_, _, _, err := s.conn.ExistsW(full)
			return err
		})
	})
}

func (z *zooKeeper) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	return read(ctx, z, path, func(s *session, full string) (<-chan struct{}, error) {
		return s.watch(watchKey{path: full, children: true}, func() error {
			_, _, _, err := s.conn.ChildrenW(full)
			return err
		})
	})
}

// syncRound is one ZooKeeper sync, shared by the callers that arrived before it was sent.
type syncRound struct {
	done chan struct{}
	err  error
}

func (z *zooKeeper) Sync(ctx context.Context) error {
	z.mu.Lock()
	if z.nextSync == nil {
		z.nextSync = &syncRound{done: make(chan struct{})}
	}
	round := z.nextSync
	if !z.syncing {
		z.syncing = true
		go z.runSyncs()
	}
	z.mu.Unlock()
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return cancelled(ctx)
	}
}

func (z *zooKeeper) runSyncs() {
	for {
		z.mu.Lock()
		round := z.nextSync
		z.nextSync, z.syncing = nil, round != nil
		z.mu.Unlock()
		if round == nil {
			return
		}
		_, round.err = read(context.Background(), z, "/", func(s *session, full string) (string, error) {
			return s.conn.Sync(full)
		})
		close(round.done)
	}
}

func (z *zooKeeper) Multi(ctx context.Context, ops ...Op) error {
	if err := checkOps(ctx, ops); err != nil || len(ops) == 0 {
		return err
	}
	own, err := z.OwnACL(ctx)
	if err != nil {
		return err
	}
	err = z.multi(ctx, ops, own)
	// The root is made when a node directly under it is first created.
	if failed, ok := errors.AsType[*OpError](err); ok && errors.Is(err, ErrNoNode) {
		if op := ops[failed.Index]; op.kind == opCreate && strings.Count(op.path, "/") == 1 {
			if err = z.makeRoot(ctx, own); err == nil {
				err = z.multi(ctx, ops, own)
			}
		}
	}
	return err
}

func (z *zooKeeper) multi(ctx context.Context, ops []Op, own ACL) error {
	s, err := z.await(ctx)
	if err != nil {
		return err
	}
	requests := make([]any, len(ops))
	for i, op := range ops {
		requests[i] = z.request(op, own)
	}
	results, err := call(ctx, func() ([]zk.MultiResponse, error) { return s.conn.Multi(requests...) })
	if errors.Is(err, errIgnored) {
		return err
	}
	if errors.Is(err, ErrUnavailable) {
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ErrUncertain, context.Cause(ctx))
		}
		return ErrUncertain
	}
	for i, result := range results {
		if result.Error != nil {
			return &OpError{Index: i, Path: ops[i].path, Err: translate(result.Error)}
		}
	}
	return err
}

func (z *zooKeeper) request(op Op, own ACL) any {
	path := z.full(op.path)
	switch op.kind {
	case opSet:
		return &zk.SetDataRequest{Path: path, Data: op.data, Version: op.version}
	case opDelete:
		return &zk.DeleteRequest{Path: path, Version: op.version}
	case opCheck:
		return &zk.CheckVersionRequest{Path: path, Version: op.version}
	}
	create := &zk.CreateRequest{Path: path, Data: op.data, Acl: own.granting(op.grants)}
	if op.ephemeral {
		create.Flags |= zk.FlagEphemeral
	}
	if op.sequential {
		create.Flags |= zk.FlagSequence
	}
	return create
}

func (z *zooKeeper) makeRoot(ctx context.Context, own ACL) error {
	_, err := read(ctx, z, "/", func(s *session, _ string) (string, error) {
		path := ""
		for name := range strings.FieldsFuncSeq(z.Root, func(r rune) bool { return r == '/' }) {
			path += "/" + name
			// Creating a node that exists is refused if its parent is closed to us.
			if exists, _, err := s.conn.Exists(path); exists && err == nil || errors.Is(err, zk.ErrNoAuth) {
				continue
			}
			if _, err := s.conn.Create(path, nil, 0, own.entries()); err != nil && !errors.Is(err, zk.ErrNodeExists) {
				return "", err
			}
		}
		return path, nil
	})
	return err
}
