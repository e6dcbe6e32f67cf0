package election

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

var quiet = slog.New(slog.DiscardHandler)

func openTree(t *testing.T) coord.Client {
	t.Parallel()
	zk, err := coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db"))
	drive.Must(t, err)
	t.Cleanup(func() { _ = zk.Close() })
	return zk
}

// stand runs a candidate until the test ends. Each of its terms fails with the error, or else lasts, and is counted.
func stand(t *testing.T, zk coord.Client, failure error) (terms *atomic.Int64, leading *atomic.Bool) {
	terms = new(atomic.Int64)
	leading = new(atomic.Bool)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		NewLatch(zk, &wire.NimbusSummary{}, quiet).Run(t.Context(), func(ctx context.Context, _ string) error {
			terms.Add(1)
			if failure == nil {
				leading.Store(true)
				<-ctx.Done()
				leading.Store(false)
			}
			return failure
		})
	})
	return terms, leading
}

func TestNimbusThatCannotLeadYields(t *testing.T) {
	zk := openTree(t)
	attempts, _ := stand(t, zk, errors.New("it cannot begin"))
	testbed.Eventually(t, drive.Patience, "an attempt", func() bool { return attempts.Load() > 0 })
	_, leading := stand(t, zk, nil)
	testbed.Eventually(t, drive.Patience, "the other to lead", leading.Load)
}

func TestSeizeSuspendsTheLeader(t *testing.T) {
	zk := openTree(t)
	terms, leading := stand(t, zk, nil)
	testbed.Eventually(t, drive.Patience, "a leader", leading.Load)

	first, _, err := Seize(t.Context(), zk)
	drive.Must(t, err)
	second, release, err := Seize(t.Context(), zk)
	drive.Must(t, err)
	drive.Equal(t, "the first has lost it", first.Caused(zk.Multi(t.Context(), first)), true)
	drive.Must(t, zk.Multi(t.Context(), second))
	testbed.Eventually(t, drive.Patience, "the leader to queue again", func() bool {
		queue, _ := coord.Queue(t.Context(), zk, wire.LatchDir)
		return len(queue) == 2 && !leading.Load()
	})
	drive.Equal(t, "terms", terms.Load(), 1)

	release()
	testbed.Eventually(t, drive.Patience, "a new term", leading.Load)
}
