package rpc

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
)

func testBudget() *budget {
	return &budget{name: "tests", total: 100, free: 100, patience: time.Second, timeout: time.Minute, loans: map[*loan]struct{}{}}
}

// A borrower asks for a loan in the background.
type borrower struct {
	loan
	verdict chan error
	dropped chan error
}

func ask(ctx context.Context, b *budget, size int64, prompt bool) *borrower {
	r := &borrower{verdict: make(chan error, 1), dropped: make(chan error, 1)}
	r.prompt = prompt
	r.drop = func(cause error) { r.dropped <- cause }
	r.askFor(ctx, b, size)
	return r
}

func (r *borrower) askFor(ctx context.Context, b *budget, size int64) {
	go func() { r.verdict <- r.raise(ctx, b, size) }()
	synctest.Wait()
}

func (r *borrower) granted() bool {
	synctest.Wait()
	return len(r.verdict) > 0 && <-r.verdict == nil
}

func wantLimit(tb testing.TB, err error, text string) {
	tb.Helper()
	if _, ok := limits.Of(err); !ok || !strings.Contains(err.Error(), text) {
		tb.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func TestFullBudgetHasRoomForSmallerAndPromptLoans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testBudget()
		for ask(t.Context(), b, 10, false).granted() {
		}
		if !ask(t.Context(), b, 5, false).granted() || !ask(t.Context(), b, 10, true).granted() {
			t.Error("a loan had to wait")
		}
	})
}

func TestOverdraftGoesToTheNewestAndOldestInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testBudget()
		var all []*borrower
		for range 5 {
			all = append(all, ask(t.Context(), b, 1000, false))
		}
		for _, want := range []int{0, 4, 1, 3, 2} {
			got := slices.IndexFunc(all, (*borrower).granted)
			if got != want || slices.ContainsFunc(all, (*borrower).granted) {
				t.Fatalf("borrower %d was served, want only %d", got, want)
			}
			all[got].repay()
		}
	})
}

func TestLoansAreReclaimedOnlyWhenStalledAndWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testBudget()
		running := ask(t.Context(), b, 1000, false)
		trickling := ask(t.Context(), b, 30, false)
		moving := ask(t.Context(), b, 20, false)
		trickling.awaitPeer()
		moving.awaitPeer()
		pass := func() {
			for range 10 {
				time.Sleep(b.patience / 2)
				trickling.moved(100)
				moving.moved(pace)
			}
		}
		ask(t.Context(), b, 1000, false) // which no reclaim but the overdraft's would help
		pass()
		if len(trickling.dropped) > 0 {
			t.Fatal("reclaimed a loan that nobody needs")
		}

		needy := ask(t.Context(), b, 20, false)
		pass()
		wantLimit(t, <-trickling.dropped, "too slow")
		trickling.repay()
		if !needy.granted() || len(running.dropped)+len(moving.dropped) > 0 {
			t.Error("the wrong loans were ended")
		}
	})
}

func TestLoanThatCannotGrowMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testBudget()
		ask(t.Context(), b, 1000, false)
		growing := ask(t.Context(), b, 35, false)
		check(t, <-growing.verdict)
		growing.askFor(t.Context(), b, 70)
		needy := ask(t.Context(), b, 30, false)
		wantLimit(t, <-growing.verdict, "outgrew")
		growing.repay()
		check(t, <-needy.verdict)
	})
}

func TestWaitEndsWithItsContextOrWhenNothingMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testBudget()
		ask(t.Context(), b, 1000, false)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := ask(ctx, b, 1000, false)
		patient := ask(t.Context(), b, 1000, false)
		cancel()
		if err := <-cancelled.verdict; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		wantLimit(t, <-patient.verdict, "none became free for 1m0s")
	})
}
