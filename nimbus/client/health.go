package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// The states of a [Health].
const (
	// HealthStarting means that nothing is wrong, but not all workers have reported steadily yet.
	HealthStarting = "starting"
	// HealthHealthy means that every worker has been seen working.
	HealthHealthy = "healthy"
	// HealthTrouble means that the topology lacks slots or blobs, or that a worker is failing.
	HealthTrouble = "trouble"
	// HealthStopped means that the topology has been killed, or has given its slots to a new version.
	HealthStopped = "stopped"
	// HealthUnknown means that no leader has given a verdict.
	HealthUnknown = "unknown"
)

// Health is the leader's verdict on a topology or a worker.
type Health struct {
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Since is when a topology's State last changed.
	Since time.Time `json:"since,omitzero"`
}

// Condition is how the topology that has a name is doing.
type Condition struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Status is ACTIVE, INACTIVE, REBALANCING or KILLED.
	Status string `json:"status"`
	Health Health `json:"health"`
	// Deploy is the latest one that the topology was a version of, if any. It may have ended.
	Deploy *Deploy `json:"deploy,omitempty"`
}

// Description is a Condition and the details behind it.
type Description struct {
	Condition
	Owner     string    `json:"owner"`
	Submitted time.Time `json:"submitted"`
	Workers   []Worker  `json:"workers"`
	// Errors has the latest of each component that has reported one, by component.
	Errors []ComponentError `json:"errors"`
	Blobs  []TopologyBlob   `json:"blobs"`
}

// Worker is one process of a topology.
type Worker struct {
	Host       string `json:"host"`
	Port       int    `json:"port"`
	Supervisor string `json:"supervisor"`
	Executors  int    `json:"executors"`
	Health     Health `json:"health"`
	// Restarts counts how often it has died, on this slot or on earlier ones.
	Restarts int `json:"restarts"`
	// Heard is when it last reported, and zero if it has not on this slot.
	Heard time.Time `json:"heard,omitzero"`
}

// ComponentError is an error that a spout or bolt has reported.
type ComponentError struct {
	Component string    `json:"component"`
	Time      time.Time `json:"time"`
	Host      string    `json:"host"`
	Port      int       `json:"port"`
	Text      string    `json:"text"`
}

// TopologyBlob is a blob that a topology's workers download.
type TopologyBlob struct {
	Key     string `json:"key"`
	Size    int64  `json:"size"`
	Missing bool   `json:"missing,omitempty"`
}

// Health returns how the topology is doing. It can fail with [ErrNotAlive] or [ErrUnsupported].
func (c *Client) Health(ctx context.Context, name string) (Condition, error) {
	condition, err := c.condition(ctx, name)
	return condition, about("get the health of", name, err)
}

func (c *Client) condition(ctx context.Context, name string) (condition Condition, err error) {
	err = c.callQuickly(ctx, func(ctx context.Context, nimbus *conn) (err error) {
		condition, err = decoded[Condition](nimbus.NimboGetHealth(ctx, name))
		if err == nil && condition.Health.State == HealthUnknown {
			return nimbus.ping(ctx) // a deposed leader answers too, but may have no verdict to pass on
		}
		return err
	})
	return condition, err
}

// Describe returns how the topology is doing, with its workers, errors and blobs. It can fail with [ErrNotAlive] or
// [ErrUnsupported].
func (c *Client) Describe(ctx context.Context, name string) (description Description, err error) {
	description, err = ask[Description](ctx, c, func(nimbus *conn) (string, error) { return nimbus.NimboDescribe(ctx, name) })
	return description, about("describe", name, err)
}

// WaitHealthy returns once the topology is healthy and no deploy of it is under way. It passes each answer to seen,
// which may be nil. It fails with [ErrNotAlive] if no topology has the name, or once it has been killed, and can fail
// with [ErrUnsupported].
func (c *Client) WaitHealthy(ctx context.Context, name string, seen func(Condition)) error {
	return about("wait for", name, c.watch(ctx, name, seen, func(now Condition) (bool, error) {
		if now.Status == wire.TopologyStatus_KILLED.String() {
			return true, fmt.Errorf("%w: it has been killed", ErrNotAlive)
		}
		return now.Health.State == HealthHealthy && !now.Deploy.UnderWay(), nil
	}))
}

// WaitGone returns once no topology has the name, so that it can be submitted again. It passes each answer until then
// to seen, which may be nil. It can fail with [ErrUnsupported].
func (c *Client) WaitGone(ctx context.Context, name string, seen func(Condition)) error {
	err := c.watch(ctx, name, seen, func(Condition) (bool, error) { return false, nil })
	if errors.Is(err, ErrNotAlive) {
		return nil
	}
	return about("wait for", name, err)
}

// watch asks how a topology is doing until over says that it is enough.
func (c *Client) watch(ctx context.Context, name string, seen func(Condition), over func(Condition) (bool, error)) error {
	return poll(ctx, func() (bool, error) {
		now, err := c.condition(ctx, name)
		if err != nil {
			return true, err
		}
		if seen != nil {
			seen(now)
		}
		return over(now)
	})
}
