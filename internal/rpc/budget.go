package rpc

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/metrics"
)

// pace is how many bytes a peer has to move within a budget's patience, or lose its loan when others need room.
const pace = 128 << 10

// A budget lends memory to one kind of call. These rules keep careless clients from delaying the others:
//
//   - A loan takes at most half of what is free, so large ones leave room for smaller ones.
//   - The last quarter is for prompt peers.
//   - While room is short, loans that have stalled are reclaimed.
//   - The newest waiter goes first, since a queue that does not move is made of clients that will stall in their turn.
//   - One loan at a time may overdraw by any amount. Every other turn at that is the oldest waiter's, so none starves.
type budget struct {
	name     limits.Name
	total    int64
	patience time.Duration // how long a loan may stall while room is short
	timeout  time.Duration // how long a waiter stays once the queue has stopped
	metrics  *metrics.Limits

	mu          sync.Mutex
	free        int64
	loans       map[*loan]struct{}
	waiters     []*waiter // oldest first
	overdraft   *loan
	overdrawnAt time.Time
	oldestsTurn bool
	reviewedAt  time.Time
	reviewing   bool // a timer is set
}

// A loan is what one connection owes a budget. Its methods are for that connection's goroutine.
type loan struct {
	client string
	drop   func(cause error) // ends the connection without blocking
	// prompt says that the peer kept up the last time, or has nothing left to send.
	prompt bool

	budget    *budget
	size      int64                     // including any overdraft
	movedAt   atomic.Pointer[time.Time] // nil while the call is running
	unnoticed int                       // bytes moved since then

	// These are guarded by the budget's lock.
	charged   int64
	waiter    *waiter
	reclaimed bool
}

type waiter struct {
	loan    *loan
	want    int64
	since   time.Time
	verdict chan error
}

// raise makes the loan at least size bytes of b, and waits for room if need be.
func (l *loan) raise(ctx context.Context, b *budget, size int64) error {
	if l.budget != b {
		l.repay()
	}
	if size <= l.size {
		return nil
	}
	l.budget = b
	if w := b.request(l, size-l.size); w != nil {
		defer context.AfterFunc(ctx, func() { b.withdraw(w, context.Cause(ctx)) })()
		if err := <-w.verdict; err != nil {
			return err
		}
	}
	l.size = size
	return nil
}

// try is raise for a caller that can do without. It neither waits nor overdraws.
func (l *loan) try(b *budget, size int64) bool {
	l.repay()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.lend(l, size) {
		b.reclaim(b.total / 4)
		return false
	}
	l.budget = b
	l.size = size
	return true
}

// repay leaves the loan ready for another use.
func (l *loan) repay() {
	b := l.budget
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += l.charged
	delete(b.loans, l)
	if b.overdraft == l {
		b.overdraft = nil
	}
	l.budget = nil
	l.size = 0
	l.charged = 0
	l.reclaimed = false
	l.awaitNothing()
	b.serveWaiters()
}

// awaitPeer starts the clock by which the loan stalls.
func (l *loan) awaitPeer() {
	if l.budget != nil {
		l.movedAt.Store(new(time.Now()))
		l.unnoticed = 0
	}
}

// awaitNothing stops that clock.
func (l *loan) awaitNothing() { l.movedAt.Store(nil) }

// moved counts bytes that the peer has sent or taken.
func (l *loan) moved(n int) {
	l.unnoticed += n
	if l.unnoticed >= pace {
		l.awaitPeer()
	}
}

// request lends n bytes and returns nil, or else puts the loan in the queue.
func (b *budget) request(l *loan, n int64) *waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdraft == l || b.lend(l, n) {
		return nil
	}
	if b.overdraft == nil {
		b.overdraw(l)
		return nil
	}
	w := &waiter{loan: l, want: n, since: time.Now(), verdict: make(chan error, 1)}
	l.waiter = w
	l.movedAt.Store(&w.since) // what it has so far is held up too
	b.waiters = append(b.waiters, w)
	b.review()
	return w
}

func (b *budget) withdraw(w *waiter, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.loan.waiter == w {
		b.answer(w, cause)
	}
}

// The methods below need the lock.

// fits reports whether a loan may have n of so many free bytes.
func (b *budget) fits(l *loan, n, free int64) bool {
	if !l.prompt {
		free -= b.total / 4
	}
	return n <= free/2
}

func (b *budget) lend(l *loan, n int64) bool {
	if !b.fits(l, n, b.free) {
		return false
	}
	b.free -= n
	l.charged += n
	b.loans[l] = struct{}{}
	return true
}

func (b *budget) overdraw(l *loan) {
	b.overdraft = l
	b.overdrawnAt = time.Now()
	b.loans[l] = struct{}{}
}

// answer takes a waiter out of the queue, which moves only those behind it.
func (b *budget) answer(w *waiter, verdict error) {
	i := slices.Index(b.waiters, w)
	b.waiters = slices.Delete(b.waiters, i, i+1)
	w.loan.waiter = nil
	w.loan.awaitNothing()
	w.verdict <- verdict
}

func (b *budget) serveWaiters() {
	for _, w := range slices.Backward(b.waiters) {
		if b.lend(w.loan, w.want) {
			b.answer(w, nil)
		}
	}
	if b.overdraft != nil || len(b.waiters) == 0 {
		return
	}
	w := b.waiters[len(b.waiters)-1]
	if b.oldestsTurn {
		w = b.waiters[0]
	}
	b.oldestsTurn = !b.oldestsTurn
	b.overdraw(w.loan)
	b.answer(w, nil)
}

// review makes room for the waiters, and does so again and again until there are none.
func (b *budget) review() {
	for len(b.waiters) > 0 && min(time.Since(b.waiters[0].since), time.Since(b.overdrawnAt)) > b.timeout {
		b.answer(b.waiters[0], b.exceeded("none became free for "+b.timeout.String()))
	}
	if len(b.waiters) == 0 {
		return
	}
	var wanted int64
	for _, w := range b.waiters {
		if b.fits(w.loan, w.want, b.total) { // the rest need only the overdraft
			wanted += 2 * w.want
		}
	}
	b.reclaim(wanted)
	if !b.reviewing {
		b.reviewing = true
		time.AfterFunc(b.patience/8, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.reviewing = false
			b.review()
		})
	}
}

// reclaim ends stalled loans: the overdraft, and others of so many bytes in all. They repay in their own time.
func (b *budget) reclaim(bytes int64) {
	if time.Since(b.reviewedAt) < b.patience/16 {
		return
	}
	b.reviewedAt = time.Now()
	var stalled []limits.Holding[*loan]
	for l := range b.loans {
		if l.reclaimed {
			bytes -= l.charged
		} else if at := l.movedAt.Load(); at != nil && time.Since(*at) > b.patience {
			stalled = append(stalled, limits.Holding[*loan]{Thing: l, Client: l.client, Size: l.charged, Used: *at})
		}
	}
	limits.Rank(stalled)
	for _, h := range stalled {
		l := h.Thing
		if bytes <= 0 && l != b.overdraft {
			continue
		}
		bytes -= l.charged
		l.reclaimed = true
		b.metrics.Reclaimed(b.name)
		if l.waiter != nil {
			b.answer(l.waiter, b.exceeded("this call outgrew its part"))
		} else {
			l.drop(b.exceeded("this connection was too slow to keep its part"))
		}
	}
}

func (b *budget) exceeded(why string) error {
	return b.name.Errorf("Nimbus is at its limit of %d MiB for %s, and %s; try again", b.total>>20, b.name, why)
}
