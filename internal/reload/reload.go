// Package reload reads files again when they change, so that keys and certificates can be rotated without a restart.
package reload

import (
	"log/slog"
	"os"
	"slices"
	"sync"
)

// A Value is read again when one of its files has changed. It is safe for concurrent use.
type Value[T any] struct {
	kind  string
	read  func() (T, error)
	paths []string

	mu    sync.Mutex
	seen  []os.FileInfo // nil for a file that is missing
	value T
}

// New reads a value for the first time. Kind says in the log what the files are.
func New[T any](kind string, read func() (T, error), paths ...string) (w *Value[T], err error) {
	w = &Value[T]{kind: kind, read: read, paths: paths}
	w.changed()
	w.value, err = read()
	return w, err
}

// Current returns the latest value that could be read.
func (w *Value[T]) Current() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed() {
		if value, err := w.read(); err != nil {
			slog.Warn("cannot use a changed "+w.kind+" file; keeping what it held before", "error", err)
		} else {
			w.value = value
			slog.Info("reloaded "+w.kind+" files", "files", w.paths)
		}
	}
	return w.value
}

// changed compares the files with the last look at them. It comes before reading, so no change can be missed.
func (w *Value[T]) changed() bool {
	before := w.seen
	w.seen = make([]os.FileInfo, len(w.paths))
	for i, path := range w.paths {
		w.seen[i], _ = os.Stat(path) // reading reports the error
	}
	return !slices.EqualFunc(before, w.seen, func(a, b os.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
	})
}
