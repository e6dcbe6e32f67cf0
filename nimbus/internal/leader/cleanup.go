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

// maxEdits is how many keys go in one transaction.
const maxEdits = 200

// cleaner makes releases of topologies that are not live, and removes what is left of them. It finds that by looking, so
// a leader that dies halfway through leaves nothing for good.
type cleaner struct {
	fence           *fence
	table           *Table
	guard           stored.Guard
	keeper          *keeper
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
		keeper: &keeper{parts: p, fence: f},
		soon:   loop.NewSignal(), replans: loop.Backoff{First: 10 * time.Millisecond, Longest: p.Settings.MonitorInterval},
	}
}

func (c *cleaner) step(ctx context.Context) error {
	s, nodes, err := c.look(ctx)
	if err != nil {
		return c.fence.checked(err)
	}
	releases := planReleases(s)
	// This comes first. Once its manifest has gone, nothing shows that a retired name has been in use.
	if err := c.keeper.retire(ctx, releases); err != nil {
		return c.fence.checked(err)
	}
	p := &pass{shelf: s, made: c.keeper.makeAll(ctx, s, releases.make)}
	for _, id := range releases.make {
		p.note(id, p.made[id])
	}
	c.removeDue(ctx, p, planCleanUp(s.Survey, nodes, s.busy))
	for _, d := range releases.drop {
		p.note(d.id, c.keeper.drop(ctx, d))
	}
	if p.failures != nil {
		return c.fence.checked(p.failures)
	}
	if p.outdated {
		c.replans.Wait(ctx)
		return nil
	}
	c.replans.Reset()
	pause(ctx, c.soon, c.interval)
	return nil
}

// A pass is the carrying out of one plan.
type pass struct {
	shelf
	// made has an entry for each release that was to be made, which is nil unless it failed.
	made     map[string]error
	failures error
	outdated bool
}

// note takes the outcome of one topology's part, which stops no other's.
func (p *pass) note(id string, err error) {
	if p.Outdated(err) || errors.Is(err, blobstore.ErrChanged) {
		p.outdated = true
	} else if err != nil {
		p.failures = errors.Join(p.failures, fmt.Errorf("topology %s: %w", id, err))
	}
}

// look looks for traces first and for live topologies after, so one that is submitted meanwhile is never taken for dead.
func (c *cleaner) look(ctx context.Context) (s shelf, nodes map[string][]string, err error) {
	if nodes, err = c.guard.State.Remains(ctx); err != nil {
		return s, nil, err
	}
	survey, err := c.guard.Survey(ctx)
	if err == nil {
		err = c.fence.checkGeneration(survey.Generation)
	}
	if err != nil {
		return s, nil, err
	}
	busy := c.table.ids()
	for _, e := range c.table.awaitingManifests() {
		busy[e.id] = true
	}
	s, err = c.keeper.look(ctx, survey, busy)
	return s, nodes, err
}

// removeDue deletes no blob of a topology whose release is not in the bucket.
func (c *cleaner) removeDue(ctx context.Context, p *pass, plan []removal) {
	noticed := map[string]time.Time{}
	for _, r := range plan {
		noticed[r.id] = cmp.Or(c.noticed[r.id], time.Now())
		if r.delayed && time.Since(noticed[r.id]) < c.delay {
			continue
		}
		unkept, tried := p.made[r.id]
		if !tried && r.manifest != nil {
			unkept = c.keeper.secure(ctx, p.shelf, r.id)
			p.note(r.id, unkept)
		}
		if unkept != nil {
			r.manifest = nil
		}
		err := c.remove(ctx, r, p.Survey)
		p.note(r.id, err)
		if err == nil && r.manifest != nil {
			c.soon.Raise() // its release now counts, and its name may be free
		}
	}
	c.noticed = noticed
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
	for records := range slices.Chunk(append(r.blobs, r.manifest), maxEdits) {
		tombstones, err := c.guard.Store.Apply(ctx, deletions(records), append([]coord.Op{c.fence.check}, survey.Unchanged...)...)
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

func deletions(records []*blobstore.Record) []blobstore.Edit {
	edits := make([]blobstore.Edit, len(records))
	for i, record := range records {
		edits[i] = blobstore.Edit{Key: record.Key, Old: record, Delete: true}
	}
	return edits
}
