package stored

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// surveyWait bounds the reading of blobs that this Nimbus has not seen yet. Fetching goes on after that.
const surveyWait = 30 * time.Second

// ErrInUse refuses to delete a blob that a topology needs.
var ErrInUse = errors.New("is in use")

// Guard knows which blobs topologies need. It works the same on every Nimbus.
type Guard struct {
	State       *state.State
	Store       *blobstore.Store
	Definitions *Definitions
	Manifests   *Manifests
}

// Survey is what topologies needed at one moment.
type Survey struct {
	*Inventory
	// Live has the ids of the topologies in ZooKeeper.
	Live map[string]bool
	// Users has the ids of the topologies that need each key.
	Users map[string][]string
	// Doubt is set if Users may be incomplete, because a blob was out of reach.
	Doubt error
	// Unchanged holds for as long as no topology has come to need more.
	Unchanged []coord.Op
}

// Delete deletes a blob for the context's caller, unless a topology needs it or may do so.
func (g Guard) Delete(ctx context.Context, key string) error {
	retries := loop.Backoff{First: time.Millisecond, Longest: time.Second}
	for {
		survey, err := g.survey(ctx, topologiesRecords)
		if err == nil {
			err = survey.CheckUnused(key)
		}
		if err != nil {
			// Who needs a blob is no business of a caller who may not delete it.
			if _, denied := g.Store.GetFor(ctx, key, blobstore.Write); errors.Is(denied, blobstore.ErrDenied) {
				return denied
			}
			return err
		}
		if err := g.Store.Delete(ctx, key, survey.Unchanged...); !survey.Outdated(err) {
			return err
		}
		if !retries.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

// CheckUnused returns ErrInUse if a topology needs the key, and another error if that cannot be told.
func (s *Survey) CheckUnused(key string) error {
	users := slices.Sorted(slices.Values(s.Users[key]))
	live := slices.IndexFunc(users, func(id string) bool { return s.Live[id] })
	switch {
	case live >= 0:
		return fmt.Errorf("blob %s %w by topology %s", key, ErrInUse, users[live])
	case users != nil:
		return fmt.Errorf("blob %s %w by topology %s, which `nimbo recover` has yet to bring back", key, ErrInUse, users[0])
	case s.Doubt != nil:
		return fmt.Errorf("cannot tell whether blob %s is needed: %w", key, s.Doubt)
	}
	return nil
}

// Outdated reports whether err says that Unchanged no longer held.
func (s *Survey) Outdated(err error) bool {
	return slices.ContainsFunc(s.Unchanged, func(op coord.Op) bool { return op.Caused(err) })
}

// Survey reads ZooKeeper, and the blobs that have changed since the last one.
func (g Guard) Survey(ctx context.Context) (*Survey, error) {
	return g.survey(ctx, func(snapshot *blobstore.Snapshot, _ []string) Records { return snapshot.Under("") })
}

// topologiesRecords returns all that it takes to tell which keys are needed: the manifests, and the own blobs of the
// topologies that have one or are live.
func topologiesRecords(snapshot *blobstore.Snapshot, live []string) Records {
	var keys []string
	for _, id := range live {
		keys = append(keys, topology.BlobKeys(id)...)
	}
	for _, manifest := range snapshot.Under(topology.ManifestPrefix) {
		keys = append(keys, manifest.Key)
		keys = append(keys, topology.BlobKeys(strings.TrimPrefix(manifest.Key, topology.ManifestPrefix))...)
	}
	return Pick(snapshot, keys...)
}

// survey returns a Survey that has only the chosen records.
func (g Guard) survey(ctx context.Context, choose func(snapshot *blobstore.Snapshot, live []string) Records) (*Survey, error) {
	unchanged, err := g.State.NeedsUnchanged(ctx)
	if err != nil {
		return nil, err
	}
	// The records come first. A topology whose manifest is among them and whose id is not listed afterwards has ended.
	snapshot, err := g.Store.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	listed := time.Now()
	ids, err := g.State.IDs(ctx)
	if err != nil {
		return nil, err
	}
	records := choose(snapshot, ids)
	ctx, cancel := context.WithTimeoutCause(ctx, surveyWait, ErrNotFetched)
	defer cancel()
	s := &Survey{
		Inventory: g.Manifests.Inventory(ctx, records, snapshot.Revision.Generation),
		Live:      make(map[string]bool, len(ids)), Users: map[string][]string{}, Unchanged: unchanged,
	}
	for _, id := range ids {
		s.Live[id] = true
	}
	for id, m := range s.Manifests {
		if s.Live[id] || m.Before(s.Generation) {
			s.note(id, nil, m.Problem)
		}
		// Deleting one of its own three blobs is how to give up a topology that was left out.
		if s.Live[id] && m.Problem == nil || s.AwaitsRecovery(m) {
			s.note(id, m.Value.Needs, nil)
		}
	}
	// A manifest may be absent, as under an older leader, or may not have followed an update of the blobs yet.
	var mu sync.Mutex
	InParallel(ids, func(id string) {
		needs, err := g.Definitions.needs(ctx, id, records)
		mu.Lock()
		defer mu.Unlock()
		s.note(id, append(topology.BlobKeys(id), needs...), err)
		if tooLarge(err) && !s.Manifests[id].Readable() {
			s.Doubt = fmt.Errorf("topology %s: %w", id, err)
		}
	})
	g.Definitions.Retain(s.Live, listed)
	return s, nil
}

// note records what a topology needs. Damage is no reason for doubt: it would last, and stop every deletion.
func (s *Survey) note(id string, needs []string, problem error) {
	for _, key := range needs {
		s.Users[key] = append(s.Users[key], id)
	}
	if problem != nil && !Damaged(problem) {
		s.Doubt = fmt.Errorf("topology %s: %w", id, problem)
	}
}
