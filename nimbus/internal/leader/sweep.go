package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// idPattern is the form of a topology's id. A user's blob that merely ends like a topology's does not have it.
var idPattern = regexp.MustCompile(`^(.+)-\d+-\d{9,}$`)

// sweeper removes what is left of topologies that are not live. It finds them by looking, so a leader that dies halfway
// through a removal or a submission leaves nothing for good.
type sweeper struct {
	*Term
	noticed map[string]time.Time
}

// remains is what one id has left behind.
type remains struct {
	dirs []string
	// blobs is set if it has any, and recovered if one of them was last written before a recovery.
	blobs, recovered bool
}

func (s *sweeper) step(ctx context.Context) error {
	if err := s.sweep(ctx); err != nil {
		return s.checked(err)
	}
	select {
	case <-s.sweepNow:
	case <-time.After(s.Settings.MonitorInterval):
	case <-ctx.Done():
	}
	return nil
}

func (s *sweeper) sweep(ctx context.Context) (failures error) {
	s.mu.RLock()
	ended := maps.Clone(s.ended)
	s.mu.RUnlock()
	found, err := s.findRemains(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(s.noticed, func(id string, _ time.Time) bool { return found[id] == nil })
	for id, r := range found {
		if s.noticed[id].IsZero() {
			s.noticed[id] = time.Now()
		}
		if !ended[id] && time.Since(s.noticed[id]) < s.Settings.BlobDeletionDelay {
			continue
		}
		// After ZooKeeper was lost, these blobs are all that is left of a topology. They stay until it runs again.
		spare := r.recovered && !ended[id] && s.find(s.idOf(idPattern.ReplaceAllString(id, "$1"))) == nil
		if err := s.clear(ctx, id, r.dirs, r.blobs && !spare); err != nil {
			failures = errors.Join(failures, fmt.Errorf("topology %s: %w", id, err))
			delete(ended, id)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.ended, func(id string, _ bool) bool { return ended[id] })
	return failures
}

// findRemains looks for traces first and for live topologies after. A submission holds its name from before its first
// trace until it is live, so it cannot be missed.
func (s *sweeper) findRemains(ctx context.Context) (map[string]*remains, error) {
	found := map[string]*remains{}
	of := func(id string) *remains {
		if found[id] == nil {
			found[id] = &remains{}
		}
		return found[id]
	}
	for _, dir := range state.TopologyDirs {
		ids, err := coord.List(ctx, s.ZK, dir)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			of(id).dirs = append(of(id).dirs, dir)
		}
	}
	records, at, err := s.Store.Records(ctx)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if id, ok := topology.IDOfKey(record.Key); ok && idPattern.MatchString(id) {
			r := of(id)
			r.blobs, r.recovered = true, r.recovered || record.Revision.Generation < at.Generation
		}
	}
	s.mu.RLock()
	for _, id := range s.names {
		delete(found, id)
	}
	s.mu.RUnlock()
	stored, err := s.ZK.Children(ctx, state.StormsDir) // has those whose node cannot be read, too
	for _, id := range stored {
		delete(found, id)
	}
	return found, err
}

func (s *sweeper) clear(ctx context.Context, id string, dirs []string, blobs bool) error {
	for _, dir := range dirs {
		if err := coord.DeleteTree(ctx, s.ZK, dir+"/"+id, s.fence); err != nil {
			return err
		}
	}
	if !blobs {
		return nil
	}
	jars, err := s.dependenciesOf(ctx, id)
	if err != nil {
		return err
	}
	// The code goes last, because it names the dependencies.
	return s.deleteBlobs(append(jars, topology.JarKey(id), topology.ConfKey(id), topology.CodeKey(id))...)
}

// dependenciesOf returns the jars that were uploaded for a topology alone. Artifacts are shared, and stay.
func (s *sweeper) dependenciesOf(ctx context.Context, id string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	definition, err := s.Definitions.Get(ctx, id)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, blobstore.ErrCorrupt) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	running := s.snapshot()
	return slices.DeleteFunc(slices.Clone(definition.Code.DependencyJars), func(key string) bool {
		return !strings.HasPrefix(key, "dep-") || blobstore.CheckKey(key) != nil ||
			slices.ContainsFunc(running, func(t *topology.Topology) bool { return t.Needs(key) })
	}), nil
}

func (t *Term) deleteBlobs(keys ...string) error {
	for _, key := range keys {
		_, err := t.Store.Get(t.ctx, key) // spares the bucket a request for a key that is absent
		if err == nil {
			err = t.Store.Delete(t.ctx, key, t.fence)
		}
		if err != nil && !errors.Is(err, blobstore.ErrNotFound) {
			return t.checked(err)
		}
	}
	return nil
}

// abandon has the sweep remove a topology's remains without the usual delay.
func (t *Term) abandon(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended[id] = true
	t.sweepNow.Raise()
}

// expireHistory forgets the topologies whose logs Storm's log viewers have removed by now.
func (t *Term) expireHistory(ctx context.Context) error {
	history, err := t.State.History(ctx)
	if err != nil {
		return err
	}
	minutes, _ := t.Settings.Storm.Int("logviewer.cleanup.age.mins")
	var ops []coord.Op
	for id, past := range history {
		if time.Since(past.Time) > time.Duration(minutes)*time.Minute && t.find(id) == nil {
			ops = append(ops, coord.Delete(state.HistoryDir+"/"+id, coord.AnyVersion))
		}
	}
	return t.checked(coord.Batches(ctx, t.ZK, ops, t.fence))
}
