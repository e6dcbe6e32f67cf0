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
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// releaseReadWait bounds the reading of releases' manifests, and of an ended topology's conf and code.
const releaseReadWait = 30 * time.Second

// keeper is the part of the clean-up that makes releases and drops them.
type keeper struct {
	parts Parts
	fence *fence
	// refused has the ids of the ended topologies whose damage has been logged.
	refused map[string]bool
}

// look completes a survey with the releases.
func (k *keeper) look(ctx context.Context, survey *stored.Survey, busy map[string]bool) (shelf, error) {
	options := k.parts.Settings.Options.Releases
	s := shelf{Survey: survey, busy: busy, retired: map[string]retirement{}, keep: options.Keep}
	retired, err := k.parts.State.Retired(ctx, survey.Generation)
	if err != nil {
		return s, err
	}
	for name, since := range retired {
		if s.retired[name], err = k.judgeRetirement(ctx, name, since, options.Retention); err != nil {
			return s, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, releaseReadWait, stored.ErrNotFetched)
	defer cancel()
	s.releases = k.parts.Manifests.Releases(ctx, survey.Records)
	return s, nil
}

// judgeRetirement lets no one wrong clock end releases early. The time may be another Nimbus's, so ZooKeeper has to agree.
func (k *keeper) judgeRetirement(ctx context.Context, name string, since time.Time, retention time.Duration) (retirement, error) {
	if since.IsZero() {
		return void, nil
	}
	if time.Since(since) < retention {
		return counting, nil
	}
	age, err := k.parts.State.RetiredFor(ctx, name)
	if err != nil || age < retention {
		return counting, err
	}
	return expired, nil
}

// retire starts and stops names' retention times.
func (k *keeper) retire(ctx context.Context, plan releasePlan) error {
	var ops []coord.Op
	for _, name := range plan.unretire {
		ops = append(ops, state.Unretire(name))
	}
	for _, name := range plan.retire {
		op, err := k.parts.State.Retire(ctx, name, k.fence.generation)
		if err != nil {
			return err
		}
		ops = append(ops, op)
	}
	return coord.Batches(ctx, k.parts.ZK, ops, k.fence.check)
}

// makeAll makes releases of the topologies. It returns an entry for each, which is nil unless that one has to wait. A name's
// later versions wait for an earlier one, to keep their numbers in order.
func (k *keeper) makeAll(ctx context.Context, s shelf, ids []string) map[string]error {
	highest, waiting := highestNumbers(s.releases)
	outcomes := map[string]error{}
	refused := map[string]bool{}
	for _, id := range ids {
		name := topology.NameOf(id)
		outcomes[id] = waiting[name]
		if outcomes[id] != nil {
			continue
		}
		r, err := k.describe(ctx, s, id)
		if stored.Damaged(err) {
			if !k.refused[id] {
				k.fence.log.Warn("keeping no release of a topology whose blobs cannot be read", "topology", id, "error", err)
			}
			refused[id] = true
			continue
		}
		if err == nil {
			r.Number = cmp.Or(s.releases[id].Value.Number, highest[name]+1)
			highest[name] = max(highest[name], r.Number)
			err = k.commit(ctx, s, r)
		}
		outcomes[id] = err
		waiting[name] = err
	}
	k.refused = refused
	return outcomes
}

// describe leaves out a dependency that the submitter may not read. An update of the code blob can name anybody's.
func (k *keeper) describe(ctx context.Context, s shelf, id string) (topology.Release, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, releaseReadWait, stored.ErrNotFetched)
	defer cancel()
	r, err := k.parts.Definitions.DescribeEnded(ctx, s.Manifests[id], s.Records)
	if err != nil {
		return r, err
	}
	submitter := k.parts.Policy.Submitter(ctx, r.ForAuthorizer())
	asSubmitter := blobstore.As(ctx, submitter.OnBlobs())
	for i, d := range r.Dependencies {
		if record := s.Find(d.From); record != nil && record.ACL.Permit(asSubmitter, d.From, blobstore.Read) != nil {
			r.Dependencies[i] = topology.Dependency{Held: topology.Held{Key: d.Key, From: d.From}}
		}
	}
	return r, nil
}

// commit writes a release's manifest last, and makes all of it durable.
func (k *keeper) commit(ctx context.Context, s shelf, r topology.Release) error {
	if err := k.fence.checkPaired(); err != nil {
		return err
	}
	data, err := r.Encode()
	if err != nil {
		return err
	}
	var edits []blobstore.Edit
	for _, h := range r.Contents() {
		if h.SHA256 != "" { // one local copy is plenty for what no supervisor downloads
			edits = append(edits, blobstore.Edit{Key: h.Key, Old: s.Find(h.Key), Source: h.From, Meta: blobstore.Meta{Replication: 1}})
		}
	}
	var records stored.Records
	for ; len(edits) > maxEdits; edits = edits[maxEdits:] {
		part, err := k.parts.Store.Apply(ctx, edits[:maxEdits], k.fence.check)
		if err != nil {
			return err
		}
		records = append(records, part...)
	}
	c := &stored.Commit{Edits: edits, Ops: []coord.Op{k.fence.check}}
	key := topology.ReleaseKey(r.ID)
	c.Put(blobstore.Edit{Key: key, Old: s.Find(key)}, data)
	last, err := c.Apply(ctx, k.parts.Store, k.parts.Mirror)
	if err != nil {
		return err
	}
	crashpoint.At("release.applied")
	records = append(records, last...)
	if err := k.parts.Store.MakeDurable(ctx, records...); err != nil {
		return err
	}
	if err := checkShared(r, records); err != nil {
		return err
	}
	crashpoint.At("release.copied")
	k.fence.log.Info("kept a release", "topology", r.ID, "release", r.Number)
	return nil
}

// checkShared returns ErrChanged if a blob was updated between the survey and the commit that shared its object.
func checkShared(r topology.Release, committed []*blobstore.Record) error {
	sums := map[string]string{}
	for _, record := range committed {
		sums[record.Key] = record.SHA256
	}
	for _, h := range r.Contents() {
		if sums[h.Key] != h.SHA256 {
			return fmt.Errorf("%w: %q", blobstore.ErrChanged, h.From)
		}
	}
	return nil
}

// secure makes sure that the bucket has a topology's release, if there is one. Whoever made it may have died before that.
func (k *keeper) secure(ctx context.Context, s shelf, id string) error {
	records := slices.DeleteFunc(s.OfRelease(id), func(r *blobstore.Record) bool {
		return r.Revision.Generation < s.Generation // a recovery took it from the bucket
	})
	return k.parts.Store.MakeDurable(ctx, records...)
}

// drop deletes a release's manifest first, so that half of one is never listed.
func (k *keeper) drop(ctx context.Context, d drop) error {
	if err := k.fence.checkPaired(); err != nil {
		return err
	}
	if key := topology.ReleaseKey(d.id); d.records[0].Key != key { // its record may only be damaged, and yet be repaired
		if _, err := k.parts.Store.Get(ctx, key); !errors.Is(err, blobstore.ErrNotFound) {
			return cmp.Or(err, fmt.Errorf("%w: %q", blobstore.ErrChanged, key))
		}
	}
	for records := range slices.Chunk(d.records, maxEdits) {
		tombstones, err := k.parts.Store.Apply(ctx, deletions(records), k.fence.check)
		if err != nil {
			return err
		}
		if err := k.parts.Store.MakeDurable(ctx, tombstones...); err != nil {
			return err
		}
	}
	k.fence.log.Info("deleted a release", "topology", d.id, "reason", d.reason)
	return nil
}
