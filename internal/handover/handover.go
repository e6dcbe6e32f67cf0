package handover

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

// Path is where the Mark is kept.
const Path = "/nimbo/handover"

// The values of Mark.Java while a command is at work, or after it was interrupted.
const (
	Importing = "importing"
	Exporting = "exporting"
)

// ErrNotImported means that a Java Nimbus has blobs that the store lacks.
var ErrNotImported = errors.New("this cluster's blobs are still with a Java Nimbus")

// Mark is the last moment at which the store and a Java Nimbus had the same blobs. The zero value is a cluster
// that never had one.
type Mark struct {
	// Java is the digest that its trace had.
	Java       string             `json:"java"`
	Topologies []string           `json:"topologies"`
	Head       blobstore.Revision `json:"head"`
	// Exported is the head at the latest export.
	Exported blobstore.Revision `json:"exported"`
}

// Trace is what ZooKeeper shows of a Java Nimbus's blobs. One that keeps them on HDFS leaves only the topologies.
type Trace struct {
	Keys, Topologies []string // sorted
	Counters         map[string]coord.Node
}

// ReadTrace reads a node for each of the blobs.
func ReadTrace(ctx context.Context, zk coord.Client) (t Trace, err error) {
	if t.Keys, err = coord.List(ctx, zk, KeysDir); err != nil {
		return t, err
	}
	if t.Topologies, err = coord.List(ctx, zk, wire.StormsDir); err != nil {
		return t, err
	}
	slices.Sort(t.Keys)
	slices.Sort(t.Topologies)
	t.Counters, err = coord.ReadDir(ctx, zk, CountersDir)
	return t, err
}

// Digest changes when a Java Nimbus creates, updates or deletes a blob.
func (t Trace) Digest() string {
	if len(t.Keys) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, key := range t.Keys {
		_, _ = fmt.Fprintf(sum, "%s/%x/", key, t.Counters[key].Data)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// TopologyKeys returns the blobs that the running topologies consist of.
func (t Trace) TopologyKeys() (keys []string) {
	for _, id := range t.Topologies {
		keys = append(keys, id+wire.JarSuffix, id+wire.CodeSuffix, id+wire.ConfSuffix)
	}
	return keys
}

// Situation is where a cluster stands between the two kinds of Nimbus.
type Situation struct {
	Trace
	nimbuses
	Last Mark
	Head blobstore.Revision
}

// Survey reads the Situation from ZooKeeper.
func Survey(ctx context.Context, store *blobstore.Store, zk coord.Client) (Situation, error) {
	live, err := readNimbuses(ctx, zk)
	if err != nil {
		return Situation{}, err
	}
	return surveyBlobs(ctx, store, zk, live)
}

// surveyBlobs is the rest of a survey, which reads a node for each of Java's blobs.
func surveyBlobs(ctx context.Context, store *blobstore.Store, zk coord.Client, live nimbuses) (s Situation, err error) {
	s.nimbuses = live
	// The head comes after the topologies, so it covers the blobs of any that a Nimbo has submitted.
	if s.Trace, err = ReadTrace(ctx, zk); err != nil {
		return s, err
	}
	if s.Head, err = store.Head(ctx); err != nil {
		return s, err
	}
	node, err := zk.Get(ctx, Path)
	if errors.Is(err, coord.ErrNoNode) {
		return s, nil
	} else if err == nil && json.Unmarshal(node.Data, &s.Last) != nil {
		s.Last = Mark{Java: Importing}
	}
	return s, err
}

// Untouched reports whether nothing has been committed since the last handover.
func (s Situation) Untouched() bool { return s.Head.Sequence == s.Last.Head.Sequence }

// Lacking says why an import is needed, or returns "".
func (s Situation) Lacking() string {
	switch {
	case s.Last.Java == Exporting:
		return ""
	case s.Last.Java == Importing:
		return "the last import did not finish"
	case s.Last.Java != s.Digest() && s.Last.Head == blobstore.Revision{}:
		return "they have not been imported"
	case s.Last.Java != s.Digest():
		return "it has changed them since they were last copied"
	}
	for _, id := range s.Topologies {
		if _, known := slices.BinarySearch(s.Last.Topologies, id); !known && s.Untouched() {
			return fmt.Sprintf("those of topology %q have not been imported", id)
		}
	}
	return ""
}

// WithJava reports whether the cluster's blobs are a Java Nimbus's, rather than the store's.
func (s Situation) WithJava() bool { return s.Lacking() != "" || s.JavaLive() }

// CheckImported returns ErrNotImported, with what to do about it, if an import is needed.
func (s Situation) CheckImported() error {
	reason := s.Lacking()
	if reason == "" {
		return nil
	}
	return fmt.Errorf("%w, and %s; run `nimbo blobstore import --from-dir DIR` on its blobs directory, or --from-nimbus HOST:PORT "+
		"while it runs. If they are lost for good, `nimbo blobstore import --partial` goes on without them", ErrNotImported, reason)
}

// Check returns ErrJava, or ErrNotImported with what to do about it, unless a Nimbo may serve. It needs no bucket.
func Check(ctx context.Context, store *blobstore.Store, zk coord.Client) error {
	live, err := readNimbuses(ctx, zk)
	if err != nil {
		return err
	} else if live.JavaLive() {
		return live.JavaError()
	}
	s, err := surveyBlobs(ctx, store, zk, live)
	if err != nil {
		return err
	}
	return s.CheckImported()
}

// Write replaces the stored Mark.
func (m Mark) Write(ctx context.Context, zk coord.Client) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	err = zk.Multi(ctx, coord.Set(Path, data, coord.AnyVersion))
	if errors.Is(err, coord.ErrNoNode) {
		return zk.Multi(ctx, coord.Create(Path, data))
	}
	return err
}
