package blobstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// Every commit is journalled twice: in ZooKeeper's log while it is recent, and in the bucket until it is collected.

// logAge is how long a commit stays in the log for readers that follow it.
const logAge = time.Minute

func (s *Store) copyRecord(ctx context.Context, r *Record) error {
	s.backlog.add(r)
	err := bucket.WriteAll(ctx, s.bucket, recordName(r), toJSON(r))
	if err == nil {
		s.backlog.remove(r)
	}
	return err
}

// readLog returns the commits with sequences from first to last that are still in the log, oldest first.
func (s *Store) readLog(ctx context.Context, first, last int64) ([]*Record, error) {
	var names []string
	for sequence := first; sequence <= last; sequence++ {
		names = append(names, logName(sequence))
	}
	return s.readLogEntries(ctx, names)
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

// logState is what ZooKeeper's log holds up to a head.
type logState struct {
	head     head
	names    []string  // oldest first
	uncopied []*Record // the commits among them that the bucket lacks
}

// inspectLog writes nothing.
func (s *Store) inspectLog(ctx context.Context) (log logState, err error) {
	generation, err := s.writable(ctx)
	if err != nil {
		return log, err
	}
	if log.head, err = s.readHead(ctx); err != nil {
		return log, err
	}
	if log.head.Generation != generation {
		return log, recovered(log.head.Generation)
	}
	names, err := s.zk.Children(ctx, logDir)
	log.names = slices.DeleteFunc(names, func(name string) bool { return name > logName(log.head.Sequence) })
	if err != nil || len(log.names) == 0 {
		return log, err
	}
	slices.Sort(log.names)
	log.uncopied, err = s.uncopied(ctx, generation, log.names)
	return log, err
}

// flush copies to the bucket whatever a crashed or cut-off writer committed and did not copy. Every commit up to the
// returned head is in the bucket afterwards.
func (s *Store) flush(ctx context.Context) (logState, error) {
	log, err := s.inspectLog(ctx)
	if err == nil {
		err = inParallel(ctx, log.uncopied, s.copyRecord)
	}
	log.uncopied = nil
	return log, err
}

func (s *Store) readOrFlushLog(ctx context.Context, readOnly bool) (logState, error) {
	if readOnly {
		return s.inspectLog(ctx)
	}
	return s.flush(ctx)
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

// tidyLog flushes the log and then trims it, oldest first, of what this process has known of for long enough.
func (s *Store) tidyLog(ctx context.Context) error {
	log, err := s.flush(ctx)
	if err != nil {
		return err
	}
	s.backlog.removeUpTo(log.head.Revision)
	aged := s.logged.advance(log.head.Revision, min(logAge, s.retention))
	var ops []coord.Op
	for _, name := range log.names {
		if aged.Generation == log.head.Generation && name <= logName(aged.Sequence) {
			ops = append(ops, coord.Delete(logDir+"/"+name, coord.AnyVersion))
		}
	}
	if err := coord.Batches(ctx, s.zk, ops); !errors.Is(err, coord.ErrNoNode) { // else another Nimbus is at it
		return err
	}
	return nil
}
