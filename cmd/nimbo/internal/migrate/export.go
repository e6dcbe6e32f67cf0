package migrate

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Export writes the store's blobs as a Java Nimbus's directory, and lists exactly those in ZooKeeper. It deletes no
// file: a Java Nimbus removes the unlisted ones when it starts.
func (j *Job) Export(ctx context.Context, path string) (Result, error) {
	before, err := j.mayExport(ctx)
	if err != nil {
		return Result{}, err
	}
	// A bucket that is merely unreachable need not stop an export that has nothing left to copy.
	if _, err := j.Store.Identify(ctx); errors.Is(err, blobstore.ErrMismatch) {
		return Result{}, err
	}
	records, head, err := j.records(ctx)
	if err != nil {
		return Result{}, err
	}
	dir, keys := findDirectory(path), slices.Sorted(maps.Keys(records))
	if !j.DryRun {
		if err := os.MkdirAll(string(dir), 0o755); err != nil {
			return Result{}, err
		}
	}
	err = j.each(ctx, keys, func(ctx context.Context, key string) (bool, error) { return j.exportBlob(ctx, dir, records[key]) })
	if err != nil {
		return Result{}, err
	}
	// Copying can take hours, in which a Java Nimbus may have been started.
	after, err := j.mayExport(ctx)
	if err != nil {
		return Result{}, err
	}
	ops := j.listing(after.Trace, keys)
	if j.DryRun {
		return j.finish(""), nil
	}
	if err := syncDir(string(dir)); err != nil {
		return Result{}, err
	}
	if err := j.relist(ctx, ops, head); err != nil {
		return Result{}, err
	}
	if len(before.Nimbos) > 0 {
		return j.finish(fmt.Sprintf("Now stop Nimbo on %s, export once more, and start a Java Nimbus.", strings.Join(before.Nimbos, " and "))), nil
	}
	return j.finish(fmt.Sprintf("A Java Nimbus can be started, with %s as its blobs directory.", dir)), nil
}

// mayExport surveys the cluster, and fails if a Java Nimbus is live or has blobs that the store lacks.
func (j *Job) mayExport(ctx context.Context) (handover.Situation, error) {
	s, err := handover.Survey(ctx, j.Store, j.ZK)
	if err != nil {
		return s, err
	}
	if s.JavaLive() {
		return s, fmt.Errorf("%w, and an export would change its state under it; stop it first", s.JavaError())
	}
	if err := s.CheckImported(); err != nil {
		return s, fmt.Errorf("an export would lose blobs: %w", err)
	}
	return s, nil
}

func (j *Job) exportBlob(ctx context.Context, dir directory, r *blobstore.Record) (copied bool, err error) {
	if err := checkHoldable(r.Key); err != nil {
		return false, ofBlob(err)
	}
	meta, err := wire.Encode(blobmeta.ToWire(r.Meta))
	if err != nil {
		return false, err
	}
	metaPath, dataPath := dir.file(metaPrefix, r.Key), dir.file(dataPrefix, r.Key)
	storedMeta, _ := os.ReadFile(metaPath) // what cannot be read is replaced
	sameMeta, sameBytes := bytes.Equal(storedMeta, meta), holds(dataPath, r.Content)
	if !sameBytes {
		j.bytes.Add(r.Size)
	}
	if j.DryRun {
		return !sameMeta || !sameBytes, nil
	}
	if !sameBytes {
		err = replace(dataPath, func(w io.Writer) error { return j.Store.Copy(ctx, w, r.Content) })
	}
	if err == nil && !sameMeta {
		err = replace(metaPath, func(w io.Writer) error {
			_, err := w.Write(meta)
			return err
		})
	}
	if err == nil { // a Storm before 2.7 takes the file's time for the version
		err = os.Chtimes(dataPath, time.Time{}, time.UnixMilli(r.Version))
	}
	if errors.Is(err, blobstore.ErrCorrupt) || errors.Is(err, syscall.ENAMETOOLONG) {
		err = ofBlob(err)
	}
	return !sameMeta || !sameBytes, err
}

func holds(path string, content blobstore.Content) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() != content.Size {
		return false
	}
	found, err := blobstore.Describe(file)
	return err == nil && found.SHA256 == content.SHA256
}

// listing returns the operations after which ZooKeeper lists the keys. One that could not be exported stays as it was.
func (j *Job) listing(t handover.Trace, keys []string) (ops []coord.Op) {
	failed := map[string]bool{}
	for _, p := range j.result.Problems {
		failed[p.Key] = true
	}
	for _, key := range keys {
		if _, listed := slices.BinarySearch(t.Keys, key); !listed && !failed[key] {
			ops = append(ops, coord.Create(handover.KeysDir+"/"+key, nil))
		}
		if _, counted := t.Counters[key]; !counted && !failed[key] {
			ops = append(ops, coord.Create(handover.CountersDir+"/"+key, binary.BigEndian.AppendUint32(nil, 1)))
		}
	}
	gone := func(key string) bool {
		_, found := slices.BinarySearch(keys, key)
		return !found
	}
	for _, key := range t.Keys {
		if gone(key) {
			ops = append(ops, coord.Delete(handover.KeysDir+"/"+key, coord.AnyVersion))
			j.result.Removed++
		}
	}
	for key := range t.Counters { // one that outlived its key would spoil Java's next create of it
		if gone(key) {
			ops = append(ops, coord.Delete(handover.CountersDir+"/"+key, coord.AnyVersion))
		}
	}
	return ops
}

// relist changes Java's nodes, and records that these changes are no reason for an import.
func (j *Job) relist(ctx context.Context, ops []coord.Op, head blobstore.Revision) error {
	done := handover.Mark{Java: handover.Exporting, Head: head, Exported: head}
	if err := done.Write(ctx, j.ZK); err != nil {
		return err
	}
	if err := coord.MakeDirs(ctx, j.ZK, handover.KeysDir, handover.CountersDir); err != nil {
		return err
	}
	if err := coord.Batches(ctx, j.ZK, ops); err != nil {
		return err
	}
	t, err := handover.ReadTrace(ctx, j.ZK)
	if err != nil {
		return err
	}
	done.Java, done.Topologies = t.Digest(), t.Topologies
	return done.Write(ctx, j.ZK)
}
