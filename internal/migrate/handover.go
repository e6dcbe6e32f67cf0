package migrate

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const handoverPath = "/nimbo/handover"

// The values of handover.Java while a command is at work, or after it was interrupted.
const (
	importing = "importing"
	exporting = "exporting"
)

// ErrNotImported means that a Java Nimbus has blobs that the store lacks.
var ErrNotImported = errors.New("this cluster's blobs are still with a Java Nimbus")

// handover is the last moment at which the store and a Java Nimbus had the same blobs. The zero value is a cluster
// that never had one.
type handover struct {
	// Java is the digest that its trace had.
	Java       string             `json:"java"`
	Topologies []string           `json:"topologies"`
	Head       blobstore.Revision `json:"head"`
	// Exported is the head at the latest export.
	Exported blobstore.Revision `json:"exported"`
}

// trace is what ZooKeeper shows of a Java Nimbus's blobs. One that keeps them on HDFS leaves only the topologies.
type trace struct {
	keys, topologies []string // sorted
	counters         map[string]coord.Node
}

func readTrace(ctx context.Context, zk coord.Client) (t trace, err error) {
	if t.keys, err = coord.List(ctx, zk, keysDir); err != nil {
		return t, err
	}
	if t.topologies, err = coord.List(ctx, zk, wire.StormsDir); err != nil {
		return t, err
	}
	slices.Sort(t.keys)
	slices.Sort(t.topologies)
	t.counters, err = coord.ReadDir(ctx, zk, countersDir)
	return t, err
}

// digest changes when a Java Nimbus creates, updates or deletes a blob.
func (t trace) digest() string {
	if len(t.keys) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, key := range t.keys {
		_, _ = fmt.Fprintf(sum, "%s/%x/", key, t.counters[key].Data)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// topologyKeys returns the blobs that the running topologies consist of.
func (t trace) topologyKeys() (keys []string) {
	for _, id := range t.topologies {
		keys = append(keys, id+wire.JarSuffix, id+wire.CodeSuffix, id+wire.ConfSuffix)
	}
	return keys
}

// situation is where a cluster stands between the two kinds of Nimbus.
type situation struct {
	trace
	nimbuses
	last handover
	head blobstore.Revision
}

func survey(ctx context.Context, store *blobstore.Store, zk coord.Client) (situation, error) {
	live, err := readNimbuses(ctx, zk)
	if err != nil {
		return situation{}, err
	}
	return surveyBlobs(ctx, store, zk, live)
}

// surveyBlobs is the rest of a survey, which reads a node for each of Java's blobs.
func surveyBlobs(ctx context.Context, store *blobstore.Store, zk coord.Client, live nimbuses) (s situation, err error) {
	s.nimbuses = live
	// The head comes after the topologies, so it covers the blobs of any that a Nimbo has submitted.
	if s.trace, err = readTrace(ctx, zk); err != nil {
		return s, err
	}
	if s.head, err = store.Head(ctx); err != nil {
		return s, err
	}
	node, err := zk.Get(ctx, handoverPath)
	if errors.Is(err, coord.ErrNoNode) {
		return s, nil
	} else if err == nil && json.Unmarshal(node.Data, &s.last) != nil {
		s.last = handover{Java: importing}
	}
	return s, err
}

// untouched reports whether nothing has been committed since the last handover.
func (s situation) untouched() bool { return s.head.Sequence == s.last.Head.Sequence }

// lacking says why an import is needed, or returns "".
func (s situation) lacking() string {
	switch {
	case s.last.Java == exporting:
		return ""
	case s.last.Java == importing:
		return "the last import did not finish"
	case s.last.Java != s.digest() && s.last.Head == blobstore.Revision{}:
		return "they have not been imported"
	case s.last.Java != s.digest():
		return "it has changed them since they were last copied"
	}
	for _, id := range s.topologies {
		if _, known := slices.BinarySearch(s.last.Topologies, id); !known && s.untouched() {
			return fmt.Sprintf("those of topology %q have not been imported", id)
		}
	}
	return ""
}

// withJava reports whether the cluster's blobs are a Java Nimbus's, rather than the store's.
func (s situation) withJava() bool { return s.lacking() != "" || s.javaLive() }

func (s situation) checkImported() error {
	reason := s.lacking()
	if reason == "" {
		return nil
	}
	return fmt.Errorf("%w, and %s; run `nimbo blobstore import --from-dir DIR` on its blobs directory, or --from-nimbus HOST:PORT "+
		"while it runs. If they are lost for good, `nimbo blobstore import --partial` goes on without them", ErrNotImported, reason)
}

// CheckHandover returns ErrJava, or ErrNotImported with what to do about it, unless a Nimbo may serve. It needs no bucket.
func CheckHandover(ctx context.Context, store *blobstore.Store, zk coord.Client) error {
	live, err := readNimbuses(ctx, zk)
	if err != nil {
		return err
	} else if live.javaLive() {
		return live.javaError()
	}
	s, err := surveyBlobs(ctx, store, zk, live)
	if err != nil {
		return err
	}
	return s.checkImported()
}

func (h handover) write(ctx context.Context, zk coord.Client) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	err = zk.Multi(ctx, coord.Set(handoverPath, data, coord.AnyVersion))
	if errors.Is(err, coord.ErrNoNode) {
		return zk.Multi(ctx, coord.Create(handoverPath, data))
	}
	return err
}
