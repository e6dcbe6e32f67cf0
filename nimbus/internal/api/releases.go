package api

import (
	"context"

	"github.com/nimbo-project/nimbo/nimbus/client"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// NimboListReleases leaves out what the caller may not read, so another's name looks like one that was never used.
func (handlers) NimboListReleases(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(c *call) ([]client.Release, error) {
		versions, err := stored.Versions{Guard: c.Guard, Options: c.Settings.Options.Releases}.List(c.ctx, name)
		releases := []client.Release{}
		for _, v := range versions {
			if c.Policy.MayRead(c.ctx, c.caller, v.ForAuthorizer()) {
				releases = append(releases, releaseOf(v))
			}
		}
		return releases, err
	})
}

func releaseOf(v stored.Version) client.Release {
	r := client.Release{
		Number: v.Number, ID: v.ID, Owner: v.Owner, Version: v.Version, Submitted: v.Submitted,
		Running: v.Running, Ended: v.Ended, Expires: v.Expires, JarSize: v.Jar.Size,
	}
	if v.Problem != nil {
		r.Problem = v.Problem.Error()
	}
	return r
}

func (handlers) NimboRollback(ctx context.Context, name string, release, waitSecs, probationSecs int32) (string, error) {
	return answerJSON(ctx, name, func(c *call) (client.Rollback, error) {
		begun, err := c.term.Rollbacks.Begin(c.caller, name, int(release), topology.NewDeployOptions(waitSecs, probationSecs))
		return client.Rollback{Release: begun.Release, ID: begun.ID, Deploy: deployOf(begun.Deploy)}, err
	})
}
