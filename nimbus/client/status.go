package client

import (
	"context"
	"encoding/json"
	"fmt"
)

// Usage divides the bucket's bytes. Content that several keys share counts once, under the first field that applies.
type Usage struct {
	// Live is the blobs that exist, with those of running topologies.
	Live int64 `json:"live"`
	// Releases is what is kept for rollbacks.
	Releases int64 `json:"releases"`
	// Inbox is jars that have been uploaded for a submit.
	Inbox int64 `json:"inbox"`
	// Restorable is content that has been replaced or deleted, and has not been collected yet.
	Restorable int64 `json:"restorable"`
	// Records is the store's own notes of each change.
	Records int64 `json:"records"`
	Total   int64 `json:"total"`
}

// Usage has Nimbus list the whole bucket. It can fail with [ErrUnsupported].
func (c *Client) Usage(ctx context.Context) (usage Usage, err error) {
	usage, err = ask[Usage](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboGetUsage(ctx) })
	if err != nil {
		return usage, fmt.Errorf("measure the store: %w", err)
	}
	return usage, nil
}

// Status returns what `nimbo status --json` prints, which is a nimbus.Status. It can fail with [ErrUnsupported].
func (c *Client) Status(ctx context.Context) (status json.RawMessage, err error) {
	status, err = ask[json.RawMessage](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboGetStatus(ctx) })
	if err != nil {
		return nil, fmt.Errorf("read the status: %w", err)
	}
	return status, nil
}
