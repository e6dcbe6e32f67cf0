// Package loop runs background work that has to keep going after it fails.
package loop

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// Every calls step at once and then after each interval, until ctx ends. After a failure it tries again sooner, and
// backs off to the interval.
func Every(ctx context.Context, log *slog.Logger, name string, interval time.Duration, step func(context.Context) error) {
	retries := Backoff{First: max(interval/16, firstRetry), Longest: max(interval, lastRetry)}
	run(ctx, log, name, retries, interval, step)
}

// Run calls step again and again until ctx ends, so step does its own waiting. After a failure or a panic it pauses,
// for longer each time. A run of failures is logged once, and so is its end.
func Run(ctx context.Context, log *slog.Logger, name string, step func(context.Context) error) {
	run(ctx, log, name, Backoff{First: firstRetry, Longest: lastRetry}, 0, step)
}

func run(ctx context.Context, log *slog.Logger, name string, retries Backoff, interval time.Duration, step func(context.Context) error) {
	for failing := false; ctx.Err() == nil; {
		err := guard(func() error { return step(ctx) })
		switch {
		case ctx.Err() != nil:
		case err != nil:
			if !failing {
				log.Warn(name+" failed; trying again", "error", err)
			}
			Sleep(ctx, retries.Next())
		default:
			if failing {
				log.Info(name + " works again")
			}
			retries.Reset()
			Sleep(ctx, interval)
		}
		failing = err != nil
	}
}

// Until is Run that ends when step first succeeds.
func Until(ctx context.Context, log *slog.Logger, name string, step func(context.Context) error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	Run(ctx, log, name, func(ctx context.Context) error {
		err := step(ctx)
		if err == nil {
			done()
		}
		return err
	})
}

// guard returns a panic of f as an error.
func guard(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return f()
}

// Sleep waits for d, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes one waiting loop. Signals raised while it works count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
