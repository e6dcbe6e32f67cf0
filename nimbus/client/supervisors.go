package client

import (
	"context"
	"fmt"
)

// The states of a [Supervisor].
const (
	// SupervisorReady means that it takes new workers.
	SupervisorReady = "ready"
	// SupervisorBlacklisted means that its host has failed lately, and gets new workers only when other slots run short.
	SupervisorBlacklisted = "blacklisted"
	// SupervisorDraining means that its host has been drained, and still has workers.
	SupervisorDraining = "draining"
	// SupervisorDrained means that its host has been drained, and has no worker.
	SupervisorDrained = "drained"
	// SupervisorGone means that it has stopped, and that its workers have yet to time out.
	SupervisorGone = "gone"
)

// Supervisor is one that is live or still has workers, or else a drained host that has none, whose ID is empty.
// Each NUMA zone counts as a supervisor.
type Supervisor struct {
	Host  string `json:"host"`
	ID    string `json:"id"`
	State string `json:"state"`
	// Live is set if it is running. Only then are Version, UptimeSecs and Slots known.
	Live       bool   `json:"live"`
	Version    string `json:"version"`
	UptimeSecs int64  `json:"uptime_secs"`
	Slots      int    `json:"slots"`
	// Workers has those that are assigned to it, in the order of their ports.
	Workers []SupervisorWorker `json:"workers"`
}

// SupervisorWorker is a slot that is in use. Its texts are empty if the caller may not read its topology.
type SupervisorWorker struct {
	Port       int    `json:"port"`
	Topology   string `json:"topology"`
	TopologyID string `json:"topology_id"`
	// Waiting says why it has not left a drained host yet.
	Waiting string `json:"waiting,omitempty"`
	// Stuck is set if time alone is unlikely to change that, as when no slot is free elsewhere.
	Stuck bool `json:"stuck,omitempty"`
}

// Supervisors lists them by host and id. It can fail with [ErrUnsupported].
func (c *Client) Supervisors(ctx context.Context) (all []Supervisor, err error) {
	all, err = ask[[]Supervisor](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboListSupervisors(ctx) })
	if err != nil {
		return nil, fmt.Errorf("list the supervisors: %w", err)
	}
	return all, nil
}

// Drain keeps new workers off a host, and has Nimbus move those that it has, a topology's one at a time. A worker that
// has nowhere to go stays. Drain returns without waiting, and [Client.Supervisors] shows the progress. It is for admins,
// and can fail with [ErrUnsupported].
func (c *Client) Drain(ctx context.Context, host string) error {
	return about("drain", host, c.call(ctx, func(nimbus *conn) error { return own(nimbus.NimboSetDrained(ctx, host, true)) }))
}

// Undrain lets a host take new workers again, and moves none back. It is for admins, and can fail with [ErrUnsupported].
func (c *Client) Undrain(ctx context.Context, host string) error {
	return about("undrain", host, c.call(ctx, func(nimbus *conn) error { return own(nimbus.NimboSetDrained(ctx, host, false)) }))
}
