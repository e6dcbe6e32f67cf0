package coord

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// embeddedSession is the only session that an embedded tree has.
const embeddedSession = 1

// The file has one bucket. It maps each persistent node's path to its version (4 bytes, big-endian) and data.
// The bucket's sequence is the last number given to a sequential node.
var nodesBucket = []byte("nodes")

type treeNode struct {
	Node
	children map[string]struct{}
}

// embedded keeps the whole tree in memory and its persistent nodes in a bbolt file.
type embedded struct {
	file    string
	db      *bolt.DB
	watches watches

	mu       sync.RWMutex
	nodes    map[string]*treeNode
	sequence uint64
	closed   bool
}

// OpenEmbedded returns a Client of a tree that lives in a file, for one process at a time.
func OpenEmbedded(file string) (Client, error) {
	db, err := bolt.Open(file, 0o600, &bolt.Options{Timeout: 100 * time.Millisecond})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another Nimbo", file)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", file, err)
	}
	e := &embedded{file: file, db: db, nodes: map[string]*treeNode{"/": {children: map[string]struct{}{}}}}
	if err := db.Update(e.load); err != nil {
		return nil, errors.Join(fmt.Errorf("read %s: %w", file, err), db.Close())
	}
	return e, nil
}

func (e *embedded) load(tx *bolt.Tx) error {
	stored, err := tx.CreateBucketIfNotExists(nodesBucket)
	if err != nil {
		return err
	}
	e.sequence = stored.Sequence()
	// Parents sort before their children.
	return stored.ForEach(func(key, value []byte) error {
		if len(value) < 4 || e.nodes[path.Dir(string(key))] == nil {
			return fmt.Errorf("node %q is damaged", key)
		}
		node := Node{Data: bytes.Clone(value[4:]), Version: int32(binary.BigEndian.Uint32(value))}
		e.put(string(key), &treeNode{Node: node, children: map[string]struct{}{}})
		return nil
	})
}

func (e *embedded) Location() Location                     { return Location{Root: e.file} }
func (e *embedded) Session(context.Context) (int64, error) { return embeddedSession, nil }
func (e *embedded) Sync(context.Context) error             { return nil }

func (e *embedded) Close() error {
	defer e.watches.interrupt()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	return e.db.Close()
}

// find needs the lock.
func (e *embedded) find(path string) (*treeNode, error) {
	if e.closed {
		return nil, errClosed
	}
	if node := e.nodes[path]; node != nil {
		return node, nil
	}
	if err := checkPath(path); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%s: %w", path, ErrNoNode)
}

func (e *embedded) Get(_ context.Context, path string) (Node, error) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	node, err := e.find(path)
	if err != nil {
		return Node{}, err
	}
	return Node{Data: bytes.Clone(node.Data), Version: node.Version, Owner: node.Owner, Modified: node.Modified}, nil
}

func (e *embedded) Children(_ context.Context, path string) ([]string, error) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	node, err := e.find(path)
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(node.children)), nil
}

func (e *embedded) Watch(_ context.Context, path string) (<-chan struct{}, error) {
	return e.watches.add(watchKey{path: path}, func() error { return checkPath(path) })
}

func (e *embedded) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	return e.watches.add(watchKey{path: path, children: true}, func() error {
		_, err := e.Get(ctx, path)
		return err
	})
}

// edit replaces the node at a path. Nil stands for no node.
type edit struct {
	path          string
	before, after *treeNode
}

func (ed edit) persistent() bool { return cmp.Or(ed.after, ed.before).Owner == 0 }

func (e *embedded) Multi(ctx context.Context, ops ...Op) (err error) {
	if err := checkOps(ctx, ops); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return errClosed
	}

	var edits []edit
	defer func() {
		for _, ed := range slices.Backward(edits) {
			if err != nil {
				e.put(ed.path, ed.before)
			} else {
				e.announce(ed)
			}
		}
	}()
	for i, op := range ops {
		ed, err := e.plan(op)
		if err != nil {
			return &OpError{Index: i, Path: op.path, Err: err}
		}
		if ed.before != ed.after {
			e.put(ed.path, ed.after)
			edits = append(edits, ed)
		}
	}
	if !slices.ContainsFunc(edits, edit.persistent) {
		return nil
	}
	if err := e.db.Update(func(tx *bolt.Tx) error { return e.save(tx.Bucket(nodesBucket), edits) }); err != nil {
		return fmt.Errorf("write %s: %w", e.file, err)
	}
	return nil
}

func (e *embedded) plan(op Op) (edit, error) {
	if op.sequential {
		e.sequence++
		op.path += fmt.Sprintf("%010d", e.sequence)
	}
	ed := edit{path: op.path, before: e.nodes[op.path]}
	switch parent := e.nodes[path.Dir(op.path)]; {
	case op.kind == opCreate && ed.before != nil:
		return ed, ErrExists
	case op.kind == opCreate && parent == nil:
		return ed, ErrNoNode
	case op.kind == opCreate && parent.Owner != 0:
		return ed, errEphemeralParent
	case op.kind == opCreate:
		ed.after = &treeNode{Node: Node{Data: bytes.Clone(op.data), Modified: time.Now()}, children: map[string]struct{}{}}
		if op.ephemeral {
			ed.after.Owner = embeddedSession
		}
	case ed.before == nil:
		return ed, ErrNoNode
	case op.version != AnyVersion && op.version != ed.before.Version:
		return ed, ErrVersion
	case op.kind == opDelete && len(ed.before.children) > 0:
		return ed, ErrNotEmpty
	case op.kind == opSet:
		ed.after = new(*ed.before)
		ed.after.Data, ed.after.Version = bytes.Clone(op.data), ed.before.Version+1
		ed.after.Modified = time.Now()
	case op.kind == opCheck:
		ed.after = ed.before
	}
	return ed, nil
}

func (e *embedded) put(nodePath string, node *treeNode) {
	siblings := e.nodes[path.Dir(nodePath)].children
	if node == nil {
		delete(e.nodes, nodePath)
		delete(siblings, path.Base(nodePath))
	} else {
		e.nodes[nodePath] = node
		siblings[path.Base(nodePath)] = struct{}{}
	}
}

func (e *embedded) announce(ed edit) {
	e.watches.fire(watchKey{path: ed.path})
	if ed.before == nil || ed.after == nil {
		e.watches.fire(watchKey{path: ed.path, children: true}, watchKey{path: path.Dir(ed.path), children: true})
	}
}

func (e *embedded) save(stored *bolt.Bucket, edits []edit) error {
	err := stored.SetSequence(e.sequence)
	for i := 0; err == nil && i < len(edits); i++ {
		if key, node := []byte(edits[i].path), edits[i].after; node == nil {
			err = stored.Delete(key)
		} else if node.Owner == 0 {
			err = stored.Put(key, append(binary.BigEndian.AppendUint32(nil, uint32(node.Version)), node.Data...))
		}
	}
	return err
}
