package blobstore

import (
	"context"
	"fmt"
	"sync"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
)

// A sweep does the deleting of one collection. It carries on past what the bucket will not delete, and stops only when
// the store as a whole cannot be written.
type sweep struct {
	*Store
	generation int64

	mu       sync.Mutex
	removed  Collected
	stuck    map[string]bool // the names that could not be deleted
	firstErr error
}

// remove makes one deletion, and reports whether it worked. If so, it adds worth to what has been removed.
func (w *sweep) remove(ctx context.Context, name string, worth Collected, del func(context.Context, string) error) (bool, error) {
	// Each deletion needs a recent check, since a collection can be long and its process can be paused.
	now, err := w.writable(ctx)
	if err != nil {
		return false, err
	} else if now != w.generation {
		return false, recovered(now)
	}
	err = del(ctx, name)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.stuck[name] = true
		if w.firstErr == nil {
			w.firstErr = err
		}
		return false, nil
	}
	w.removed.add(worth)
	return true, nil
}

func (w *sweep) isStuck(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stuck[name]
}

// failure tells of the deletions that did not work, once the sweep is over.
func (w *sweep) failure() error {
	if w.firstErr == nil {
		return nil
	}
	return fmt.Errorf("%d of the deletions failed, and the first was: %w", len(w.stuck), w.firstErr)
}

// removeEach removes things that do not depend on each other.
func (w *sweep) removeEach(ctx context.Context, names []string, worth Collected, del func(context.Context, string) error) error {
	return inParallel(ctx, names, func(ctx context.Context, name string) error {
		_, err := w.remove(ctx, name, worth, del)
		return err
	})
}

func (w *sweep) deleteGarbage(ctx context.Context, g garbage) error {
	if err := w.removeEach(ctx, g.uploads, Collected{Uploads: 1}, w.bucket.Abort); err != nil {
		return err
	}
	err := inParallel(ctx, g.objects, func(ctx context.Context, e bucket.Entry) error {
		_, err := w.remove(ctx, e.Name, Collected{Objects: 1, Bytes: e.Size}, w.bucket.Delete)
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, g.records, w.deleteHistory)
}

// deleteHistory stops at a record that stays, or whose object does. A tombstone has to outlast both.
func (w *sweep) deleteHistory(ctx context.Context, history []recordEntry) error {
	crashpoint.At("collect.objects-deleted")
	for _, entry := range history {
		if w.isStuck(objectName(w.collector.objects[entry.Name])) {
			return nil
		}
		if gone, err := w.remove(ctx, entry.Name, Collected{Records: 1}, w.bucket.Delete); !gone {
			return err
		}
		crashpoint.At("collect.record-deleted")
	}
	return nil
}
