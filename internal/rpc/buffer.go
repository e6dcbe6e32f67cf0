package rpc

import (
	"math/bits"
	"net"
	"sync"
)

// pools holds spare buffers by size: pools[i] has those of 1<<i bytes.
var pools [bits.UintSize]sync.Pool

// sizeClass returns the index of the pool whose buffers hold n bytes.
func sizeClass(n int) int { return bits.Len(uint(max(n, readAhead) - 1)) }

// smallBuffer is the most that a small call needs. It fits a heartbeat and a Java client's blob chunk.
const smallBuffer = 128 << 10

// A budget bounds the buffers in use. A quarter of it is kept for small ones, so that clients that stall in large
// transfers delay only other large transfers.
type budget struct {
	small, large account
	stop         <-chan struct{} // ends every wait
}

// newBudget shares out total bytes among buffers of at most largest bytes each.
func newBudget(total int64, largest int, stop <-chan struct{}) *budget {
	return &budget{
		small: account{free: total/4 - smallBuffer},
		large: account{free: total - total/4 - 1<<sizeClass(largest)},
		stop:  stop,
	}
}

// An account lends bytes. Loans grow as data arrives, so all of them could end up waiting for each other; to rule
// that out, one loan at a time may overdraw.
type account struct {
	mu        sync.Mutex
	free      int64
	overdrawn bool
	repaid    chan struct{} // closed at the next repayment; nil while nobody waits
}

// A loan is a pooled buffer that is charged to a budget. With no budget it is free of charge.
type loan struct {
	budget    *budget
	buf       *[]byte
	account   *account
	charged   int64
	overdraft bool
}

// grow returns a buffer of at least n bytes that begins with keep, waiting for the budget if need be. final is the most
// that the loan is expected to need.
func (l *loan) grow(keep []byte, n, final int) ([]byte, error) {
	class := sizeClass(n)
	if l.budget != nil {
		if l.account == &l.budget.small && final > smallBuffer { // an unframed message has turned out large
			small := *l
			defer small.release()
			*l = loan{budget: l.budget}
		}
		l.account = &l.budget.large
		if final <= smallBuffer {
			l.account = &l.budget.small
		}
		if err := l.charge(1<<class - l.charged); err != nil {
			return nil, err
		}
	}
	buf, ok := pools[class].Get().(*[]byte)
	if !ok {
		buf = new(make([]byte, 1<<class))
	}
	copy(*buf, keep)
	l.recycle()
	l.buf = buf
	return *buf, nil
}

func (l *loan) charge(n int64) error {
	for {
		repaid := l.tryCharge(n)
		if repaid == nil {
			return nil
		}
		select {
		case <-repaid:
		case <-l.budget.stop:
			return net.ErrClosed
		}
	}
}

// tryCharge returns nil if it took n bytes, and otherwise a channel that says when to try again.
func (l *loan) tryCharge(n int64) <-chan struct{} {
	a := l.account
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case l.overdraft:
	case n <= a.free:
		a.free -= n
		l.charged += n
	case !a.overdrawn:
		a.overdrawn, l.overdraft = true, true
	default:
		if a.repaid == nil {
			a.repaid = make(chan struct{})
		}
		return a.repaid
	}
	return nil
}

// release gives the buffer back and leaves the loan ready for another use.
func (l *loan) release() {
	l.recycle()
	if a := l.account; a != nil {
		a.mu.Lock()
		a.free += l.charged
		if l.overdraft {
			a.overdrawn = false
		}
		if a.repaid != nil {
			close(a.repaid)
			a.repaid = nil
		}
		a.mu.Unlock()
	}
	*l = loan{budget: l.budget}
}

func (l *loan) recycle() {
	if l.buf != nil {
		pools[sizeClass(len(*l.buf))].Put(l.buf)
	}
}
