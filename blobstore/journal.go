package blobstore

import (
	"context"
	"errors"
	"slices"
	"sort"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// Every commit is journalled twice: in ZooKeeper's log while it is recent, and in the bucket until it is collected.

const (
	// logAge is how long a commit stays in the log for readers that follow it.
	logAge = time.Minute
	// parallelRequests bounds the bucket requests of one piece of maintenance.
	parallelRequests = 16
)

var errTrimmed = errors.New("the log no longer has that commit")

// recordEntry is what a listing tells about a record in the bucket.
type recordEntry struct {
	bucket.Entry
	revision Revision
	keyHash  string
}

func (s *Store) copyRecord(ctx context.Context, r *Record) error {
	return bucket.WriteAll(ctx, s.bucket, recordName(r), toJSON(r))
}

// listRecords returns the bucket's records after a revision, oldest first.
func (s *Store) listRecords(ctx context.Context, after Revision) ([]recordEntry, error) {
	var entries []recordEntry
	for entry, err := range s.bucket.List(ctx, recordsPrefix, afterRevision(after)) {
		if err != nil {
			return nil, err
		}
		if revision, hash, ok := parseRecordName(entry.Name); ok {
			entries = append(entries, recordEntry{Entry: entry, revision: revision, keyHash: hash})
		}
	}
	return entries, nil
}

// readLog returns the commits with sequences from first to last.
func (s *Store) readLog(ctx context.Context, first, last int64) ([]*Record, error) {
	var names []string
	for sequence := first; sequence <= last; sequence++ {
		names = append(names, logName(sequence))
	}
	records, err := s.readLogEntries(ctx, names)
	if err == nil && len(records) < len(names) {
		return nil, errTrimmed
	}
	return records, err
}

// readLogEntries returns those of the named commits that are still in the log, oldest first.
func (s *Store) readLogEntries(ctx context.Context, names []string) (records []*Record, err error) {
	err = coord.Each(ctx, s.zk, logDir, names, func(name string, node coord.Node) error {
		r, err := decodeRecord(logDir+"/"+name, node.Data)
		if err == nil {
			records = append(records, r)
		}
		return err
	})
	slices.SortFunc(records, func(a, b *Record) int { return a.Revision.Compare(b.Revision) })
	return records, err
}

// flush copies to the bucket whatever a crashed or cut-off writer committed and did not copy. Every commit up to the
// returned head is in the bucket afterwards. It also returns the names in the log up to there, oldest first.
func (s *Store) flush(ctx context.Context) (head, []string, error) {
	generation, err := s.writable(ctx)
	if err != nil {
		return head{}, nil, err
	}
	h, err := s.readHead(ctx)
	if err != nil {
		return h, nil, err
	}
	if h.Generation != generation {
		return h, nil, recovered(h.Generation)
	}
	names, err := s.zk.Children(ctx, logDir)
	names = slices.DeleteFunc(names, func(name string) bool { return name > logName(h.Sequence) })
	if err != nil || len(names) == 0 {
		return h, nil, err
	}
	slices.Sort(names)
	missing, err := s.uncopied(ctx, h.Generation, names)
	if err != nil {
		return h, nil, err
	}
	return h, names, inParallel(ctx, missing, s.copyRecord)
}

// uncopied returns the commits among the log's sorted names that the bucket has never had.
func (s *Store) uncopied(ctx context.Context, generation int64, names []string) ([]*Record, error) {
	first, _ := strconv.ParseInt(names[0], 10, 64)
	entries, err := s.listRecords(ctx, Revision{Generation: generation, Sequence: max(first-1, 0)})
	if err != nil {
		return nil, err
	}
	copied := map[string]bool{}
	for _, entry := range entries {
		copied[logName(entry.revision.Sequence)] = true
	}
	records, err := s.readLogEntries(ctx, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return copied[name] }))
	if err != nil || len(records) == 0 {
		return nil, err
	}
	// A record behind the horizon was copied once and has been collected since.
	h, err := s.readHead(ctx)
	return slices.DeleteFunc(records, func(r *Record) bool { return r.Revision.Compare(h.Horizon) <= 0 }), err
}

// tidyLog flushes the log and then trims it, oldest first.
func (s *Store) tidyLog(ctx context.Context) error {
	_, names, err := s.flush(ctx)
	if err != nil {
		return err
	}
	old := sort.Search(len(names), func(i int) bool {
		records, readErr := s.readLogEntries(ctx, names[i:i+1])
		err = errors.Join(err, readErr)
		return len(records) == 1 && time.Since(records[0].Time) < min(logAge, s.retention)
	})
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(names[:old], 1000) {
		ops := make([]coord.Op, len(chunk))
		for i, name := range chunk {
			ops[i] = coord.Delete(logDir+"/"+name, coord.AnyVersion)
		}
		if err := s.zk.Multi(ctx, ops...); errors.Is(err, coord.ErrNoNode) {
			break // another Nimbus is at it
		} else if err != nil {
			return err
		}
	}
	return nil
}

// inParallel calls f for each item, a few at a time, and stops at the first error.
func inParallel[T any](ctx context.Context, items []T, f func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i := 0; i < len(items) && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, items[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
