package api

import (
	"context"

	"github.com/nimbo-project/nimbo/nimbus/client"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// NimboGetStatus tells a confined caller which topologies have a problem, and not what it is, since that names blobs.
func (handlers) NimboGetStatus(ctx context.Context) (string, error) {
	return answerJSON(ctx, "", func(c *call) (*status.Status, error) {
		s, err := c.Status(ctx)
		if err == nil && c.Policy.Confined(c.ctx, c.caller) {
			for i := range s.Topologies {
				s.Topologies[i].Problem = "it is missing or lacks blobs; an admin can see more"
			}
		}
		return s, err
	})
}

func (handlers) NimboGetUsage(ctx context.Context) (string, error) {
	return answerJSON(ctx, "", func(c *call) (client.Usage, error) {
		u, err := c.Store.Usage(c.ctx, topology.ReleasePrefix, "inbox/")
		usage := client.Usage{Live: u.Live, Restorable: u.Restorable, Releases: u.Under[0], Inbox: u.Under[1], Records: u.Records}
		usage.Total = usage.Live + usage.Restorable + usage.Releases + usage.Inbox + usage.Records
		return usage, err
	})
}
