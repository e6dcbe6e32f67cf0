package keystore

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// maxFileSize is far above a store with every public authority.
const maxFileSize = 8 << 20

// A watched value is read again when one of its files has changed.
type watched[T any] struct {
	read  func() (T, error)
	paths []string

	mu    sync.Mutex
	seen  []os.FileInfo // nil for a file that is missing
	value T
}

func watch[T any](read func() (T, error), paths ...string) (w *watched[T], err error) {
	w = &watched[T]{read: read, paths: paths}
	w.changed()
	w.value, err = read()
	return w, err
}

func (w *watched[T]) current() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed() {
		if value, err := w.read(); err != nil {
			slog.Warn("cannot use a changed TLS file; keeping what it held before", "error", err)
		} else {
			w.value = value
			slog.Info("reloaded TLS files", "files", w.paths)
		}
	}
	return w.value
}

// changed compares the files with the last look at them. It comes before reading, so no change can be missed.
func (w *watched[T]) changed() bool {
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

func load[T any](role, path string, decode func([]byte) (T, error)) (value T, err error) {
	if path == "" {
		return value, &Error{role, errNotSet}
	}
	file, err := os.Open(path)
	if err != nil {
		return value, &Error{role, err}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	switch {
	case err != nil:
		return value, &Error{role, err}
	case len(data) > maxFileSize:
		err = fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	default:
		value, err = decode(data)
	}
	if err != nil {
		return value, &Error{role, fmt.Errorf("%s: %w", path, err)}
	}
	return value, nil
}
