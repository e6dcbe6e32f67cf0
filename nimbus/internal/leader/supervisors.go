package leader

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// supervisors knows the live ones.
type supervisors struct {
	state    *state.State
	interval time.Duration
	byNode   atomic.Pointer[map[string]*wire.SupervisorInfo]
}

// all returns a map by node id that is never modified.
func (s *supervisors) all() map[string]*wire.SupervisorInfo { return *s.byNode.Load() }

// read reads the nodes of the supervisors that are not known.
func (s *supervisors) read(ctx context.Context, known map[string]*wire.SupervisorInfo) error {
	all, err := s.state.SupervisorsSince(ctx, known)
	if err == nil {
		s.byNode.Store(&all)
	}
	return err
}

// watch reads all supervisors once, and then only the newcomers for one interval. It raises the signal when their offers change.
func (s *supervisors) watch(ctx context.Context, slotsChanged loop.Signal) error {
	var known map[string]*wire.SupervisorInfo
	for refresh := time.After(s.interval); ; {
		changed, err := s.state.WatchSupervisors(ctx)
		if err != nil {
			return err
		}
		before := s.all()
		if err := s.read(ctx, known); err != nil {
			return err
		}
		if known = s.all(); !sameOffers(before, known) {
			slotsChanged.Raise()
		}
		select {
		case <-changed:
		case <-refresh:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func sameOffers(a, b map[string]*wire.SupervisorInfo) bool {
	return maps.EqualFunc(a, b, func(a, b *wire.SupervisorInfo) bool {
		return slices.Equal(a.Meta, b.Meta) && maps.Equal(a.ResourcesMap, b.ResourcesMap)
	})
}

// daemonOf returns the id of the supervisor process behind a node. Each NUMA zone is a node of its own.
func daemonOf(node string) string {
	id, _, _ := strings.Cut(node, "-numa-")
	return id
}
