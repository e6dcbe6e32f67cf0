package coord

import (
	"bytes"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// fanOut is how many reads are kept in flight. They share one connection, so they cost about one round trip.
const fanOut = 128

// MakeDirs creates the nodes and their parents where they are missing.
func MakeDirs(ctx context.Context, c Client, paths ...string) error {
	for _, p := range paths {
		_, err := c.Get(ctx, p)
		if errors.Is(err, ErrNoNode) && path.Dir(p) != "/" {
			if err := MakeDirs(ctx, c, path.Dir(p)); err != nil {
				return err
			}
		}
		if errors.Is(err, ErrNoNode) {
			err = c.Multi(ctx, Create(p, nil))
		}
		if err != nil && !errors.Is(err, ErrExists) {
			return err
		}
	}
	return nil
}

// List is Children, with a missing node counted as empty.
func List(ctx context.Context, c Client, path string) ([]string, error) {
	names, err := c.Children(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return nil, nil
	}
	return names, err
}

// LatchMark comes before the sequence number in the name of a candidate's node, as in Curator's LeaderLatch.
const LatchMark = "latch-"

// Queue returns the nodes of the candidates in an election, the leader's first.
func Queue(ctx context.Context, c Client, dir string) ([]string, error) {
	names, err := List(ctx, c, dir)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, LatchMark) })
	turn := func(name string) string { return name[strings.LastIndex(name, LatchMark):] }
	slices.SortFunc(names, func(a, b string) int { return strings.Compare(turn(a), turn(b)) })
	return names, err
}

// Each reads the named children of dir in parallel and passes those that exist to visit, one at a time and in no order.
func Each(ctx context.Context, c Client, dir string, names []string, visit func(name string, node Node) error) error {
	var mu sync.Mutex
	read := func(ctx context.Context, name string) error {
		node, err := c.Get(ctx, child(dir, name))
		if errors.Is(err, ErrNoNode) {
			return nil
		} else if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return visit(name, node)
	}
	if len(names) == 1 {
		return read(ctx, names[0])
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for i := 0; i < len(names) && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return read(groupCtx, names[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// ReadDir returns the children of dir by name. A missing dir is empty.
func ReadDir(ctx context.Context, c Client, dir string) (map[string]Node, error) {
	names, err := List(ctx, c, dir)
	if err != nil {
		return nil, err
	}
	nodes := make(map[string]Node, len(names))
	return nodes, Each(ctx, c, dir, names, func(name string, node Node) error {
		nodes[name] = node
		return nil
	})
}

// DeleteTree removes a node and all below it. Each deletion is made only while the conditions hold.
func DeleteTree(ctx context.Context, c Client, path string, conditions ...Op) error {
	names, err := c.Children(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return nil
	}
	if err == nil {
		err = deleteChildren(ctx, c, path, names, conditions)
	}
	if err != nil {
		return err
	}
	err = c.Multi(ctx, append([]Op{Delete(path, AnyVersion)}, conditions...)...)
	if failed, ok := errors.AsType[*OpError](err); ok && failed.Index == 0 && errors.Is(err, ErrNoNode) {
		return nil
	}
	return err
}

// deleteChildren takes the children for leaves, which go thousands to a request, and else deletes them one by one.
func deleteChildren(ctx context.Context, c Client, dir string, names []string, conditions []Op) error {
	ops := make([]Op, len(names))
	for i, name := range names {
		ops[i] = Delete(child(dir, name), AnyVersion)
	}
	err := Batches(ctx, c, ops, conditions...)
	if failed, ok := errors.AsType[*OpError](err); !ok || failed.Index < len(conditions) {
		return err
	}
	for _, name := range names {
		if err := DeleteTree(ctx, c, child(dir, name), conditions...); err != nil {
			return err
		}
	}
	return nil
}

// Announce makes path an ephemeral node of the current session that holds data. It replaces the node of an earlier
// session, which would otherwise vanish when that session expires.
func Announce(ctx context.Context, c Client, nodePath string, data []byte) error {
	session, err := c.Session(ctx)
	if err != nil {
		return err
	}
	create := Create(nodePath, data).Ephemeral()
	node, err := c.Get(ctx, nodePath)
	switch {
	case errors.Is(err, ErrNoNode):
		if err := MakeDirs(ctx, c, path.Dir(nodePath)); err != nil {
			return err
		}
		return c.Multi(ctx, create)
	case err != nil:
		return err
	case node.Owner != session:
		return c.Multi(ctx, Delete(nodePath, node.Version), create)
	case !bytes.Equal(node.Data, data):
		return c.Multi(ctx, Set(nodePath, data, node.Version))
	}
	return nil
}
