package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// keepWait is how long a rollback waits for a version that is ending to become a release.
	keepWait = 30 * time.Second
	keepPoll = 100 * time.Millisecond
)

// Rollbacks starts releases again.
type Rollbacks struct {
	parts       Parts
	fence       *fence
	table       *Table
	submissions *Submissions
	deploys     *Deploys
	// cleanUp has the clean-up run soon.
	cleanUp loop.Signal
}

// Rollback is what has begun in order to go back.
type Rollback struct {
	// Release is 0 if a deploy is being turned back.
	Release int
	// ID is that of the version which is to serve.
	ID string
	// Deploy is nil if no topology had the name.
	Deploy *topology.Deploy
}

// Begin submits a release as the caller, in place of the topology that has the name if there is one. Number 0 is the
// latest that the caller may use, or during a deploy the version that is being replaced. Whatever it refuses, it refuses
// before anything stops.
func (rs *Rollbacks) Begin(caller auth.Caller, name string, number int, options *topology.DeployOptions) (Rollback, error) {
	if err := topology.CheckName(name); err != nil {
		return Rollback{}, err
	}
	if number < 0 {
		return Rollback{}, refusef("there is no release %d: releases count from 1", number)
	}
	d, err := rs.deployUnderWay(caller, name)
	switch {
	case err != nil:
		return Rollback{}, err
	case d != nil && number != 0:
		return Rollback{}, refusef("cannot go back to release %d of %s during the deploy of %s, whose phase is %q", number, name, d.New, d.Phase())
	case d != nil && !d.Succeeded():
		return rs.turnBack(caller, d)
	case d != nil: // it is too late to turn back, and the old version is about to be a release
		ctx, cancel := context.WithTimeout(rs.fence.ctx, keepWait)
		defer cancel()
		if err := rs.deploys.Await(ctx, d); err != nil {
			return Rollback{}, err
		}
	}
	release, err := rs.find(caller, name, number)
	if err != nil {
		return Rollback{}, rs.fence.checked(err)
	}
	sub, err := restore(rs.fence.ctx, rs.parts, rs.submissions.storms(), caller, release)
	if err != nil {
		return Rollback{}, rs.fence.checked(err)
	}
	sub.Deploy = options
	t, err := rs.submissions.Submit(caller, sub)
	if err != nil {
		return Rollback{}, err
	}
	rs.fence.log.Info("rolling back", "topology", t.ID, "release", release.Number, "of", release.ID)
	return Rollback{Release: release.Number, ID: t.ID, Deploy: t.Deploy}, nil
}

// refusef returns the one error whose words a rollback's exception carries.
func refusef(format string, args ...any) error {
	return &topology.InvalidError{Msg: fmt.Sprintf(format, args...)}
}

// deployUnderWay returns the name's deploy, if it has one. It is an error if the name has a topology that the caller
// cannot replace.
func (rs *Rollbacks) deployUnderWay(caller auth.Caller, name string) (*topology.Deploy, error) {
	t, _ := rs.table.ByName(rs.fence.ctx, name)
	if t == nil {
		return nil, nil
	}
	if err := rs.parts.Policy.Authorize(rs.fence.ctx, caller, "killTopology", auth.TopologyUsers, t); err != nil {
		return nil, fmt.Errorf("%w, which it takes to roll it back", err)
	}
	switch d := t.Deploy; {
	case t.Base.Status == wire.TopologyStatus_KILLED:
		return nil, refusef("topology %s has been killed, and is not gone yet; `%s` returns once it can be rolled back",
			t.ID, hint.Command("wait --for gone", name))
	case !d.UnderWay():
		return nil, nil
	case d.Name != name:
		return nil, refusef("topology %s is the standby in the deploy of %s; roll back %s instead", name, d.New, d.Name)
	}
	return t.Deploy, nil
}

func (rs *Rollbacks) turnBack(caller auth.Caller, d *topology.Deploy) (Rollback, error) {
	turned, err := rs.deploys.TurnBack(d.Name, "It was turned back by "+caller.String())
	if errors.Is(err, errNoDeploy) || topology.IsNotAlive(err) {
		return Rollback{}, refusef("the deploy of %s has just ended; `%s` shows what is running", d.New, hint.Command("releases", d.Name))
	} else if err != nil {
		return Rollback{}, err
	}
	return Rollback{ID: turned.Old, Deploy: turned}, nil
}

// find waits for the clean-up if the release to go back to may be of a version that has only just ended.
func (rs *Rollbacks) find(caller auth.Caller, name string, number int) (topology.Release, error) {
	ctx := rs.fence.ctx
	authorize := func(v stored.Version, class auth.Class) error {
		return rs.parts.Policy.Authorize(ctx, caller, "nimboRollback", class, v.ForAuthorizer())
	}
	for deadline := time.Now().Add(keepWait); time.Now().Before(deadline); {
		if err := rs.parts.Store.LastCheck(); err != nil {
			return topology.Release{}, fmt.Errorf("a rollback needs the bucket: %w", err)
		}
		if !slices.ContainsFunc(rs.table.awaitingManifests(), func(e *entry) bool { return topology.NameOf(e.id) == name }) {
			versions, err := rs.parts.Versions().List(ctx, name)
			if err != nil {
				return topology.Release{}, err
			}
			if v, err := chooseRelease(versions, name, number, authorize); err != nil || v.Kept {
				return v.Release, err
			}
		}
		rs.cleanUp.Raise()
		if !loop.Sleep(ctx, keepPoll) {
			return topology.Release{}, ErrNotLeader
		}
	}
	return topology.Release{}, fmt.Errorf("the version of %s that has just ended is not a release yet after %s; the leader's log says why", name, keepWait)
}

// chooseRelease picks from a name's versions, which are newest first. To a caller that may not read one, it does not exist.
func chooseRelease(versions []stored.Version, name string, number int, authorize func(stored.Version, auth.Class) error) (stored.Version, error) {
	list := hint.Command("releases", name)
	var denied error
	for _, v := range versions {
		wanted := v.Number == number || number == 0 && !v.Running
		if !wanted || v.Number == 0 || authorize(v, auth.TopologyReaders) != nil {
			continue
		}
		if denied = authorize(v, auth.TopologyUsers); denied != nil {
			continue
		}
		unreadableAndLater := func(other stored.Version) bool { return other.Number == 0 && other.Ended.After(v.Ended) }
		switch {
		case v.Running:
			return v, refusef("release %d of %s is the one that is running", v.Number, name)
		case number == 0 && slices.ContainsFunc(versions, unreadableAndLater):
			return v, refusef("the latest release of %s cannot be read; choose one of those that `%s` lists", name, list)
		}
		return v, nil
	}
	switch {
	case denied != nil:
		return stored.Version{}, denied
	case number == 0:
		return stored.Version{}, refusef("%s has no earlier release to go back to; `%s` lists what is kept", name, list)
	}
	return stored.Version{}, refusef("%s has no release %d; `%s` lists those that it has", name, number, list)
}
