package blobstore

import (
	"context"
	"iter"
	"sync"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// partLog is the parts of an upload that are whole in its spool. One goroutine adds to it, and any number follow it.
type partLog struct {
	mu     sync.Mutex
	parts  []bucket.Part
	sealed bool          // the last part has been added
	grown  chan struct{} // closed at the next addition; nil while nobody waits
}

func (l *partLog) add(part bucket.Part, last bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts = append(l.parts, part)
	l.sealed = last
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// isSingle reports whether the first part was the last.
func (l *partLog) isSingle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sealed && len(l.parts) == 1
}

// all yields each part from the first, waiting for those to come. It ends after the last one, or early with ctx.
func (l *partLog) all(ctx context.Context) iter.Seq[bucket.Part] {
	return func(yield func(bucket.Part) bool) {
		for i := 0; ctx.Err() == nil; {
			parts, grown := l.from(i)
			switch {
			case len(parts) > 0:
				if !yield(parts[0]) {
					return
				}
				i++
			case grown == nil:
				return
			default:
				select {
				case <-grown:
				case <-ctx.Done():
				}
			}
		}
	}
}

// from returns the parts from an index on. If there are none yet, it returns what closes when there may be.
func (l *partLog) from(i int) ([]bucket.Part, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i < len(l.parts) || l.sealed {
		return l.parts[i:], nil
	}
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	return nil, l.grown
}
