package limits

import (
	"sync/atomic"

	"github.com/dustin/go-humanize"
)

// smallLoan is more than an ordinary topology or page needs.
const smallLoan = 1 << 20

// A Budget lends memory, and refuses rather than waits. Its last quarter is for small loans, so that large ones cannot
// crowd them out.
type Budget struct {
	name Name
	what string
	size int64
	lent atomic.Int64
}

// NewBudget returns a Budget of size bytes. What completes "the memory for ..." in a refusal.
func (n Name) NewBudget(what string, size int64) *Budget {
	return &Budget{name: n, what: what, size: size}
}

// A Loan is what one holder has of a Budget. It is not for concurrent use.
type Loan struct {
	budget *Budget
	size   int64
}

// Loan returns an empty one.
func (b *Budget) Loan() *Loan { return &Loan{budget: b} }

// Take adds n bytes to the loan, or refuses.
func (l *Loan) Take(n int64) error {
	b := l.budget
	most := b.size
	if l.size+n > smallLoan {
		most -= b.size / 4
	}
	if lent := b.lent.Add(n); lent > most {
		b.lent.Add(-n)
		return b.name.Errorf("it needs %s of the memory for %s, which is over the limit of %s; give Nimbus more memory, or set GOMEMLIMIT higher",
			humanize.IBytes(uint64(l.size+n)), b.what, humanize.IBytes(uint64(most)))
	}
	l.size += n
	return nil
}

// Force adds n bytes that are in use already, whether there is room or not.
func (l *Loan) Force(n int64) {
	l.budget.lent.Add(n)
	l.size += n
}

// Return empties the loan. It does nothing to a nil one.
func (l *Loan) Return() {
	if l != nil {
		l.Force(-l.size)
	}
}
