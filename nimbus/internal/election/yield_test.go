package election

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A rival is a candidate whose disk can break.
type rival struct {
	broken, leading atomic.Bool
	terms, polls    atomic.Int64
}

// rivals runs two candidates, of which the first leads. Each yields once at most.
func rivals(t *testing.T) (first, second *rival) {
	zk := openTree(t)
	first = new(rival)
	second = new(rival)
	able := func(context.Context) (addresses []string, _ error) {
		for address, r := range map[string]*rival{"[::1]:1": first, "[::1]:2": second} {
			if !r.broken.Load() {
				addresses = append(addresses, address)
			}
		}
		return addresses, nil
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i, r := range []*rival{first, second} {
		latch := NewLatch(zk, &wire.NimbusSummary{Host: "::1", Port: int32(i + 1)}, quiet)
		latch.pace = pace{poll: time.Millisecond, firstPause: time.Hour, lastPause: time.Hour}
		latch.YieldWhen(r.problem, able)
		running.Go(func() { latch.Run(t.Context(), r.lead) })
		testbed.Eventually(t, drive.Patience, "a place in the queue", func() bool {
			queue, _ := coord.Queue(t.Context(), zk, wire.LatchDir)
			return len(queue) > i && first.leading.Load()
		})
	}
	return first, second
}

func (r *rival) problem() error {
	if r.polls.Add(1); r.broken.Load() {
		return errors.New("its disk is broken")
	}
	return nil
}

func (r *rival) lead(ctx context.Context, _ string) error {
	r.terms.Add(1)
	r.leading.Store(true)
	defer r.leading.Store(false)
	<-ctx.Done()
	return nil
}

// stays checks that the leader lets many chances to yield go by.
func (r *rival) stays(t *testing.T, terms int64) {
	t.Helper()
	polls := r.polls.Load()
	testbed.Eventually(t, drive.Patience, "more polls", func() bool { return r.polls.Load() > polls+20 })
	drive.Equal(t, "it leads", r.leading.Load(), true)
	drive.Equal(t, "terms", r.terms.Load(), terms)
}

func TestLeaderWithAProblemYieldsOnlyToAnAbleOne(t *testing.T) {
	first, second := rivals(t)
	second.broken.Store(true)
	first.broken.Store(true)
	first.stays(t, 1)

	second.broken.Store(false)
	testbed.Eventually(t, drive.Patience, "the other to lead", second.leading.Load)
	first.broken.Store(false)
	second.stays(t, 1)
}

func TestProblemThatFollowsTheLeadDoesNotKeepItMoving(t *testing.T) {
	first, second := rivals(t)
	for _, turn := range [][2]*rival{{first, second}, {second, first}} {
		turn[1].broken.Store(false)
		turn[0].broken.Store(true)
		testbed.Eventually(t, drive.Patience, "the lead to pass", func() bool { return turn[1].leading.Load() && !turn[0].leading.Load() })
	}
	second.broken.Store(false)
	first.broken.Store(true)
	first.stays(t, 2)
}
