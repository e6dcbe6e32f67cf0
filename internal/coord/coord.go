// Package coord offers the ZooKeeper operations that Nimbo needs. It has two implementations: a client for a real
// ensemble, and a database inside the process for `nimbo dev`.
package coord

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// The ways in which a call fails.
var (
	ErrNoNode   = errors.New("no such node")
	ErrExists   = errors.New("the node exists")
	ErrVersion  = errors.New("the node has changed")
	ErrNotEmpty = errors.New("the node has children")
	ErrBadPath  = errors.New("ZooKeeper cannot store this path")
	ErrTooLarge = errors.New("the request is over ZooKeeper's limit of 1 MB")

	// ErrDenied means that a node's ACL does not admit this client.
	ErrDenied = errors.New("ZooKeeper refused access; every Nimbus and supervisor needs the same " +
		"storm.zookeeper.auth.scheme and storm.zookeeper.auth.payload, or the same SASL identity")

	// ErrQuota means that ZooKeeper refused a write, and made none of it.
	ErrQuota = errors.New("the write would exceed a hard quota in ZooKeeper; see it with zkCli.sh's listquota, " +
		"on storm.zookeeper.root or a node above or below it, and raise it with setquota")

	// ErrUnavailable means that ZooKeeper did not answer.
	ErrUnavailable = errors.New("ZooKeeper is unavailable")
	// ErrUncertain is an ErrUnavailable after a write was sent. The write may have happened, or may still happen.
	ErrUncertain = fmt.Errorf("%w, and the outcome of the write is unknown", ErrUnavailable)

	errClosed          = fmt.Errorf("%w: the client is closed", ErrUnavailable)
	errEphemeralParent = errors.New("an ephemeral node cannot have children")
)

// MaxRequest is the most that the operations of one Multi may add up to, by Op.Size.
const MaxRequest = 1_000_000

// AnyVersion makes an operation unconditional.
const AnyVersion = -1

// Client is a tree of nodes. Paths start with a slash and are relative to the root given when it was opened, which
// is created with the first node. A Client outlives sessions: when one expires, its ephemeral nodes go and another begins.
type Client interface {
	// Get reads a node. Like Children, it may be behind other clients' writes unless it follows a Sync.
	Get(ctx context.Context, path string) (Node, error)
	// Children returns the names under a node, in no order.
	Children(ctx context.Context, path string) ([]string, error)
	// Multi applies all of the operations or none. When one of them is at fault, the error is an *OpError.
	// Nothing is sent once ctx has ended. The root cannot be set or deleted.
	Multi(ctx context.Context, ops ...Op) error
	// Sync makes later reads see every write that had finished when it was called.
	Sync(ctx context.Context) error
	// Watch returns a channel that closes when the node is created, changed or deleted, or the connection is lost.
	// Call it before reading the node.
	Watch(ctx context.Context, path string) (<-chan struct{}, error)
	// WatchChildren is Watch for the list of an existing node's children.
	WatchChildren(ctx context.Context, path string) (<-chan struct{}, error)
	// ACL returns who may use a node.
	ACL(ctx context.Context, path string) (ACL, error)
	// OwnACL returns the ACL that this client gives the nodes that it creates.
	OwnACL(ctx context.Context) (ACL, error)
	// SetACL replaces a node's ACL. Its children keep theirs.
	SetACL(ctx context.Context, path string, acl ACL) error
	// Session returns the id of the current session, which is never zero.
	Session(ctx context.Context) (int64, error)
	// Location says where the tree is kept.
	Location() Location
	// Close ends the session.
	Close() error
}

// Location names an ensemble and a root in it. The embedded tree has no servers.
type Location struct {
	Servers []string `json:"servers"`
	Root    string   `json:"root"`
}

func (l Location) String() string {
	if len(l.Servers) == 0 {
		return "embedded state " + l.Root
	}
	return "ZooKeeper " + strings.Join(l.Servers, ",") + l.Root
}

// Node is a node's content.
type Node struct {
	Data    []byte
	Version int32 // 0 at creation, and one more with each Set
	Owner   int64 // the session of an ephemeral node, else 0
	// Modified is by ZooKeeper's clock, so compare it only with Now. The embedded tree forgets it when it is closed.
	Modified time.Time
}

type opKind int

const (
	opCreate opKind = iota
	opSet
	opDelete
	opCheck
)

// Op is one step of a Multi.
type Op struct {
	kind                  opKind
	path                  string
	data                  []byte
	version               int32
	ephemeral, sequential bool
	grants                []grant
}

// Create makes a node under an existing parent.
func Create(path string, data []byte) Op { return Op{kind: opCreate, path: path, data: data} }

// Set replaces the data of a node that has the given version.
func Set(path string, data []byte, version int32) Op {
	return Op{kind: opSet, path: path, data: data, version: version}
}

// Delete removes a childless node that has the given version.
func Delete(path string, version int32) Op { return Op{kind: opDelete, path: path, version: version} }

// Check requires a node to exist with the given version.
func Check(path string, version int32) Op { return Op{kind: opCheck, path: path, version: version} }

// Ephemeral makes a created node end with the session.
func (o Op) Ephemeral() Op {
	o.ephemeral = true
	return o
}

// Sequential appends ten digits to a created node's name, greater than those of its earlier siblings.
func (o Op) Sequential() Op {
	o.sequential = true
	return o
}

// Size is an upper bound on the bytes that the operation takes in a request.
func (o Op) Size() int {
	size := len(o.path) + len(o.data) + 320
	for _, g := range o.grants {
		size += len(g.identity) + 12
	}
	return size
}

// Caused reports whether err blames an operation on o's path. A check or a deletion is never to blame for a quota.
func (o Op) Caused(err error) bool {
	if errors.Is(err, ErrQuota) && (o.kind == opCheck || o.kind == opDelete) {
		return false
	}
	failed, ok := errors.AsType[*OpError](err)
	return ok && failed.Path == o.path
}

// OpError blames one operation of a Multi.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return e.Path + ": " + e.Err.Error() }
func (e *OpError) Unwrap() error { return e.Err }

// Storable reports whether a node's name may hold r.
func Storable(r rune) bool {
	return r != '/' && (r > 0x1f && r < 0x7f || r > 0x9f && r < 0xd800 || r > 0xf8ff && r < 0xfff0)
}

// ValidName reports whether name can be one element of a path. Check names that come from users with it.
func ValidName(name string) bool {
	return name != "" && name != "." && name != ".." && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return !Storable(r) })
}

func checkPath(path string) error {
	if path == "/" {
		return nil
	}
	rest, rooted := strings.CutPrefix(path, "/")
	for name := range strings.SplitSeq(rest, "/") {
		if !rooted || !ValidName(name) {
			return fmt.Errorf("%q: %w", path, ErrBadPath)
		}
	}
	return nil
}

// child keeps a bad name as it is, where path.Join would resolve it.
func child(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

// cancelled is the error of a call whose context has ended.
func cancelled(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
}

// checkOps refuses what nobody waits for, and what would make ZooKeeper drop the connection that all callers share.
func checkOps(ctx context.Context, ops []Op) error {
	if ctx.Err() != nil {
		return cancelled(ctx)
	}
	size := 0
	for i, op := range ops {
		if checkPath(op.path) != nil || op.path == "/" && (op.kind == opSet || op.kind == opDelete || op.sequential) {
			return &OpError{Index: i, Path: op.path, Err: ErrBadPath}
		}
		size += op.Size()
	}
	if size > MaxRequest {
		return fmt.Errorf("%w: it has %d bytes", ErrTooLarge, size)
	}
	return nil
}
