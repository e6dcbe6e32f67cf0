// Package migrate copies a Java Nimbus's blobs into the store, and back.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// parallelBlobs is how many blobs are copied at once. Each goes up in parallel parts too.
const parallelBlobs = 8

// A Job is one import or export.
type Job struct {
	Store  *blobstore.Store
	ZK     coord.Client
	DryRun bool
	// Only limits an import to the keys that match one of these patterns.
	Only []string

	total, done, bytes atomic.Int64

	mu     sync.Mutex
	result Result
}

// Result is what a Job did, or in a dry run would do.
type Result struct {
	Copied    int       `json:"copied"`
	Bytes     int64     `json:"bytes"`
	Unchanged int       `json:"unchanged"`
	Removed   int       `json:"removed"`
	Problems  []Problem `json:"problems"`
	// Next is what the operator has to do now.
	Next string `json:"next"`
}

// Problem is why one blob was not copied.
type Problem struct {
	Key     string `json:"key"`
	Problem string `json:"problem"`
}

// Progress may be called while the Job runs.
func (j *Job) Progress() (done, total, bytes int64) {
	return j.done.Load(), j.total.Load(), j.bytes.Load()
}

// blobError concerns one blob alone, so the Job goes on with the others.
type blobError struct{ error }

func (e blobError) Unwrap() error { return e.error }

// ofBlob marks an error, if there is one, as a blobError.
func ofBlob(err error) error {
	if err == nil {
		return nil
	}
	return blobError{err}
}

// each calls copyBlob for the keys in parallel, until it fails with other than a blobError.
func (j *Job) each(ctx context.Context, keys []string, copyBlob func(ctx context.Context, key string) (copied bool, err error)) error {
	j.total.Store(int64(len(keys)))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for i := 0; i < len(keys) && groupCtx.Err() == nil; i++ {
		group.Go(func() error {
			defer j.done.Add(1)
			copied, err := copyBlob(groupCtx, keys[i])
			if groupCtx.Err() == nil && errors.As(err, new(blobError)) {
				j.report(keys[i], err.Error())
				return nil
			}
			j.mu.Lock()
			defer j.mu.Unlock()
			if err == nil && copied {
				j.result.Copied++
			} else if err == nil {
				j.result.Unchanged++
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (j *Job) report(key, problem string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.result.Problems = append(j.result.Problems, Problem{key, problem})
}

func (j *Job) finish(next string) Result {
	r := j.result
	r.Bytes, r.Next, r.Problems = j.bytes.Load(), next, append([]Problem{}, r.Problems...)
	slices.SortFunc(r.Problems, func(a, b Problem) int { return cmp.Compare(a.Key, b.Key) })
	return r
}

// records returns the blobs that clients can see, by key.
func (j *Job) records(ctx context.Context) (map[string]*blobstore.Record, blobstore.Revision, error) {
	all, head, err := j.Store.Records(ctx)
	records := map[string]*blobstore.Record{}
	for _, r := range all {
		if blobstore.CheckKey(r.Key) == nil {
			records[r.Key] = r
		}
	}
	return records, head, err
}
