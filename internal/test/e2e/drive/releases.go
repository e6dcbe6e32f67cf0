package drive

import (
	"encoding/json"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

// Releases returns those of a name's releases that the caller may see, newest first.
func (c *Client) Releases(name string) (releases []client.Release) {
	c.t.Helper()
	text, err := c.Own().NimboListReleases(c.ctx(), name)
	Must(c.t, err)
	Must(c.t, json.Unmarshal([]byte(text), &releases))
	return releases
}

// ReleaseIDs returns the ids of the Releases.
func (c *Client) ReleaseIDs(name string) (ids []string) {
	c.t.Helper()
	for _, r := range c.Releases(name) {
		ids = append(ids, r.ID)
	}
	return ids
}

// TryRollback begins a rollback with no probation. Release 0 is the latest.
func (c *Client) TryRollback(name string, release int32) (begun client.Rollback, err error) {
	text, err := c.Own().NimboRollback(c.ctx(), name, release, -1, 0)
	if err != nil {
		return begun, err
	}
	return begun, json.Unmarshal([]byte(text), &begun)
}

// Rollback is TryRollback for one that has to begin. It returns the id of the version that is to serve.
func (c *Client) Rollback(name string, release int32) string {
	c.t.Helper()
	begun, err := c.TryRollback(name, release)
	Must(c.t, err)
	return begun.ID
}
