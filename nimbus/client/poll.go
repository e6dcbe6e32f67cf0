package client

import (
	"context"
	"time"
)

// pollInterval is far below the 10 seconds for which Nimbus honours a ticket, because a new leader does not honour one
// until it has been asked.
const pollInterval = 250 * time.Millisecond

// poll calls ask until it is done or fails.
func poll(ctx context.Context, ask func() (done bool, err error)) error {
	for {
		if done, err := ask(); done || err != nil {
			return err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// callQuickly is call for a question that a working Nimbus answers at once. A leader that hangs counts as lost.
func (c *Client) callQuickly(ctx context.Context, op func(context.Context, *conn) error) error {
	return c.call(ctx, func(nimbus *conn) error {
		quick, cancel := context.WithTimeout(ctx, quickTimeout)
		defer cancel()
		err := op(quick, nimbus)
		if err != nil && quick.Err() != nil {
			return &searchError{causes: []string{nimbus.address + ": timed out"}}
		}
		return err
	})
}
