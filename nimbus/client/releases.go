package client

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Release is a version of a topology's name, which is running or is kept for a rollback.
type Release struct {
	// Number counts a name's releases from 1.
	Number int    `json:"number"`
	ID     string `json:"id"`
	Owner  string `json:"owner"`
	// Version is its topology.version, if it set one.
	Version   string    `json:"version,omitempty"`
	Submitted time.Time `json:"submitted"`
	// Running is set for the version that has the name. The others have Ended.
	Running bool      `json:"running,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
	// Expires is set while no topology has the name.
	Expires time.Time `json:"expires,omitzero"`
	JarSize int64     `json:"jar_size"`
	// Problem, if set, is why it could not be started again.
	Problem string `json:"problem,omitempty"`
}

// Rollback is what Nimbus has begun in order to go back to a release.
type Rollback struct {
	// Release is the number gone back to. It is 0 if a deploy that was under way is being turned back instead.
	Release int `json:"release"`
	// ID is that of the version which is to serve.
	ID string `json:"id"`
	// Deploy is nil if no topology had the name, so that the release was simply started.
	Deploy *Deploy `json:"deploy,omitempty"`
}

// Releases returns those of the name's releases that the caller may see. It can fail with [ErrUnsupported].
func (c *Client) Releases(ctx context.Context, name string) (releases []Release, err error) {
	releases, err = ask[[]Release](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboListReleases(ctx, name) })
	return releases, about("list the releases of", name, err)
}

// Rollback deploys one of the name's releases again, or starts it if no topology has the name. A release of 0 means
// the latest that has ended, or during a deploy that the deploy is to be turned back, so that it fails.
//
// It returns once that has begun, and [Client.FollowDeploy] tells the outcome. It can fail with [ErrUnconfirmed] or
// [ErrUnsupported].
func (c *Client) Rollback(ctx context.Context, name string, release int, opts DeployOptions) (begun Rollback, err error) {
	const action = "roll back"
	if release < 0 || release > math.MaxInt32 {
		return begun, about(action, name, fmt.Errorf("the release %d is out of range", release))
	}
	wait, probation, err := opts.seconds()
	if err != nil {
		return begun, about(action, name, err)
	}
	err = c.callOnce(ctx, func(nimbus *conn) (err error) {
		begun, err = decoded[Rollback](nimbus.NimboRollback(ctx, name, int32(release), wait, probation))
		return err
	})
	return begun, about(action, name, err)
}
