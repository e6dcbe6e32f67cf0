package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
)

// maxDeletions is how many keys go in one transaction.
const maxDeletions = 200

// cleaner removes what is left of topologies that are not live. It finds that by looking, so a leader that dies halfway
// through leaves nothing for good.
type cleaner struct {
	fence           *fence
	table           *Table
	guard           stored.Guard
	interval, delay time.Duration
	// soon is raised when there is something to remove.
	soon    loop.Signal
	noticed map[string]time.Time // by id
	// replans spaces out the plans that follow one which a submit or a write has outdated.
	replans loop.Backoff
}

func newCleaner(p Parts, f *fence, table *Table) *cleaner {
	return &cleaner{
		fence: f, table: table, guard: p.Guard(), interval: p.Settings.MonitorInterval, delay: p.Settings.BlobDeletionDelay,
		soon: loop.NewSignal(), replans: loop.Backoff{First: 10 * time.Millisecond, Longest: p.Settings.MonitorInterval},
	}
}

func (c *cleaner) step(ctx context.Context) error {
	plan, survey, err := c.plan(ctx)
	if err != nil {
		return c.fence.checked(err)
	}
	noticed := map[string]time.Time{}
	var failures error
	outdated := false
	for _, r := range plan {
		noticed[r.id] = cmp.Or(c.noticed[r.id], time.Now())
		if r.delayed && time.Since(noticed[r.id]) < c.delay {
			continue
		}
		if err := c.remove(ctx, r, survey); survey.Outdated(err) || errors.Is(err, blobstore.ErrChanged) {
			outdated = true
		} else if err != nil {
			failures = errors.Join(failures, fmt.Errorf("topology %s: %w", r.id, err))
		}
	}
	c.noticed = noticed
	if failures != nil {
		return c.fence.checked(failures)
	}
	if outdated {
		c.replans.Wait(ctx)
		return nil
	}
	c.replans.Reset()
	pause(ctx, c.soon, c.interval)
	return nil
}

// plan looks for traces first and for live topologies after, so one that is submitted meanwhile is never taken for dead.
func (c *cleaner) plan(ctx context.Context) ([]removal, *stored.Survey, error) {
	nodes, err := c.guard.State.Remains(ctx)
	if err != nil {
		return nil, nil, err
	}
	survey, err := c.guard.Survey(ctx)
	if err == nil {
		err = c.fence.checkGeneration(survey.Generation)
	}
	if err != nil {
		return nil, nil, err
	}
	busy := c.table.ids()
	for _, e := range c.table.awaitingManifests() {
		busy[e.id] = true
	}
	return planCleanUp(survey, nodes, busy), survey, nil
}

// remove deletes the manifest last, because it says what else has to go.
func (c *cleaner) remove(ctx context.Context, r removal, survey *stored.Survey) error {
	if err := c.fence.checkPaired(); err != nil {
		return err
	}
	for _, path := range r.nodes {
		if err := coord.DeleteTree(ctx, c.fence.zk, path, c.fence.check); err != nil {
			return err
		}
	}
	if r.nodes != nil {
		c.fence.log.Info("deleted nodes", "topology", r.id, "paths", r.nodes, "reason", r.reason)
	}
	if r.manifest == nil {
		return nil
	}
	for records := range slices.Chunk(append(r.blobs, r.manifest), maxDeletions) {
		edits := make([]blobstore.Edit, len(records))
		for i, record := range records {
			edits[i] = blobstore.Edit{Key: record.Key, Old: record, Delete: true}
		}
		tombstones, err := c.guard.Store.Apply(ctx, edits, append([]coord.Op{c.fence.check}, survey.Unchanged...)...)
		if err != nil {
			return err
		}
		crashpoint.At("cleanup.applied")
		for _, record := range records {
			c.fence.log.Info("deleted a blob", "topology", r.id, "key", record.Key, "reason", r.reason)
		}
		if err := c.guard.Store.MakeDurable(ctx, tombstones...); err != nil {
			return err
		}
	}
	return nil
}
