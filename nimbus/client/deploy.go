package client

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Deploy is the replacement of one running version of a name by another.
type Deploy struct {
	Name string `json:"name"`
	// Old and New are the versions' ids.
	Old string `json:"old"`
	New string `json:"new"`
	// Phase is "starting", "draining", "probation", "finishing" and then "done", or else "rolling back" and then "failed".
	Phase string `json:"phase"`
	// Steps has the beginning of each phase so far.
	Steps []DeployStep `json:"steps"`
	// StopFirst is set if too few slots were spare, so that the old version had to stop before the new one could start.
	StopFirst bool `json:"stop_first,omitempty"`
	// Reason is why it is rolling back or has failed, and LastError what the new version's code last reported, if anything.
	Reason    string `json:"reason,omitempty"`
	LastError string `json:"last_error,omitempty"`
}

// DeployStep is the beginning of a phase.
type DeployStep struct {
	Phase string    `json:"phase"`
	Time  time.Time `json:"time"`
	Text  string    `json:"text"`
}

// The phases that tell a deploy's outcome.
const (
	phaseRollingBack = "rolling back"
	phaseDone        = "done"
	phaseFailed      = "failed"
)

// UnderWay reports whether there is a deploy, and it has not ended. The Deploy may be nil.
func (d *Deploy) UnderWay() bool { return d != nil && d.Phase != phaseDone && d.Phase != phaseFailed }

// outcome is nil only for a deploy that has been seen to succeed. One that is still under way has lost its record.
func (d *Deploy) outcome() error {
	switch d.Phase {
	case phaseDone:
		return nil
	case phaseRollingBack, phaseFailed:
		return about("deploy", d.Name, fmt.Errorf("%w: %s", ErrDeployFailed, d.Reason))
	}
	return about("deploy", d.Name, fmt.Errorf("%w: its record vanished in the phase %q, after a kill, a recovery or another deploy",
		ErrUnconfirmed, d.Phase))
}

// update takes over a later record of the same deploy, and passes the steps that are new to onStep.
func (d *Deploy) update(later Deploy, onStep func(Deploy, DeployStep)) {
	known := len(d.Steps)
	if len(later.Steps) < known {
		return // a deposed leader may lag
	}
	*d = later
	if onStep == nil {
		return
	}
	for _, step := range later.Steps[known:] {
		onStep(later, step)
	}
}

// DeployOptions sets the times of a deploy, which are rounded up to whole seconds. The zero value has Nimbus's defaults.
type DeployOptions struct {
	// Wait is how long the old version drains before the new one is activated. The default, and the least, is 2 seconds.
	Wait time.Duration
	// Probation is how long the old version is kept after that, to go back to. It may be 0. The default is 65 seconds.
	Probation *time.Duration
}

// seconds gives -1 for a default.
func (o DeployOptions) seconds() (wait, probation int32, err error) {
	wait, probation = -1, -1
	if o.Wait != 0 {
		secs, err := wholeSeconds("wait", o.Wait)
		if err != nil {
			return 0, 0, err
		}
		wait = *secs
	}
	if o.Probation != nil {
		secs, err := wholeSeconds("probation", *o.Probation)
		if err != nil {
			return 0, 0, err
		}
		probation = *secs
	}
	return wait, probation, nil
}

// FollowDeploy waits for the end of a deploy that [Client.Rollback] or [Client.Health] has returned. It passes each
// step, from the first, to onStep, which may be nil. It returns the deploy as it was last seen.
//
// The error is nil only if the deploy was seen to succeed. It is [ErrDeployFailed] if it failed, and [ErrUnconfirmed]
// if its record vanished first. A deploy goes on by itself when nobody follows it.
func (c *Client) FollowDeploy(ctx context.Context, deploy Deploy, onStep func(Deploy, DeployStep)) (Deploy, error) {
	var last Deploy
	last.update(deploy, onStep)
	if !last.UnderWay() {
		return last, last.outcome()
	}
	err := c.watch(ctx, deploy.Name, nil, func(now Condition) (bool, error) {
		if now.Deploy == nil || now.Deploy.New != deploy.New {
			return true, nil
		}
		last.update(*now.Deploy, onStep)
		return !last.UnderWay(), nil
	})
	if err != nil && !errors.Is(err, ErrNotAlive) {
		return last, about("follow the deploy of", deploy.Name, err)
	}
	return last, last.outcome()
}
