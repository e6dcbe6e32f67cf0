package loop

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff is the pauses between the attempts at one thing. They double from First up to Longest.
type Backoff struct {
	First, Longest time.Duration

	pause time.Duration
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.pause = min(max(2*b.pause, b.First), b.Longest)
	return b.pause
}

// Wait sleeps for between half and all of the next pause, so that those who failed together spread out. It reports
// whether ctx is still alive.
func (b *Backoff) Wait(ctx context.Context) bool {
	half := b.Next() / 2
	return Sleep(ctx, half+rand.N(half+1))
}

// Reset starts again from First.
func (b *Backoff) Reset() { b.pause = 0 }
