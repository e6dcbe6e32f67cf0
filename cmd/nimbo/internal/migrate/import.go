package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// maxDefinition is the most that Storm reads of a topology's code or conf.
const maxDefinition = 100 << 20

// A Source is a Java Nimbus's blobs. It is only read.
type Source interface {
	fmt.Stringer
	// keys returns them in order.
	keys(ctx context.Context) ([]string, error)
	// open returns a blob. It may leave out the file if the content is that of have, which may be nil.
	open(ctx context.Context, key string, have *blobstore.Record) (*original, error)
}

type original struct {
	blobstore.Original
	file *os.File
}

func (o *original) close() {
	if o.file != nil {
		_ = o.file.Close()
	}
}

// Import makes the store a copy of the source, and records that a Nimbo may serve. What was written through Nimbo
// since the last export is never replaced. If a blob cannot be imported the others are, but only with partial may a
// Nimbo serve without it. A nil source imports nothing.
func (j *Job) Import(ctx context.Context, source Source, partial bool) (Result, error) {
	// Surveying first means that whatever Java changes from now on calls for another import.
	before, err := handover.Survey(ctx, j.Store, j.ZK)
	if err != nil {
		return Result{}, err
	}
	var keys []string
	if source != nil {
		if keys, err = source.keys(ctx); err != nil {
			return Result{}, err
		}
		if keys, err = j.selected(source, keys); err != nil {
			return Result{}, err
		}
	}
	// Unless the cluster is moving, the source may be another cluster's or from this one's past, so nothing is deleted.
	moving := before.WithJava()
	if source != nil && len(keys) == 0 && !partial && (!moving || len(before.Keys)+len(before.Topologies) > 0) {
		return Result{}, fmt.Errorf("%s has no blobs; a Java Nimbus keeps them in blobs/ under blobstore.dir or storm.local.dir", source)
	}
	records, err := j.beginImport(ctx, before)
	if err != nil {
		return Result{}, err
	}
	isJavas := func(r *blobstore.Record) bool { return r.Imported || r.Revision.Compare(before.Last.Exported) <= 0 }
	err = j.each(ctx, keys, func(ctx context.Context, key string) (bool, error) {
		return j.importBlob(ctx, source, key, records[key], isJavas)
	})
	if err == nil && moving && source != nil && len(j.Only) == 0 {
		err = j.settleAbsent(ctx, source, keys, before.Trace, records, isJavas)
	}
	if err != nil {
		return Result{}, err
	}
	if !moving && !before.Untouched() {
		return j.finish(""), nil
	}
	if moving && len(j.Only) > 0 && !partial {
		return j.finish("Nimbo will not serve until all keys are imported. To go on without the rest, import again with --partial."), nil
	}
	next, err := j.endImport(ctx, before, partial)
	return j.finish(next), err
}

// selected returns the keys that the job is limited to. No key can hold a wildcard, so a key is a pattern for itself.
func (j *Job) selected(source Source, keys []string) ([]string, error) {
	if len(j.Only) == 0 {
		return keys, nil
	}
	var selected []string
	for _, pattern := range j.Only {
		before := len(selected)
		for _, key := range keys {
			if match, err := path.Match(pattern, key); err != nil {
				return nil, fmt.Errorf("%q: %w", pattern, err)
			} else if match {
				selected = append(selected, key)
			}
		}
		if len(selected) == before {
			return nil, fmt.Errorf("no key in %s matches %q; `storm blobstore list` lists them", source, pattern)
		}
	}
	slices.Sort(selected)
	return slices.Compact(selected), nil
}

// beginImport creates the store if there is none, and returns its blobs.
func (j *Job) beginImport(ctx context.Context, before handover.Situation) (map[string]*blobstore.Record, error) {
	if j.DryRun && before.Head == (blobstore.Revision{}) {
		return nil, nil
	}
	if !j.DryRun {
		if err := j.Store.Pair(ctx); err != nil {
			return nil, err
		}
	}
	if !j.DryRun && before.WithJava() {
		if err := (handover.Mark{Java: handover.Importing, Exported: before.Last.Exported}).Write(ctx, j.ZK); err != nil {
			return nil, err
		}
	}
	records, _, err := j.records(ctx)
	return records, err
}

func (j *Job) importBlob(ctx context.Context, source Source, key string, have *blobstore.Record, isJavas func(*blobstore.Record) bool) (copied bool, err error) {
	if err := blobstore.CheckKey(key); err != nil {
		return false, ofBlob(err)
	}
	o, err := source.open(ctx, key, have)
	if err != nil {
		return false, err
	}
	defer o.close()
	o.Key = key
	sameBytes := have != nil && have.SHA256 == o.Content.SHA256
	switch {
	case sameBytes && have.Version == o.Version && reflect.DeepEqual(have.Meta, o.Meta):
		return false, nil
	case have != nil && !isJavas(have):
		return false, ofBlob(errors.New("it has been written through Nimbo, and is kept as it is; delete it there to import it"))
	}
	if !sameBytes {
		if err := checkDefinition(key, o.file); err != nil {
			return false, ofBlob(err)
		}
	}
	if !j.DryRun {
		_, err = j.Store.Import(ctx, o.Original, o.file, have)
	}
	if errors.Is(err, blobstore.ErrChanged) || errors.Is(err, blobstore.ErrBadACL) || errors.Is(err, blobstore.ErrCorrupt) ||
		errors.Is(err, syscall.EIO) {
		return false, ofBlob(err)
	}
	if err == nil && !sameBytes {
		j.bytes.Add(o.Content.Size)
	}
	return true, err
}

// checkDefinition finds a topology's code or conf that was cut short. Other blobs carry nothing to check them by.
func checkDefinition(key string, content io.ReaderAt) error {
	if !strings.HasSuffix(key, wire.CodeSuffix) && !strings.HasSuffix(key, wire.ConfSuffix) {
		return nil
	}
	data, err := io.ReadAll(io.NewSectionReader(content, 0, maxDefinition))
	if err != nil {
		return err
	} else if len(data) == 0 {
		return errors.New("it is damaged: it is empty")
	}
	if _, err := wire.Decompress(data); err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	return nil
}

// settleAbsent deals with the keys that the source lacks. Those that ZooKeeper expects are a problem, since the source
// is then incomplete. The others have been deleted in Java, unless it could never hold them.
func (j *Job) settleAbsent(ctx context.Context, source Source, keys []string, t handover.Trace, records map[string]*blobstore.Record, isJavas func(*blobstore.Record) bool) error {
	expected := map[string]bool{}
	for _, key := range slices.Concat(t.Keys, t.TopologyKeys()) {
		expected[key] = true
	}
	absent := func(key string) bool {
		_, found := slices.BinarySearch(keys, key)
		return !found && (records[key] == nil || isJavas(records[key]))
	}
	for key := range expected {
		if absent(key) {
			j.report(key, fmt.Sprintf("the cluster has it, but %s does not; import from the Nimbus that led last", source))
		}
	}
	for key := range records {
		if !absent(key) || expected[key] || checkHoldable(key) != nil {
			continue
		}
		if j.result.Removed++; j.DryRun {
			continue
		}
		if err := j.Store.Delete(ctx, key); err != nil && !errors.Is(err, blobstore.ErrNotFound) {
			return err
		}
	}
	return nil
}

// endImport records the handover unless blobs are missing, and returns what the operator has to do next.
func (j *Job) endImport(ctx context.Context, before handover.Situation, partial bool) (next string, err error) {
	if len(j.result.Problems) > 0 && !partial && before.WithJava() {
		return "Nimbo will not serve until these are imported too. To go on without them, import again with --partial.", nil
	} else if j.DryRun {
		return "", nil
	}
	head, err := j.Store.Head(ctx)
	if err != nil {
		return "", err
	}
	done := handover.Mark{Java: before.Digest(), Topologies: before.Topologies, Head: head, Exported: before.Last.Exported}
	if err := done.Write(ctx, j.ZK); err != nil {
		return "", err
	}
	after, err := handover.Survey(ctx, j.Store, j.ZK)
	switch {
	case after.Lacking() != "":
		return "A Java Nimbus changed blobs meanwhile. Import again.", err
	case after.JavaLive():
		return "Now stop every Java Nimbus, import once more if its directory can be read, and start Nimbo.", err
	}
	return "Nimbo can be started.", err
}
