package bucket

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// learned is something that is found out about a store by trying it, once for each process.
type learned[T any] struct {
	value  atomic.Pointer[T]
	trials singleflight.Group
}

// get runs find unless that has succeeded before. Concurrent callers share one run.
func (l *learned[T]) get(ctx context.Context, find func(context.Context) (T, error)) (T, error) {
	for {
		if value := l.value.Load(); value != nil {
			return *value, nil
		}
		ours := false
		result := l.trials.DoChan("", func() (any, error) {
			ours = true
			value, err := find(ctx)
			if err == nil {
				l.value.Store(&value)
			}
			return ctx.Err() != nil, err
		})
		select {
		case r := <-result:
			if givenUp := r.Val.(bool); r.Err != nil && (ours || !givenUp) {
				return *new(T), r.Err
			}
		case <-ctx.Done():
			return *new(T), ctx.Err()
		}
	}
}
