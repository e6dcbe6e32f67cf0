package leader

import (
	"context"
	"errors"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

const maxCollectInterval = 10 * time.Minute

// upkeep is the periodic work that one Nimbus has to do for all.
type upkeep struct {
	parts Parts
	fence *fence
	table *Table
}

func (u upkeep) collect(ctx context.Context) error {
	began := time.Now()
	m := u.parts.Store.Metrics()
	collected, err := u.parts.Store.Collect(ctx, false)
	if ctx.Err() == nil {
		m.Collections.Ran(began, err)
	}
	m.CollectedObjects.Add(float64(collected.Objects))
	m.CollectedBytes.Add(float64(collected.Bytes))
	if errors.Is(err, blobstore.ErrCorrupt) { // trying again soon would list the whole bucket in vain
		u.parts.Log.Error("cannot collect", "error", err)
		return nil
	}
	return err
}

func (u upkeep) sweepInbox(ctx context.Context) error {
	return u.fence.checked(u.parts.Transfers.SweepInbox(ctx, u.fence.check))
}

// expireHistory forgets the topologies whose logs Storm's log viewers have removed by now.
func (u upkeep) expireHistory(ctx context.Context) error {
	history, err := u.parts.State.History(ctx)
	if err != nil {
		return err
	}
	minutes, _ := u.parts.Settings.Storm.Int("logviewer.cleanup.age.mins")
	var ops []coord.Op
	for id, past := range history {
		if time.Since(past.Time) > time.Duration(minutes)*time.Minute && u.table.find(id) == nil {
			ops = append(ops, state.DeleteHistory(id))
		}
	}
	return u.fence.checked(coord.Batches(ctx, u.parts.ZK, ops, u.fence.check))
}
