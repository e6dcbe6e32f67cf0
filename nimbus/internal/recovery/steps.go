package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// parallelSteps is how many topologies are recovered at once. Their commits share transactions.
const parallelSteps = 32

// take carries out a step, or on a dry run finds out what would come of it. A topology that turns out to be damaged is
// set aside. Probe is set unless the bucket has just been listed, which shows the objects that it has lost.
func (j *job) take(ctx context.Context, w *world, s step, probe, dryRun bool) (Report, error) {
	report := Report{ID: s.id, Name: topology.NameOf(s.id), Outcome: s.outcome, Reason: s.reason}
	var err error
	switch {
	case s.outcome == Killed && !dryRun:
		err = j.end(ctx, s)
	case s.outcome == Restored:
		var t *topology.Topology
		if t, err = j.read(ctx, w, s.manifest.Value, probe); err != nil {
			break
		}
		report.Status = t.Base.Status.String()
		if !dryRun {
			err = j.restore(ctx, t, s.manifest)
		}
	}
	if stored.Damaged(err) || errors.Is(err, coord.ErrTooLarge) {
		return Report{ID: s.id, Name: report.Name, Outcome: SetAside, Reason: err.Error()}, nil
	} else if err != nil {
		return report, fmt.Errorf("topology %s: %w", s.id, err)
	}
	return report, nil
}

// read returns the topology that a manifest describes.
func (j *job) read(ctx context.Context, w *world, m topology.Manifest, probe bool) (*topology.Topology, error) {
	definition, err := stored.NewDefinitions(j.store, stored.FromBucket(j.store)).Among(ctx, m.ID, w.Records)
	if err != nil {
		return nil, err
	}
	t := &topology.Topology{ID: m.ID, Base: m.Base, Deadline: m.Deadline, Definition: definition}
	if missing := w.Missing(t.Keys()...); missing != nil { // an update of its blobs may have overtaken the manifest
		return nil, fmt.Errorf("%s: %w", lacks(missing), blobstore.ErrNotFound)
	}
	if probe {
		for _, key := range append(definition.Needs(), m.Jar) {
			if err := stored.Probe(ctx, j.store, w.Find(key).Content); err != nil {
				return nil, fmt.Errorf("blob %q: %w", key, err)
			}
		}
	}
	if j.Inactive {
		t.Base = deactivated(*t.Base)
	}
	if old := w.bases[m.ID]; old != nil && stillFits(old, t) {
		t.Assignment = old.Assignment
	}
	return t, nil
}

func deactivated(base wire.StormBase) *wire.StormBase {
	if base.Status == wire.TopologyStatus_REBALANCING {
		base.PrevStatus = new(wire.TopologyStatus_INACTIVE)
	} else {
		base.Status = wire.TopologyStatus_INACTIVE
	}
	return &base
}

// stillFits reports whether a snapshot's assignment suits the topology as it has become, so that its workers can stay.
func stillFits(old, t *topology.Topology) bool {
	if old.Base.NumWorkers != t.Base.NumWorkers || !maps.Equal(old.Base.ComponentExecutors, t.Base.ComponentExecutors) {
		return false
	}
	for slot, executors := range old.Assignment.Workers() {
		has := old.Assignment.Resources[slot]
		wants := t.Definition.WorkerResources(executors)
		if has.OnHeap != wants.OnHeap || has.OffHeap != wants.OffHeap || has.CPU != wants.CPU {
			return false
		}
	}
	return true
}

// restore writes a topology's nodes. The leader gives it an assignment and worker tokens.
func (j *job) restore(ctx context.Context, t *topology.Topology, old stored.Manifest) error {
	nodes, err := j.nodes.Restore(ctx, t)
	if err != nil {
		return err
	}
	c := &stored.Commit{Ops: append(nodes, j.held)}
	for _, key := range t.Keys() {
		c.Edits = append(c.Edits, blobstore.Edit{Key: key, MustExist: true})
	}
	if err := c.PutManifest(topology.NewManifest(t, old.Value), old); err != nil {
		return err
	}
	return j.commit(ctx, c)
}

// end removes what a snapshot has of a killed topology, and leaves its blobs to the leader's clean-up.
func (j *job) end(ctx context.Context, s step) error {
	nodes, err := j.nodes.Remove(ctx, s.id)
	if err != nil {
		return err
	}
	c := &stored.Commit{Ops: append(nodes, j.held)}
	switch old := s.manifest; {
	case old.Record == nil:
		return j.zk.Multi(ctx, c.Ops...)
	case old.Problem != nil: // what it owned is not known, and stays
		c.Edits = []blobstore.Edit{{Key: old.Record.Key, Old: old.Record, Delete: true}}
	default:
		m := old.Value
		m.Base = new(*m.Base)
		m.Base.Status = wire.TopologyStatus_KILLED
		if err := c.PutManifest(m, old); err != nil {
			return err
		}
	}
	return j.commit(ctx, c)
}

func (j *job) commit(ctx context.Context, c *stored.Commit) error {
	records, err := c.Apply(ctx, j.store, nil)
	if err != nil {
		return err
	}
	crashpoint.At("recover.topology")
	return j.store.MakeDurable(ctx, records...)
}
