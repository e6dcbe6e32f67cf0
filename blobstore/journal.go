package blobstore

import (
	"context"
	"errors"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// Every commit is journalled twice: in ZooKeeper's log while it is recent, and in the bucket until it is collected.

// logAge is how long a commit stays in the log for readers that follow it.
const logAge = time.Minute

var errTrimmed = errors.New("the log no longer has that commit")

func (s *Store) copyRecord(ctx context.Context, r *Record) error {
	s.backlog.add(r)
	err := bucket.WriteAll(ctx, s.bucket, recordName(r), toJSON(r))
	if err == nil {
		s.backlog.remove(r)
	}
	return err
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
	slices.SortFunc(records, byRevision)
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
	h, names, err := s.flush(ctx)
	if err != nil {
		return err
	}
	s.backlog.removeUpTo(h.Revision)
	old := sort.Search(len(names), func(i int) bool {
		records, readErr := s.readLogEntries(ctx, names[i:i+1])
		err = errors.Join(err, readErr)
		return len(records) == 1 && time.Since(records[0].Time) < min(logAge, s.retention)
	})
	if err != nil {
		return err
	}
	var ops []coord.Op
	for _, name := range names[:old] {
		ops = append(ops, coord.Delete(logDir+"/"+name, coord.AnyVersion))
	}
	if err := coord.Batches(ctx, s.zk, ops); !errors.Is(err, coord.ErrNoNode) { // else another Nimbus is at it
		return err
	}
	return nil
}
