package leader

import (
	"context"

	"golang.org/x/sync/errgroup"
)

const (
	// ticketKey is where Storm's AutoTGT puts a Kerberos ticket among a topology's credentials.
	ticketKey = "TGT"
	// parallelRenewals keeps one realm's silent KDC from holding up the tickets of another.
	parallelRenewals = 8
)

// renewTickets renews each topology's ticket that is due. One that cannot be renewed is logged, and tried again next time.
func (c *Credentials) renewTickets(ctx context.Context, renew func(credential string) (string, error)) error {
	var group errgroup.Group
	group.SetLimit(parallelRenewals)
	for _, e := range c.table.entries() {
		if e.now.Load().Definition != nil {
			group.Go(func() error { return ignoreNotAlive(c.renewTicket(ctx, e.id, renew)) })
		}
	}
	return group.Wait()
}

// renewTicket asks the KDC without the topology's lock, so a ticket that its owner uploads meanwhile stands.
func (c *Credentials) renewTicket(ctx context.Context, id string, renew func(credential string) (string, error)) error {
	stored, err := c.state.Credentials(ctx, id)
	if err != nil || stored.Creds[ticketKey] == "" {
		return c.fence.checked(err)
	}
	old := stored.Creds[ticketKey]
	renewed, err := renew(old)
	if err != nil {
		c.fence.log.Warn("cannot renew a topology's Kerberos ticket", "topology", id, "error", err)
		return nil
	}
	if renewed == old {
		return nil
	}
	return c.merge(id, "", func(has map[string]string) map[string]string {
		if has[ticketKey] != old {
			return nil
		}
		c.fence.log.Info("renewed a topology's Kerberos ticket", "topology", id)
		return map[string]string{ticketKey: renewed}
	})
}
